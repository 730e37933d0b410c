//! The run of a program as it is written, with its loops and its storages watched.

use std::sync::atomic::Ordering::Relaxed;

use super::Rigour;
use super::lockstep::Lockstep;
use crate::ledger::{Error, Ledger};
use crate::oracle::growth::{Growth, Screen};
use crate::oracle::late_release::{LateRelease, Peak};
use crate::program::{Halt, Handle, Machine, Op, Site, Step, Value, Variables};

pub(super) struct Watched<'a, 'b> {
    pub lockstep: &'a mut Lockstep<'b>,
    pub ledger: &'a Ledger,
    pub rigour: Rigour,
    /// There inside a loop that gets the rule.
    pub growth: Option<Growth>,
    pub screen: Screen,
    /// There until it has a finding.
    pub late_release: Option<LateRelease>,
}

impl Watched<'_, '_> {
    fn follow(&mut self, result: &Value, op: Op, site: Site) -> Result<(), Halt> {
        let (Value::Handle(handle), Some(oracle)) = (result, &mut self.late_release) else {
            return result.children().try_for_each(|child| self.follow(child, op, site));
        };
        if let Some(storage) = self.lockstep.model.storage_of(*handle)
            && !oracle.is_following(storage.id)
        {
            let theirs = self.lockstep.subjects_handle(*handle);
            if let Some(block) = self.lockstep.ask(site, |subject| subject.block(theirs))? {
                oracle.follow(storage, block, op, site.at.line);
            }
        }
        Ok(())
    }

    /// The model must just have been swept.
    pub fn look_for_late_release(&mut self, site: Site) -> Result<(), Halt> {
        let Some(oracle) = &mut self.late_release else { return Ok(()) };
        if oracle.overdue(&self.lockstep.model).is_some() {
            self.lockstep.ask(site, |subject| subject.wait_for_threads())?;
            if let Some(finding) = oracle.overdue(&self.lockstep.model) {
                self.lockstep.verdict.add(finding.at_line(site.at.line));
                self.late_release = None;
            }
        }
        Ok(())
    }

    /// Says whether the loop goes on.
    fn take_reading(
        &mut self,
        done: usize,
        site: Site,
        variables: Variables,
    ) -> Result<bool, Error> {
        let Lockstep { model, verdict, .. } = &mut *self.lockstep;
        match (self.rigour, &mut self.growth) {
            (Rigour::Screen, _) => {
                let is_level = self.screen.end_pass(self.ledger, done)?;
                if is_level == Some(false) {
                    verdict.leave_open("a loop was not level within its screening");
                }
                Ok(is_level.is_none())
            }
            (Rigour::Rule(plan), None) => {
                self.growth = Some(Growth::start(self.ledger, plan, site.at.line)?);
                Ok(true)
            }
            (_, Some(growth)) => {
                let Some(stop) = growth.end_pass(self.ledger, model, variables)? else {
                    return Ok(true);
                };
                verdict.add_loop(growth.verdict(stop));
                self.growth = None;
                Ok(false)
            }
        }
    }
}

impl Machine for Watched<'_, '_> {
    fn call(&mut self, step: &Step, site: Site) -> Result<Value, Halt> {
        let peak = (step.op == Op::Backward).then(Peak::start);
        let result = self.lockstep.call(step, site)?;
        let finding = peak.and_then(|peak| peak.check(&self.lockstep.model));
        self.lockstep.verdict.add_any(finding.map(|finding| finding.at_line(site.at.line)));
        self.follow(&result, step.op, site)?;
        Ok(result)
    }

    fn release(&mut self, handle: Handle, site: Site) -> Result<(), Halt> {
        if let (Some(oracle), Some(storage)) =
            (&self.late_release, self.lockstep.model.storage_of(handle))
        {
            let finding = oracle.freed_already(storage.id);
            self.lockstep.verdict.add_any(finding.map(|finding| finding.at_line(site.at.line)));
        }
        self.lockstep.release(handle, site)
    }

    fn end_statement(&mut self, site: Site) -> Result<(), Halt> {
        if self.lockstep.end_statement(site) { self.look_for_late_release(site) } else { Ok(()) }
    }

    fn wants_pass(&mut self, done: usize, site: Site, variables: Variables) -> Result<bool, Halt> {
        self.lockstep.require("settle", site, |subject| subject.settle())?;
        let goes_on = self.take_reading(done, site, variables).map_err(|error| {
            self.lockstep.verdict.leave_open(error);
            Halt::Stopped
        })?;
        self.lockstep.progress.passes.store(if goes_on { done as u64 } else { 0 }, Relaxed);
        Ok(goes_on)
    }

    fn has_threads(&self) -> bool {
        true
    }
}
