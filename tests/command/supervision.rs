//! A worker that dies or hangs is a finding, and the next program still runs.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::{Ran, command, folder};

/// The child of `parent` that has started its subject.
fn worker_of(parent: u32) -> Option<i32> {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(|process: &i32| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{parent}\n")) && status.contains("\nThreads:\t2\n")
    })
}

/// Sends `signal` to the worker of a program that would run for minutes.
fn report_after(signal: i32) -> Value {
    let programs =
        folder(&[("a.leak", "loop { repeat 1000 { settle() } }"), ("b.leak", "settle()")]);
    let mut gate =
        command(&["gate", ".", "--passes=10000000", "--step-timeout=3s", "--format=json"]);
    let gate = gate.current_dir(programs.path()).stdout(Stdio::piped()).spawn().unwrap();
    let worker = std::iter::repeat_with(|| worker_of(gate.id())).take(1_000_000).flatten().next();
    // SAFETY: it takes no pointer, and the process is this test's own grandchild.
    assert_eq!(unsafe { libc::kill(worker.unwrap(), signal) }, 0);
    let ran = Ran::from(gate.wait_with_output().unwrap());
    let report = ran.json();
    assert_eq!((ran.code, &report["runs"][1]["status"]), (1, &json!("clean")), "{ran:?}");
    assert_eq!(report["findings"][0]["kind"], "crash", "{ran:?}");
    report
}

#[test]
fn a_worker_that_dies_is_a_crash() {
    let report = report_after(libc::SIGKILL);
    assert_eq!(
        report["findings"][0]["message"],
        "the subject's process ended with signal 9 (SIGKILL)"
    );
}

#[test]
fn a_worker_that_stands_still_is_a_hang() {
    let report = report_after(libc::SIGSTOP);
    assert!(report["findings"][0]["message"].as_str().unwrap().contains("hung"), "{report:#}");
}

#[test]
fn a_stack_overflow_keeps_the_findings_from_before_it() {
    let text =
        "y = ones([1], requires_grad=true)\nthread {\nrepeat 100000 { y = mul(y, 2) }\ndrop(y)\n}";
    let run = |options: &[&str]| {
        let arguments = [&["run", "a.leak", "--format=json"], options].concat();
        crate::leakgate_among(&[("a.leak", text)], &arguments).json()["findings"].clone()
    };
    assert_eq!(run(&[]), json!([]));
    let findings = run(&["--plant=recursive-drop"]);
    let facts = [0, 1].map(|index| (&findings[index]["kind"], &findings[index]["line"]));
    assert_eq!(json!(facts), json!([["stack-depth", 4], ["crash", 4]]), "{findings:#}");
    assert!(findings[1]["notes"].to_string().contains("overflowed its stack"), "{findings:#}");
}
