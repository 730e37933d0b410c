//! What the report says of each planted bug that holds memory, and the fingerprints of them all.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{Ran, SHORT_GATE, short_gate};

/// The bug, the kind of its root, words of the root's description, and the file or folder that
/// made a block on the path.
const HOLDERS: [(&str, &str, &str, &str); 24] = [
    ("scatter-cycle", "cycle", "nothing else reaches", "parallel/nested.rs"),
    ("gather-cycle", "cycle", "nothing else reaches", "parallel/nested.rs"),
    ("saved-output-cycle", "cycle", "nothing else reaches", "autograd/node.rs"),
    ("inplace-view-cycle", "cycle", "nothing else reaches", "tensor/shape.rs"),
    ("leaf-grad-graph-cycle", "cycle", "nothing else reaches", "autograd/leaf.rs"),
    ("checkpoint-recompute-cycle", "cycle", "nothing else reaches", "autograd/checkpoint.rs"),
    ("early-stop-skips-cleanup", "cycle", "nothing else reaches", "autograd/custom.rs"),
    ("assign-keeps-siblings", "cycle", "nothing else reaches", "tensor/siblings.rs"),
    ("hook-keeps-gradient", "cycle", "nothing else reaches", "autograd/hooks.rs"),
    ("prefetch-whole-epoch", "variable", "`it`", "loader/queue.rs"),
    // Its first gradient is past the bound by itself, so the peak is met while that is being made.
    ("frozen-weight-grads", "stack", "DeviceAllocator::allocate", "alloc/device.rs"),
    ("unconsumed-capsule", "lost", "nothing points to", "dlpack/export.rs"),
    (
        "pin-loop-keeps-batch",
        "stack",
        "pin_batches`, on the thread `loader-pinner`",
        "loader/workers.rs",
    ),
    ("iterator-never-closed", "stack", "the thread `loader-worker`", "engine/src/loader/"),
    ("temp-grads-kept", "stack", "backward", "autograd/backward.rs"),
    ("checkpoint-keeps-recomputed", "stack", "backward", "autograd/checkpoint.rs"),
    ("plan-cache-by-shape", "subject", "the engine", "device/plan.rs"),
    ("dead-stream-pool", "subject", "the engine", "alloc/device.rs"),
    ("workers-per-epoch-pools", "subject", "the engine", "alloc/device.rs"),
    ("pinned-event-head-of-line", "subject", "the engine", "alloc/pinned.rs"),
    ("watchdog-holds-work", "subject", "the engine", "parallel/watchdog.rs"),
    ("error-value-holds-tensors", "subject", "the last error", "engine/src/error.rs"),
    ("saves-unneeded-operand", "variable", "`y`", "autograd/node.rs"),
    ("reducer-hooks-outlive", "variable", "the variable", "parallel/data_parallel.rs"),
];

/// For each bug, the finding that it must give and all that it gave. The gate has run each clean twin.
fn proofs(ran: &Ran) -> BTreeMap<String, (Value, Vec<Value>)> {
    assert_eq!(ran.code, 0, "{}", ran.errors);
    let proof = |run: &Value| {
        let gave = run["gave"].as_array().unwrap();
        let owed = gave.iter().find(|finding| finding["kind"] == run["must_give"][0])?;
        Some((run["planted"].as_str()?.to_owned(), (owed.clone(), gave.clone())))
    };
    ran.json()["runs"].as_array().unwrap().iter().filter_map(proof).collect()
}

fn made_in(hop: &Value) -> &str {
    let mut frames = hop["frames"].as_array().unwrap().iter();
    frames.find(|frame| frame["code"] != "standard").unwrap()["file"].as_str().unwrap()
}

#[test]
fn each_bug_has_its_true_holder_and_a_fingerprint_of_its_own() {
    let (first, second) = (proofs(&short_gate()), proofs(&SHORT_GATE));
    for (bug, (finding, _)) in &first {
        let holds_memory =
            ["growth", "residue", "late-release"].iter().any(|kind| finding["kind"] == *kind);
        assert_eq!(HOLDERS.iter().any(|row| row.0 == bug), holds_memory, "{bug}");
    }
    for (bug, kind, words, file) in HOLDERS {
        let finding = &first[bug].0;
        let (root, hops) = (&finding["holders"][0]["root"], &finding["holders"][0]["hops"]);
        assert!(
            root["kind"] == kind && root["description"].as_str().unwrap().contains(words),
            "{bug}: {root}"
        );
        let telling = hops
            .as_array()
            .unwrap()
            .iter()
            .filter(|hop| kind != "cycle" || hop["in_cycle"] == true);
        let files: Vec<_> = telling.map(made_in).collect();
        assert!(files.iter().any(|found| found.contains(file)), "{bug}: {files:?}");
        assert!(finding["made_line"].is_u64() && finding["due_line"].is_u64(), "{bug}");
    }

    let fingerprints = |gave: &[Value]| {
        BTreeSet::from_iter(gave.iter().map(|finding| finding["fingerprint"].to_string()))
    };
    let mut owners = BTreeMap::new();
    for (bug, (_, gave)) in &first {
        assert_eq!(fingerprints(gave), fingerprints(&second[bug].1), "{bug}");
        for fingerprint in fingerprints(gave) {
            owners.entry(fingerprint).or_insert(Vec::new()).push(bug);
        }
    }
    // A race between streams has no holder, and only whose fault it is tells one from another.
    let shared = Vec::from_iter(owners.into_values().filter(|bugs| bugs.len() > 1));
    assert_eq!(shared, [["collective-output-unrecorded", "record-stream-offset-view"]]);
}
