//! The command's own streams, status and signals, and the form of the report.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::program::Program;
use crate::ran::{Ran, exec};

#[test]
fn the_three_streams_pass_through() {
    let mut command = exec(&["--no-check", "--", "sh", "-c", "cat; echo complaint >&2"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"input\n").unwrap();
    let ran = Ran::from(child.wait_with_output().unwrap());
    assert_eq!((ran.code, ran.out.as_str()), (0, "input\n"), "{ran:?}");
    assert!(ran.errors.contains("complaint\n"), "{ran:?}");
}

#[test]
fn a_command_that_used_no_driver_is_not_judged_unless_it_failed() {
    for (script, code) in [("true", 3), ("exit 7", 7), ("kill -KILL $$", 128 + 9)] {
        let ran = Ran::of(exec(&["--format", "json", "--", "sh", "-c", script]));
        assert_eq!((ran.code, &ran.report()["exit_code"]), (code, &json!(code)), "{ran:?}");
    }
}

#[test]
fn with_no_check_there_is_no_report_and_the_status_is_the_commands() {
    let program = Program::linked("misuse");
    for command in [&["true"][..], &[&program.path, "double_free", "fault"]] {
        let ran = Ran::of(exec(&[&["--no-check", "--"], command].concat()));
        assert_eq!((ran.code, ran.errors.as_str()), (0, ""), "{ran:?}");
    }
}

#[test]
fn a_command_that_cannot_start_has_the_shells_status() {
    let not_executable = tempfile::NamedTempFile::new().unwrap();
    let not_executable = not_executable.path().to_str().unwrap();
    for (command, code) in [("leakgate-no-such-command", 127), (not_executable, 126)] {
        let ran = Ran::of(exec(&["--", command]));
        assert_eq!(ran.code, code, "{ran:?}");
        assert!(ran.errors.contains(command), "{ran:?}");
    }
}

#[test]
fn bad_usage_runs_nothing() {
    assert_eq!(Ran::of(exec(&[])).code, 2);
    for option in ["--devices=two", "--memory=lots", "--driver=metal", "--format=xml", "--loud"] {
        let ran = Ran::of(exec(&[option, "--", "echo", "ran"]));
        assert_eq!((ran.code, ran.out.as_str()), (2, ""), "{option}: {ran:?}");
    }
}

#[test]
fn forwarding_with_no_driver_runs_nothing() {
    if ["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists()) {
        // The test harness would swallow `eprintln!`.
        std::io::stderr().write_all(b"skipped: this test needs a machine with no GPU\n").unwrap();
        return;
    }
    let mut command = exec(&["--driver", "cuda", "--", "echo", "ran"]);
    command.env_remove("LD_LIBRARY_PATH");
    let ran = Ran::of(command);
    assert_eq!((ran.code, ran.out.as_str()), (3, ""), "{ran:?}");
    assert!(ran.errors.contains("driver"), "{ran:?}");
}

#[test]
fn the_json_report_has_the_last_line_to_itself() {
    let ran = Ran::of(exec(&["--format", "json", "--", "printf", "no newline"]));
    assert_eq!(ran.out.lines().next(), Some("no newline"), "{ran:?}");
    let report = ran.report();
    assert_eq!(json!([report["format"], report["programs"]]), json!([1, 0]), "{report:#}");
    for list in ["findings", "processes", "skipped_kernels", "lacking_entry_points"] {
        assert_eq!(report[list], json!([]), "{list}: {report:#}");
    }
    assert!(report["unwatched"].is_array(), "{report:#}");
}

#[test]
fn the_text_report_goes_to_stderr() {
    let program = Program::linked("misuse");
    let ran = Ran::of(exec(&["--", &program.path, "double_free", "fault"]));
    assert_eq!((ran.code, ran.out.as_str()), (1, "done\n"), "{ran:?}");
    for words in ["early-release", "freed twice", "misuse.c"] {
        assert!(ran.errors.contains(words), "{words}: {ran:?}");
    }
}

/// Sends SIGTERM to `exec` alone, once the program has said that it is done.
fn terminated(mut command: Command) -> Ran {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // While this is open, only a signal ends the program.
    let _input = child.stdin.take();
    let (mut output, mut out) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    output.read_line(&mut out).unwrap();
    let kill = Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())]).status();
    assert!(kill.unwrap().success());
    output.read_to_string(&mut out).unwrap();
    Ran { out, ..child.wait_with_output().unwrap().into() }
}

#[test]
fn sigterm_reaches_the_command_and_the_report_still_comes() {
    let program = Program::linked("leak");
    terminated(program.command("device_memory waiting")).assert_clean(128 + 15);
    let finding = terminated(program.command("device_memory waiting fault")).only_finding();
    program.assert_blames(&finding, "device_memory", "growth", "device");
}
