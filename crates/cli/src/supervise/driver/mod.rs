//! Judges what a process did with our `libcuda.so`.

mod faults;
mod growth;
mod holdings;

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use leakgate_core::finding::{Code, Finding, Frame, Kind, Resource, Stack};
use leakgate_journal::{Incident, Line};
use leakgate_probe::Fault;
use leakgate_probe::driver_event::Role;
use leakgate_track::explain::remote;
use rustc_hash::FxHashMap;

use super::Supervision;
use super::process::Process;
use crate::report::execution::{self, Growth};

/// A fingerprint has the functions of this many calls outside `libcuda.so`.
const CALLS_MAX: usize = 61;

/// The driver's lines of a journal.
#[derive(Default)]
pub(super) struct DriverLog {
    has_started: bool,
    role: Option<Role>,
    ran_out: bool,
    incidents: Vec<Incident>,
    entry_points: FxHashMap<u32, String>,
    pub lacking: Vec<String>,
    pub skipped: Vec<String>,
}

impl DriverLog {
    pub fn take(&mut self, line: Line) {
        match line {
            Line::DriverStarted => self.has_started = true,
            Line::Role(role) => self.role = Some(role),
            Line::EntryPoint(stack, name) => _ = self.entry_points.insert(stack, name),
            Line::Incident(incident) => self.incidents.push(incident),
            Line::RanOut => self.ran_out = true,
            Line::Lacks(name) => self.lacking.push(name),
            Line::Skips(name) => self.skipped.push(name),
            _ => {}
        }
    }
}

/// The calls of a process. A stack's number is one more than its site's.
struct Calls<'a> {
    process: &'a Process,
    folder: &'a Path,
}

/// `None` for one that never initialised the driver.
pub(super) fn judge(
    process: &Process,
    folder: &Path,
    supervision: &Supervision,
    is_running: bool,
) -> Option<execution::Process> {
    let (log, calls) = (&process.driver, Calls { process, folder });
    let mut findings = Vec::from_iter(log.incidents.iter().map(|it| faults::finding(it, &calls)));
    let growth = match log.role {
        Some(Role::Worker) => Growth::LeftToWorker,
        _ if !log.has_started => return None,
        Some(Role::Check) => Growth::LeftToCheck,
        None if process.journal.has_lost_events.is_set() => Growth::TooFewReadings { readings: 0 },
        None => growth::judge(&calls, &supervision.known, &mut findings),
    };
    if supervision.checks_leaks && !is_running && !process.journal.has_lost_events.is_set() {
        findings.extend(holdings::residue(&calls, &supervision.known));
    }
    supervision.known.mark(&mut findings);
    Some(execution::Process {
        command: process.command.clone(),
        pid: process.pid,
        serial: process.journal.serial.load(Relaxed),
        is_running,
        ran_out: log.ran_out,
        has_worked: log.role.is_some() || process.journal.driver_clock.lengths()[0] > 0,
        growth,
        findings,
    })
}

impl Calls<'_> {
    fn entry_point(&self, stack: u32) -> Option<&str> {
        Some(match self.process.driver.entry_points.get(&stack)?.as_str() {
            "leakgate_skip" => "a library call",
            name => name.split('_').next().unwrap_or(name),
        })
    }

    fn native_frames(&self, stack: u32) -> Vec<Frame> {
        let calls = self.process.stacks.calls(stack.wrapping_sub(1));
        let calls =
            calls.skip_while(|(file, _)| *file == self.folder.join("libcuda.so.1")).take(CALLS_MAX);
        let theirs = calls.skip_while(|(file, _)| file.parent() == Some(self.folder));
        theirs.flat_map(|(file, address)| remote::frames_at(file, address)).collect()
    }

    /// The fingerprint of `finding` with `stack` as its culprit. The native frames of all Python code look alike.
    fn fingerprint_of_caller(&self, stack: u32, finding: &Finding) -> String {
        let python = self.process.stacks.python(stack - 1);
        let frames = if python.is_empty() { self.native_frames(stack) } else { python };
        let stacks = vec![Stack { role: String::new(), frames }];
        Finding::with_stacks(finding.kind, finding.resource.clone(), None, String::new(), stacks)
            .fingerprint
    }

    /// Each of `stacks` comes with what it did. The first is the culprit.
    fn finding(
        &self,
        (kind, resource, fault): (Kind, Resource, Option<Fault>),
        message: String,
        stacks: &[(u32, String)],
    ) -> Finding {
        let (numbers, stacks): (Vec<u32>, _) = (stacks.iter())
            .filter_map(|(number, role)| {
                let role = format!("{role} by {}", self.entry_point(*number)?);
                Some((*number, Stack { role, frames: self.native_frames(*number) }))
            })
            .unzip();
        let mut finding = Finding::with_stacks(kind, resource, fault, message, stacks);
        // The fingerprint has been made from the native frames alone.
        for (stack, number) in finding.stacks.iter_mut().zip(numbers) {
            put_python_frames_in(&mut stack.frames, self.process.stacks.python(number - 1));
        }
        finding
    }
}

/// They take the place of the interpreter's own.
fn put_python_frames_in(frames: &mut Vec<Frame>, python: Vec<Frame>) {
    if python.is_empty() {
        return;
    }
    let is_evaluating = |it: &Frame| it.function.as_deref() == Some("_PyEval_EvalFrameDefault");
    if let Some(first) = frames.iter().position(is_evaluating) {
        let interpreter = frames[first].binary.clone();
        frames.truncate(first);
        frames.retain(|frame| frame.binary != interpreter);
    }
    frames.iter_mut().for_each(|frame| frame.code = frame.code.max(Code::Library));
    frames.extend(python);
}
