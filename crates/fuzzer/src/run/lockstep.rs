//! Takes each step on the model and then on the subject, and keeps their handles paired.

use std::panic::{AssertUnwindSafe, catch_unwind};

use leakgate_core::finding::{Cause, Finding};
use leakgate_probe::private::tracked;
use leakgate_track::{Counters, record};

use super::Progress;
use super::provenance::Provenance;
use super::report_builder::ReportBuilder;
use crate::model::{Invalid, Model};
use crate::oracle::deleter::Producer;
use crate::oracle::statistics::Audit;
use crate::oracle::{crash, error, race, wrong_value};
use crate::program::{
    Capability, Halt, Handle, Op, ProgramError, ProgramErrorKind, Promise, Step, StepLocation,
    Value,
};
use crate::subject::{Adapter, Failure};

const REFUSALS_SHOWN: usize = 8;

/// After `Halt::Stopped`, either the verdict has the reason or `ran_out` is set.
pub(super) struct Lockstep<'a> {
    pub model: Model,
    pub progress: &'a Progress,
    pub verdict: ReportBuilder<'a>,
    pub ran_out: bool,
    /// Whether findings get their origins and holders.
    pub explains: bool,
    pub provenance: Provenance,
    pub subject: &'a mut dyn Adapter,
    producer: Producer,
    /// There until it has a finding.
    audit: Option<Audit>,
    /// The subject's handle for each of the model's.
    pub pairs: Vec<Option<Handle>>,
    pub is_rerun: bool,
    bytes_at_start: i64,
    work_at_last_weighing: u64,
}

impl<'a> Lockstep<'a> {
    pub fn new(
        subject: &'a mut dyn Adapter,
        progress: &'a Progress,
        verdict: ReportBuilder<'a>,
    ) -> Self {
        Self {
            model: Model::new(subject.dialect()),
            progress,
            verdict,
            ran_out: false,
            explains: false,
            provenance: Provenance::default(),
            audit: Audit::start(subject),
            subject,
            producer: Producer::default(),
            pairs: Vec::new(),
            is_rerun: false,
            bytes_at_start: leakgate_track::bytes_in_use(),
            work_at_last_weighing: 0,
        }
    }

    /// `process` with what the subject's interpreter has counted, if it has one.
    pub fn counters(&self, process: &Counters) -> Counters {
        process.with_interpreter(self.subject.interpreter_counts())
    }

    /// For a finding that the subject cannot go on from.
    pub fn stop_at(&mut self, finding: Finding) -> Halt {
        self.verdict.add(finding);
        Halt::Stopped
    }

    fn run_out(&mut self) -> Halt {
        self.ran_out = true;
        Halt::Stopped
    }

    /// Runs the subject's code, with its memory counted and its panics caught.
    pub fn ask<T>(
        &mut self,
        site: StepLocation,
        request: impl FnOnce(&mut dyn Adapter) -> T,
    ) -> Result<T, Halt> {
        self.progress.beat(site.at.line, self.model.work());
        record::set_statement(site.at.line);
        catch_unwind(AssertUnwindSafe(|| tracked(|| request(self.subject))))
            .map_err(|payload| self.stop_at(crash::panicked(&*payload, site.at.line)))
    }

    /// [`Self::ask`] for something that must succeed. `action` is its name in a program.
    pub fn require<T>(
        &mut self,
        action: &str,
        site: StepLocation,
        request: impl FnOnce(&mut dyn Adapter) -> Result<T, Failure>,
    ) -> Result<T, Halt> {
        self.ask(site, request)?.map_err(|failure| self.failed(action, failure, site))
    }

    pub fn failed(&mut self, action: &str, failure: Failure, site: StepLocation) -> Halt {
        let line = site.at.line;
        match failure {
            Failure::OutOfMemory => self.run_out(),
            Failure::Error(reason) if self.model.dialect.can(Capability::LocalErrors) => {
                self.stop_at(error::failed(action, &reason, line))
            }
            Failure::Error(reason) => self.stop_at(error::failed_in_library(action, &reason, line)),
            Failure::Panic(panic) => {
                let has_empty = self.model.has_made_empty;
                self.stop_at(crash::panicked_in_library(action, &panic, has_empty, line))
            }
            Failure::Unsupported(reason) => {
                let program_error = site
                    .at
                    .error(format!("the adapter does not support this `{action}`: {reason}"));
                Halt::ProgramError(ProgramError {
                    kind: ProgramErrorKind::Unsupported,
                    ..program_error
                })
            }
        }
    }

    pub fn subjects_handle(&self, handle: Handle) -> Handle {
        self.pairs[handle.id].expect("each of the model's handles has been paired")
    }

    fn translated(&self, step: &Step) -> Step {
        let mut context = step.context.clone();
        context.streams.iter_mut().for_each(|stream| *stream = self.subjects_handle(*stream));
        let arguments = step
            .arguments
            .iter()
            .map(|value| value.map_handles(&|ours| self.subjects_handle(ours)));
        Step { op: step.op, arguments: arguments.collect(), context }
    }

    pub fn call(&mut self, step: &Step, site: StepLocation) -> Result<Value, Halt> {
        self.call_after(step, site, |_| {})
    }

    /// `prepare` runs when the model has taken the step, and before the subject does.
    pub fn call_after(
        &mut self,
        step: &Step,
        site: StepLocation,
        prepare: impl FnOnce(&mut Self),
    ) -> Result<Value, Halt> {
        let (action, line, mut translated) = (step.op.name(), site.at.line, self.translated(step));
        let (finding, given) = match self.model.apply(step) {
            Ok(expected) => {
                if step.op == Op::Foreign {
                    let storage =
                        self.model.storage_of(expected.handle()).expect("a new capsule has one");
                    let address = self.producer.produce(&step.arguments, storage.id, line);
                    translated.arguments.push(Value::Int(address as i64));
                }
                prepare(self);
                let given = self.apply_under_faults(&translated, site)?;
                self.producer.note_step(action);
                match error::compare(action, &expected, &given, line) {
                    Some(_) if step.op == Op::Grad => {
                        (wrong_value::presence_of_gradient(&expected, line), given)
                    }
                    Some(finding) => (finding, given),
                    None => {
                        self.pair(&expected, &given);
                        return self.limit_runaway_memory().map(|()| expected);
                    }
                }
            }
            Err(Invalid::Refusal(reason) | Invalid::Misfit(reason)) if site.in_try => {
                match self.ask(site, |subject| subject.apply(&translated))? {
                    Ok(given) => (error::accepted(action, &reason, line), given),
                    Err(panic @ Failure::Panic(_))
                        if self.model.dialect.promises(Promise::NeverPanics) =>
                    {
                        return Err(self.failed(action, panic, site));
                    }
                    Err(_) => {
                        // A typo under `try` would otherwise pass in silence.
                        if self.verdict.report.unwatched.len() < REFUSALS_SHOWN {
                            self.verdict.mark_unwatched(format!(
                                "a `try` from its `{action}` on line {line} on: {reason}"
                            ));
                        }
                        return Err(Halt::Refused);
                    }
                }
            }
            Err(invalid) => return Err(invalid.into_halt(step.op, site)),
        };
        let halt = self.stop_at(finding);
        self.ask(site, |subject| given.for_each_handle(&mut |handle| subject.release(handle)))?;
        Err(halt)
    }

    fn pair(&mut self, expected: &Value, given: &Value) {
        if let Value::Handle(handle) = expected {
            if self.pairs.len() <= handle.id {
                self.pairs.resize(handle.id + 1, None);
            }
            self.pairs[handle.id] = Some(given.handle());
        }
        expected
            .children()
            .zip(given.children())
            .for_each(|(ours, theirs)| self.pair(ours, theirs));
    }

    /// Stops a subject that holds far more than the program can reach. A `loop` has its own,
    /// smaller budget, and this is for `repeat`.
    fn limit_runaway_memory(&mut self) -> Result<(), Halt> {
        const WORK_BETWEEN_WEIGHINGS: u64 = 1 << 20;
        const SPARE_BYTES: u64 = 3 << 29;
        if self.model.work() - self.work_at_last_weighing < WORK_BETWEEN_WEIGHINGS {
            return Ok(());
        }
        self.work_at_last_weighing = self.model.work();
        let footprint = self.model.footprint();
        let allowed = 2 * footprint.bytes + 1024 * footprint.nodes + SPARE_BYTES;
        if leakgate_track::bytes_in_use() - self.bytes_at_start > allowed as i64 {
            Err(self.run_out())
        } else {
            Ok(())
        }
    }

    /// With a `successor`, it goes by an assignment.
    pub fn release(
        &mut self,
        handle: Handle,
        successor: Option<Handle>,
        site: StepLocation,
    ) -> Result<(), Halt> {
        let early = self
            .model
            .storage_of(handle)
            .and_then(|storage| self.producer.check_in_use(storage.id));
        self.verdict.add_any(early.map(|finding| finding.at_line(site.at.line)));
        self.model.release(handle);
        let theirs = self.pairs[handle.id].take().expect("a handle is released once");
        let successor = successor.map(|new| self.subjects_handle(new));
        self.ask(site, |subject| match successor {
            Some(new) => subject.rebind(theirs, new),
            None => subject.release(theirs),
        })?;
        self.producer.note_step("drop");
        Ok(())
    }

    pub fn audit_statistics(&mut self, site: StepLocation) -> Result<(), Halt> {
        let check = |this: &Self| this.audit.as_ref()?.check(this.subject);
        if check(self).is_some() {
            self.ask(site, |subject| subject.wait_for_threads())?;
            if let Some(finding) = check(self) {
                self.verdict.add(finding.at_line(site.at.line));
                self.audit = None;
            }
        }
        Ok(())
    }

    /// Says whether the model was swept.
    pub fn end_statement(&mut self, site: StepLocation) -> bool {
        let is_swept = self.model.sweep_if_due(site);
        self.check_driver(site);
        if is_swept {
            self.check_deleters(site);
        }
        is_swept
    }

    fn check_driver(&mut self, site: StepLocation) {
        let finding = race::driver_fault(self.model.has_race(), site.at.line);
        // A rerun has fewer passes, and so may race where the program as written does not.
        self.verdict
            .add_any(finding.filter(|it| !(self.is_rerun && it.cause == Cause::RaceInProgram)));
    }

    fn check_deleters(&mut self, site: StepLocation) {
        let Some(finding) = self.producer.check(&self.model) else { return };
        let finding = finding.at_line(site.at.line);
        // A cycle may keep it, and is then the fault to name.
        let may_be_in_cycle = self.model.dialect.can(Capability::ReferenceCycles)
            && finding.cause == Cause::DeleterNeverRan;
        let finding =
            if may_be_in_cycle { self.explained(finding, None, None) } else { Some(finding) };
        self.verdict.add_any(finding);
    }

    /// Releases what a program that was cut short has left, drains the subject, and starts afresh.
    pub fn finish(&mut self, site: StepLocation) -> Result<(), Halt> {
        for handle in std::mem::take(&mut self.pairs).into_iter().flatten() {
            self.ask(site, |subject| subject.release(handle))?;
        }
        self.require("empty_cache", site, |subject| subject.drain())?;
        self.audit_statistics(site)?;
        self.check_driver(site);
        self.model = Model::new(self.model.dialect);
        self.check_deleters(site);
        (self.bytes_at_start, self.work_at_last_weighing) = (leakgate_track::bytes_in_use(), 0);
        Ok(())
    }
}
