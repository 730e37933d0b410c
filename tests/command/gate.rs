//! When the gate passes, fails, and says that it cannot judge.

use crate::{Ran, command, folder, leakgate_among};

const STEADY: &str = "loop { x = ones([4]) }\n";
const EXPORTS: &str = "loop { c = to_dlpack(ones([4])) }\n";
const GROWS: &str = "x = ones([1], requires_grad=true)\nloop { x = mul(x, 1) }\n";
const THREE_GPUS: &str = "x = ones([4], cuda:2)\n";

fn gate(files: &[(&str, &str)], options: &[&str]) -> Ran {
    leakgate_among(files, &[&["gate", ".", "--passes=64"], options].concat())
}

#[track_caller]
fn assert_ends(ran: Ran, code: i32, last_words: &str) {
    assert!(ran.code == code && ran.out.trim_end().ends_with(last_words), "{ran:?}");
}

#[test]
fn a_planted_bug_must_be_seen_as_the_named_kind() {
    let proof =
        |header: &str, body: &str| gate(&[("a.leak", &format!("catches {header}\n{body}"))], &[]);
    assert_ends(
        proof("unconsumed-capsule growth", EXPORTS),
        0,
        "1 of 1 planted bug caught\npassed",
    );
    assert_ends(proof("unconsumed-capsule growth", STEADY), 3, "`unconsumed-capsule` went unseen");
    assert_ends(proof("unconsumed-capsule crash", EXPORTS), 3, "`unconsumed-capsule` went unseen");
}

#[test]
fn a_bug_planted_for_the_whole_gate_turns_it_red() {
    let files = [("a.leak", STEADY), ("deeper/b.LEAK", EXPORTS)];
    assert_ends(gate(&files, &[]), 0, "2 programs on the embedded engine: 2 clean\npassed");
    assert_ends(
        gate(&files, &["--plant=unconsumed-capsule"]),
        1,
        "1 clean, 1 with findings\nfailed",
    );
    assert_ends(gate(&files, &["--plant=gather-cycle"]), 3, "`gather-cycle` went unseen");
}

#[test]
fn a_canary_must_go_red() {
    let canary = |body: &str| gate(&[("a.leak", &format!("expect growth\n{body}"))], &[]);
    assert_ends(canary(GROWS), 0, "1 red as expected\npassed");
    assert_ends(canary(STEADY), 3, "did not go red");
    assert_ends(gate(&[("a.leak", GROWS)], &[]), 1, "failed");
}

#[test]
fn nothing_run_is_never_a_pass() {
    assert_ends(gate(&[], &[]), 3, "no program ran");
    assert_ends(gate(&[("a.txt", STEADY), (".a.leak", STEADY)], &[]), 3, "no program ran");
    assert_ends(
        gate(&[("a.leak", THREE_GPUS)], &[]),
        3,
        "1 skipped\ncould not judge: no program ran",
    );
    assert_ends(gate(&[("a.leak", THREE_GPUS), ("b.leak", STEADY)], &[]), 0, "1 skipped\npassed");
    assert_eq!(gate(&[], &["--format=json"]).json()["programs"], 0);
}

#[test]
fn the_built_in_set_runs_only_outside_a_project() {
    let one_of_them = ["gate", "--shard=1/1000", "--passes=64"];
    let outside = leakgate_among(&[], &one_of_them);
    assert!(outside.out.contains("built-in programs") && outside.out.contains("built-in/"));
    assert_ends(outside, 0, "1 program on the embedded engine: 1 clean\npassed");
    let own = leakgate_among(&[("regressions/a.leak", GROWS)], &one_of_them);
    assert!(own.code == 1 && !own.out.contains("built-in"), "{own:?}");

    let assert_missing = |ran: Ran| {
        assert!(ran.code == 2 && ran.errors.contains("folder `regressions`"), "{ran:?}");
    };
    assert_missing(leakgate_among(&[], &["gate", "regressions"]));
    for mark in ["Cargo.toml", ".git/HEAD", "pyproject.toml", "leakgate.toml"] {
        let project = folder(&[(mark, ""), ("src/inner/a.rs", "")]);
        let mut gate = command(&one_of_them);
        assert_missing(gate.current_dir(project.path().join("src/inner")).output().unwrap().into());
    }
}

#[test]
fn a_canary_proves_no_bug_with_its_own_finding() {
    let canary = |body| format!("expect growth\ncatches unconsumed-capsule growth\n{body}");
    assert_eq!(gate(&[("a.leak", &canary(GROWS))], &[]).code, 3);
    assert_eq!(gate(&[("a.leak", &format!("expect growth\n{GROWS}"))], &[]).code, 0);
}

#[test]
fn a_loop_that_runs_out_of_time_is_undecided() {
    let ran = gate(&[("a.leak", STEADY)], &["--max-time=0.000001ms"]);
    assert!(ran.out.contains("raise `--max-time`"), "{ran:?}");
    assert_ends(ran, 3, "is undecided");
}

#[test]
fn a_clean_run_says_what_it_left_out() {
    let ran =
        leakgate_among(&[("a.leak", "try { add(ones([2]), ones([3])) }")], &["run", "a.leak"]);
    assert!(
        ran.out.contains("not watched: a `try` from its `add` on line 1 on: the shapes"),
        "{ran:?}"
    );
    assert!(ran.out.contains("not watched: growth, as the program has no `loop`"), "{ran:?}");
    // A sanitizer hides the C heap and mapped memory.
    let out = gate(&[("a.leak", STEADY)], &[]).out;
    assert_eq!(
        out.matches("not watched").count(),
        2 * usize::from(cfg!(leakgate_sanitized)),
        "{out}"
    );
}

#[test]
fn an_entry_for_another_subject_gets_no_warning() {
    let warns = |key: &str| {
        let entry = "[[known]]\nfingerprint = '0123456789abcdef'\nreason = 'r'\nlink = 'l'\n";
        let files = [("regressions/a.leak", STEADY), ("leakgate.toml", &format!("{entry}{key}"))];
        let ran = leakgate_among(&files, &["gate", "--passes=8"]);
        assert_eq!(ran.code, 0, "{ran:?}");
        ran.out.contains("matched no finding")
    };
    assert_eq!(["", "subject = 'engine'", "subject = 'numpy'"].map(warns), [true, true, false]);
}
