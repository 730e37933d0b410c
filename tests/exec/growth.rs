//! Leaks in a loop, and rises that are not leaks.

use serde_json::{Value, json};

use crate::program::Program;
use crate::ran::{Ran, exec};

/// What a pass of `leak.c` and a step of `loading.c` keep.
const LEAKED_BYTES: f64 = 4096.0;

#[track_caller]
fn assert_rate(finding: &Value, field: &str, expected: f64) {
    let rate = finding[field].as_f64().unwrap_or(f64::NAN);
    assert!((rate / expected - 1.0).abs() < 0.02, "{field} is not {expected}: {finding:#}");
}

#[test]
fn leaked_memory_is_growth_at_its_rate() {
    let program = Program::linked("leak");
    for (words, resource) in [
        ("device_memory", "device"),
        ("device_memory oversynchronised", "device"),
        ("beside_a_temporary", "device"),
        ("stream_ordered_memory", "device"),
        ("pinned_memory", "pinned"),
    ] {
        assert_rate(&program.catch(words, "growth", resource), "bytes_per_pass", LEAKED_BYTES);
    }
}

#[test]
fn leaked_streams_and_events_are_growth() {
    let program = Program::linked("leak");
    for resource in ["streams", "events"] {
        assert_rate(&program.catch(resource, "growth", resource), "count_per_pass", 1.0);
    }
}

#[test]
fn freeing_everything_at_the_end_does_not_hide_a_leak() {
    let program = Program::linked("leak");
    program.catch("device_memory tidy", "growth", "device");
    program.catch("device_memory tidy unsynchronised", "growth", "device");
}

#[test]
fn never_synchronising_does_not_hide_a_leak() {
    Program::linked("leak").catch("device_memory unsynchronised", "growth", "device");
}

#[test]
fn a_killed_process_is_still_judged() {
    let program = Program::linked("leak");
    program.run("device_memory killed").assert_clean(128 + 9);
    let finding = program.run("device_memory killed fault").only_finding();
    program.assert_blames(&finding, "device_memory", "growth", "device");
}

#[test]
fn each_child_process_is_judged_by_itself() {
    let program = Program::linked("leak");
    let run = |script| Ran::of(exec(&["--format=json", "--", "sh", "-c", script, &program.path]));
    run(r#""$0" device_memory; "$0" events; true"#).assert_clean(0);
    let ran = run(r#""$0" device_memory fault; "$0" events; true"#);
    let (finding, report) = (ran.only_finding(), ran.report());
    program.assert_blames(&finding, "device_memory", "growth", "device");
    assert_eq!(finding["program"], format!("{} device_memory fault", program.path));

    let processes = report["processes"].as_array().unwrap();
    assert_eq!((&report["programs"], processes.len()), (&json!(2), 2), "{report:#}");
    assert_ne!(processes[0]["pid"], processes[1]["pid"], "{report:#}");
    assert!(processes.iter().any(|process| process["command"] == finding["program"]), "{report:#}");
}

#[test]
fn too_few_readings_are_not_judged() {
    let program = Program::linked("leak");
    for (few, enough) in [
        ("device_memory passes=8", "device_memory passes=24"),
        ("device_memory unsynchronised passes=20", "device_memory unsynchronised passes=48"),
    ] {
        program.run(&format!("{few} fault")).assert_clean(0);
        program.catch(enough, "growth", "device");
        for (words, is_judged) in [(few, false), (enough, true)] {
            let ran = program.run(words);
            assert_eq!(ran.report()["processes"][0]["growth_judged"], is_judged, "{ran:?}");
            let mut as_text = exec(&["--", &program.path]);
            as_text.args(words.split(' '));
            let ran = Ran::of(as_text);
            assert_eq!(ran.errors.contains("growth was not judged"), !is_judged, "{ran:?}");
        }
    }
}

#[test]
fn loading_500_tensors_and_running_level_is_clean() {
    let program = Program::linked("loading");
    for step in ["step_in_place", "step_with_output"] {
        for loading in ["", "load-synchronises"] {
            for running in ["", "step-synchronises", "waits-at-end"] {
                // Fewer steps than tensors, and more.
                for steps in [200, 1000] {
                    let ran = program.run(&format!("{step} {loading} {running} steps={steps}"));
                    ran.assert_clean(0);
                    assert_eq!(ran.report()["processes"][0]["growth_judged"], true, "{ran:?}");
                }
            }
        }
    }
}

#[test]
fn a_leak_after_loading_is_blamed_on_the_step() {
    let program = Program::linked("loading");
    for options in [
        "",
        "step-synchronises",
        "load-synchronises step-synchronises",
        "load-synchronises waits-at-end",
        "step-synchronises saves",
    ] {
        program.catch(&format!("step_with_output {options}"), "growth", "device");
    }
}

#[test]
fn a_few_requests_that_each_give_everything_back_are_clean() {
    let program = Program::linked("loading");
    for requests in 3..=8 {
        program.catch(&format!("serve_request steps={requests}"), "growth", "device");
    }
}

#[test]
fn a_known_leak_does_not_hide_one_from_another_function() {
    assert_not_hidden(&Program::linked("leak"), "growth", "device_memory");
    assert_not_hidden(&Program::linked("residue").under(&["--leak-check"]), "residue", "at_exit");
}

fn assert_not_hidden(program: &Program, kind: &str, culprit: &str) {
    let list = tempfile::NamedTempFile::new().unwrap();
    let fingerprint = program.run("beside_another").only_finding()["fingerprint"].clone();
    let entry = format!("[[known]]\nfingerprint = {fingerprint}\nreason = 'r'\nlink = 'l'\n");
    std::fs::write(&list, entry).unwrap();
    let run = |words: &str| {
        let mut command = program.command(words);
        command.env("LEAKGATE_CONFIG", list.path());
        crate::ran::Ran::of(command)
    };
    assert_eq!(run("beside_another second").code, 0);
    let both = run("beside_another second fault");
    let new = &both.findings()[1];
    assert_eq!((both.code, new["kind"].as_str()), (1, Some(kind)), "{both:?}");
    assert_eq!(new["stacks"][0]["frames"][0]["function"], culprit, "{new:#}");
}
