//! Runs any command on our `libcuda.so`, and judges what its processes did there.

mod faults;
mod folder;
mod growth;
mod holdings;
mod signals;
mod trace;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use folder::Folder;
pub(crate) use folder::real_driver;
use leakgate_core::known::Known;
pub(crate) use leakgate_cudasim::journal::Backend;
use leakgate_probe::driver_event::Role;
use leakgate_track::explain::{Symbols, demangled};
use trace::Trace;

use crate::report::execution::{Execution, Growth, Process};

pub(crate) struct Exec<'a> {
    pub command: &'a [OsString],
    pub backend: Backend,
    pub checks_leaks: bool,
    pub known: Known,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ExecError {
    #[error("cannot run `{program}`: {cause}")]
    Start { program: String, cause: io::Error },
    #[error("cannot use the temporary folder: {0}; TMPDIR chooses another")]
    Folder(#[from] io::Error),
}

impl Exec<'_> {
    pub fn run(&self) -> Result<Execution, ExecError> {
        let folder = Folder::lay_out(&self.backend)?;
        let mut command = Command::new(&self.command[0]);
        folder.offer_to(command.args(&self.command[1..]))?;
        let status = signals::run_passing_on(&mut command).map_err(|cause| ExecError::Start {
            program: self.command[0].to_string_lossy().into(),
            cause,
        })?;
        let mut execution = Execution {
            code: status.code().unwrap_or(0),
            signal: status.signal(),
            is_forwarded: matches!(self.backend, Backend::Forward(_)),
            ..Execution::default()
        };
        let mut symbols = Symbols::default();
        for log in folder.logs()? {
            let trace = Trace::read(&log)?;
            execution.lacking.extend(trace.lacking.iter().cloned());
            execution.skipped.extend(trace.skipped.iter().map(|name| demangled(name)));
            execution.processes.extend(self.judge(&trace, &mut symbols));
        }
        Ok(execution)
    }

    /// `None` for one that never initialised the driver.
    fn judge(&self, trace: &Trace, symbols: &mut Symbols) -> Option<Process> {
        let mut process = Process {
            command: trace.command.clone(),
            pid: trace.pid,
            is_running: trace.is_running,
            ran_out: trace.ran_out,
            growth: Growth::LeftToWorker,
            findings: Vec::new(),
        };
        if trace.role == Some(Role::Worker) {
            return Some(process);
        }
        let counts = trace.counts()?;
        process.findings = trace
            .incidents
            .iter()
            .map(|incident| faults::finding(incident, trace, symbols))
            .collect();
        process.growth = match trace.role {
            Some(_) => Growth::LeftToCheck,
            None => growth::judge(counts, trace, symbols, &mut process.findings),
        };
        if self.checks_leaks && !trace.is_running {
            process.findings.extend(holdings::residue(counts, trace, symbols));
        }
        self.known.mark(&mut process.findings);
        Some(process)
    }
}
