//! A subject must not panic, die or hang.

use std::any::Any;
use std::time::Duration;

use crate::finding::{Finding, Kind, Resource};
use crate::report::words::counted;

fn crash(culprit: &str, message: String, line: u32) -> Finding {
    Finding::new(Kind::Crash, Resource::Subject, culprit, message).at_line(line)
}

pub(crate) fn panicked(payload: &(dyn Any + Send), line: u32) -> Finding {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    let text = owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or("with no message");
    crash("panic", format!("the subject panicked: {text}"), line)
}

/// `how` is the process's exit status, in words.
pub(crate) fn died(how: &str, line: u32) -> Finding {
    crash(how, format!("the subject's process ended with {how}"), line)
}

pub(crate) fn hung(waited: Duration, line: u32) -> Finding {
    let seconds = counted(waited.as_secs_f64(), "second");
    let mut finding =
        crash("hang", format!("the subject hung: one step took over {seconds}"), line);
    finding.notes.push("if the step is only slow, raise `--step-timeout`".into());
    finding
}
