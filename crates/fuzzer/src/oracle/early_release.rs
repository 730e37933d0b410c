//! Memory must not be freed while something owns it or will use it.

use leakgate_core::finding::{Cause, Finding, Kind, Resource};
use leakgate_probe::Fault;

use crate::program::Op;

/// A variable still names the tensor that a call of `made_by` on `line` gave.
pub fn block_is_gone(resource: Resource, made_by: Op, line: u32) -> Finding {
    let made_by = made_by.name();
    let message =
        format!("the tensor from `{made_by}` on line {line} was freed while it had an owner");
    Finding::new(Kind::EarlyRelease, resource, Cause::Step(made_by.into()), message)
}

pub(super) fn in_driver(fault: Fault, line: u32) -> Finding {
    Finding::new(Kind::EarlyRelease, Resource::Device, Cause::DriverFault(fault), fault.to_string())
        .at_line(line)
}
