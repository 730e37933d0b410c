//! The file that tells `libcuda.so` which driver to be. It lies beside the library.

use std::path::PathBuf;

/// Its first line is the path of the tracker's library, and the rest a [`Backend`].
pub const SETTINGS_FILE: &str = "settings";

#[derive(Clone, Debug, PartialEq)]
pub enum Backend {
    Simulate {
        devices: usize,
        capacity: usize,
        seed: u64,
    },
    /// To the driver at this path.
    Forward(PathBuf),
}

impl Backend {
    pub fn to_text(&self) -> String {
        match self {
            Self::Simulate { devices, capacity, seed } => {
                format!("simulate {devices} {capacity} {seed}")
            }
            Self::Forward(driver) => format!("forward {}", driver.display()),
        }
    }

    pub fn from_text(text: &str) -> Option<Self> {
        if let Some(driver) = text.strip_prefix("forward ") {
            return Some(Self::Forward(driver.into()));
        }
        let mut numbers = text.split(' ').skip(1).map(|number| number.parse::<u64>().ok());
        let (devices, capacity) = (numbers.next()?? as usize, numbers.next()?? as usize);
        Some(Self::Simulate { devices, capacity, seed: numbers.next()?? })
    }
}
