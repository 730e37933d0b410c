//! In a process that records: ties a finding's memory to statements, variables and holders.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, channel};

use leakgate_core::finding::{Culprit, Explanation, Finding, Kind, Resource, Root, RootKind};
use leakgate_track::explain::{self, GivenRoot, Target};
use leakgate_track::record;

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
}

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

impl Lockstep<'_> {
    fn roots(&self, variables: Option<Variables>) -> Vec<GivenRoot> {
        let mut names = BTreeMap::new();
        for (name, value) in variables.into_iter().flat_map(Variables::iter) {
            value.for_each_handle(&mut |handle| _ = names.entry(handle.id).or_insert(name));
        }
        let given = |kind, name: Option<&str>, memory| GivenRoot {
            root: Root { kind, name: name.map(str::to_owned), thread: None },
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

    /// A finding that the verdict will drop is left as it is. A process that records has a `target`.
    pub fn explained(
        &mut self,
        finding: Finding,
        target: Option<Target>,
        variables: Option<Variables>,
    ) -> Finding {
        if !self.explains || self.verdict.has(finding.kind) {
            return finding;
        }
        // The search may take longer than a step may.
        self.progress.beat(finding.line.unwrap_or(0), u64::MAX);
        if self.model.dialect.can(Capability::FindsHolders) {
            return self.explained_in_python(finding, target);
        }
        let explain = |target| explain::explain(&finding.resource, target, &self.roots(variables));
        let explanation = target.and_then(explain);
        self.with_explanation(finding, explanation)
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
    pub(super) fn watch_peak(&mut self) {
        let Some(allowed) = self
            .model
            .peak_allowed()
            .filter(|_| self.explains && !self.verdict.has(Kind::LateRelease))
        else {
            return;
        };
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
        finding.map(|finding| {
            self.with_explanation(finding, watch.and_then(|watch| watch.try_recv().ok()))
        })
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
