//! The same programs on the engine and on PyTorch. `ci/torch engine` runs this.

use std::path::PathBuf;

use leakgate_fuzzer::generate::Theme;
use leakgate_fuzzer::model::Model;
use leakgate_fuzzer::program::{
    Class, Context, Halt, Handle, Machine, Op, Step, StepLocation, Value, Variables, walk,
};
use leakgate_fuzzer::subject::python::{
    Installation, Interpreter, Package, PythonAdapter, Runtime,
};
use leakgate_fuzzer::subject::{Adapter, Failure};

use super::setting;
use crate::gate::tested::Tested;
use crate::gate::{DriverName, Sequence, bug_named};

/// Numbers of elements.
#[derive(Debug, Default)]
struct SearchCounts {
    equal: u64,
    within_rounding: u64,
    /// They differ, in a tensor that is too large or a sum that is too wild for a bound.
    unbounded: u64,
    of_gradients: u64,
}

/// The model says which steps are valid and what rounding can do. It gives none of the values.
struct Twins<'a> {
    model: Model,
    engine: Box<dyn Adapter>,
    torch: PythonAdapter,
    /// The engine's handle and PyTorch's, for each of the model's.
    pairs: Vec<Option<[Handle; 2]>>,
    counts: &'a mut SearchCounts,
    difference: Option<String>,
}

impl Twins<'_> {
    fn differ(&mut self, how: String) -> Halt {
        self.difference = Some(how);
        Halt::Stopped
    }

    fn step_for(&self, side: usize, step: &Step) -> Step {
        let theirs = |ours: Handle| self.pairs[ours.id].unwrap()[side];
        let arguments = step.arguments.iter().map(|it| it.map_handles(&theirs)).collect();
        Step { op: step.op, arguments, context: step.context.clone() }
    }

    fn let_go(&mut self, handle: Handle) {
        let [engine, torch] = self.pairs[handle.id].take().unwrap();
        self.model.release(handle);
        self.engine.release(engine);
        self.torch.release(torch);
    }

    fn pair(&mut self, op: Op, [ours, engine, torch]: [&Value; 3]) -> Result<(), Halt> {
        let form = |value: &Value| (matches!(value, Value::Handle(_)), value.children().count());
        if form(engine) != form(torch) || form(ours) != form(torch) {
            return Err(self.differ(format!("`{}` gives {engine:?} and {torch:?}", op.name())));
        }
        let Value::Handle(handle) = *ours else {
            let mut children = ours.children().zip(engine.children()).zip(torch.children());
            return children.try_for_each(|((a, b), c)| self.pair(op, [a, b, c]));
        };
        self.pairs.resize(self.pairs.len().max(handle.id + 1), None);
        self.pairs[handle.id] = Some([engine.handle(), torch.handle()]);
        if op == Op::Randn {
            let drawn = self.engine.read(engine.handle()).unwrap();
            self.torch.fill(torch.handle(), &drawn).unwrap();
            if self.model.values_of(handle).is_some() {
                self.model.adopt(handle, &drawn);
            }
            return Ok(());
        }
        self.compare(handle, op)
    }

    fn compare(&mut self, handle: Handle, op: Op) -> Result<(), Halt> {
        if handle.class != Class::Tensor {
            return Ok(());
        }
        let [engine, torch] = self.pairs[handle.id].unwrap();
        let (engine, torch) = (self.engine.read(engine).unwrap(), self.torch.read(torch).unwrap());
        if engine.len() != torch.len() {
            return Err(self.differ(format!("{} and {} elements", engine.len(), torch.len())));
        }
        let bounds = self.model.values_of(handle);
        for (index, (&ours, &theirs)) in engine.iter().zip(&torch).enumerate() {
            self.counts.of_gradients += u64::from(op == Op::Grad);
            match bounds.as_ref().map(|all| all[index].error).filter(|error| error.is_finite()) {
                _ if ours == theirs || ours.is_nan() && theirs.is_nan() => self.counts.equal += 1,
                None => self.counts.unbounded += 1,
                // Each may be off by that much.
                Some(error) if (ours - theirs).abs() <= 2.0 * error => {
                    self.counts.within_rounding += 1
                }
                Some(_) => {
                    return Err(self.differ(format!("`{}` gives {ours} and {theirs}", op.name())));
                }
            }
        }
        Ok(())
    }
}

impl Machine for Twins<'_> {
    fn call(&mut self, step: &Step, site: StepLocation) -> Result<Value, Halt> {
        let ours = match self.model.apply(step) {
            Ok(ours) => ours,
            Err(invalid) => return Err(invalid.into_halt(step.op, site)),
        };
        let (for_engine, for_torch) = (self.step_for(0, step), self.step_for(1, step));
        match (self.engine.apply(&for_engine), self.torch.apply(&for_torch)) {
            (Ok(engine), Ok(torch)) => self.pair(step.op, [&ours, &engine, &torch])?,
            (_, Err(Failure::Unsupported(_))) => return Err(Halt::Stopped),
            both => return Err(self.differ(format!("`{}` gives {both:?}", step.op.name()))),
        }
        for leaf in if step.op == Op::Backward { self.model.leaves() } else { Vec::new() } {
            let (arguments, context) = (vec![Value::Handle(leaf)], Context::default());
            let gradient = self.call(&Step { op: Op::Grad, arguments, context }, site)?;
            if let Value::Handle(gradient) = gradient {
                self.let_go(gradient);
            }
        }
        Ok(ours)
    }

    /// A change in place may have reached it through a view.
    fn release(&mut self, handle: Handle, _: Option<Handle>, _: StepLocation) -> Result<(), Halt> {
        self.compare(handle, Op::Clone).map(|()| self.let_go(handle))
    }

    fn end_statement(&mut self, site: StepLocation, _: Variables) -> Result<(), Halt> {
        self.model.sweep_if_due(site);
        Ok(())
    }

    fn wants_pass(&mut self, done: usize, _: StepLocation, _: Variables) -> Result<bool, Halt> {
        Ok(done < 2)
    }
}

/// The differences, over so many programs that have a `backward` and run to their end on both.
fn compare(interpreter: &'static Interpreter, bug: Option<&str>, cases: u32) -> Vec<String> {
    let seed = setting("LEAKGATE_SEED").unwrap_or(1).into();
    let sequence = Sequence { seed, theme: Some(Theme::Graph) };
    let planted = bug.map(|name| bug_named(name).unwrap().bug);
    let (tested, dialect) =
        (Tested::Engine(DriverName::Sim.open().unwrap().plant(planted)), interpreter.dialect());
    let (mut counts, mut differences, mut compared, mut skipped) =
        (SearchCounts::default(), vec![], 0, 0);
    let programs = sequence.programs(dialect);
    for program in programs.filter(|program| program.ops.contains(Op::Backward)) {
        let mut twins = Twins {
            model: Model::with_values(dialect),
            engine: tested.adapter().unwrap(),
            torch: PythonAdapter::new(interpreter),
            pairs: Vec::new(),
            counts: &mut counts,
            difference: None,
        };
        match (walk(&program, &mut twins), twins.difference.take()) {
            (Err(_), None) => skipped += 1,
            (_, difference) => {
                compared += 1;
                differences.extend(difference.map(|how| format!("{how}\n{program}")));
            }
        }
        if compared == cases {
            break;
        }
    }
    let differing = differences.len();
    println!(
        "planted {bug:?}: {differing} of {cases} programs differ, {skipped} skipped; {counts:?}"
    );
    assert!(counts.of_gradients > 0 && counts.unbounded < counts.equal / 10);
    differences
}

#[test]
#[ignore = "needs PyTorch"]
fn values_and_gradients_are_those_of_pytorch() {
    let python = std::env::var_os("LEAKGATE_PYTHON").map(PathBuf::from);
    let installation = Installation {
        package: Package::Torch,
        runtime: Runtime::find(python.as_deref()).unwrap(),
    };
    let interpreter = Interpreter::start(&installation).unwrap();
    interpreter.settle_on_this_thread();
    let cases = setting("LEAKGATE_CASES").unwrap_or(1000);
    let differences = compare(interpreter, None, cases);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(!compare(interpreter, Some("drop-strips-live-node"), cases.max(5000)).is_empty());
}
