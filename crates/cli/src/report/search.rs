//! What a search over generated programs saw, as text and as JSON.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use leakgate_core::finding::Finding;
use leakgate_core::known::Unmatched;
use leakgate_fuzzer::program::OpSet;
use leakgate_report::Report;
use leakgate_report::diagnostic::{Diagnostic, Listing};
use leakgate_report::run_summary::{Exit, Expectation, Run, RunSummary, Status};
use leakgate_report::style::Style;
use leakgate_report::words::{counted, grouped};
use serde_json::{Value, json};

/// Longer programs are counted with the longest of these.
pub(crate) const LENGTHS: usize = 96;

/// A confirmed finding, with its program.
#[derive(Clone)]
pub(crate) struct Found {
    /// That of the run which confirmed it, with this finding alone.
    pub report: Report,
    pub text: String,
    pub statements: usize,
    /// For a library. The error says why there is none.
    pub reproducer: Option<Result<Reproducer, String>>,
    pub path: Option<PathBuf>,
    /// When the search met it, before it was shrunk and confirmed.
    pub seen_after: Duration,
}

/// A Rust program that shows a finding with no leakgate.
#[derive(Clone)]
pub(crate) struct Reproducer {
    pub text: String,
    pub path: Option<PathBuf>,
}

#[derive(Clone)]
pub(crate) struct SearchCounts {
    pub not_judged: u64,
    /// They need something that the subject lacks.
    pub skipped: u64,
    /// Judged programs whose suspects matched a finding.
    pub repeats: u64,
    /// Those that judged programs called.
    pub ops: OpSet,
    /// How many judged programs had each number of statements.
    pub lengths: [u64; LENGTHS],
}

impl Default for SearchCounts {
    fn default() -> Self {
        Self { not_judged: 0, skipped: 0, repeats: 0, ops: OpSet::default(), lengths: [0; LENGTHS] }
    }
}

impl SearchCounts {
    pub fn add(&mut self, other: &Self) {
        self.not_judged += other.not_judged;
        self.skipped += other.skipped;
        self.repeats += other.repeats;
        self.ops = self.ops.iter().chain(other.ops.iter()).collect();
        self.lengths.iter_mut().zip(other.lengths).for_each(|(count, more)| *count += more);
    }

    pub fn judged(&self) -> u64 {
        self.lengths.iter().sum()
    }

    fn median_length(&self) -> usize {
        let (mut shorter, half) = (0, self.judged().div_ceil(2));
        let reaches_half = |count: &u64| {
            shorter += count;
            shorter >= half
        };
        self.lengths.iter().position(reaches_half).unwrap_or(0)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Search {
    pub seed: u64,
    pub planted: Option<&'static str>,
    pub counts: SearchCounts,
    pub found: Vec<Found>,
    /// Suspects that a fresh process did not confirm, each with its program's number.
    pub unconfirmed: Vec<(u64, Finding)>,
    /// How many the subject has.
    pub operations: usize,
    /// What stopped it, if something went wrong with the search itself.
    pub failure: Option<String>,
    pub unmatched: Vec<Unmatched>,
    pub took: Duration,
    /// The part of that which went to new suspects.
    pub triaging: Duration,
}

impl Found {
    pub fn finding(&self) -> &Finding {
        &self.report.findings[0]
    }

    fn name(&self) -> String {
        self.path.as_ref().map_or("the program below".into(), |path| path.display().to_string())
    }

    pub fn listing(&self, style: Style) -> String {
        let program = Some(Listing { name: &self.name(), text: &self.text });
        let mut text = self.report.text(&Diagnostic { style, program }) + "\n";
        if self.finding().is_known() {
            return text;
        }
        if self.finding().made_line.or(self.finding().line).is_none() && self.path.is_some() {
            let _ = writeln!(text, "  --> {}", self.name());
        }
        match &self.reproducer {
            Some(Ok(Reproducer { path: Some(path), .. })) => {
                let _ = writeln!(text, "  reproducer: {}", path.display());
            }
            Some(Err(reason)) => _ = writeln!(text, "  no reproducer: {reason}"),
            _ => {}
        }
        self.text
            .lines()
            .fold(text, |text, line| format!("{text}\n    {line}").trim_end_matches(' ').to_owned())
            + "\n"
    }

    pub fn json(&self) -> Value {
        let mut finding = leakgate_report::json::finding(self.finding());
        finding["path"] = json!(self.path.as_ref().map(|path| path.display().to_string()));
        finding["program"] = json!(self.text);
        finding["statements"] = json!(self.statements);
        let reproducer = self.reproducer.as_ref().and_then(|it| it.as_ref().ok());
        finding["reproducer"] = json!(reproducer.map(|reproducer| &reproducer.text));
        finding
    }
}

impl Search {
    pub fn rate(&self) -> u64 {
        (self.counts.judged() as f64 / self.took.as_secs_f64().max(1e-3)) as u64
    }

    pub fn status(&self) -> String {
        let known = match self.found.iter().filter(|found| found.finding().is_known()).count() {
            0 => String::new(),
            count => format!(" ({count} known)"),
        };
        format!(
            "{} judged in {:.1} s ({} a second), {}{known}",
            counted(self.counts.judged() as f64, "program"),
            self.took.as_secs_f64(),
            grouped(self.rate()),
            counted(self.found.len() as f64, "finding"),
        )
    }

    pub fn conclusion(&self) -> (Exit, String) {
        let reason = match (&self.failure, self.planted) {
            _ if self.found.iter().any(|found| !found.finding().is_known()) => {
                return (Exit::Findings, "failed".into());
            }
            (Some(failure), _) => failure.clone(),
            _ if self.counts.judged() == 0 => "no program ran".into(),
            (_, Some(bug)) if self.found.is_empty() => {
                format!("the planted bug `{bug}` went unseen")
            }
            _ => return (Exit::Clean, "passed".into()),
        };
        (Exit::NotJudged, format!("could not judge: {reason}"))
    }

    /// What follows the findings.
    pub fn summary(&self) -> String {
        const SHOWN_MAX: usize = 5;
        let mut text = String::new();
        for (index, suspect) in self.unconfirmed.iter().take(SHOWN_MAX) {
            let _ = writeln!(
                text,
                "program {index} was a suspect, and a fresh process did not confirm it: {suspect}"
            );
        }
        self.unmatched.iter().for_each(|entry| _ = writeln!(text, "warning: {}", entry.warning()));
        if self.conclusion().0 == Exit::Findings && self.planted.is_none() {
            text += "help: to search on past a finding, list its fingerprint under `[[known]]` in `leakgate.toml`\n";
        }
        if self.conclusion().0 == Exit::Clean && 2 * self.triaging > self.took {
            text += "warning: most of the time went to shrinking and confirming; raise `--time`\n";
        }
        format!(
            "{text}{}\nseed {}; median {}; {} of {} operations; {} skipped, {} not judged, {} not confirmed, {} seen again\n{}",
            self.status(),
            self.seed,
            counted(self.counts.median_length() as f64, "statement"),
            self.counts.ops.iter().count(),
            self.operations,
            grouped(self.counts.skipped),
            grouped(self.counts.not_judged),
            self.unconfirmed.len(),
            grouped(self.counts.repeats),
            self.conclusion().1,
        )
    }

    /// A run for each finding, and one for the search itself.
    pub fn run_summary(&self) -> RunSummary<'_> {
        let (exit, conclusion) = self.conclusion();
        let found = self.found.iter().map(|found| Run {
            program: Some(&found.text),
            planted: self.planted,
            ..Run::of(
                found.path.as_ref().map_or(found.finding().fingerprint.clone(), |_| found.name()),
                &found.report,
                Expectation::NOTHING,
                found.seen_after,
            )
        });
        let search = Run {
            path: format!("the search from seed {}", self.seed),
            program: None,
            planted: self.planted,
            status: if exit == Exit::NotJudged { Status::Undecided } else { Status::Clean },
            reason: (exit == Exit::NotJudged).then(|| {
                self.failure.as_deref().unwrap_or("no program ran, or the planted bug went unseen")
            }),
            expectation: Expectation::NOTHING,
            report: None,
            findings: Vec::new(),
            took: self.took,
        };
        let runs = found.chain(Some(search).filter(|_| exit != Exit::Findings)).collect();
        RunSummary {
            programs: self.counts.judged(),
            runs,
            unmatched: &self.unmatched,
            exit,
            conclusion,
        }
    }

    /// Without the figures of a search.
    pub fn brief_json(&self) -> Value {
        let (exit, conclusion) = self.conclusion();
        json!({
            "format": leakgate_report::json::FORMAT,
            "programs": self.counts.judged(),
            "findings": self.found.iter().map(Found::json).collect::<Value>(),
            "unmatched_known": leakgate_report::json::unmatched(&self.unmatched),
            "conclusion": conclusion,
            "exit_code": exit as u8,
        })
    }

    pub fn json(&self) -> Value {
        let mut report = self.brief_json();
        report["search"] = json!({
            "seed": self.seed,
            "seconds": leakgate_report::json::seconds(self.took),
            "skipped": self.counts.skipped,
            "not_judged": self.counts.not_judged,
            "not_confirmed": self.unconfirmed.len(),
            "seen_again": self.counts.repeats,
            "median_statements": self.counts.median_length(),
            "operations": self.counts.ops.iter().count(),
        });
        report
    }
}
