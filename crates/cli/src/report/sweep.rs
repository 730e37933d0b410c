//! What a sweep saw, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use leakgate_core::finding::{Kind, printable};
use leakgate_report::diagnostic::Diagnostic;
use leakgate_report::run_summary::Exit;
use leakgate_report::style::Style;
use leakgate_report::words::{counted, grouped};
use serde_json::{Value, json};

use super::search::{Found, Search};

#[derive(Clone, Default)]
pub(crate) struct Swept {
    /// Its programs are cases.
    pub search: Search,
    /// The library, with its version.
    pub title: String,
    pub callables: Vec<String>,
    /// Those with a judged case.
    pub reached: BTreeSet<String>,
    /// From 1, which is that of the catalogue's own cases.
    pub round: u64,
    /// For each fingerprint, the calls that have shown it. The first has the script.
    pub calls: BTreeMap<String, Vec<String>>,
    pub unconfirmed: Vec<String>,
}

pub(crate) fn listing(found: &Found, style: Style) -> String {
    let text = found.report.text(&Diagnostic { style, program: None }) + "\n";
    if found.finding().is_known() {
        return text;
    }
    let lines = found.text.lines().filter(|line| !line.is_empty());
    lines.fold(text, |text, line| format!("{text}\n    {}", printable(line))) + "\n"
}

impl Swept {
    fn found(&self, is_crash: bool) -> impl Iterator<Item = &Found> {
        self.search.found.iter().filter(move |it| (it.finding().kind == Kind::Crash) == is_crash)
    }

    pub fn status(&self) -> String {
        if self.title.is_empty() {
            return "loading the catalogue".into();
        }
        let known = match self.search.found.iter().filter(|it| it.finding().is_known()).count() {
            0 => String::new(),
            count => format!(" ({count} known)"),
        };
        format!(
            "{} judged in {:.1} s ({} a second), round {}, {} and {}{known}",
            counted(self.search.counts.judged() as f64, "case"),
            self.search.took.as_secs_f64(),
            grouped(self.search.rate()),
            self.round,
            counted(self.found(false).count() as f64, "leak"),
            counted(self.found(true).count() as f64, "crash"),
        )
    }

    /// What follows the findings.
    pub fn summary(&self) -> String {
        const CALLS_SHOWN: usize = 6;
        let mut text = String::new();
        for (is_crash, heading) in [(false, "leaks:"), (true, "crashes and hangs:")] {
            for (place, found) in self.found(is_crash).enumerate() {
                let (finding, calls) = (found.finding(), &self.calls[&found.finding().fingerprint]);
                let more = match calls.len().saturating_sub(CALLS_SHOWN) {
                    0 => String::new(),
                    count => format!(" and {count} more"),
                };
                let calls = calls[..calls.len().min(CALLS_SHOWN)].join(", ");
                let script = found.path.as_ref().map_or("known".into(), |it| it.to_string_lossy());
                let line = format!("{}  {calls}{more}  ({script})", finding.fingerprint);
                let heading = if place == 0 { format!("{heading}\n") } else { String::new() };
                let _ = writeln!(text, "{heading}  {}", printable(&line));
            }
        }
        let Search { seed, counts, .. } = &self.search;
        let (exit, conclusion) = self.search.conclusion();
        if exit == Exit::Findings {
            text += "help: to accept a finding, list its fingerprint under `[[known]]` in `leakgate.toml`\n";
        }
        format!(
            "{text}{}\nseed {seed}; {}; {} of {}; {} not judged, {} not confirmed, {} seen again\n{conclusion}",
            self.status(),
            printable(&self.title),
            grouped(self.reached.len() as u64),
            counted(self.callables.len() as f64, "callable"),
            grouped(counts.not_judged),
            self.unconfirmed.len(),
            grouped(counts.repeats),
        )
    }

    pub fn json(&self) -> Value {
        let Search { seed, counts, took, found, .. } = &self.search;
        let mut report = self.search.brief_json();
        for (place, found) in found.iter().enumerate() {
            report["findings"][place]["calls"] = json!(self.calls[&found.finding().fingerprint]);
        }
        let unreached = self.callables.iter().filter(|name| !self.reached.contains(*name));
        report["sweep"] = json!({
            "seed": seed,
            "seconds": leakgate_report::json::seconds(*took),
            "library": self.title,
            "round": self.round,
            "callables": self.callables.len(),
            "unreached": Vec::from_iter(unreached),
            "not_judged": counts.not_judged,
            "not_confirmed": self.unconfirmed,
            "seen_again": counts.repeats,
        });
        report
    }
}
