//! Each oracle on the engine, with and without the fault that it is for.

mod faulty_subjects;

use leakgate_core::steady::{PASSES_MIN, Plan};
use leakgate_fuzzer::program::parse;
use leakgate_fuzzer::run::{CheckLevel, Outcome, Progress, Runner};
use leakgate_fuzzer::subject::Adapter;
use leakgate_report::Report;

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

fn judge(text: &str, subject: &mut dyn Adapter) -> Report {
    let check_level = CheckLevel::Rule(Plan { clear_from: PASSES_MIN, ..Plan::FULL });
    let program = parse(text).unwrap();
    match Runner::with(|runner| {
        runner.run(&program, subject, check_level, &Progress::default(), &|_| {})
    }) {
        Ok(Outcome::Judged(report)) => report,
        other => panic!("{other:?}\n{text}"),
    }
}
