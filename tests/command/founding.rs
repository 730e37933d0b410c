//! The programs that the repository comes with.

use serde_json::json;

use crate::{leakgate, leakgate_among};

#[test]
fn each_program_is_clean_and_each_planted_bug_gives_its_finding() {
    let ran = leakgate(&["gate", "--passes=256", "--format", "json"]);
    let report = ran.json();
    assert_eq!(
        (ran.code, &report["format"], &report["findings"]),
        (0, &json!(1), &json!([])),
        "{ran:?}"
    );
    let runs = report["runs"].as_array().unwrap();
    let clean = runs.iter().filter(|run| run["planted"].is_null() && run["status"] == "clean");
    assert_eq!(report["programs"], clean.count());

    let (heap, device, subject) = ("rust-heap", "device", "subject");
    let expected = [
        ("scatter-cycle", "growth", heap, 6, "3 blocks a pass"),
        ("gather-cycle", "growth", heap, 6, "2 blocks a pass"),
        ("recursive-drop", "stack-depth", "stack", 12, "after 512 repeats"),
        ("pin-loop-keeps-batch", "late-release", "pinned", 10, "from `next` on line 9"),
        ("record-stream-null", "error", subject, 8, "a valid `record_stream` failed"),
        ("unconsumed-capsule", "growth", device, 5, "4,000,000 bytes in 1 block a pass"),
        ("saved-output-cycle", "growth", device, 6, "32 bytes in 1 block"),
        ("inplace-view-cycle", "growth", device, 6, "32 bytes in 1 block"),
        ("leaf-grad-graph-cycle", "growth", device, 5, "in 2 blocks"),
        ("checkpoint-recompute-cycle", "growth", device, 6, "32 bytes in 1 block"),
        ("deep-drop-multi-edge", "stack-depth", "stack", 18, "after 512 repeats"),
        ("drop-strips-live-node", "wrong-value", subject, 10, "has no gradient"),
        (
            "capsule-frees-after-consume",
            "deleter",
            subject,
            8,
            "line 5 ran in `drop`, before its last use",
        ),
        ("double-consume", "error", subject, 8, "`from_dlpack` was accepted"),
        ("import-fail-double-free", "deleter", subject, 8, "line 5 ran in `from_dlpack`, before"),
        ("empty-import-no-deleter", "deleter", subject, 6, "line 5 has not run"),
        ("record-stream-offset-view", "race", device, 14, "nothing orders them"),
        ("pinned-event-head-of-line", "growth", "pinned-reserved", 8, "256 bytes in 1 block"),
        ("dead-stream-pool", "growth", "device-reserved", 5, "2,097,152 bytes in 1 block"),
        ("oom-skips-pending-blocks", "allocator", "device-reserved", 14, "could have reclaimed"),
        ("iterator-never-closed", "growth", "threads", 6, "by 1 a pass"),
        ("pool-dies-before-iterator", "error", subject, 9, "a valid `next` failed"),
        ("workers-per-epoch-pools", "growth", "device-reserved", 6, "reserved device memory"),
        ("error-value-holds-tensors", "late-release", device, 9, "from `ones` on line 5"),
        ("early-stop-skips-cleanup", "growth", device, 6, "32 bytes in 1 block"),
        ("plan-cache-by-shape", "growth", heap, 5, "bytes a pass"),
        ("watchdog-holds-work", "late-release", device, 9, "from `ones` on line 5"),
        ("reducer-hooks-outlive", "growth", device, 7, "32 bytes in 1 block"),
        ("checkpoint-keeps-recomputed", "late-release", device, 10, "inside `backward`"),
        ("saves-unneeded-operand", "late-release", device, 9, "from `add` on line 7"),
        ("temp-grads-kept", "late-release", device, 10, "inside `backward`"),
        ("frozen-weight-grads", "late-release", heap, 20, "inside `backward`"),
        ("prefetch-whole-epoch", "late-release", heap, 6, "the program needs at most"),
        ("stats-merged-size", "allocator", device, 7, "statistic `active_bytes`"),
        ("upload-frees-source", "race", "pinned", 10, "the host uses pinned memory"),
        ("null-deleter-called", "crash", subject, 6, "a null deleter"),
        ("collective-output-unrecorded", "race", device, 9, "nothing orders them"),
        ("assign-keeps-siblings", "growth", device, 6, "16 bytes in 1 block"),
        ("hook-keeps-gradient", "growth", device, 5, "in 2 blocks"),
    ];
    for (bug, kind, resource, line, words) in expected {
        let run = runs.iter().find(|run| run["planted"] == bug).unwrap();
        let finding = run["gave"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["kind"] == kind && it["resource"] == resource)
            .unwrap();
        let facts = ["kind", "resource", "line"].map(|key| finding[key].clone());
        assert_eq!(facts, [json!(kind), json!(resource), json!(line)], "{run:#}");
        assert!(finding["message"].as_str().unwrap().contains(words), "{run:#}");
        assert_eq!(run["status"], "caught");
        assert!(!finding["notes"].to_string().contains("the program itself"), "{run:#}");
    }

    let bugs = leakgate(&["bugs"]).out;
    let names: Vec<_> = bugs.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(names, expected.map(|(bug, ..)| bug));
}

/// A read after each step would wait for the collective, and so hide this.
#[test]
fn a_read_at_the_end_sees_what_work_in_flight_has_overwritten() {
    let run = ["run", "regressions/pytorch-46603-collective-output.leak", "--format=json"];
    assert_eq!(leakgate(&run).code, 0);
    let report = leakgate(&[&run[..], &["--plant=collective-output-unrecorded"]].concat()).json();
    let finding = &report["findings"][1];
    assert_eq!((&finding["kind"], &finding["line"]), (&json!("wrong-value"), &json!(9)));
    assert!(finding["message"].as_str().unwrap().contains("first read at the end"), "{finding}");
}

const RUNNING_TOTAL: &str = include_str!("../../examples/example-running-total.leak");

#[test]
fn a_running_total_grows_until_it_is_detached() {
    let run = |text: &str| leakgate_among(&[("a.leak", text)], &["run", "a.leak", "--format=json"]);
    let ran = run(RUNNING_TOTAL);
    let findings = ran.json()["findings"].as_array().unwrap().clone();
    assert_eq!((ran.code, findings.len()), (1, 1), "{ran:?}");
    let facts =
        ["kind", "resource", "holder", "bytes_per_pass", "program"].map(|key| &findings[0][key]);
    assert_eq!(json!(facts), json!(["growth", "device", "total", 2048.0, RUNNING_TOTAL]));

    let detached = run(&RUNNING_TOTAL.replace("add(total, loss)", "add(total, detach(loss))"));
    assert_eq!((detached.code, &detached.json()["runs"][0]["passes"]), (0, &json!(4096)));
}

#[test]
fn a_rerun_gives_the_same_findings_and_the_same_counts() {
    let run = || {
        let file = "regressions/pytorch-83595-pin-loop.leak";
        let arguments =
            ["run", file, "--plant=pin-loop-keeps-batch", "--passes=64", "--format=json"];
        let report = leakgate(&arguments).json();
        let mut levels = report["runs"][0]["levels"].as_array().unwrap().clone();
        levels.retain(|level| !["c-heap", "mapped"].contains(&level["resource"].as_str().unwrap()));
        (report["findings"].clone(), levels)
    };
    let first = run();
    assert_eq!(first.0[0]["kind"], "late-release");
    assert_eq!(first, run());
}

#[test]
fn growth_that_meets_a_limit_is_still_growth() {
    let text = "x = [zeros([1])]\nloop { x = [x, zeros([1])] }";
    let ran = leakgate_among(&[("a.leak", text)], &["run", "a.leak"]);
    assert!(ran.code == 1 && ran.out.contains("a pass, held by `x`"), "{ran:?}");
}
