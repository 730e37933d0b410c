//! The options that pick what is under test.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use clap::{Args, ValueEnum};
use leakgate_engine::planted::Record;
use leakgate_fuzzer::subject::Library;
use leakgate_fuzzer::subject::python::{Installation, Package, Runtime};
use leakgate_report::run_summary::Exit;

use super::quantities::duration;
use crate::gate::{DriverName, Supervisor};

/// The one that this process was given.
pub(super) static LIBRARY: OnceLock<Library> = OnceLock::new();

#[derive(Clone, Copy, ValueEnum)]
enum SubjectName {
    /// The embedded engine
    Engine,
    /// PyTorch
    Torch,
    /// NumPy
    Numpy,
}

#[derive(Args)]
pub(super) struct SubjectOptions {
    /// Call it a hang when one step takes this long, beyond what its size explains
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "30s")]
    step_timeout: Duration,
    /// The GPU driver
    #[arg(long, value_enum, default_value = "sim")]
    driver: DriverName,
    /// The library under test
    #[arg(long, value_enum, default_value = "engine")]
    subject: SubjectName,
    /// The interpreter that has torch or numpy [default: the wheel's own, or python3]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    #[arg(skip = LIBRARY.get().copied())]
    library: Option<Library>,
}

impl SubjectOptions {
    /// Sees that the subject and the driver are there. `shields` is as the supervisor will have it.
    pub fn open(&mut self, plants_bugs: bool, shields: bool) -> Result<(), (Exit, String)> {
        let misuse = |message: &str| Err((Exit::BadInput, message.into()));
        let package = match self.subject {
            SubjectName::Engine if self.python.is_some() => {
                return misuse("`--python` goes with `--subject torch` or `--subject numpy`");
            }
            SubjectName::Engine => {
                return self
                    .driver
                    .open()
                    .map(drop)
                    .map_err(|error| (Exit::NotJudged, error.to_string()));
            }
            _ if plants_bugs => return misuse("bugs are planted in the embedded engine alone"),
            _ if self.driver == DriverName::Cuda => {
                return misuse(
                    "`--driver` is for the embedded engine; a Python library finds its own GPUs, and under `leakgate exec` the simulated ones",
                );
            }
            SubjectName::Torch => Package::Torch,
            SubjectName::Numpy => Package::NumPy,
        };
        let opened = Runtime::find(self.python.as_deref()).and_then(|runtime| {
            self.supervisor(None, shields)
                .on_python(Installation { package, runtime })
                .map_err(|error| error.to_string())
        });
        self.library = opened.map_err(|reason| (Exit::NotJudged, reason))?.library;
        Ok(())
    }

    pub fn library(&self) -> Option<Library> {
        self.library
    }

    pub fn supervisor(
        &self,
        planted: Option<&'static Record>,
        shields: bool,
    ) -> Supervisor<'static> {
        Supervisor {
            library: self.library,
            planted: planted.map(|bug| bug.name),
            driver: self.driver,
            shields,
            ..Supervisor::new(self.step_timeout)
        }
    }
}
