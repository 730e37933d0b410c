//! A subject must not panic, die or hang.

use std::any::Any;
use std::time::Duration;

use leakgate_core::finding::{Finding, Kind, Resource, in_package};
use leakgate_report::words::counted;

use crate::subject::Panic;

fn crash(culprit: &str, message: String, line: u32) -> Finding {
    Finding::new(Kind::Crash, Resource::Subject, culprit, message).at_line(line)
}

pub fn panicked(payload: &(dyn Any + Send), line: u32) -> Finding {
    crash("panic", format!("the subject panicked: {}", Panic::words_of(payload)), line)
}

/// A library that mishandles empty tensors does so in each kernel, so those panics are told by their
/// words alone.
pub fn panicked_in_library(action: &str, panic: &Panic, has_empty: bool, line: u32) -> Finding {
    let message = format!("`{action}` panicked: {}", panic.message);
    let mut finding = crash(&super::error::gist(&panic.message), message, line);
    let file = if has_empty { "" } else { panic.file.rsplit('/').next().unwrap_or("") };
    finding.fingerprint_by(&format!("{}/{file}", finding.symptom));
    let file = in_package(&panic.file).unwrap_or(&panic.file);
    finding.notes.push(format!("at {file}:{}", panic.line));
    finding
}

/// `how` is the process's exit status, in words.
pub fn died(how: &str, line: u32) -> Finding {
    crash(how, format!("the subject's process ended with {how}"), line)
}

pub fn hung(waited: Duration, line: u32) -> Finding {
    let seconds = counted(waited.as_secs_f64(), "second");
    let mut finding =
        crash("hang", format!("the subject hung: one step took over {seconds}"), line);
    finding.notes.push("if the step is only slow, raise `--step-timeout`".into());
    finding
}
