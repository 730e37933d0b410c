//! The driver that the embedded engine runs on.

use leakgate_engine::{EngineOptions, NoCuda, cards};
use leakgate_probe::driver_event::Role;
use leakgate_track::attach_to_driver_library;
use serde::{Deserialize, Serialize};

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
