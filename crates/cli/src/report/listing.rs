//! A replay as text, a run at a time.

use std::fmt::{self, Write};

use leakgate_core::finding::printable;
use leakgate_core::unwatched::Unwatched;
use leakgate_fuzzer::run::Outcome;
use leakgate_report::diagnostic::{Diagnostic, Listing};
use leakgate_report::run_summary::Status;
use leakgate_report::style::{Highlight, Style};
use leakgate_report::words::counted;

use super::replay::{ProgramRun, ReplayResults};

/// With `in_full`, a clean run also shows where each counter settled.
pub(crate) fn program_run(program_run: &ProgramRun, in_full: bool, style: Style) -> String {
    let (mut text, mut details) = (String::new(), String::new());
    let written = write_heading(&mut text, program_run, style).and(write_details(
        &mut details,
        program_run,
        in_full,
        style,
    ));
    written.expect("a string takes any text");
    details.lines().fold(text, |text, line| format!("{text}\n    {line}"))
}

fn write_heading(out: &mut String, program_run: &ProgramRun, style: Style) -> fmt::Result {
    let (status, highlight) = match program_run.status() {
        Status::Clean => ("clean", Highlight::Good),
        Status::Findings => ("FAILED", Highlight::Bad),
        Status::Known => ("known", Highlight::Warning),
        Status::Caught => ("caught", Highlight::Good),
        Status::Missed => ("MISSED", Highlight::Bad),
        Status::Undecided => ("UNDECIDED", Highlight::Warning),
        Status::Skipped => ("skipped", Highlight::Warning),
        Status::Mistaken => ("MISTAKE", Highlight::Bad),
    };
    write!(
        out,
        "{} {}",
        style.paint(highlight, format!("{status:7}")),
        printable(&program_run.source.name)
    )?;
    if let Some(bug) = program_run.planted {
        write!(out, " --plant {bug}")?;
    }
    let Some(report) = program_run.report() else { return Ok(()) };
    let passes = match report.passes {
        0 => String::new(),
        passes => format!("{}, ", counted(passes as f64, "pass")),
    };
    write!(out, " ({passes}{:.1} s)", program_run.took.as_secs_f64())
}

fn write_details(
    out: &mut String,
    program_run: &ProgramRun,
    in_full: bool,
    style: Style,
) -> fmt::Result {
    let report = match &program_run.outcome {
        Outcome::Judged(report) => report,
        Outcome::Skipped(reason) => return writeln!(out, "{reason}"),
        // It goes to standard error, like a mistake that is found before anything runs.
        Outcome::Invalid(_) => return Ok(()),
    };
    match program_run.status() {
        Status::Caught => {
            return program_run
                .expectation
                .kinds()
                .iter()
                .filter_map(|&kind| program_run.finding_of(kind))
                .try_for_each(|found| writeln!(out, "{found}"));
        }
        Status::Clean if !in_full => {
            // That a program has no loop is plain from its heading, which shows no passes.
            let is_news = |what: &&Unwatched| matches!(what, Unwatched::Described(_));
            let mut unwatched = report.unwatched.iter().filter(is_news);
            return unwatched.try_for_each(|what| writeln!(out, "not watched: {what}"));
        }
        _ => {}
    }
    if let Some(kind) = program_run.expectation.missing(report) {
        let instead = if report.findings.is_empty() { "no finding" } else { "only these" };
        writeln!(out, "it must give `{kind}`, and gave {instead}")?;
    }
    let program = Some(Listing { name: &program_run.source.name, text: &program_run.source.text });
    let text = report.text(&Diagnostic { style, program });
    // With no finding above them, the levels need no indent of their own.
    let indent = if report.findings.is_empty() && report.undecided.is_none() { "  " } else { "" };
    text.lines().try_for_each(|line| writeln!(out, "{}", line.strip_prefix(indent).unwrap_or(line)))
}

/// The last lines. With no `library`, the subject was the engine.
pub(crate) fn summary(results: &ReplayResults, library: Option<&str>) -> String {
    let replays =
        |status| results.replays().filter(|program_run| program_run.status() == status).count();
    let counts = [
        (Status::Clean, "clean"),
        (Status::Findings, "with findings"),
        (Status::Known, "with known findings"),
        (Status::Caught, "red as expected"),
        (Status::Missed, "not red as expected"),
        (Status::Undecided, "undecided"),
        (Status::Skipped, "skipped"),
        (Status::Mistaken, "with a mistake"),
    ];
    let counts = counts.iter().filter(|(status, _)| replays(*status) > 0);
    let counts: Vec<_> =
        counts.map(|(status, name)| format!("{} {name}", replays(*status))).collect();
    let mut text = format!(
        "{} on {}",
        counted(results.replays().count() as f64, "program"),
        printable(library.unwrap_or("the embedded engine"))
    );
    if !counts.is_empty() {
        text = format!("{text}: {}", counts.join(", "));
    }
    let proofs = || results.runs.iter().filter(|program_run| program_run.is_proof());
    if proofs().next().is_some() {
        let caught = proofs().filter(|program_run| program_run.status() == Status::Caught).count();
        text = format!(
            "{text}; {caught} of {} caught",
            counted(proofs().count() as f64, "planted bug")
        );
    }
    let mut reports = results.runs.iter().filter_map(ProgramRun::report);
    if reports.any(|report| report.unwatched.contains(&Unwatched::HostMemoryBesideDriver)) {
        text = format!("not watched: {}\n{text}", Unwatched::HostMemoryBesideDriver);
    }
    let warnings: String =
        results.unmatched.iter().map(|entry| format!("warning: {}\n", entry.warning())).collect();
    format!("{warnings}{text}\n{}", results.conclusion().1)
}
