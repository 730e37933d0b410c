//! The command's streams, status and signals, and what the supervisor leaves behind.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::program::{assert_steady, daemon, each, first_finding, static_daemon, watch};
use crate::ran::Ran;

pub fn signal(process: u32, signal: i32) {
    // SAFETY: the process is our child, and has not been waited for.
    assert_eq!(unsafe { libc::kill(process as i32, signal) }, 0);
}

fn in_shell(options: &[&str], script: &str) -> Ran {
    let mut command = watch(options);
    command.args(["sh", "-c", script, &daemon().words[0]]);
    Ran::of(command)
}

#[test]
fn the_three_streams_pass_through() {
    let mut command = watch(&[]);
    command.args(["sh", "-c", "cat; echo complaint >&2"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"input\n").unwrap();
    let ran = Ran::from(child.wait_with_output().unwrap());
    assert!(ran.out.starts_with("input\n\n{") && ran.errors == "complaint\n", "{ran:?}");
}

#[test]
fn findings_come_before_the_commands_status_and_that_before_no_verdict() {
    let cases = [
        ("held fails fault", 1),
        ("held fails", 7),
        ("held brief fails", 7),
        ("held brief fault", 3),
    ];
    each(&cases, |&(words, code)| {
        let ran = daemon().run(&[], words);
        assert_eq!((ran.code, &ran.report()["exit_code"]), (code, &json!(code)), "{ran:?}");
    });
}

#[test]
fn a_command_that_fails_at_once_gets_no_advice_for_servers() {
    let conclusion = |words| daemon().run(&[], words).report()["conclusion"].to_string();
    assert!(conclusion("held brief fails").contains("the command failed before"));
    assert!(conclusion("held brief").contains("send a server some requests"));
}

#[test]
fn a_program_that_does_not_load_the_library_is_not_judged() {
    let ran =
        [static_daemon().run(&[], "held fault"), in_shell(&[], r#"LD_PRELOAD= exec "$0" held"#)];
    for ran in ran {
        assert!(ran.code == 3 && ran.out.contains("did not load"), "{ran:?}");
    }
}

#[test]
fn bad_usage_runs_nothing() {
    for options in [&["--step=train"][..], &["--min-growth=lots"], &["--time=1s", "--warmup=2s"]] {
        let mut command = watch(options);
        command.args(["echo", "ran"]);
        let ran = Ran::of(command);
        assert_eq!((ran.code, ran.out.as_str()), (2, ""), "{options:?}: {ran:?}");
    }
}

#[test]
fn the_time_ends_a_program_behind_a_shell_or_a_daemon() {
    each(&[r#""$0" held endless FAULT; true"#, r#""$0" held endless FAULT &"#], |script| {
        let ran =
            each(&["", "fault"], |it| in_shell(&["--time=1.5s"], &script.replace("FAULT", it)));
        assert_steady(&ran[0]);
        assert_eq!(first_finding(&ran[1])["holder"], "sessions");
    });
}

#[test]
fn a_daemon_that_starts_after_the_command_has_ended_is_waited_for() {
    let late = r#"sleep 1; LD_PRELOAD=$1 exec "$0" held fault"#;
    let script = format!(r#"env -u LD_PRELOAD timeout 60 sh -c '{late}' "$0" "$LD_PRELOAD" &"#);
    assert_eq!(first_finding(&in_shell(&["--time=1m"], &script))["holder"], "sessions");
}

#[test]
fn the_time_ends_a_daemon_that_never_loads_the_library() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("pid");
    let daemon = "env -u LD_PRELOAD sleep 600 >/dev/null 2>&1 &";
    let ran = in_shell(&["--time=1s"], &format!("{daemon} echo $! >'{}'", file.display()));
    assert_eq!(ran.code, 3, "{ran:?}");
    let pid = std::fs::read_to_string(file).unwrap();
    assert!(!std::fs::exists(format!("/proc/{}", pid.trim())).unwrap());
}

#[test]
fn the_time_spares_a_job_that_was_started_before_leakgate() {
    let script = r#"sleep 600 >/dev/null 2>&1 & echo $!; exec "$0" watch --time=0.2s -- sleep 600"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_leakgate")]);
    let job = Ran::of(shell).out.trim().parse().unwrap();
    let status = std::fs::read_to_string(format!("/proc/{job}/status")).unwrap();
    signal(job, libc::SIGKILL);
    assert!(status.contains("(sleeping)"), "{status}");
}

#[test]
fn a_process_that_is_not_judged_is_named() {
    let ran = in_shell(&[], r#""$0" held; true"#);
    assert_steady(&ran);
    let notes = ran.report()["notes"].to_string();
    assert!(notes.contains("too little work to be judged: `sh -c"), "{ran:?}");
}

#[test]
fn growth_in_a_short_lived_helper_is_a_note() {
    let ran = in_shell(&[], r#""$0" lost fault; exec "$0" held loads idles"#);
    assert_steady(&ran);
    assert!(ran.report()["notes"].to_string().contains("`lost`"), "{ran:?}");
}

#[test]
fn the_warm_up_is_left_out() {
    let ran = daemon().run(&["--warmup=1h"], "held fault");
    assert_eq!((ran.code, &ran.report()["findings"]), (3, &json!([])), "{ran:?}");
}

#[test]
fn a_killed_supervisor_leaves_the_program_running_and_no_files() {
    each(&[&[][..], &["--driver=sim"]], |options| {
        let folder = tempfile::tempdir().unwrap();
        let mut command = daemon().command(options, "held fault spawns");
        command.env("TMPDIR", folder.path()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (mut output, mut out) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        output.read_line(&mut out).unwrap();
        signal(child.id(), libc::SIGKILL);
        output.read_to_string(&mut out).unwrap();
        let errors = child.wait_with_output().unwrap().stderr;
        assert_eq!((out.as_str(), &errors[..]), ("started\nchild\ndone\n", &b""[..]));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    });
}

#[test]
fn the_report_has_a_timeline_by_cause() {
    let folder = tempfile::tempdir().unwrap();
    first_finding(&daemon().run(&["--report", folder.path().to_str().unwrap()], "own_arena fault"));
    let report: Value =
        serde_json::from_slice(&fs::read(folder.path().join("report.json")).unwrap()).unwrap();
    let last = report["runs"][0]["timeline"].as_array().unwrap().last().unwrap();
    assert!(
        last["untracked"].as_i64() > Some(100 << 20) && last["live"].as_i64() < Some(1 << 20),
        "{last}"
    );
    assert!(folder.path().join("index.html").exists());
}
