//! How checks get on with the test harness and with async runtimes.

use std::hint::black_box;
use std::process::Command;
use std::sync::Barrier;

use leakgate::Kind;

#[leakgate::test]
#[tokio::test]
async fn tasks_spawned_on_one_thread_get_their_turn() {
    let report =
        leakgate::check_async(async || drop(tokio::spawn(async { vec![0_u8; 100] }))).await;
    assert!(report.is_clean(), "{report}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[leakgate::test]
async fn tasks_that_never_end_are_growth() {
    let report = leakgate::check_async(|| async {
        tokio::spawn(std::future::pending::<()>());
    })
    .await;
    assert_eq!(report.findings()[0].kind, Kind::Growth, "{report}");
}

#[leakgate::test]
fn a_test_may_return_a_result() -> Result<(), std::env::VarError> {
    #![deny(unused_must_use)]
    assert_eq!(std::env::var("LEAKGATE_TEST")?, "harness::a_test_may_return_a_result");
    Ok(())
}

/// Runs the fixtures whose names hold `filter`, and returns what the harness printed.
fn run_fixtures(filter: &str) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([&format!("fixtures::{filter}"), "--ignored", "--test-threads=2"]);
    command.env_remove("RUST_TEST_NOCAPTURE").env_remove("NEXTEST_EXECUTION_MODE");
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}

#[test]
fn a_failure_or_a_stack_overflow_fails_that_test_alone() {
    let output = run_fixtures("isolated");
    assert!(output.contains("isolated_and_passing ... ok"), "{output}");
    assert!(output.contains("has overflowed its stack"), "{output}");
    assert!(output.contains("Error: \"returned\""), "{output}");
    assert!(output.contains("growth: the Rust heap grows by 8 bytes"), "{output}");
    assert_eq!(output.matches("test result:").count(), 1, "{output}");
    assert!(output.contains("1 passed; 4 failed"), "{output}");
}

#[test]
fn a_bare_test_beside_another_is_told_about_the_attribute() {
    let output = run_fixtures("bare_beside");
    assert!(output.contains("undecided: other threads"), "{output}");
    assert!(output.contains("`#[leakgate::test]`"), "{output}");
}

#[test]
fn captured_output_is_not_called_a_leak() {
    let output = run_fixtures("bare_and_printing");
    assert!(!output.contains("growth:") && output.contains("`#[leakgate::test]`"), "{output}");
}

#[cfg(all(target_os = "linux", not(leakgate_portable)))]
#[test]
fn a_bare_test_on_its_own_gets_its_verdict() {
    let output = run_fixtures("bare_and_alone");
    assert!(output.contains("1 passed; 0 failed"), "{output}");
}

mod fixtures {
    use super::*;

    fn leak() {
        std::mem::forget(black_box(Box::new(0_u64)));
    }

    #[leakgate::test]
    #[ignore = "a fixture"]
    fn isolated_and_passing() {
        leakgate::assert_steady(|| ());
    }

    #[leakgate::test]
    #[ignore = "a fixture"]
    fn isolated_and_leaking() {
        leakgate::assert_steady(leak);
    }

    #[leakgate::test]
    #[ignore = "a fixture"]
    fn isolated_and_returning_an_error() -> Result<(), &'static str> {
        Err("returned")
    }

    #[leakgate::test]
    #[ignore = "a fixture"]
    #[should_panic(expected = "one message")]
    fn isolated_and_panicking_with_another_message() {
        panic!("something else");
    }

    #[leakgate::test]
    #[ignore = "a fixture"]
    fn isolated_and_overflowing() {
        fn descend(depth: u64) -> u64 {
            if depth == u64::MAX { 0 } else { black_box(descend(black_box(depth + 1))) }
        }
        descend(0);
    }

    static BOTH_RUNNING: Barrier = Barrier::new(2);

    #[test]
    #[ignore = "a fixture"]
    fn bare_beside_a_leaking_test() {
        BOTH_RUNNING.wait();
        let report = leakgate::Check::new().passes(100).run(|_| _ = BOTH_RUNNING.wait());
        assert!(report.is_clean(), "{report}");
    }

    #[test]
    #[ignore = "a fixture"]
    fn bare_beside_a_steady_test() {
        for _ in 0..=100 {
            leak();
            BOTH_RUNNING.wait();
        }
    }

    #[test]
    #[ignore = "a fixture"]
    fn bare_and_printing() {
        leakgate::assert_steady(|| print!("."));
    }

    #[test]
    #[ignore = "a fixture"]
    fn bare_and_alone() {
        leakgate::assert_steady(|| drop(black_box(Box::new(0_u64))));
        leakgate::assert_grows(leak);
    }
}
