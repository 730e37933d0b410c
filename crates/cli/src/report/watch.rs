//! What `leakgate watch` saw of a command, as text and as JSON.

use std::fmt::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use leakgate_core::finding::{Finding, GrowthCause, Kind, Resource, printable};
use leakgate_report::Report;
use leakgate_report::diagnostic::{Diagnostic, frame_in_words};
use leakgate_report::run_summary::{Exit, Expectation, Run, RunSummary};
use leakgate_report::style::Style;
use leakgate_report::words::{counted, time};
use serde_json::{Value, json};

use super::execution::{self, Execution};
use crate::supervise::Verdicts;

const NOTES_SHOWN: usize = 8;
const IDLE_NAMED: usize = 3;
/// These keep what they have read until they exit. A name may have a target before it and a version after.
#[rustfmt::skip]
const BUILD_TOOLS: [&str; 24] = [
    "as", "c++", "cargo", "cc", "cc1", "cc1plus", "cicc", "clang", "clang++", "cmake", "g++", "gcc", "ld",
    "ld.bfd", "ld.gold", "ld.lld", "lld", "lto1", "make", "mold", "ninja", "nvcc", "ptxas", "rustc",
];

pub(crate) struct WatchedProcess {
    pub command: String,
    pub program: PathBuf,
    pub pid: u32,
    /// Its start and its end, from the start of the command.
    pub life: [Duration; 2],
    /// It called `exec`.
    pub is_replaced: bool,
    /// It was neither stopped, nor still running at the end.
    pub ended_by_itself: bool,
    pub steps: i64,
    pub report: Report,
}

pub(crate) struct Watch {
    /// Those that were judged. With none, the command's own process.
    processes: Vec<WatchedProcess>,
    execution: Execution,
    has_driver: bool,
    notes: Vec<String>,
    /// Why nothing was judged.
    obstacle: Option<&'static str>,
    followed: u64,
    was_stopped: bool,
    took: Duration,
}

impl WatchedProcess {
    pub fn lived(&self) -> Duration {
        self.life[1] - self.life[0]
    }

    fn name(&self) -> String {
        execution::process_name(&self.command, self.pid)
    }

    fn is_build_tool(&self) -> bool {
        let name = self.program.file_name().unwrap_or_default().to_string_lossy();
        let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || "-.".contains(c));
        let is_named = |tool: &&str| {
            let tool = tool.trim_end_matches('1');
            name.strip_suffix(tool).is_some_and(|target| target.is_empty() || target.ends_with('-'))
        };
        BUILD_TOOLS.iter().any(is_named)
    }

    fn is_judged(&self) -> bool {
        self.report.undecided.is_none()
    }
}

fn note_on_idle<'a>(mut idle: impl Iterator<Item = &'a WatchedProcess>) -> Option<String> {
    let names = Vec::from_iter(idle.by_ref().take(IDLE_NAMED).map(WatchedProcess::name));
    let more = Some(idle.count()).filter(|&count| count > 0);
    let more = more.map_or(String::new(), |count| format!(" and {count} more"));
    (!names.is_empty()).then(|| format!("too little work to be judged: {}{more}", names.join(", ")))
}

impl Watch {
    pub fn of(verdicts: Verdicts, has_driver: bool, step: Option<&str>) -> Self {
        let Verdicts { execution, mut watched, followed, command_pid, was_stopped, took, .. } =
            verdicts;
        let is_command = |it: &WatchedProcess| it.pid == command_pid && !it.is_replaced;
        let is_build = watched.iter().any(|it| is_command(it) && it.is_build_tool());
        let is_brief = |it: &WatchedProcess| {
            it.is_replaced || it.ended_by_itself && it.pid != command_pid && 2 * it.lived() < took
        };
        let mut notes = Vec::new();
        for process in watched.iter_mut().filter(|it| is_brief(it) || it.is_build_tool()) {
            // A loader's workers live for an epoch, and copy as much in each.
            let is_passing = |it: &mut Finding| it.growth_cause() != Some(GrowthCause::CopyOnWrite);
            let passing = Vec::from_iter(process.report.findings.extract_if(.., is_passing));
            let what = if process.is_build_tool() { "a build tool" } else { "short-lived" };
            notes.extend(passing.first().map(|finding| {
                let origin = finding.explanation.as_ref().and_then(|it| it.origins.first());
                let place = origin.and_then(|origin| origin.allocation.place());
                let place =
                    place.map_or(String::new(), |it| format!(", most in {}", frame_in_words(it)));
                format!("in {}, which is {what}, {}{place}", process.name(), finding.message)
            }));
            (process.report.settled_high, process.report.caches) = (None, Vec::new());
        }
        let counts = |it: &WatchedProcess| {
            let is_helper = if it.is_build_tool() { !is_build } else { is_brief(it) };
            it.is_judged() && (!is_helper || !it.report.findings.is_empty())
        };
        let obstacle = match () {
            _ if watched.iter().any(counts) => None,
            _ if !watched.iter().any(is_command) => Some(
                "the program did not load leakgate's library: it is statically linked or setuid, or `LD_PRELOAD` was replaced",
            ),
            _ if watched.iter().any(WatchedProcess::is_judged) => {
                Some("only short-lived processes did any work")
            }
            _ if execution.code != 0 && !was_stopped => {
                Some("the command failed before it had worked for long enough")
            }
            _ => Some(
                "no process worked for long enough after its start-up; a verdict takes about half a second of work, so send a server some requests",
            ),
        };
        if let Some(step) = step.filter(|_| watched.iter().all(|process| process.steps == 0)) {
            notes.push(format!("no call of `{step}` was seen, so no steps were counted"));
        }
        if verdicts.refused > 0 {
            notes.push(format!(
                "{} were not watched, as too many ran at once",
                counted(verdicts.refused.into(), "process")
            ));
        }
        if obstacle.is_none() {
            notes
                .extend(note_on_idle(watched.iter().filter(|it| !it.is_judged() && !is_brief(it))));
        }
        watched.retain(|it| if obstacle.is_some() { is_command(it) } else { it.is_judged() });
        let mut watch = Self {
            processes: watched,
            execution,
            has_driver,
            notes,
            obstacle,
            followed,
            was_stopped,
            took,
        };
        watch.join_alike();
        watch.take_drivers_findings();
        watch
    }

    /// Identical workers give one finding, which stays with the first of them.
    fn join_alike(&mut self) {
        for later in 1..self.processes.len() {
            let (earlier, rest) = self.processes.split_at_mut(later);
            let WatchedProcess { report, pid, .. } = &mut rest[0];
            report.findings.retain(|finding| {
                let mut findings = earlier.iter_mut().flat_map(|it| &mut it.report.findings);
                let first = findings.find(|it| it.fingerprint == finding.fingerprint);
                let Some(first) = first else { return true };
                if first.holder.is_none() && finding.holder.is_some() {
                    (first.holder, first.explanation) =
                        (finding.holder.clone(), finding.explanation.clone());
                }
                first.watched.iter_mut().for_each(|watched| watched.processes.push(*pid));
                false
            });
        }
        for finding in self.processes.iter_mut().flat_map(|it| &mut it.report.findings) {
            let count = finding.watched.as_ref().map_or(1, |watched| watched.processes.len());
            finding.notes.extend(
                (count > 1).then(|| {
                    format!("{count} processes have it, and these are the figures of one")
                }),
            );
        }
    }

    fn take_drivers_findings(&mut self) {
        for process in &mut self.execution.processes {
            let place = self.processes.iter().position(|it| it.pid == process.pid);
            let Some(report) = place.map(|place| &mut self.processes[place].report) else {
                continue;
            };
            // PyTorch's own statistics say it better.
            let has_device = report.findings.iter().any(|it| it.resource == Resource::Device);
            let findings = process.findings.drain(..);
            report.findings.extend(findings.filter(|it| {
                !(has_device && it.kind == Kind::Growth && it.resource == Resource::Device)
            }));
            report.undecided = report.undecided.take().filter(|_| report.findings.is_empty());
        }
    }

    /// Each with its process's command and number.
    fn findings(&self) -> impl Iterator<Item = (&str, u32, &Finding)> {
        let on_host =
            self.processes.iter().map(|it| (it.command.as_str(), it.pid, &it.report.findings));
        let of_driver =
            self.execution.processes.iter().map(|it| (it.command.as_str(), it.pid, &it.findings));
        on_host
            .chain(of_driver)
            .flat_map(|(command, pid, all)| all.iter().map(move |it| (command, pid, it)))
    }

    fn own_failure(&self) -> Option<u8> {
        Some(self.execution.own_code()).filter(|&code| code != 0 && !self.was_stopped)
    }

    fn exit(&self) -> Exit {
        match self.findings().any(|(.., finding)| !finding.is_known()) {
            true => Exit::Findings,
            false if self.obstacle.is_some() || self.own_failure().is_some() => Exit::NotJudged,
            false => Exit::Clean,
        }
    }

    pub fn exit_code(&self) -> u8 {
        self.own_failure().filter(|_| self.exit() != Exit::Findings).unwrap_or(self.exit() as u8)
    }

    fn conclusion(&self) -> String {
        let new = self.findings().filter(|(.., finding)| !finding.is_known()).count();
        let judged = self.processes.iter().filter(|process| process.is_judged()).count();
        let steps = self.processes.iter().map(|process| process.steps).max().filter(|&it| it > 0);
        let extent = format!(
            "{judged} of {} judged, over {}{}",
            counted(self.followed.max(judged as u64) as f64, "process"),
            time(self.took.as_secs_f64()),
            steps.map_or(String::new(), |steps| format!(" and {}", counted(steps as f64, "step"))),
        );
        let mut text = match self.obstacle {
            _ if new > 0 => format!("{}; {extent}", counted(new as f64, "finding")),
            Some(obstacle) => format!("could not judge: {obstacle}"),
            None if self.findings().next().is_some() => format!("only known findings; {extent}"),
            None => format!("steady; {extent}"),
        };
        text.extend(
            self.execution.own_end().filter(|_| !self.was_stopped).map(|end| format!("; {end}")),
        );
        text
    }

    fn all_notes(&self) -> Vec<String> {
        let of_processes = self.processes.iter().flat_map(|process| {
            let report = &process.report;
            let sentences = report.settled_high.iter().chain(&report.caches).cloned();
            let sentences = sentences.chain(report.unwatched.iter().map(ToString::to_string));
            sentences.map(|it| format!("in {}, {it}", process.name()))
        });
        let of_driver = if self.has_driver { self.execution.unwatched() } else { Vec::new() };
        of_processes.chain(self.notes.iter().cloned()).chain(of_driver).collect()
    }

    pub fn run_summary(&self) -> RunSummary<'_> {
        let runs = self
            .processes
            .iter()
            .map(|it| Run::of(it.name(), &it.report, Expectation::NOTHING, it.lived()));
        RunSummary {
            programs: self.followed,
            runs: runs.collect(),
            unmatched: &[],
            exit: self.exit(),
            conclusion: self.conclusion(),
        }
    }

    pub fn json(&self) -> Value {
        let findings = self.findings().map(|(command, pid, finding)| {
            let mut finding = leakgate_report::json::finding(finding);
            (finding["path"], finding["program"], finding["pid"]) =
                (json!(execution::process_name(command, pid)), json!(command), json!(pid));
            finding
        });
        let processes = self.processes.iter().map(|it| {
            json!({"command": it.command, "pid": it.pid, "growth_judged": it.is_judged(), "steps": it.steps})
        });
        let mut whole = self.run_summary().json();
        (whole["findings"], whole["processes"]) = (findings.collect(), processes.collect());
        (whole["notes"], whole["exit_code"]) = (json!(self.all_notes()), json!(self.exit_code()));
        whole
    }

    pub fn write_text(&self, out: &mut String, style: Style) -> fmt::Result {
        let diagnostic = Diagnostic { style, program: None };
        let findings = Vec::from_iter(self.findings());
        for of_one in findings.chunk_by(|a, b| a.1 == b.1) {
            diagnostic.write_all(out, of_one.iter().map(|it| it.2))?;
            diagnostic.aside(out, "in", &execution::process_name(of_one[0].0, of_one[0].1))?;
            out.write_char('\n')?;
        }
        let notes = self.all_notes();
        for note in notes.iter().take(NOTES_SHOWN) {
            writeln!(out, "leakgate: note: {}", printable(note))?;
        }
        if notes.len() > NOTES_SHOWN {
            writeln!(
                out,
                "leakgate: `--format json` has {}",
                counted((notes.len() - NOTES_SHOWN) as f64, "more note")
            )?;
        }
        write!(out, "leakgate: {}", self.conclusion())
    }
}
