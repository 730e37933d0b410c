//! The run of a program as it is written, with its loops and its storages watched.

use std::sync::atomic::Ordering::Relaxed;

use leakgate_core::finding::{Finding, Kind};
use leakgate_report::Report;
use leakgate_track::explain::{self, Target};
use leakgate_track::{Counters, Error, record};

use super::lockstep::Lockstep;
use super::{CheckLevel, Profiling};
use crate::oracle::growth::{Growth, Screen};
use crate::oracle::late_release::{AtIssue, LateRelease};
use crate::oracle::peak::Peak;
use crate::program::{Capability, Halt, Handle, Machine, Op, Step, StepLocation, Value, Variables};
use crate::subject::StorageBlock;

pub(super) struct MainRun<'a, 'b> {
    pub lockstep: &'a mut Lockstep<'b>,
    pub counters: &'a Counters,
    pub check_level: CheckLevel,
    /// There inside a loop that gets the rule.
    pub growth: Option<Growth>,
    pub screen: Screen,
    pub late_release: LateRelease,
    /// The recorder's time.
    pub started_at: u64,
    pub profiling: Profiling,
}

impl MainRun<'_, '_> {
    fn follow(&mut self, result: &Value, op: Op, site: StepLocation) -> Result<(), Halt> {
        let (Value::Handle(handle), oracle) = (result, &mut self.late_release) else {
            return result.children().try_for_each(|child| self.follow(child, op, site));
        };
        if let Some(storage) = self.lockstep.model.storage_of(*handle)
            && !storage.may_be_part
            && storage.bytes > 0
            && !oracle.is_following(storage.id)
        {
            let theirs = self.lockstep.subjects_handle(*handle);
            if let Some(block) = self.lockstep.ask(site, |subject| subject.block(theirs))? {
                // Nothing would ever be freed at such an address, which would look like a leak.
                if let StorageBlock::RustHeap(address) = block
                    && !self.lockstep.model.dialect.can(Capability::ExactLifetimes)
                    && record::is_on()
                    && !record::is_start_of_block(address as usize)
                {
                    let reason =
                        "the adapter's `address` is not the start of a block of the Rust heap";
                    self.lockstep.verdict.mark_undecided(reason);
                    return Ok(());
                }
                oracle.follow(storage, block, op, site.at.line);
            }
        }
        Ok(())
    }

    /// The model must just have been swept.
    pub fn look_for_late_release(
        &mut self,
        site: StepLocation,
        variables: Option<Variables>,
    ) -> Result<(), Halt> {
        if self.late_release.overdue(&self.lockstep.model).is_none() {
            return Ok(());
        }
        self.lockstep.ask(site, |subject| subject.wait_for_threads())?;
        while let Some(finding) = self.late_release.overdue(&self.lockstep.model) {
            let at_issue = self.late_release.dismiss(&self.lockstep.model);
            let target = match &at_issue {
                AtIssue::Block(address) => {
                    Target::BlockAt { address: *address, since: self.started_at }
                }
                AtIssue::AllBut(rightly_held) => Target::MadeSince(self.started_at, rightly_held),
            };
            let is_first = !self.lockstep.verdict.has(Kind::LateRelease);
            let finding = Finding { due_line: Some(site.at.line), ..finding.at_line(site.at.line) };
            let finding = self.lockstep.explained(finding, Some(target), variables);
            self.lockstep.verdict.add_any(finding);
            if is_first {
                self.take_profile();
            }
        }
        Ok(())
    }

    /// Replaces the one that the report has, if one is wanted.
    pub fn take_profile(&mut self) {
        let report = &mut self.lockstep.verdict.report;
        if self.profiling == Profiling::Always
            || self.profiling == Profiling::OnFinding && !report.findings.is_empty()
        {
            report.profile = explain::profile();
        }
    }

    /// Adds the verdict on a loop.
    pub fn end_loop(&mut self, growth: &Growth, mut report: Report, variables: Option<Variables>) {
        if let Some(finding) = report.findings.pop() {
            report.findings =
                self.lockstep.explained_by_holder(finding, growth.sampler(), variables);
        }
        self.lockstep.verdict.add_loop(report);
        self.take_profile();
    }

    /// Says whether the loop goes on.
    fn take_reading(
        &mut self,
        done: usize,
        site: StepLocation,
        variables: Variables,
    ) -> Result<bool, Error> {
        let counters = self.lockstep.counters(self.counters);
        let Lockstep { model, verdict, .. } = &mut *self.lockstep;
        match (self.check_level, &mut self.growth) {
            // More passes would take long, and show the same leak.
            (CheckLevel::Screen, _)
                if done > 0
                    && model.dialect.can(Capability::SlowSteps)
                    && verdict.has(Kind::LateRelease) =>
            {
                Ok(false)
            }
            (CheckLevel::Screen, _) => {
                let is_level = self.screen.end_pass(&counters, done)?;
                if is_level == Some(false) {
                    verdict.suspect(Kind::Growth, "a loop was not level within its screening");
                }
                Ok(is_level.is_none())
            }
            (CheckLevel::Rule(plan), None) => {
                self.growth = Some(Growth::start(&counters, plan, site.at.line)?);
                Ok(true)
            }
            (_, Some(growth)) => {
                let Some(stop) = growth.end_pass(&counters, model, variables)? else {
                    return Ok(true);
                };
                let growth = self.growth.take().expect("it has just been asked");
                self.end_loop(&growth, growth.verdict(stop), Some(variables));
                Ok(false)
            }
        }
    }
}

impl Machine for MainRun<'_, '_> {
    fn call(&mut self, step: &Step, site: StepLocation) -> Result<Value, Halt> {
        let mut peak = None;
        let result = self.lockstep.call_after(step, site, |lockstep| {
            peak = lockstep.model.peak_allowed().map(|bound| {
                lockstep.watch_peak(bound.device);
                Peak::start(bound)
            });
        });
        let finding = peak.filter(|_| result.is_ok()).and_then(Peak::check);
        let finding =
            self.lockstep.explained_peak(finding.map(|finding| finding.at_line(site.at.line)));
        self.lockstep.verdict.add_any(finding);
        let result = result?;
        self.lockstep.provenance.note_made(&result, site.at.line);
        self.follow(&result, step.op, site)?;
        Ok(result)
    }

    fn release(
        &mut self,
        handle: Handle,
        successor: Option<Handle>,
        site: StepLocation,
    ) -> Result<(), Halt> {
        // Another library may copy where the model has a view, and give the first block back.
        if let Some(storage) = self.lockstep.model.storage_of(handle)
            && self.lockstep.model.dialect.can(Capability::ExactLifetimes)
        {
            let finding = self.late_release.freed_already(storage.id);
            self.lockstep.verdict.add_any(finding.map(|finding| finding.at_line(site.at.line)));
        }
        self.lockstep.provenance.note_let_go(handle, site.at.line);
        self.lockstep.release(handle, successor, site)
    }

    fn end_statement(&mut self, site: StepLocation, variables: Variables) -> Result<(), Halt> {
        self.lockstep.audit_statistics(site)?;
        if self.lockstep.end_statement(site) {
            self.look_for_late_release(site, Some(variables))
        } else {
            Ok(())
        }
    }

    fn wants_pass(
        &mut self,
        done: usize,
        site: StepLocation,
        variables: Variables,
    ) -> Result<bool, Halt> {
        self.lockstep.require("settle", site, |subject| subject.settle())?;
        self.late_release.note_pass_end(done);
        self.lockstep.progress.allow_pass(None);
        let should_continue = self.take_reading(done, site, variables).map_err(|error| {
            self.lockstep.verdict.mark_undecided(error);
            Halt::Stopped
        })?;
        self.lockstep.progress.passes.store(if should_continue { done as u64 } else { 0 }, Relaxed);
        self.lockstep.progress.allow_pass(self.growth.as_mut().map(Growth::begin_pass));
        Ok(should_continue)
    }

    fn has_threads(&self) -> bool {
        true
    }
}
