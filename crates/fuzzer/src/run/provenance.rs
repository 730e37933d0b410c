//! In a process that records: ties a finding's memory to statements, variables and holders.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, channel};

use leakgate_core::finding::{
    Cause, Culprit, Explanation, Finding, Holder, Kind, Resource, Root, RootKind,
};
use leakgate_report::words::quantity;
use leakgate_track::explain::{self, GivenRoot, Target};
use leakgate_track::{Rise, Sampler, record};

use super::lockstep::Lockstep;
use crate::program::{Capability, Handle, Value, Variables};

#[derive(Default)]
pub(super) struct Provenance {
    /// For each of the model's handles, the line that made it.
    made_on: BTreeMap<usize, u32>,
    /// For each line, where the last handle that it made was let go.
    let_go_on: BTreeMap<u32, u32>,
    /// The same for a storage that the model has seen die, which a graph may have put off.
    died_on: BTreeMap<u32, u32>,
    /// What held the memory as the latest `backward` went over its bound.
    at_peak: Option<Receiver<Explanation>>,
    searches: usize,
}

/// A search for holders reads the whole heap. After so many, only a finding of a new kind gets one.
const SEARCHES_MAX: usize = 16;

impl Provenance {
    pub fn note_made(&mut self, value: &Value, line: u32) {
        if record::is_on() {
            value.for_each_handle(&mut |handle| _ = self.made_on.insert(handle.id, line));
        }
    }

    pub fn note_let_go(&mut self, handle: Handle, line: u32) {
        self.let_go_on.extend(self.made_on.remove(&handle.id).map(|made| (made, line)));
    }
}

fn root_of(finding: &Finding) -> Option<&Root> {
    Some(&finding.explanation.as_ref()?.holders.first()?.root)
}

/// Whether `other` is a leak of its own, and no part or effect of `one`.
fn are_apart(one: &Finding, other: &Finding) -> bool {
    /// What a pool's own tables may take for a block.
    const ENTRY_BYTES: f64 = 256.0;
    let Some((first, second)) = root_of(one).zip(root_of(other)) else { return false };
    let is_pools_table = one.resource != other.resource
        && second.kind == RootKind::Subject
        && other.bytes_per_pass <= one.count_per_pass.map(|blocks| ENTRY_BYTES * blocks);
    let is_held_apart = match (first.kind, second.kind) {
        // One step may have left something in each of its operands.
        (RootKind::Variable, RootKind::Variable) => one.made_line != other.made_line,
        (RootKind::Cycle | RootKind::Lost, _) => true,
        _ => first != second,
    };
    one.fingerprint != other.fingerprint && is_held_apart && !is_pools_table
}

impl Lockstep<'_> {
    fn roots(&self, variables: Option<Variables>) -> Vec<GivenRoot> {
        let mut names = BTreeMap::new();
        for (name, value) in variables.into_iter().flat_map(Variables::iter) {
            value.for_each_handle(&mut |handle| _ = names.entry(handle.id).or_insert(name));
        }
        let given = |kind, name: Option<&str>, memory| GivenRoot {
            root: Root::new(kind, name.map(str::to_owned)),
            memory,
            // Another library's tensor has unused fields.
            is_last_resort: kind == RootKind::Variable
                && !self.model.dialect.can(Capability::ExactRoots),
        };
        let values = self.pairs.iter().enumerate().filter_map(|(ours, theirs)| {
            let memory = self.subject.memory_of((*theirs)?)?;
            Some(given(RootKind::Variable, names.get(&ours).copied(), memory))
        });
        let parts = self.subject.parts().into_iter();
        let parts = parts.map(|(name, memory)| given(RootKind::Subject, Some(name), memory));
        values.chain(parts).collect()
    }

    /// Whether a finding of this kind could no longer be told from those that there are.
    fn has_enough(&self, kind: Kind) -> bool {
        let is_python = self.model.dialect.can(Capability::FindsHolders);
        self.verdict.has(kind) && (is_python || self.provenance.searches >= SEARCHES_MAX)
    }

    /// The finding with its holder. A process that records has a `target`.
    pub fn explained(
        &mut self,
        finding: Finding,
        target: Option<Target>,
        variables: Option<Variables>,
    ) -> Option<Finding> {
        if !self.explains {
            return Some(finding);
        }
        if self.has_enough(finding.kind) {
            return None;
        }
        self.provenance.searches += 1;
        // The search may take longer than a step may.
        self.progress.beat(finding.line.unwrap_or(0), u64::MAX);
        if self.model.dialect.can(Capability::FindsHolders) {
            return Some(self.explained_in_python(finding, target));
        }
        let explain = |target| explain::explain(&finding.resource, target, &self.roots(variables));
        let explanation = target.and_then(explain);
        Some(self.with_explanation(finding, explanation))
    }

    /// For what `sampler` has seen grow: the same, and a finding for each other holder. Or a known leak
    /// would hide a smaller one beside it.
    pub fn explained_by_holder(
        &mut self,
        finding: Finding,
        sampler: &Sampler,
        variables: Option<Variables>,
    ) -> Vec<Finding> {
        let target = sampler.site_history.as_ref().map(Target::Growth);
        let mut findings = Vec::from_iter(self.explained(finding, target, variables));
        let is_searched = |first: &&Finding| {
            // What a leaked thread holds has that thread's many roots.
            first.has_culprit
                && first.resource != Resource::Threads
                && !self.model.dialect.can(Capability::FindsHolders)
        };
        let Some((first, target)) = findings.first().filter(is_searched).cloned().zip(target)
        else {
            return findings;
        };
        let is_by_site = |it: &&Rise| {
            matches!(it.resource, Resource::Device | Resource::Pinned | Resource::RustHeap)
        };
        for Rise { resource, .. } in sampler.verdict().growing.iter().filter(is_by_site) {
            for explanation in explain::explain_each(resource, target, &self.roots(variables)) {
                // A leaked tensor points to its allocator, whose tables grow with the leak.
                let is_through_subject = |holder: &Holder| {
                    holder.root.kind == RootKind::Cycle
                        && holder.hops.iter().any(|hop| hop.allocation.statement.is_none())
                };
                if explanation.holders.first().is_some_and(is_through_subject) {
                    continue;
                }
                let origin = &explanation.origins[0];
                let amount = quantity(resource, Some(origin.bytes), Some(origin.blocks));
                let each = if first.kind == Kind::Growth { "pass" } else { "run" };
                let message =
                    format!("another holder keeps {amount} of {resource} from each {each}");
                let other = Finding {
                    bytes_per_pass: first.bytes_per_pass.and(Some(origin.bytes)),
                    count_per_pass: first.count_per_pass.and(Some(origin.blocks)),
                    line: first.line,
                    ..Finding::new(first.kind, resource.clone(), Cause::Unknown, message)
                };
                let other = self.with_explanation(other, Some(explanation));
                if other.has_culprit && findings.iter().all(|old| are_apart(old, &other)) {
                    findings.push(other);
                }
            }
        }
        findings
    }

    fn explained_in_python(&self, mut finding: Finding, target: Option<Target>) -> Finding {
        let mut explanation = Explanation { is_rate: true, ..Explanation::default() };
        if let Some(Target::Growth(site_history)) = target {
            let sites = site_history.suspects(|space| space == record::Space::Malloc);
            explanation.origins = explain::origins(sites);
            finding.made_line = explanation.origins.first().and_then(|it| it.allocation.statement);
        }
        if !finding.is_programs_own
            && let Some(found) = self.subject.holder()
        {
            let holder = found.holder();
            finding.attribute_to(Culprit::PythonHolder(holder.root.kind, &found.key));
            explanation.holders.push(holder);
        }
        Finding { explanation: Some(explanation), ..finding }
    }

    /// The memory that a `backward` should not have taken is gone when it returns.
    pub(super) fn watch_peak(&mut self, allowed: u64) {
        if !self.explains || self.has_enough(Kind::LateRelease) {
            return;
        }
        let (roots, since, (sender, receiver)) = (self.roots(None), record::now(), channel());
        let spring = move || {
            let explanation =
                explain::explain(&Resource::Device, Target::MadeSince(since, &[]), &roots);
            explanation.map(|explanation| sender.send(explanation));
        };
        record::set_trap(Some((allowed, Box::new(spring))));
        self.provenance.at_peak = Some(receiver);
    }

    /// Ends [`Self::watch_peak`], and adds what it saw to the finding, if there is one.
    pub fn explained_peak(&mut self, finding: Option<Finding>) -> Option<Finding> {
        let watch = self.provenance.at_peak.take().inspect(|_| record::set_trap(None));
        let finding = finding.filter(|_| watch.is_some() || !self.explains)?;
        let explanation = watch.and_then(|watch| watch.try_recv().ok());
        self.provenance.searches += usize::from(explanation.is_some());
        Some(self.with_explanation(finding, explanation))
    }

    fn with_explanation(
        &mut self,
        mut finding: Finding,
        explanation: Option<Explanation>,
    ) -> Finding {
        let Provenance { let_go_on, died_on, .. } = &mut self.provenance;
        died_on.extend(finding.made_line.zip(finding.due_line));
        let Some(mut explanation) = explanation else { return finding };
        if finding.resource == Resource::Threads {
            explanation.holders.retain(|holder| holder.root.kind != RootKind::Lost);
        }
        let is_internal = finding.kind == Kind::LateRelease && finding.made_line.is_none();
        finding.made_line = finding.made_line.or(explanation.origins[0].allocation.statement);
        if let Some(holder) = explanation.holders.first().filter(|_| !finding.is_programs_own) {
            // A statement that gives no handle should leave nothing behind it.
            let due = |made| died_on.get(&made).or(let_go_on.get(&made)).copied().unwrap_or(made);
            finding.due_line = finding.due_line.or(finding.made_line.map(due));
            finding.holder = holder.root.name.clone();
            finding.attribute_to(match finding.resource {
                Resource::Threads => Culprit::ThreadStarters(&explanation),
                _ if !self.model.dialect.can(Capability::ExactRoots) => Culprit::Root(holder),
                _ if is_internal && holder.root.kind == RootKind::Variable => {
                    Culprit::InternalHolder(holder)
                }
                _ => Culprit::Holder(holder),
            });
        }
        Finding { explanation: Some(explanation), ..finding }
    }
}
