//! A misuse of memory, as a finding.

use leakgate_core::finding::{Finding, Kind, Resource};
use leakgate_journal::Incident;
use leakgate_probe::Fault;
use leakgate_report::words::{counted, grouped};

use super::Calls;

pub(super) fn finding(incident: &Incident, calls: &Calls) -> Finding {
    let &Incident { fault, offset, bytes, block_bytes, .. } = incident;
    let resource = if incident.is_pinned { Resource::Pinned } else { Resource::Device };
    let call = calls.entry_point(incident.caller).unwrap_or("a call");
    let block = format!("a block of {} of {resource}", counted(block_bytes as f64, "byte"));
    let range = format!("{} at offset {}", counted(bytes as f64, "byte"), grouped(offset));
    let (kind, message) = match fault {
        Fault::DoubleFree => (Kind::EarlyRelease, format!("{block} was freed twice")),
        Fault::UseAfterFree if bytes == 0 => {
            (Kind::EarlyRelease, format!("a kernel is given a pointer into {block} that was freed"))
        }
        Fault::UseAfterFree => (Kind::EarlyRelease, format!("{call} uses {block} that was freed")),
        Fault::OutOfBounds | Fault::StrayFree if block_bytes == 0 => (
            Kind::Error,
            format!("{call} is given the address {offset:#x}, which is in no allocation"),
        ),
        Fault::OutOfBounds => {
            let beyond = counted((offset.saturating_add(bytes) - block_bytes) as f64, "byte");
            (Kind::Error, format!("{call} of {range} runs {beyond} past the end of {block}"))
        }
        Fault::StrayFree if offset == 0 => {
            (Kind::Error, format!("{call} is the wrong way to free {block}"))
        }
        Fault::StrayFree => (
            Kind::Error,
            format!("{call} is given offset {} of {block}, and not its start", grouped(offset)),
        ),
        Fault::Race | Fault::HostRace => (
            Kind::Race,
            format!(
                "{call} on {range} of {block} is not ordered after an earlier use on another stream"
            ),
        ),
    };
    let (now, earlier) = match fault {
        Fault::Race | Fault::HostRace => ("used", "used earlier"),
        Fault::DoubleFree => ("freed again", "first freed"),
        Fault::StrayFree => ("freed", ""),
        _ => ("used", "freed"),
    };
    let stacks =
        [(incident.caller, now), (incident.earlier, earlier), (incident.made_by, "allocated")];
    calls.finding(
        (kind, resource, Some(fault)),
        message,
        &stacks.map(|(it, role)| (it, role.into())),
    )
}
