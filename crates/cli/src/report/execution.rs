//! What `leakgate exec` saw of a command, as text and as JSON.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use leakgate_core::finding::{Finding, printable};
use leakgate_report::diagnostic::Diagnostic;
use leakgate_report::run_summary::Exit;
use leakgate_report::style::Style;
use leakgate_report::words::counted;
use serde_json::{Value, json};

const FINDINGS_SHOWN: usize = 10;
const NAMES_SHOWN: usize = 8;

#[derive(Default)]
pub(crate) struct Execution {
    /// The command's own, if no signal ended it.
    pub code: i32,
    pub signal: Option<i32>,
    pub is_forwarded: bool,
    pub processes: Vec<Process>,
    pub skipped: BTreeSet<String>,
    pub lacking: BTreeSet<String>,
}

pub(crate) struct Process {
    pub command: String,
    pub pid: u32,
    /// Its place in the order in which the journals were opened.
    pub serial: u64,
    /// It outlived the command.
    pub is_running: bool,
    pub ran_out: bool,
    /// It did more than ask the driver about its devices.
    pub has_worked: bool,
    pub growth: Growth,
    pub findings: Vec<Finding>,
}

/// How a process's growth was judged.
#[derive(PartialEq)]
pub(crate) enum Growth {
    /// Each of `doubts` is a rise that was not called growth, in words.
    Judged {
        basis: Basis,
        readings: u64,
        doubts: Vec<String>,
    },
    TooFewReadings {
        readings: u64,
    },
    LeftToCheck,
    LeftToWorker,
}

/// When readings were taken, in the order of `DriverClock::lengths`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Basis {
    Call,
    Synchronisation,
}

impl Basis {
    /// A step of a program makes several calls.
    pub fn readings_min(self) -> u64 {
        if self == Self::Call { 64 } else { 16 }
    }

    pub fn noun(self) -> &'static str {
        if self == Self::Call { "driver call" } else { "synchronisation" }
    }
}

pub(super) fn process_name(command: &str, pid: u32) -> String {
    const CHARACTERS_MAX: usize = 80;
    let start: String = command.chars().take(CHARACTERS_MAX).collect();
    let dots = if start.len() < command.len() { "..." } else { "" };
    format!("`{}{dots}` (process {pid})", printable(&start))
}

impl Process {
    fn name(&self) -> String {
        process_name(&self.command, self.pid)
    }
}

fn some_of<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = names.len().saturating_sub(NAMES_SHOWN);
    let shown: Vec<_> = names.take(NAMES_SHOWN).map(|name| printable(name)).collect();
    shown.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

impl Execution {
    fn findings(&self) -> impl Iterator<Item = (&Process, &Finding)> {
        self.processes
            .iter()
            .flat_map(|process| process.findings.iter().map(move |finding| (process, finding)))
    }

    fn is_idle(&self) -> bool {
        !self.processes.iter().any(|process| process.has_worked)
    }

    pub fn exit_code(&self) -> u8 {
        let has_findings = self.findings().any(|(_, finding)| !finding.is_known());
        match self.own_code() {
            _ if has_findings => Exit::Findings as u8,
            0 if self.is_idle() => Exit::NotJudged as u8,
            own => own,
        }
    }

    /// The command's, as a shell gives it.
    pub fn own_code(&self) -> u8 {
        self.signal.map_or(self.code as u8, |signal| 128 + signal as u8)
    }

    /// How the command ended, unless it succeeded.
    pub(super) fn own_end(&self) -> Option<String> {
        match (self.signal, self.code) {
            (Some(signal), _) => Some(format!("the command was killed by signal {signal}")),
            (None, 0) => None,
            (None, code) => Some(format!("the command exited with {code}")),
        }
    }

    fn with_growth(&self, is_meant: impl Fn(&Growth) -> bool) -> Vec<&Process> {
        self.processes.iter().filter(|process| is_meant(&process.growth)).collect()
    }

    pub(super) fn unwatched(&self) -> Vec<String> {
        let mut unwatched = Vec::new();
        if self.processes.is_empty() {
            unwatched.push("no process initialised the CUDA driver, so growth was not judged, nor anything else".into());
        }
        let brief = self.with_growth(|growth| matches!(growth, Growth::TooFewReadings { .. }));
        if let Some(first) = brief.first() {
            let others = if brief.len() > 1 {
                format!(" and {} more", brief.len() - 1)
            } else {
                String::new()
            };
            unwatched.push(format!(
                "growth was not judged in {}{others}: that takes {} synchronisations, or {} allocations, copies and launches",
                first.name(),
                Basis::Synchronisation.readings_min(),
                Basis::Call.readings_min(),
            ));
        }
        for process in &self.processes {
            if let Growth::Judged { doubts, .. } = &process.growth {
                unwatched
                    .extend(doubts.first().map(|doubt| format!("in {}, {doubt}", process.name())));
            }
            if process.ran_out
                && process.findings.is_empty()
                && process.growth != Growth::LeftToWorker
            {
                unwatched.push(format!(
                    "{} ran out of device memory; see `--memory`, and `--leak-check` for who held it",
                    process.name(),
                ));
            }
            if process.is_running {
                unwatched.push(format!(
                    "{} is still running, and was judged only this far",
                    process.name()
                ));
            }
        }
        if !self.skipped.is_empty() {
            unwatched.push(format!(
                "kernels were skipped, so memory is checked and values are not, nor overruns and races inside them: {}",
                some_of(self.skipped.iter()),
            ));
        }
        if !self.lacking.is_empty() {
            unwatched.push(format!(
                "these entry points are lacking, and gave \"not supported\": {}",
                some_of(self.lacking.iter())
            ));
        }
        if self.lacking.contains("cuGetExportTable") {
            unwatched.push(
                "NVIDIA's own CUDA runtime cannot run on the simulator; ours stands in if the program \
                 links it as a shared library (`nvcc -cudart shared`), and no RPATH or change to \
                 LD_LIBRARY_PATH finds NVIDIA's first; for PyTorch, Python must heed PYTHONPATH"
                    .into(),
            );
        }
        if self.lacking.contains("cudnnCreate") {
            unwatched.push(
                "cuDNN does not run on the simulator; in PyTorch, set \
                 `torch.backends.cudnn.enabled = False`"
                    .into(),
            );
        }
        if self.is_forwarded {
            unwatched.push(
                "on a real driver, overruns, use after free and races are not watched".into(),
            );
        }
        unwatched
    }

    fn summary(&self) -> String {
        let processes = |count: usize| counted(count as f64, "process");
        let driver = if self.is_forwarded { "the real driver" } else { "the simulated GPU" };
        let mut parts = vec![format!(
            "{} in {} on {driver}",
            counted(self.findings().count() as f64, "finding"),
            processes(self.processes.len()),
        )];
        match self.with_growth(|growth| matches!(growth, Growth::Judged { .. }))[..] {
            [] => {}
            [Process { growth: Growth::Judged { basis, readings, .. }, .. }] => {
                parts.push(format!(
                    "growth was judged over {}",
                    counted(*readings as f64, basis.noun())
                ));
            }
            ref judged => parts.push(format!("growth was judged in {}", processes(judged.len()))),
        }
        for (growth, words) in [
            (Growth::LeftToCheck, "left growth to `check`"),
            (Growth::LeftToWorker, "of leakgate's own judged themselves"),
        ] {
            let count = self.with_growth(|other| *other == growth).len();
            parts.extend((count > 0).then(|| format!("{} {words}", processes(count))));
        }
        parts.extend(self.own_end());
        parts.join("; ")
    }

    pub fn json(&self) -> Value {
        let finding = |(process, finding): (&Process, &Finding)| {
            let mut finding = leakgate_report::json::finding(finding);
            (finding["program"], finding["pid"]) = (json!(process.command), json!(process.pid));
            finding
        };
        let process = |process: &Process| {
            let readings = match process.growth {
                Growth::Judged { readings, .. } | Growth::TooFewReadings { readings } => readings,
                _ => 0,
            };
            let is_judged = matches!(process.growth, Growth::Judged { .. });
            json!({"command": process.command, "pid": process.pid, "readings": readings, "growth_judged": is_judged})
        };
        json!({
            "format": leakgate_report::json::FORMAT,
            "programs": self.processes.len(),
            "findings": self.findings().map(finding).collect::<Value>(),
            "processes": self.processes.iter().map(process).collect::<Value>(),
            "unwatched": self.unwatched(),
            "skipped_kernels": self.skipped,
            "lacking_entry_points": self.lacking,
            "conclusion": self.summary(),
            "exit_code": self.exit_code(),
        })
    }
}

impl Execution {
    pub fn write_text(&self, f: &mut String, style: Style) -> fmt::Result {
        let diagnostic = Diagnostic { style, program: None };
        for (process, finding) in self.findings().take(FINDINGS_SHOWN) {
            diagnostic.write_all(f, [finding])?;
            diagnostic.aside(f, "in", &process.name())?;
            f.write_char('\n')?;
        }
        if self.findings().count() > FINDINGS_SHOWN {
            writeln!(
                f,
                "leakgate: these are the first {FINDINGS_SHOWN}; `--format json` has them all"
            )?;
        }
        self.unwatched().iter().try_for_each(|note| writeln!(f, "leakgate: {note}"))?;
        if self.is_idle() && self.own_code() == 0 {
            writeln!(
                f,
                "leakgate: nothing ran on a GPU; if that is meant, as in a build, use `exec --no-check`"
            )?;
        }
        write!(f, "leakgate: {}", self.summary())
    }
}
