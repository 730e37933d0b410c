//! Two streams, or a stream and the host, must not use the same memory with nothing to order them.

use leakgate_core::finding::{Cause, Finding, Kind, Resource};
use leakgate_probe::{self as probe, Fault};

use super::early_release;

/// The driver's first fault since the last call. `is_own_fault` is the model's word on the program.
pub fn driver_fault(is_own_fault: bool, line: u32) -> Option<Finding> {
    let fault = probe::with_pool_statistics(|statistics| statistics.device.fault.take())?;
    let resource = match fault {
        Fault::Race => Resource::Device,
        Fault::HostRace => Resource::Pinned,
        _ => return Some(early_release::in_driver(fault, line)),
    };
    let (cause, note) = match is_own_fault {
        true => (
            Cause::RaceInProgram,
            "the program does not order them: see `fork`, `join`, `wait`, `synchronize` and `record_stream`",
        ),
        false => (
            Cause::RaceInSubject,
            "the program orders its own uses, so the subject reused a block or missed a wait",
        ),
    };
    let finding = Finding::new(Kind::Race, resource, cause, fault.to_string());
    Some(Finding { notes: vec![note.into()], ..finding.at_line(line) })
}
