//! A campaign as text, a trial at a time.

use std::fmt::{self, Write};

use super::campaign::{Campaign, NO_LOOP, Outcome, Status, Trial};
use super::text::write_notes;
use super::words::counted;
use crate::finding::Finding;
use crate::ledger::BESIDE_DRIVER;
use crate::program::{Source, printable};

/// With `in_full`, a clean run also shows where each counter settled.
pub(crate) fn trial(trial: &Trial, in_full: bool) -> String {
    let (mut text, mut details) = (String::new(), String::new());
    let written = write_heading(&mut text, trial).and(write_details(&mut details, trial, in_full));
    written.expect("a string takes any text");
    details.lines().fold(text, |text, line| format!("{text}\n    {line}"))
}

fn write_heading(out: &mut String, trial: &Trial) -> fmt::Result {
    let status = match trial.status() {
        Status::Clean => "clean",
        Status::Findings => "FAILED",
        Status::Caught => "caught",
        Status::Missed => "MISSED",
        Status::Undecided => "UNDECIDED",
        Status::Skipped => "skipped",
        Status::Mistaken => "MISTAKE",
    };
    write!(out, "{status:7} {}", printable(&trial.source.name))?;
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

fn write_details(out: &mut String, trial: &Trial, in_full: bool) -> fmt::Result {
    let report = match &trial.outcome {
        Outcome::Judged(report) => report,
        Outcome::Skipped(reason) => return writeln!(out, "{reason}"),
        // It goes to standard error, like a mistake that is found before anything runs.
        Outcome::Mistaken(_) => return Ok(()),
    };
    let mut owed = trial.owed().iter().map(|&kind| (kind, trial.finding_of(kind)));
    match trial.status() {
        Status::Caught => {
            return owed
                .filter_map(|(_, found)| found)
                .try_for_each(|found| writeln!(out, "{found}"));
        }
        Status::Clean if !in_full => {
            // That a program has no loop is plain from its heading, which shows no passes.
            let is_news = |what: &&String| ![NO_LOOP, BESIDE_DRIVER].contains(&what.as_str());
            let mut unwatched = report.unwatched.iter().filter(is_news);
            return unwatched.try_for_each(|what| writeln!(out, "not watched: {what}"));
        }
        _ => {}
    }
    if let Some((kind, _)) = owed.find(|(_, found)| found.is_none()) {
        let instead = if report.findings.is_empty() { "no finding" } else { "only these" };
        writeln!(out, "it must give `{kind}`, and gave {instead}")?;
    }
    report.findings.iter().try_for_each(|finding| write_finding(out, finding, trial.source))?;
    if let Some(undecided) = &report.undecided {
        write!(out, "{undecided}")?;
    }
    let mut levels = String::new();
    report.write_levels(&mut levels)?;
    levels.lines().try_for_each(|line| writeln!(out, "{}", line.strip_prefix("  ").unwrap_or(line)))
}

fn write_finding(out: &mut String, finding: &Finding, source: &Source) -> fmt::Result {
    writeln!(out, "{finding}")?;
    if let Some(line) = finding.line {
        let statement = source.text.lines().nth(line as usize - 1).unwrap_or("").trim();
        writeln!(out, "  --> {}:{line}: {}", printable(&source.name), printable(statement))?;
    }
    write_notes(out, &finding.notes)
}

/// The last line.
pub(crate) fn summary(campaign: &Campaign) -> String {
    let replays = |status| campaign.replays().filter(|trial| trial.status() == status).count();
    let tallies = [
        (Status::Clean, "clean"),
        (Status::Findings, "with findings"),
        (Status::Caught, "red as expected"),
        (Status::Missed, "not red as expected"),
        (Status::Undecided, "undecided"),
        (Status::Skipped, "skipped"),
        (Status::Mistaken, "with a mistake"),
    ];
    let tallies = tallies.iter().filter(|(status, _)| replays(*status) > 0);
    let tallies: Vec<_> =
        tallies.map(|(status, name)| format!("{} {name}", replays(*status))).collect();
    let mut text = counted(campaign.replays().count() as f64, "program");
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
    if reports.any(|report| report.unwatched.iter().any(|what| what == BESIDE_DRIVER)) {
        text = format!("not watched: {BESIDE_DRIVER}\n{text}");
    }
    format!("{text}\n{}", campaign.conclusion().1)
}
