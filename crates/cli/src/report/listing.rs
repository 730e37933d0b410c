//! A campaign as text, a trial at a time.

use std::fmt::{self, Write};

use leakgate_core::finding::printable;
use leakgate_core::unwatched::Unwatched;
use leakgate_fuzzer::run::Outcome;
use leakgate_report::diagnostic::{Diagnostic, Listing};
use leakgate_report::dossier::Status;
use leakgate_report::style::{Ink, Style};
use leakgate_report::words::counted;

use super::campaign::{Campaign, Trial};

/// With `in_full`, a clean run also shows where each counter settled.
pub(crate) fn trial(trial: &Trial, in_full: bool, style: Style) -> String {
    let (mut text, mut details) = (String::new(), String::new());
    let written = write_heading(&mut text, trial, style).and(write_details(
        &mut details,
        trial,
        in_full,
        style,
    ));
    written.expect("a string takes any text");
    details.lines().fold(text, |text, line| format!("{text}\n    {line}"))
}

fn write_heading(out: &mut String, trial: &Trial, style: Style) -> fmt::Result {
    let (status, ink) = match trial.status() {
        Status::Clean => ("clean", Ink::Good),
        Status::Findings => ("FAILED", Ink::Bad),
        Status::Known => ("known", Ink::Warning),
        Status::Caught => ("caught", Ink::Good),
        Status::Missed => ("MISSED", Ink::Bad),
        Status::Undecided => ("UNDECIDED", Ink::Warning),
        Status::Skipped => ("skipped", Ink::Warning),
        Status::Mistaken => ("MISTAKE", Ink::Bad),
    };
    write!(out, "{} {}", style.paint(ink, format!("{status:7}")), printable(&trial.source.name))?;
    if let Some(bug) = trial.planted {
        write!(out, " --plant {bug}")?;
    }
    let Some(report) = trial.report() else { return Ok(()) };
    let passes = match report.passes {
        0 => String::new(),
        passes => format!("{}, ", counted(passes as f64, "pass")),
    };
    write!(out, " ({passes}{:.1} s)", trial.took.as_secs_f64())
}

fn write_details(out: &mut String, trial: &Trial, in_full: bool, style: Style) -> fmt::Result {
    let report = match &trial.outcome {
        Outcome::Judged(report) => report,
        Outcome::Skipped(reason) => return writeln!(out, "{reason}"),
        // It goes to standard error, like a mistake that is found before anything runs.
        Outcome::Mistaken(_) => return Ok(()),
    };
    match trial.status() {
        Status::Caught => {
            return trial
                .expectation
                .kinds()
                .iter()
                .filter_map(|&kind| trial.finding_of(kind))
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
    if let Some(kind) = trial.expectation.missing(report) {
        let instead = if report.findings.is_empty() { "no finding" } else { "only these" };
        writeln!(out, "it must give `{kind}`, and gave {instead}")?;
    }
    let program = Some(Listing { name: &trial.source.name, text: &trial.source.text });
    let text = report.text(&Diagnostic { style, program });
    // With no finding above them, the levels need no indent of their own.
    let indent = if report.findings.is_empty() && report.undecided.is_none() { "  " } else { "" };
    text.lines().try_for_each(|line| writeln!(out, "{}", line.strip_prefix(indent).unwrap_or(line)))
}

/// The last lines. With no `library`, the subject was the engine.
pub(crate) fn summary(campaign: &Campaign, library: Option<&str>) -> String {
    let replays = |status| campaign.replays().filter(|trial| trial.status() == status).count();
    let tallies = [
        (Status::Clean, "clean"),
        (Status::Findings, "with findings"),
        (Status::Known, "with known findings"),
        (Status::Caught, "red as expected"),
        (Status::Missed, "not red as expected"),
        (Status::Undecided, "undecided"),
        (Status::Skipped, "skipped"),
        (Status::Mistaken, "with a mistake"),
    ];
    let tallies = tallies.iter().filter(|(status, _)| replays(*status) > 0);
    let tallies: Vec<_> =
        tallies.map(|(status, name)| format!("{} {name}", replays(*status))).collect();
    let mut text = format!(
        "{} on {}",
        counted(campaign.replays().count() as f64, "program"),
        printable(library.unwrap_or("the embedded engine"))
    );
    if !tallies.is_empty() {
        text = format!("{text}: {}", tallies.join(", "));
    }
    let proofs = || campaign.trials.iter().filter(|trial| trial.is_proof());
    if proofs().next().is_some() {
        let caught = proofs().filter(|trial| trial.status() == Status::Caught).count();
        text = format!(
            "{text}; {caught} of {} caught",
            counted(proofs().count() as f64, "planted bug")
        );
    }
    let mut reports = campaign.trials.iter().filter_map(Trial::report);
    if reports.any(|report| report.unwatched.contains(&Unwatched::HostMemoryBesideDriver)) {
        text = format!("not watched: {}\n{text}", Unwatched::HostMemoryBesideDriver);
    }
    let warnings: String =
        campaign.unmatched.iter().map(|entry| format!("warning: {}\n", entry.warning())).collect();
    format!("{warnings}{text}\n{}", campaign.conclusion().1)
}
