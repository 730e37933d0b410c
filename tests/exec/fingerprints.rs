//! The fingerprints of `exec`.

use crate::program::Program;
use crate::released::assert_as_released;

#[test]
fn each_kind_of_finding_keeps_its_fingerprint() {
    for (name, options, scenarios) in [
        ("leak", &[][..], "device_memory stream_ordered_memory pinned_memory streams events"),
        ("misuse", &[], "double_free pinned_double_free memset_after_free memset_overrun"),
        ("race", &[], "write_then_read use_then_free"),
        ("residue", &["--leak-check"], "at_exit pinned_at_exit deep_down"),
    ] {
        let program = Program::linked(name).under(options);
        for scenario in scenarios.split(' ') {
            let finding = program.run(&format!("{scenario} fault")).only_finding();
            let fingerprint = finding["fingerprint"].as_str().unwrap();
            assert_as_released(&format!("exec {name} {scenario}"), fingerprint);
        }
    }
}
