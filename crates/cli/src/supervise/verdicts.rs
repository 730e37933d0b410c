//! Gathers the verdict on each process as it ends.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use leakgate_track::explain::demangled;

use super::process::Process;
use super::{Backend, Supervision, driver, host};
use crate::report::execution::Execution;
use crate::report::watch::WatchedProcess;

/// Past this many, the processes that say the least are only counted.
const PROCESSES_MAX: usize = 128;

pub(crate) struct Verdicts {
    /// The command's status, and what its processes did with our driver.
    pub execution: Execution,
    /// The same for host memory, in the order of their starts.
    pub watched: Vec<WatchedProcess>,
    /// How many processes had a journal, and how many found none free.
    pub followed: u64,
    pub refused: u32,
    pub command_pid: u32,
    /// `--time` or a signal ended the watch.
    pub was_stopped: bool,
    pub took: Duration,
    /// Where our `libcuda.so` and the stubs lie. It is canonical, as the files of stacks are.
    folder: Option<PathBuf>,
}

impl Verdicts {
    pub(super) fn new(command_pid: u32, supervision: &Supervision, folder: Option<&Path>) -> Self {
        let is_forwarded = matches!(supervision.backend, Some(Backend::Forward(_)));
        Self {
            execution: Execution { is_forwarded, ..Execution::default() },
            watched: Vec::new(),
            followed: 0,
            refused: 0,
            command_pid,
            was_stopped: false,
            took: Duration::ZERO,
            folder: folder.map(|folder| folder.canonicalize().unwrap_or(folder.into())),
        }
    }

    pub(super) fn add(&mut self, process: &Process, supervision: &Supervision, is_running: bool) {
        // A fork that goes on to `exec` is one process.
        self.followed += u64::from(!process.is_replaced);
        let execution = &mut self.execution;
        execution.lacking.extend(process.driver.lacking.iter().cloned());
        execution.skipped.extend(process.driver.skipped.iter().map(|name| kernel_name(name)));
        if let Some(folder) = &self.folder {
            execution.processes.extend(driver::judge(process, folder, supervision, is_running));
        }
        let ended_by_itself = !(is_running || self.was_stopped);
        self.watched.extend(host::judge(process, supervision, ended_by_itself));
        if self.watched.len() > PROCESSES_MAX {
            let worth = |it: &WatchedProcess| {
                (it.pid == self.command_pid, !it.report.findings.is_empty(), it.lived())
            };
            let least = (0..).zip(&self.watched).min_by_key(|(_, it)| worth(it));
            self.watched.remove(least.map_or(0, |(place, _)| place));
        }
    }

    pub(super) fn close(&mut self, status: ExitStatus, took: Duration, refused: u32) {
        (self.execution.code, self.execution.signal) =
            (status.code().unwrap_or(0), status.signal());
        self.execution.processes.sort_by_key(|process| process.serial);
        self.watched.sort_by_key(|process| (process.life[0], process.pid));
        (self.took, self.refused) = (took, refused);
    }
}

/// Without its template arguments and parameters, which can take thousands of characters.
fn kernel_name(symbol: &str) -> String {
    let name = demangled(symbol).replace("(anonymous namespace)::", "");
    name.trim_start_matches("void ").split(['<', '(']).next().unwrap_or_default().into()
}
