//! What passes between `leakgate exec` and its `libcuda.so`, in the folder that holds the library.
//!
//! The command writes the settings. Each process keeps a log of lines, and counts in a mapped file.
//! Both are whole at every moment, so a process that is killed loses nothing.

// The library writes and the command reads, so each leaves a half unused.
#![allow(dead_code)]

mod counts;
mod log;
mod settings;

pub use counts::*;
pub use log::*;
pub use settings::*;

pub const SETTINGS_FILE: &str = "settings";
pub const LOG_ENDING: &str = "log";
pub const COUNTS_ENDING: &str = "counts";
