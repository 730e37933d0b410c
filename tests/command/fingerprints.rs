//! The fingerprints of `.leak` programs on the engine.

use crate::leakgate;
use crate::released::assert_as_released;

#[test]
#[cfg_attr(
    leakgate_sanitized,
    ignore = "other stale pointers in padding give three bugs other paths"
)]
fn each_planted_bug_keeps_its_fingerprint() {
    let report = crate::SHORT_GATE.json();
    let runs = report["runs"].as_array().unwrap().iter();
    let caught = Vec::from_iter(runs.filter(|run| run["status"] == "caught"));
    assert!(caught.len() >= 39, "{report:#}");
    for run in caught {
        let name = run["path"].as_str().unwrap().trim_start_matches("regressions/");
        for finding in run["gave"].as_array().unwrap() {
            let [bug, kind, fingerprint] =
                [&run["planted"], &finding["kind"], &finding["fingerprint"]]
                    .map(|text| text.as_str().unwrap_or("nothing"));
            assert_as_released(&format!("gate {name} {bug} {kind}"), fingerprint);
        }
    }
}

#[test]
fn a_programs_own_growth_keeps_its_fingerprint() {
    let path = "examples/example-running-total.leak";
    let report = leakgate(&["run", path, "--passes=128", "--format=json"]).json();
    assert_as_released("run running-total", report["findings"][0]["fingerprint"].as_str().unwrap());
}
