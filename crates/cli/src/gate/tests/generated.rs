//! The generator under proptest.

use std::cell::RefCell;

use leakgate_core::finding::{Finding, Kind, Resource};
use leakgate_core::known::Known;
use leakgate_embedded::Embedded;
use leakgate_fuzzer::generate::Theme;
use leakgate_fuzzer::program::parse;
use leakgate_fuzzer::run::Outcome;
use leakgate_fuzzer::run::{CheckLevel, Progress, Runner};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::setting;
use crate::gate::bug_named;
use crate::gate::targets::Target;

type Failure = (Finding, String);

/// The first failure that is `wanted`. leakgate has shrunk it, so proptest need not.
fn search(
    theme: Theme,
    bug: Option<&str>,
    cases: u32,
    wanted: impl Fn(&Failure) -> bool + Sync,
) -> Option<Failure> {
    let planted = bug.map(|name| bug_named(name).unwrap());
    let config = ProptestConfig {
        cases,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(setting("LEAKGATE_SEED").unwrap_or(1).into()),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let searched = Runner::with(|runner| {
        let target = RefCell::new(Target::new(None, planted, Known::default()));
        let found = RefCell::new(None);
        target.borrow_mut().explains = false;
        runner.explains.set(false);
        let result =
            TestRunner::new(config).run(&prop::collection::vec(any::<u8>(), 150..500), |choices| {
                let examined = target.borrow_mut().examine(runner, theme, &choices);
                found.replace(examined.map(|it| (it.finding().clone(), it.text)).filter(&wanted));
                prop_assert!(found.borrow().is_none());
                Ok(())
            });
        found.into_inner().or_else(|| result.map(|()| None).unwrap())
    });
    searched.unwrap()
}

#[leakgate::test]
fn generated_programs_are_clean() {
    for theme in Theme::ALL {
        if let Some((finding, text)) =
            search(theme, None, setting("LEAKGATE_CASES").unwrap_or(1500), |_| true)
        {
            panic!("{finding}\n\n{text}");
        }
    }
}

fn assert_found(theme: Theme, bug: &str, kind: Kind, resource: Resource, culprit: &str) {
    let is_wanted = |(finding, _): &Failure| finding.kind == kind && finding.resource == resource;
    let (finding, text) = search(theme, Some(bug), 50_000, is_wanted).expect("the bug went unseen");
    assert!(text.lines().skip(3).any(|line| line.contains(culprit)), "{finding}\n{text}");
    let twin = Runner::with(|runner| {
        runner.run(
            &parse(&text).unwrap(),
            &mut Embedded::simulated(),
            CheckLevel::BRIEF,
            &Progress::default(),
            &|_| {},
        )
    });
    assert!(matches!(&twin, Ok(Outcome::Judged(report)) if report.is_clean()), "{twin:?}\n{text}");
}

#[leakgate::test]
fn graphs_show_growth_on_the_host() {
    assert_found(Theme::Graph, "scatter-cycle", Kind::Growth, Resource::RustHeap, "scatter(");
}

#[leakgate::test]
fn graphs_show_recursion() {
    assert_found(Theme::Graph, "recursive-drop", Kind::StackDepth, Resource::Stack, "repeat ");
}

#[leakgate::test]
fn capsules_show_growth_on_the_device() {
    assert_found(
        Theme::Capsule,
        "unconsumed-capsule",
        Kind::Growth,
        Resource::Device,
        "to_dlpack(",
    );
}

#[leakgate::test]
fn loaders_show_a_late_release() {
    assert_found(
        Theme::Loader,
        "pin-loop-keeps-batch",
        Kind::LateRelease,
        Resource::Pinned,
        "loader(",
    );
}

#[leakgate::test]
fn the_allocator_shows_an_early_failure() {
    assert_found(
        Theme::Allocator,
        "oom-skips-pending-blocks",
        Kind::Allocator,
        Resource::DeviceReserved,
        "memory_limit",
    );
}
