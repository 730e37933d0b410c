//! A subject must not panic, die or hang.

use std::any::Any;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use leakgate_core::finding::{Cause, Culprit, Finding, Kind, Resource, in_package};
use leakgate_report::words::counted;

use crate::subject::Panic;

fn crash(cause: Cause, message: String, line: u32) -> Finding {
    Finding::new(Kind::Crash, Resource::Subject, cause, message).at_line(line)
}

pub fn panicked(payload: &(dyn Any + Send), line: u32) -> Finding {
    crash(Cause::Panic, format!("the subject panicked: {}", Panic::words_of(payload)), line)
}

/// A library that mishandles empty tensors does so in each kernel, so those panics are told by their
/// words alone.
pub fn panicked_in_library(action: &str, panic: &Panic, has_empty: bool, line: u32) -> Finding {
    let message = format!("`{action}` panicked: {}", panic.message);
    let mut finding = crash(super::error::gist(&panic.message), message, line);
    finding.attribute_to(Culprit::PanicFile(panic.file.rsplit('/').next().filter(|_| !has_empty)));
    let file = in_package(&panic.file).unwrap_or(&panic.file);
    finding.notes.push(format!("at {file}:{}", panic.line));
    finding
}

pub fn died(status: ExitStatus, line: u32) -> Finding {
    let (cause, how) = match (status.signal(), status.code().unwrap_or(0)) {
        (Some(number), _) => {
            let name = nix::sys::signal::Signal::try_from(number).ok().map(|it| it.to_string());
            let aside = name.as_ref().map_or(String::new(), |name| format!(" ({name})"));
            (Cause::Signal { number, name }, format!("signal {number}{aside}"))
        }
        (None, code) => (Cause::ExitCode(code), format!("exit status {code}")),
    };
    crash(cause, format!("the subject's process ended with {how}"), line)
}

pub fn hung(waited: Duration, line: u32) -> Finding {
    let seconds = counted(waited.as_secs_f64(), "second");
    let mut finding =
        crash(Cause::Hang, format!("the subject hung: one step took over {seconds}"), line);
    finding.notes.push("if the step is only slow, raise `--step-timeout`".into());
    finding
}
