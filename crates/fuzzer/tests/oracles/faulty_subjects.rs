//! Each oracle against a subject with the fault that it is for, and against one without.

use std::hint::black_box;

use leakgate_core::finding::{Finding, Kind, Resource};
use leakgate_embedded::Embedded;
use leakgate_fuzzer::program::{Dialect, Handle, Op, Step, Value};
use leakgate_fuzzer::subject::{Adapter, Failure, StorageBlock};
use leakgate_probe::{self as probe, Memory};

use super::judge;

type Apply = Box<dyn FnMut(&mut Embedded, &Step) -> Result<Value, Failure> + Send>;

/// The engine, with one operation replaced.
struct Faulty {
    engine: Embedded,
    op: Op,
    apply: Apply,
    names_blocks: bool,
}

fn faulty(
    op: Op,
    apply: impl FnMut(&mut Embedded, &Step) -> Result<Value, Failure> + Send + 'static,
) -> Faulty {
    Faulty { engine: Embedded::simulated(), op, apply: Box::new(apply), names_blocks: true }
}

impl Adapter for Faulty {
    fn dialect(&self) -> Dialect {
        self.engine.dialect()
    }

    fn apply(&mut self, step: &Step) -> Result<Value, Failure> {
        if step.op == self.op {
            (self.apply)(&mut self.engine, step)
        } else {
            self.engine.apply(step)
        }
    }

    fn release(&mut self, handle: Handle) {
        self.engine.release(handle);
    }

    fn block(&self, handle: Handle) -> Option<StorageBlock> {
        self.engine.block(handle).filter(|_| self.names_blocks)
    }

    fn read(&mut self, tensor: Handle) -> Result<Vec<f64>, Failure> {
        self.engine.read(tensor)
    }

    fn fail_allocation(&mut self, successes: Option<usize>) {
        self.engine.fail_allocation(successes);
    }

    fn limit_memory(&mut self, spare_bytes: Option<usize>) {
        self.engine.limit_memory(spare_bytes);
    }

    fn wait_for_threads(&mut self) {
        self.engine.wait_for_threads();
    }

    fn settle(&mut self) -> Result<(), Failure> {
        self.engine.settle()
    }

    fn drain(&mut self) -> Result<(), Failure> {
        self.engine.drain()
    }
}

/// The finding of `kind`, from a program that is clean on the engine as it is.
fn found(kind: Kind, text: &str, mut subject: Faulty) -> Finding {
    let twin = judge(text, &mut Embedded::simulated());
    assert!(twin.is_clean(), "{twin}");
    let report = judge(text, &mut subject);
    let finding = report.findings().iter().find(|finding| finding.kind == kind);
    finding.unwrap_or_else(|| panic!("{report}")).clone()
}

/// `exp` keeps its latest input.
fn keeping_last_input() -> Faulty {
    let mut kept = None;
    faulty(Op::Exp, move |engine, step| {
        let alias = engine.apply(&Step { op: Op::Detach, ..step.clone() })?.handle();
        kept.replace(alias).into_iter().for_each(|old| engine.release(old));
        engine.apply(step)
    })
}

#[leakgate::test]
fn a_kept_input_is_late_on_each_device() {
    for (device, resource) in
        [("cpu", Resource::RustHeap), ("pinned", Resource::Pinned), ("cuda:1", Resource::Device)]
    {
        let text = format!("x = ones([5], {device})\ny = exp(x)\ndrop(x)\nsettle()");
        let finding = found(Kind::LateRelease, &text, keeping_last_input());
        assert_eq!((finding.resource, finding.line), (resource, Some(3)));
        assert!(finding.message.contains("from `ones` on line 1"), "{}", finding.message);
    }
}

#[leakgate::test]
fn a_subject_that_names_no_blocks_is_held_to_a_bound() {
    let subject = Faulty { names_blocks: false, ..keeping_last_input() };
    let finding = found(Kind::LateRelease, "x = ones([5], cuda:0)\ny = exp(x)\ndrop(x)", subject);
    assert_eq!(
        finding.message,
        "device memory has 40 bytes in use, and the program can reach only 20"
    );
}

#[leakgate::test]
fn device_memory_that_is_left_at_the_end_is_residue() {
    let finding = found(Kind::Residue, "exp(ones([5], cuda:0))", keeping_last_input());
    assert!(
        finding.message.ends_with("20 bytes in 1 block of device memory"),
        "{}",
        finding.message
    );
}

#[leakgate::test]
fn heap_memory_is_residue_only_if_each_run_leaves_more() {
    let leaking = |mut times: usize| {
        faulty(Op::Exp, move |engine, step| {
            if let Some(left) = times.checked_sub(1) {
                times = left;
                black_box(Box::leak(Box::new([0_u8; 24])));
            }
            engine.apply(step)
        })
    };
    let finding = found(Kind::Residue, "exp(ones([5]))", leaking(usize::MAX));
    assert!(finding.message.contains("24 bytes in 1 block of Rust heap"), "{}", finding.message);
    let start_up = judge("exp(ones([5]))", &mut leaking(20));
    assert!(start_up.is_clean(), "{start_up}");
}

#[leakgate::test]
fn wrong_answers_are_errors() {
    let refusing = faulty(Op::Exp, |_, _| Err(Failure::Error("no".into())));
    let finding = found(Kind::Error, "x = ones([2])\nexp(x)", refusing);
    assert_eq!((finding.message.as_str(), finding.line), ("a valid `exp` failed: no", Some(2)));

    let accepting = faulty(Op::Backward, |_, _| Ok(Value::None));
    let finding = found(Kind::Error, "try { backward(ones([])) }", accepting);
    assert_eq!(finding.message, "an invalid `backward` was accepted: the tensor has no history");

    let empty = faulty(Op::Split, |_, _| Ok(Value::List(Vec::new())));
    let finding = found(Kind::Error, "split(ones([2]), 1)", empty);
    assert_eq!(finding.message, "`split` gave a list of 0 in place of a list of 2");
}

#[leakgate::test]
fn a_panic_is_a_crash_on_any_thread() {
    for text in ["x = ones([2])\nexp(x)", "thread {\nexp(ones([2])) }"] {
        let finding = found(Kind::Crash, text, faulty(Op::Exp, |_, _| panic!("oh {}", "no")));
        assert_eq!(
            (finding.message.as_str(), finding.line),
            ("the subject panicked: oh no", Some(2))
        );
    }
}

#[leakgate::test]
fn a_false_announcement_is_an_allocator_finding() {
    let lying = faulty(Op::Settle, |engine, step| {
        probe::took_back(Memory::Device, 8);
        engine.apply(step)
    });
    assert!(found(Kind::Allocator, "settle()", lying).message.contains("had not given out"));
}

#[leakgate::test]
fn running_out_of_memory_is_growth_only_after_floors_have_risen() {
    let running_out = |leaks: bool| {
        let mut calls = 0;
        faulty(Op::Exp, move |engine, step| {
            calls += 1;
            if leaks {
                engine.apply(step)?;
            }
            if calls == if leaks { 100 } else { 4 } {
                Err(Failure::OutOfMemory)
            } else {
                engine.apply(step)
            }
        })
    };
    let text = "loop { exp(ones([5], cuda:0)) }";
    let finding = found(Kind::Growth, text, running_out(true));
    assert_eq!((finding.resource, finding.bytes_per_pass), (Resource::Device, Some(20.0)));
    let report = judge(text, &mut running_out(false));
    assert!(report.findings().is_empty() && report.undecided().unwrap().contains("memory ran out"));
}

#[leakgate::test]
fn only_stack_use_that_keeps_growing_is_a_finding() {
    fn descend(levels: usize) {
        let frame = black_box([0_u8; 1024]);
        if levels > 0 {
            descend(levels - 1);
        }
        black_box(frame);
    }
    // `settle` recurses as deep as the number of times that it has been called with no grad.
    let recursing = |most: usize| {
        let mut links = 0;
        faulty(Op::Settle, move |engine, step| {
            links += 1;
            if !step.context.no_grad {
                descend(std::mem::take(&mut links).min(most));
            }
            engine.apply(step)
        })
    };
    let text = "repeat 5000 { no_grad { settle() } }\nsettle()";
    assert_eq!(found(Kind::StackDepth, text, recursing(usize::MAX)).line, Some(2));
    let bounded = judge(text, &mut recursing(1000));
    assert!(bounded.is_clean(), "{bounded}");
}

#[leakgate::test]
fn a_value_or_a_gradient_that_is_slightly_off_is_wrong() {
    let scaling = |op| {
        faulty(op, |engine, step| {
            let (number, mut step) = (Value::Float(2.001), step.clone());
            step.arguments[1] = number;
            engine.apply(&step)
        })
    };
    let finding = found(Kind::WrongValue, "x = randn([3], cuda:0)\nmul(x, 2)", scaling(Op::Mul));
    assert!(finding.message.starts_with("element 0 of the result of `mul`"), "{}", finding.message);
    let text = "w = randn([3], requires_grad=true)\nregister_hook(w, 2)\nbackward(sum(tanh(w)))";
    let finding = found(Kind::WrongValue, text, scaling(Op::RegisterHook));
    assert!(
        finding.message.contains("a gradient after `backward`") && finding.line == Some(3),
        "{finding:?}"
    );
}

#[leakgate::test]
fn a_block_that_is_taken_back_from_its_owner_is_early() {
    let freeing = faulty(Op::Exp, |engine, step| {
        let Some(StorageBlock::Pool(memory, address)) = engine.block(step.arguments[0].handle())
        else {
            panic!()
        };
        probe::took_back(memory, address);
        engine.apply(step)
    });
    let finding = found(Kind::EarlyRelease, "x = ones([5], cuda:0)\nexp(x)\ndrop(x)", freeing);
    assert_eq!(finding.message, "the tensor from `ones` on line 1 was freed while it had an owner");
}

#[leakgate::test]
fn a_race_is_laid_on_the_subject_or_on_the_program() {
    let text = "s = stream(); x = ones([4], cuda:0)\nfork(s)\non s { exp(x) }\njoin(s)";
    let finding = found(Kind::Race, text, faulty(Op::Fork, |_, _| Ok(Value::None)));
    assert!(finding.notes[0].contains("so the subject") && finding.line == Some(3), "{finding:?}");
    let report = judge(&text.replace("fork(s)", ""), &mut Embedded::simulated());
    assert!(report.findings()[0].notes[0].contains("the program does not order"), "{report}");
}
