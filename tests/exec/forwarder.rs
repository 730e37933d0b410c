//! `--driver cuda`, with an outer simulator in the place of the real driver.

use std::process::Command;

use serde_json::json;

use crate::program::Program;
use crate::ran::{LEAKGATE, Ran};

pub const FORWARDED: [&str; 5] = ["--", LEAKGATE, "exec", "--driver", "cuda"];

fn assert_same_findings(compile: impl Fn(&str) -> Program) {
    for (name, options, scenario, kind) in [
        ("leak", &[][..], "device_memory", "growth"),
        ("residue", &["--leak-check"], "at_exit", "residue"),
        ("misuse", &[], "double_free", "early-release"),
    ] {
        let program = compile(name).under(options);
        let simulated = program.catch(scenario, kind, "device");
        let program = program.under(&[&FORWARDED, options].concat());
        let forwarded = program.catch(scenario, kind, "device");
        for field in ["fingerprint", "bytes_per_pass", "count_per_pass"] {
            assert_eq!(forwarded[field], simulated[field], "{field}: {forwarded:#}");
        }
    }
}

#[test]
fn a_linked_program_has_the_same_findings() {
    assert_same_findings(Program::linked);
}

#[test]
fn a_program_that_looks_up_its_functions_has_the_same_findings() {
    assert_same_findings(|name| Program::looking_up(name, "libcuda.so"));
}

#[test]
fn a_program_that_opens_the_versioned_library_has_the_same_findings() {
    assert_same_findings(|name| Program::looking_up(name, "libcuda.so.1"));
}

#[test]
fn races_and_overruns_are_said_to_be_unwatched() {
    for (name, scenario, fault) in
        [("race", "write_then_read", "race"), ("misuse", "memset_overrun", "overrun")]
    {
        let ran = Program::linked(name).under(&FORWARDED).run(&format!("{scenario} fault"));
        let report = ran.report();
        assert!(ran.findings().is_empty(), "{ran:?}");
        assert!(report["unwatched"].to_string().to_lowercase().contains(fault), "{report:#}");
        // The outer simulator's finding shows that the fault was there to miss.
        assert_eq!((&report["exit_code"], ran.code), (&json!(0), 1), "{ran:?}");
    }
}

#[test]
fn the_real_driver_is_named_though_no_process_used_it() {
    let mut command = Command::new(LEAKGATE);
    command.arg("exec").args(FORWARDED).args(["--", "true"]);
    let ran = Ran::of(command);
    assert!(ran.errors.contains("in 0 processes on the real driver"), "{ran:?}");
}
