//! What a check has been asked to do.

use std::fs::File;
use std::path::PathBuf;

use leakgate_core::steady::Plan;
use leakgate_report::run_summary::Expectation;

/// The methods of `Check` say what each is.
pub struct Settings<'a> {
    pub plan: Plan,
    pub warmup: usize,
    pub max_retained: Option<usize>,
    pub max_peak: Option<usize>,
    pub settle: Option<Box<dyn FnMut() + 'a>>,
    pub counters: Vec<(String, Box<dyn FnMut() -> i64 + 'a>)>,
    pub report: Option<PathBuf>,
    pub expectation: Expectation<'static>,
    /// The body runs in an interpreter, so the Rust heap is not its own.
    pub is_interpreted: bool,
    /// Where a hang is reported, in place of standard error.
    pub terminal: Option<File>,
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Self {
            plan: Plan::CHECK,
            warmup: 0,
            max_retained: None,
            max_peak: None,
            settle: None,
            counters: Vec::new(),
            report: None,
            expectation: Expectation::NOTHING,
            is_interpreted: false,
            terminal: None,
        }
    }
}
