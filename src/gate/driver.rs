//! The driver that the embedded engine runs on.

use serde::{Deserialize, Serialize};

use crate::engine::{EngineOptions, NoCuda, cards};
use crate::ledger::attach_to_driver_library;
use crate::probe::notice::Role;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub(crate) enum DriverName {
    /// The simulated GPU
    Sim,
    /// The machine's CUDA driver
    Cuda,
}

impl DriverName {
    /// Starts the driver in this process, which from then on judges itself.
    pub fn open(self) -> Result<EngineOptions, NoCuda> {
        if self == Self::Sim {
            return Ok(EngineOptions::default());
        }
        attach_to_driver_library(Role::Worker);
        Ok(EngineOptions::default().on_cards(cards()?))
    }
}
