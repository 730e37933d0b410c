//! What a check has been asked to do.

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
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Self {
            plan: Plan::FULL,
            warmup: 0,
            max_retained: None,
            max_peak: None,
            settle: None,
            counters: Vec::new(),
            report: None,
            expectation: Expectation::NOTHING,
        }
    }
}
