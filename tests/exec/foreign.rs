//! What the simulator cannot do, it names.

use serde_json::json;

use crate::program::Program;
use crate::ran::{Ran, exec};

#[test]
fn a_skipped_kernel_and_a_lacking_entry_point_are_named() {
    let program = Program::linked("foreign");
    for (scenario, name, lists) in [
        ("launch", "store_word", json!([["store_word"], []])),
        ("graph", "cuGraphCreate", json!([[], ["cuGraphCreate"]])),
    ] {
        let ran = program.run(scenario);
        ran.assert_clean(if scenario == "graph" { 3 } else { 0 });
        let report = ran.report();
        assert_eq!(json!([report["skipped_kernels"], report["lacking_entry_points"]]), lists);
        let as_text = Ran::of(exec(&["--", &program.path, scenario]));
        assert!(as_text.errors.contains(name), "{as_text:?}");
    }
}

#[test]
fn a_freed_pointer_for_a_skipped_kernel_is_a_use_after_free() {
    let finding = Program::linked("foreign").catch("launch", "early-release", "device");
    assert!(finding["message"].as_str().unwrap().contains("was freed"), "{finding:#}");
}
