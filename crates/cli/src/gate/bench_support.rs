//! The inner parts that `benches/` measures.

use std::time::{Duration, Instant};

use leakgate_engine::{Engine, EngineOptions};
use leakgate_fuzzer::generate::Theme;
use leakgate_fuzzer::program::{Dialect, Handle, Op, Program, Step, Value};
use leakgate_fuzzer::run::{CheckLevel, Progress, Runner};
use leakgate_fuzzer::subject::{Adapter, Failure, Statistic, StorageBlock};
use leakgate_probe::private::{tracked, untracked};

use super::search::{Sequence, new_subject};
use super::suite::bug_named;
use crate::gate::tested::Tested;

/// An engine with the bug of that name.
pub fn engine_with(bug: &str) -> Engine {
    let bug = bug_named(bug).expect("the benchmark names a bug").bug;
    Engine::with_options(&EngineOptions::default().plant(Some(bug)))
}

/// Takes a block from the device allocator and gives it back.
pub fn cycle_block(engine: &Engine, bytes: usize) {
    engine.cycle_block(bytes).expect("the device has room");
}

type Call = Box<dyn Fn(&mut dyn Adapter) + Send>;

/// A subject that remembers what it was asked.
struct Taped<'a> {
    subject: &'a mut dyn Adapter,
    calls: Vec<Call>,
}

impl Taped<'_> {
    fn tape<T>(&mut self, call: impl Fn(&mut dyn Adapter) -> T + Send + 'static) -> T {
        let answer = call(self.subject);
        untracked(|| self.calls.push(Box::new(move |subject| drop(call(subject)))));
        answer
    }
}

impl Adapter for Taped<'_> {
    fn dialect(&self) -> Dialect {
        self.subject.dialect()
    }

    fn apply(&mut self, step: &Step) -> Result<Value, Failure> {
        let step = untracked(|| step.clone());
        self.tape(move |subject| subject.apply(&step))
    }

    fn release(&mut self, handle: Handle) {
        self.tape(move |subject| subject.release(handle));
    }

    fn rebind(&mut self, old: Handle, new: Handle) {
        self.tape(move |subject| subject.rebind(old, new));
    }

    fn statistics(&self, report: &mut dyn FnMut(Statistic)) {
        self.subject.statistics(report);
    }

    fn block(&self, handle: Handle) -> Option<StorageBlock> {
        self.subject.block(handle)
    }

    fn read(&mut self, tensor: Handle) -> Result<Vec<f64>, Failure> {
        self.tape(move |subject| subject.read(tensor))
    }

    fn fail_allocation(&mut self, successes: Option<usize>) {
        self.tape(move |subject| subject.fail_allocation(successes));
    }

    fn limit_memory(&mut self, spare_bytes: Option<usize>) {
        self.tape(move |subject| subject.limit_memory(spare_bytes));
    }

    fn settle(&mut self) -> Result<(), Failure> {
        self.tape(|subject| subject.settle())
    }

    fn drain(&mut self) -> Result<(), Failure> {
        self.tape(|subject| subject.drain())
    }
}

/// Generated programs, and every step that screening them asks of the engine.
pub struct Screening {
    programs: Vec<Program>,
    calls: Vec<Call>,
}

fn on_fresh_engine<T: Send>(work: impl FnOnce(&Runner, &mut dyn Adapter) -> T + Send) -> T {
    let run = |runner: &Runner| {
        let subject = new_subject(&Tested::Engine(EngineOptions::default()));
        let mut subject = std::mem::ManuallyDrop::into_inner(subject.expect("it is simulated"));
        work(runner, &mut *subject)
    };
    Runner::with(run).expect("the benchmark has `Heap`")
}

fn screen(runner: &Runner, programs: &[Program], subject: &mut dyn Adapter) {
    for program in programs {
        runner.run(program, subject, CheckLevel::Screen, &Progress::default(), &|finding| {
            panic!("the engine is not clean: {finding}");
        });
    }
}

impl Screening {
    /// A foreign tensor belongs to its oracle, so programs that have one are left out.
    pub fn of_graphs(count: usize) -> Self {
        let sequence = Sequence { seed: 1, theme: Some(Theme::Graph) };
        let programs = sequence.programs(Dialect::WHOLE);
        let programs = programs.filter(|program| !program.ops.contains(Op::Foreign));
        let programs = Vec::from_iter(programs.take(count));
        let calls = on_fresh_engine(|runner, subject| {
            let mut taped = Taped { subject, calls: Vec::new() };
            screen(runner, &programs, &mut taped);
            taped.calls
        });
        Self { programs, calls }
    }

    /// The time under all oracles.
    pub fn judged(&self) -> Duration {
        let programs = &self.programs;
        on_fresh_engine(|runner, subject| timed(|| screen(runner, programs, subject)))
    }

    /// The time of the steps alone.
    pub fn bare(&mut self) -> Duration {
        let calls = &mut self.calls;
        on_fresh_engine(move |_, subject| {
            timed(|| tracked(|| calls.iter().for_each(|call| call(subject))))
        })
    }
}

fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}
