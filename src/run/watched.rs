//! The run of a program as it is written, with its loops and its storages watched.

use std::sync::atomic::Ordering::Relaxed;

use super::lockstep::Lockstep;
use super::verdict::Verdict;
use crate::ledger::{Error, Ledger};
use crate::oracle::growth::Growth;
use crate::oracle::late_release::LateRelease;
use crate::program::{Halt, Handle, Machine, Op, Site, Step, Value, Variables};
use crate::steady::Plan;

pub(super) struct Watched<'a, 'b> {
    pub lockstep: &'a mut Lockstep<'b>,
    pub verdict: &'a mut Verdict<'b>,
    pub ledger: &'a Ledger,
    pub plan: Plan,
    /// There inside a loop.
    pub growth: Option<Growth>,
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
                self.verdict.add(finding.at_line(site.at.line));
                self.late_release = None;
            }
        }
        Ok(())
    }

    fn take_reading(&mut self, site: Site, variables: Variables) -> Result<bool, Error> {
        let Some(growth) = &mut self.growth else {
            self.growth = Some(Growth::start(self.ledger, self.plan, site.at.line)?);
            return Ok(true);
        };
        let stop = growth.end_pass(self.ledger, &mut self.lockstep.model, variables)?;
        if let Some(stop) = stop {
            self.verdict.add_loop(growth.verdict(stop));
            self.growth = None;
        }
        Ok(stop.is_none())
    }
}

impl Machine for Watched<'_, '_> {
    fn call(&mut self, step: &Step, site: Site) -> Result<Value, Halt> {
        let result = self.lockstep.call(step, site).inspect_err(|halt| {
            // A slip of the pen under `try` would otherwise pass in silence.
            if matches!(halt, Halt::Refused) {
                let (op, line, reason) =
                    (step.op.name(), site.at.line, &self.lockstep.last_refusal);
                self.verdict
                    .leave_out(format!("a `try` from its `{op}` on line {line} on: {reason}"));
            }
        })?;
        self.follow(&result, step.op, site)?;
        Ok(result)
    }

    fn release(&mut self, handle: Handle, site: Site) -> Result<(), Halt> {
        self.lockstep.release(handle, site)
    }

    fn end_statement(&mut self, site: Site) -> Result<(), Halt> {
        if self.lockstep.model.sweep_if_due() { self.look_for_late_release(site) } else { Ok(()) }
    }

    fn wants_pass(&mut self, done: usize, site: Site, variables: Variables) -> Result<bool, Halt> {
        self.lockstep.require("settle", site, |subject| subject.settle())?;
        let goes_on = self.take_reading(site, variables).map_err(|error| {
            self.verdict.leave_open(error);
            Halt::Stopped
        })?;
        self.lockstep.progress.passes.store(if goes_on { done as u64 } else { 0 }, Relaxed);
        Ok(goes_on)
    }

    fn has_threads(&self) -> bool {
        true
    }
}
