//! Faults that one call, or the end of a run, gives away.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::program::Program;

fn assert_misuses(kind: &str, words: &str, scenarios: &[(&str, &str)]) {
    let program = Program::linked("misuse");
    for (scenario, resource) in scenarios {
        let finding = program.catch(scenario, kind, resource);
        assert!(finding["message"].as_str().unwrap().contains(words), "{finding:#}");
    }
}

#[test]
fn a_double_free_is_an_early_release() {
    let scenarios = [("double_free", "device"), ("pinned_double_free", "pinned")];
    assert_misuses("early-release", "freed twice", &scenarios);
}

#[test]
fn a_use_after_free_is_an_early_release() {
    let scenarios = [("memset_after_free", "device"), ("download_after_free", "device")];
    assert_misuses("early-release", "was freed", &scenarios);
}

#[test]
fn an_overrun_by_one_byte_is_an_error() {
    let scenarios =
        [("memset_overrun", "device"), ("upload_overrun", "device"), ("pinned_overrun", "pinned")];
    assert_misuses("error", "past the end", &scenarios);
}

fn catch_race(program: &Program, words: &str) -> Value {
    let finding = program.catch(words, "race", "device");
    program.assert_starts_at(&finding["stacks"][1], words.split(' ').next().unwrap(), "earlier");
    finding
}

#[test]
fn a_missing_wait_is_a_race() {
    let program = Program::linked("race");
    for words in
        ["write_then_read", "read_then_write", "write_then_write", "write_then_read by-host"]
    {
        let finding = catch_race(&program, words);
        assert_eq!(finding["stacks"].as_array().unwrap().len(), 3, "{finding:#}");
        assert_ne!(finding["stacks"][0]["role"], finding["stacks"][1]["role"], "{finding:#}");
    }
}

#[test]
fn a_race_needs_a_write_and_a_byte_in_common() {
    let program = Program::linked("race");
    catch_race(&program, "read_then_read");
    catch_race(&program, "two_halves");
}

#[test]
fn a_stream_ordered_free_races_with_another_streams_use() {
    catch_race(&Program::linked("race"), "use_then_free");
}

#[test]
fn memory_still_held_is_residue_only_with_leak_check() {
    let scenarios = [
        ("at_exit", "device"),
        ("pinned_at_exit", "pinned"),
        ("at_context_destroy", "device"),
        ("at_last_release", "device"),
    ];
    let program = Program::linked("residue");
    for (scenario, _) in scenarios {
        program.run(&format!("{scenario} fault")).assert_clean(0);
    }
    let program = program.under(&["--leak-check"]);
    for (scenario, resource) in scenarios {
        program.catch(scenario, "residue", resource);
    }
}

#[test]
fn a_fingerprint_is_the_same_across_runs_and_differs_between_places() {
    let mut distinct = BTreeSet::new();
    for (name, scenarios) in [
        ("leak", ["device_memory", "beside_a_temporary"]),
        ("misuse", ["memset_overrun", "upload_overrun"]),
        ("race", ["write_then_read", "read_then_write"]),
    ] {
        let program = Program::linked(name);
        for scenario in scenarios {
            let [first, second] = [(); 2].map(|()| {
                let finding = program.run(&format!("{scenario} fault")).only_finding();
                finding["fingerprint"].as_str().unwrap().to_owned()
            });
            assert_eq!(first, second, "{scenario}");
            assert!(distinct.insert(first), "{scenario}");
        }
    }
}
