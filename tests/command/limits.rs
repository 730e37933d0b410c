//! The command when its output is lost, when it is interrupted, and when time runs out.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::{Ran, command, folder, leakgate_among};

#[test]
fn a_result_that_cannot_be_written_is_no_pass() {
    let place = folder(&[("a.leak", "settle()")]);
    for arguments in
        [&["run", "a.leak"][..], &["gate", ".", "--format=json"], &["bugs"], &["--help"]]
    {
        let code_with = |output: &str| {
            let mut command = command(arguments);
            command.current_dir(place.path()).stdout(File::create(output).unwrap());
            Ran::from(command.output().unwrap()).code
        };
        assert_eq!((code_with("/dev/null"), code_with("/dev/full")), (0, 3), "{arguments:?}");
    }
}

#[test]
fn an_interrupted_gate_reports_its_findings_so_far() {
    let race = "s = stream(); x = ones([4], cuda:0); on s { exp(x) }; exp_(x)";
    let place = folder(&[("a.leak", race), ("b.leak", "loop { repeat 1000 { settle() } }")]);
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let out = format!("out-{signal}");
        let mut gate = command(&["gate", ".", "--passes=10000000", "--report", &out]);
        let mut gate = gate.current_dir(place.path()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(gate.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains("a.leak")));
        // SAFETY: it takes no pointer, and the process is this test's own child.
        assert_eq!(unsafe { libc::kill(gate.id() as i32, signal) }, 0);
        assert_eq!(lines.last().unwrap(), "failed, and was interrupted before the end");
        assert_eq!(gate.wait().unwrap().code(), Some(1));
        let report = fs::read(place.path().join(out).join("report.json")).unwrap();
        let report: Value = serde_json::from_slice(&report).unwrap();
        assert_eq!(report["findings"][0]["kind"], "race", "{report:#}");
    }
}

#[test]
fn a_fifo_is_refused_and_not_waited_for() {
    let place = folder(&[("a.leak", "settle()")]);
    assert!(Command::new("mkfifo").arg(place.path().join("b.leak")).status().unwrap().success());
    let ran = Ran::from(command(&["gate", "."]).current_dir(place.path()).output().unwrap());
    assert!(ran.code == 2 && ran.errors.contains("b.leak"), "{ran:?}");
}

#[test]
fn max_time_ends_a_pass_that_would_take_hours() {
    let text = "x = ones([64, 64])\nloop { repeat 900 { repeat 900 { exp(x) } } }";
    let arguments = ["run", "a.leak", "--max-time=1s", "--format=json"];
    let ran = leakgate_among(&[("a.leak", text)], &arguments);
    assert_eq!((ran.code, &ran.json()["findings"]), (3, &json!([])), "{ran:?}");
}

#[test]
fn shrinking_out_of_time_keeps_the_finding() {
    let text = "a = ones([2]); b = exp(a); c = tanh(b); from_dlpack(foreign([0]))";
    let statements = |time: &str| {
        let arguments =
            ["shrink", "a.leak", "--plant=empty-import-no-deleter", "--format=json", time];
        let ran = leakgate_among(&[("a.leak", text)], &arguments);
        let finding = ran.json()["findings"][0].clone();
        assert_eq!((ran.code, &finding["kind"]), (1, &json!("deleter")), "{ran:?}");
        finding["statements"].as_u64().unwrap()
    };
    assert_eq!(["--shrink-time=0.001ms", "--shrink-time=2m"].map(statements), [4, 1]);
}

/// Jenkins' schema allows `skipped` on a suite, but not on the root.
#[test]
fn the_root_of_the_junit_report_has_no_skipped() {
    let place = folder(&[("a.leak", "settle()")]);
    let mut run = command(&["run", "a.leak", "--report=out"]);
    assert!(run.current_dir(place.path()).output().unwrap().status.success());
    let xml = fs::read_to_string(place.path().join("out/junit.xml")).unwrap();
    let has_skipped =
        |tag: &str| xml.split_once(tag).unwrap().1.split_once('>').unwrap().0.contains("skipped=");
    assert_eq!(["<testsuites ", "<testsuite "].map(has_skipped), [false, true], "{xml}");
}
