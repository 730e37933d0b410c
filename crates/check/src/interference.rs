//! Detects interference with a check under a bare `#[test]`, from the harness and other tests.
//!
//! The counters see the whole process. Other tests can raise them or hide a rise, and the harness
//! keeps what a test prints in a buffer that grows.

use std::env;

use leakgate_core::finding::{Kind, Resource};
use leakgate_report::{Report, Undecided};

use super::isolation;

const HELP: &str = "mark the test `#[leakgate::test]`, which runs it in a process of its own";

#[derive(Default)]
pub(super) struct Interference {
    output_is_captured: bool,
    /// Set when the harness may run other tests at the same time.
    neighbours: Option<OtherTests>,
}

struct OtherTests {
    threads_at_start: usize,
    /// The harness's main thread allocates whenever a test starts or ends.
    harness_allocations: u64,
}

impl Interference {
    pub fn detect() -> Self {
        if !is_test_thread() {
            return Self::default();
        }
        isolation::wait_for_harness();
        if isolation::is_child() {
            return Self::default();
        }
        let arguments: Vec<_> =
            env::args_os().map(|text| text.to_string_lossy().into_owned()).collect();
        let arguments = format!("{} ", arguments.join(" "));
        let has_flag = |flags: &[&str]| flags.iter().any(|flag| arguments.contains(flag));
        let one_at_a_time = has_flag(&["--test-threads=1 ", "--test-threads 1 "])
            || !has_flag(&["--test-threads"])
                && env::var_os("RUST_TEST_THREADS") == Some("1".into())
            || env::var_os("NEXTEST_EXECUTION_MODE") == Some("process-per-test".into());
        Self {
            output_is_captured: !has_flag(&["--nocapture ", "--no-capture "])
                && env::var_os("RUST_TEST_NOCAPTURE").is_none_or(|value| value == "0"),
            neighbours: (!one_at_a_time).then(OtherTests::count),
        }
    }

    /// Why `report` cannot be trusted, if it cannot.
    pub fn doubt(&self, report: &Report) -> Option<Undecided> {
        let reason = if self.neighbours.as_ref().is_some_and(OtherTests::may_have_run) {
            "other threads, which may be other tests, shared this process and its counters"
        } else if self.output_is_captured && looks_like_captured_output(report) {
            "one buffer grows, and the test harness keeps what a test prints in such a buffer"
        } else {
            return None;
        };
        Some(Undecided { help: Some(HELP.to_owned()), ..Undecided::because(reason) })
    }
}

impl OtherTests {
    fn count() -> Self {
        Self {
            harness_allocations: leakgate_track::main_thread_allocations(),
            threads_at_start: leakgate_track::running_threads(),
        }
    }

    fn may_have_run(&self) -> bool {
        self.threads_at_start > 2
            || leakgate_track::main_thread_allocations() != self.harness_allocations
    }
}

/// Cargo ends the name of a test binary with a hash, and the harness never tests on `main`.
fn is_test_thread() -> bool {
    let has_hash = |name: &str| {
        let (_, hash) = name.rsplit_once('-').unwrap_or_default();
        hash.len() == 16 && hash.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    let binary = env::current_exe().unwrap_or_default();
    binary.file_stem().and_then(|stem| stem.to_str()).is_some_and(has_hash)
        && std::thread::current().name() != Some("main")
}

fn looks_like_captured_output(report: &Report) -> bool {
    let mut growth = report.findings.iter().filter(|finding| finding.kind == Kind::Growth);
    matches!((growth.next(), growth.next()), (Some(only), None)
        if only.resource == Resource::RustHeap && only.count_per_pass.is_none())
}
