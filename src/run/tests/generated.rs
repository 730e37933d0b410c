//! Generated programs on the embedded engine. `LEAKGATE_SEED` and `LEAKGATE_CASES` widen the search.

use std::cell::RefCell;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestError, TestRunner};

use super::judge;
use crate::engine::planted::Bug;
use crate::finding::{Kind, Resource};
use crate::generate::{Theme, generate};
use crate::program::Op;
use crate::report::Report;
use crate::subject::Embedded;

fn setting(name: &str) -> Option<u32> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

fn runner(cases: u32, max_shrink_iters: u32) -> TestRunner {
    TestRunner::new(ProptestConfig {
        cases,
        max_shrink_iters,
        rng_seed: RngSeed::Fixed(setting("LEAKGATE_SEED").unwrap_or(1).into()),
        failure_persistence: None,
        ..ProptestConfig::default()
    })
}

/// The first program that is not clean, made smaller if `shrinks`, with its report.
fn search(
    theme: Theme,
    planted: Option<Bug>,
    cases: u32,
    shrinks: u32,
) -> Option<(String, Report)> {
    let failure = RefCell::new(None);
    let result =
        runner(cases, shrinks).run(&prop::collection::vec(any::<u8>(), 100..500), |choices| {
            let text = generate(theme, &choices);
            let report = judge(&text, &mut Embedded::new(planted));
            if report.is_clean() {
                return Ok(());
            }
            failure.replace(Some((text, report)));
            Err(TestCaseError::fail("not clean"))
        });
    match (result, failure.into_inner()) {
        (Err(TestError::Fail(..)), failure @ Some(_)) => failure,
        (result, _) => result.map(|()| None).unwrap(),
    }
}

fn assert_clean(theme: Theme) {
    if let Some((text, report)) =
        search(theme, None, setting("LEAKGATE_CASES").unwrap_or(1000), 300)
    {
        panic!("{report}\n\n{text}");
    }
}

#[leakgate::test]
fn graphs_are_clean() {
    assert_clean(Theme::Graphs);
}

#[leakgate::test]
fn capsule_lifecycles_are_clean() {
    assert_clean(Theme::Capsules);
}

#[leakgate::test]
fn loader_loops_are_clean() {
    assert_clean(Theme::Loaders);
}

#[leakgate::test]
fn mixed_programs_are_clean() {
    assert_clean(Theme::Mixed);
}

#[leakgate::test]
fn each_founding_bug_is_found() {
    use Kind::*;
    // A leak outside the loop is residue.
    for (bug, theme, kinds, resources, culprit) in [
        (
            Bug::ScatterCycle,
            Theme::Graphs,
            &[Growth, Residue][..],
            &[Resource::RustHeap][..],
            "scatter(",
        ),
        (Bug::GatherCycle, Theme::Graphs, &[Growth, Residue], &[Resource::RustHeap], "gather("),
        (Bug::RecursiveDrop, Theme::Graphs, &[StackDepth], &[Resource::Stack], "repeat 256"),
        (Bug::DeepDropMultiEdge, Theme::Graphs, &[StackDepth], &[Resource::Stack], "repeat 256"),
        (
            Bug::PinLoopKeepsBatch,
            Theme::Loaders,
            &[LateRelease],
            &[Resource::Pinned],
            "pin_memory=true",
        ),
        (
            Bug::RecordStreamNull,
            Theme::Mixed,
            &[Error],
            &[Resource::Subject],
            "`record_stream`: no block",
        ),
        (
            Bug::UnconsumedCapsule,
            Theme::Capsules,
            &[Growth, LateRelease, Residue],
            &[Resource::RustHeap, Resource::Pinned, Resource::Device],
            "to_dlpack(",
        ),
    ] {
        let (text, report) =
            search(theme, Some(bug), 20_000, 0).unwrap_or_else(|| panic!("{bug:?}"));
        let finding = report.findings().first().unwrap_or_else(|| panic!("{report}\n{text}"));
        assert!(kinds.contains(&finding.kind), "{bug:?}: {report}\n{text}");
        assert!(resources.contains(&finding.resource), "{bug:?}: {report}\n{text}");
        assert!(
            text.contains(culprit) || finding.message.contains(culprit),
            "{bug:?}: {report}\n{text}"
        );
        let twin = judge(&text, &mut Embedded::new(None));
        assert!(twin.is_clean(), "{twin}\n{text}");
    }
}

#[test]
fn every_operation_and_block_is_generated() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut program = || generate(Theme::Mixed, &[(); 300].map(|()| random.u8(..)));
    let text: String = (0..500).map(|_| program()).collect();
    let calls = Op::ALL.iter().map(|op| format!(" {}(", op.name()));
    let blocks = ["loop {", "repeat 256 {", "no_grad {", "thread {", " on v", "try {", "drop("];
    for wanted in calls.chain(blocks.map(String::from)) {
        assert!(text.contains(&wanted), "{wanted}");
    }
}
