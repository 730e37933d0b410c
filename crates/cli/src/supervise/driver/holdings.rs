//! What each stack of a process holds, and what it has left at the end.

use std::collections::BTreeMap;

use leakgate_core::finding::{Finding, Kind, Resource};
use leakgate_core::known::Known;
use leakgate_journal::{ResourceKind, Source};
use leakgate_report::words::{counted, quantity};

use super::Calls;
use crate::supervise::site::Site;

const STACKS_SHOWN: usize = 3;

pub(super) fn resource_of(resource_kind: ResourceKind) -> Resource {
    match resource_kind {
        ResourceKind::Device => Resource::Device,
        ResourceKind::Pinned => Resource::Pinned,
        ResourceKind::Stream => Resource::Streams,
        ResourceKind::Event => Resource::Events,
        ResourceKind::Context => Resource::Counter("contexts".into()),
        ResourceKind::MemoryPool => Resource::Counter("memory pools".into()),
        ResourceKind::AddressReservation => Resource::Counter("address reservations".into()),
    }
}

pub(super) fn in_words(resource_kind: ResourceKind, [bytes, count]: [f64; 2]) -> String {
    quantity(&resource_of(resource_kind), (bytes > 0.0).then_some(bytes), Some(count))
}

/// Each with the number of its stack, in that order.
pub(super) fn sites_of<'a>(resource_kind: ResourceKind, calls: &Calls<'a>) -> Vec<(u32, &'a Site)> {
    let sites =
        calls.process.sites.iter().filter(|(_, it)| it.source == Source::Driver(resource_kind));
    let mut sites = Vec::from_iter(sites.map(|(number, site)| (number.wrapping_add(1), site)));
    sites.sort_by_key(|&(number, _)| number);
    sites
}

/// The largest of `stacks`, each with its role, and a note if there are more.
pub(super) fn largest(
    mut stacks: Vec<(u32, [f64; 2])>,
    role: impl Fn([f64; 2]) -> String,
) -> (Vec<(u32, String)>, Vec<String>) {
    stacks.sort_by_key(|&(number, amount)| largest_first(number, amount));
    let shown = stacks.iter().take(STACKS_SHOWN).map(|&(number, amount)| (number, role(amount)));
    let more = (stacks.len() > STACKS_SHOWN)
        .then(|| format!("these are the largest of {}", counted(stacks.len() as f64, "stack")));
    (shown.collect(), Vec::from_iter(more))
}

fn largest_first(stack: u32, amount: [f64; 2]) -> impl Ord {
    (amount.map(|it| -it as i64), stack)
}

/// The finding that `describe` makes of all `shares`, which has the fingerprint of the largest. If that
/// is known it must not hide the rest, so each other caller then gets a finding too.
pub(super) fn findings_of<Share: Copy>(
    shares: &[Share],
    stack_and_size: impl Fn(&Share) -> (u32, [f64; 2]),
    describe: impl Fn(&[Share]) -> Finding,
    calls: &Calls,
    known: &Known,
) -> Vec<Finding> {
    let stacks = shares.iter().map(&stack_and_size);
    let Some((largest, _)) = stacks.min_by_key(|&(stack, size)| largest_first(stack, size)) else {
        return Vec::new();
    };
    let mut findings = vec![describe(shares)];
    known.mark(&mut findings);
    let mut by_caller = BTreeMap::<_, Vec<_>>::new();
    if findings[0].is_known() {
        let caller = |stack| calls.fingerprint_of_caller(stack, &findings[0]);
        for share in shares {
            by_caller.entry(caller(stack_and_size(share).0)).or_default().push(*share);
        }
        by_caller.remove(&caller(largest));
    }
    let others = by_caller.into_iter();
    findings.extend(others.map(|(fingerprint, own)| Finding { fingerprint, ..describe(&own) }));
    findings
}

/// The memory that the process never freed.
pub(super) fn residue(calls: &Calls, known: &Known) -> Vec<Finding> {
    let sum = |one: [f64; 2], other: [f64; 2]| [one[0] + other[0], one[1] + other[1]];
    let left_of = |resource_kind| {
        let sites = sites_of(resource_kind, calls).into_iter();
        let sites = sites.map(|(number, site)| (number, sum(site.held, site.abandoned)));
        let sites: Vec<_> = sites.filter(|(_, [_, count])| *count > 0.0).collect();
        let describe = |sites: &[(u32, [f64; 2])]| {
            let total = sites.iter().map(|&(_, left)| left).fold([0.0; 2], sum);
            let (amount, resource) = (in_words(resource_kind, total), resource_of(resource_kind));
            let message = format!("the process never freed {amount} of {resource}");
            let (stacks, notes) =
                largest(sites.to_vec(), |left| format!("{}, made", in_words(resource_kind, left)));
            Finding { notes, ..calls.finding((Kind::Residue, resource, None), message, &stacks) }
        };
        findings_of(&sites, |&site| site, describe, calls, known)
    };
    [ResourceKind::Device, ResourceKind::Pinned].into_iter().flat_map(left_of).collect()
}
