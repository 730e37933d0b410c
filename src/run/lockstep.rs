//! Takes each step on the model and then on the subject, and keeps their handles paired.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Progress;
use crate::finding::Finding;
use crate::ledger;
use crate::model::{Invalid, Model};
use crate::oracle::{crash, error};
use crate::probe::private::seen;
use crate::program::{Halt, Handle, Site, Step, Value};
use crate::subject::{Failure, Subject};

/// Why the subject cannot go on with this program.
pub(super) enum Interruption {
    Finding(Finding),
    OutOfMemory,
}

pub(super) struct Lockstep<'a> {
    pub model: Model,
    pub progress: &'a Progress,
    /// There after `Halt::Stopped`.
    pub interruption: Option<Interruption>,
    /// The model's reason for the last `Halt::Refused`.
    pub last_refusal: String,
    subject: &'a mut dyn Subject,
    /// The subject's handle for each of the model's.
    pairs: Vec<Option<Handle>>,
    bytes_at_start: i64,
    work_at_last_weighing: u64,
}

impl<'a> Lockstep<'a> {
    pub fn new(subject: &'a mut dyn Subject, progress: &'a Progress) -> Self {
        Self {
            model: Model::default(),
            progress,
            interruption: None,
            last_refusal: String::new(),
            subject,
            pairs: Vec::new(),
            bytes_at_start: ledger::bytes_in_use(),
            work_at_last_weighing: 0,
        }
    }

    fn interrupt(&mut self, interruption: Interruption) -> Halt {
        self.interruption = Some(interruption);
        Halt::Stopped
    }

    /// Runs the subject's code, with its memory counted and its panics caught.
    pub fn ask<T>(
        &mut self,
        site: Site,
        request: impl FnOnce(&mut dyn Subject) -> T,
    ) -> Result<T, Halt> {
        self.progress.beat(site.at.line, self.model.work());
        catch_unwind(AssertUnwindSafe(|| seen(|| request(self.subject)))).map_err(|payload| {
            self.interrupt(Interruption::Finding(crash::panicked(&*payload, site.at.line)))
        })
    }

    /// [`Self::ask`] for something that must succeed. `action` is its name in a program.
    pub fn require<T>(
        &mut self,
        action: &str,
        site: Site,
        request: impl FnOnce(&mut dyn Subject) -> Result<T, Failure>,
    ) -> Result<T, Halt> {
        self.ask(site, request)?.map_err(|failure| {
            self.interrupt(match failure {
                Failure::OutOfMemory => Interruption::OutOfMemory,
                Failure::Error(reason) => {
                    Interruption::Finding(error::failed(action, &reason, site.at.line))
                }
            })
        })
    }

    pub fn subjects_handle(&self, handle: Handle) -> Handle {
        self.pairs[handle.id].expect("each of the model's handles has been paired")
    }

    pub fn call(&mut self, step: &Step, site: Site) -> Result<Value, Halt> {
        let (action, line) = (step.op.name(), site.at.line);
        let translate = |handle| self.subjects_handle(handle);
        let translated = Step {
            arguments: step.arguments.iter().map(|value| value.map_handles(&translate)).collect(),
            streams: step.streams.iter().copied().map(translate).collect(),
            ..*step
        };
        let (finding, given) = match self.model.apply(step) {
            Ok(expected) => {
                let given = self.require(action, site, |subject| subject.apply(&translated))?;
                match error::compare(action, &expected, &given, line) {
                    Some(finding) => (finding, given),
                    None => {
                        self.pair(&expected, &given);
                        return self.guard_the_machine().map(|()| expected);
                    }
                }
            }
            Err(Invalid::Refusal(reason)) if site.in_try => {
                match self.ask(site, |subject| subject.apply(&translated))? {
                    Ok(given) => (error::accepted(action, &reason, line), given),
                    Err(_) => {
                        self.last_refusal = reason;
                        return Err(Halt::Refused);
                    }
                }
            }
            Err(invalid) => return Err(invalid.into_halt(step.op, site)),
        };
        self.ask(site, |subject| given.for_each_handle(&mut |handle| subject.release(handle)))?;
        Err(self.interrupt(Interruption::Finding(finding)))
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
    fn guard_the_machine(&mut self) -> Result<(), Halt> {
        const WORK_BETWEEN_WEIGHINGS: u64 = 1 << 20;
        const SPARE_BYTES: u64 = 3 << 29;
        if self.model.work() - self.work_at_last_weighing < WORK_BETWEEN_WEIGHINGS {
            return Ok(());
        }
        self.work_at_last_weighing = self.model.work();
        let weight = self.model.weight();
        let allowed = 2 * weight.bytes + 1024 * weight.nodes + SPARE_BYTES;
        match ledger::bytes_in_use() - self.bytes_at_start > allowed as i64 {
            true => Err(self.interrupt(Interruption::OutOfMemory)),
            false => Ok(()),
        }
    }

    pub fn release(&mut self, handle: Handle, site: Site) -> Result<(), Halt> {
        self.model.release(handle);
        let theirs = self.pairs[handle.id].take().expect("a handle is released once");
        self.ask(site, |subject| subject.release(theirs))
    }

    /// Releases what a program that was cut short has left, drains the subject, and starts afresh.
    pub fn finish(&mut self, site: Site) -> Result<(), Halt> {
        for handle in std::mem::take(&mut self.pairs).into_iter().flatten() {
            self.ask(site, |subject| subject.release(handle))?;
        }
        self.require("empty_cache", site, |subject| subject.drain())?;
        self.model = Model::default();
        (self.bytes_at_start, self.work_at_last_weighing) = (ledger::bytes_in_use(), 0);
        Ok(())
    }
}
