//! `leakgate.toml` and reports, for a check.

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use leakgate::Check;

#[leakgate::test]
#[ignore = "a fixture"]
fn fixture() {
    fn second_leak() {
        black_box(vec![0_u8; 8]).leak();
    }
    let leaks: usize = env::var("LEAKS").map_or(0, |count| count.parse().unwrap());
    let mut log = Vec::new();
    Check::new().passes(256).assert_steady(|_| {
        log.truncate(if leaks > 0 { usize::MAX } else { 0 });
        log.push(String::from("a large and well known leak"));
        (leaks > 1).then(second_leak);
    });
}

/// Whether it passed, and what it printed.
fn run_fixture(leaks: usize, known: &str, variables: &[(&str, &str)]) -> (bool, String) {
    run_fixture_of(&env::current_exe().unwrap(), leaks, known, variables)
}

fn run_fixture_of(
    binary: &Path,
    leaks: usize,
    known: &str,
    variables: &[(&str, &str)],
) -> (bool, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("leakgate.toml"), known).unwrap();
    let mut command = Command::new(binary);
    command.args(["--ignored", "--exact", "known::fixture"]).env("LEAKS", leaks.to_string());
    let output = command.current_dir(&folder).envs(variables.iter().copied()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_known_leak_passes_hides_no_new_one_and_is_missed_when_fixed() {
    let (passed, output) = run_fixture(1, "", &[]);
    let fingerprint = &output.split_once("fingerprint: ").unwrap().1[..16];
    let known = format!(
        "[[known]]\nfingerprint = '{fingerprint}'\nreason = 'r'\nlink = 'l'\ntest = 'known::fixture'\n"
    );
    assert!(!passed);

    let (passed, output) = run_fixture(1, &known, &[]);
    assert!(passed && !output.contains("warning"), "{output}");
    let (_, output) = run_fixture(1, &known, &[("RUST_TEST_NOCAPTURE", "1")]);
    assert!(output.contains("known growth: the Rust heap grows"), "{output}");
    let (passed, output) = run_fixture(2, &known, &[]);
    assert!(!passed && output.contains("second_leak"), "{output}");
    let (passed, output) = run_fixture(0, &known, &[]);
    assert!(
        passed && output.contains(&format!("leakgate.toml:2: {fingerprint} matched no finding")),
        "{output}"
    );
    let (passed, output) = run_fixture(0, &known.replace("link", "lnik"), &[]);
    assert!(!passed && output.contains("leakgate.toml:4"), "{output}");
}

#[test]
fn with_no_recording_the_report_says_how_to_get_it() {
    let (passed, output) = run_fixture(1, "", &[("LEAKGATE_RECORD", "0")]);
    assert!(
        !passed && output.contains("LEAKGATE_RECORD=1") && !output.contains("held by"),
        "{output}"
    );
}

#[test]
fn with_no_debug_information_the_report_helps_and_names_the_setting() {
    let folder = tempfile::tempdir().unwrap();
    for (option, words) in [
        (
            "--strip-debug",
            [
                "in `fixture::{closure}`",
                "held by: a local of `check::known::fixture`",
                "set `debug = ",
            ],
        ),
        ("--strip-all", ["27 bytes in 1 block", "held by: a local", "set `strip = false`"]),
    ] {
        let binary = folder.path().join(option);
        let stripped = Command::new("strip")
            .arg(option)
            .arg(env::current_exe().unwrap())
            .arg("-o")
            .arg(&binary)
            .status();
        assert!(stripped.unwrap().success());
        let (passed, output) = run_fixture_of(&binary, 1, "", &[]);
        assert!(!passed && words.iter().all(|words| output.contains(words)), "{output}");
    }
}

#[test]
fn the_environment_asks_for_files_and_annotations() {
    let folder = tempfile::tempdir().unwrap();
    let summary = folder.path().join("summary.md");
    let variables = [
        ("LEAKGATE_REPORT", folder.path().to_str().unwrap()),
        ("GITHUB_ACTIONS", "true"),
        ("GITHUB_STEP_SUMMARY", summary.to_str().unwrap()),
        ("GITHUB_WORKSPACE", env!("CARGO_MANIFEST_DIR")),
    ];
    let (_, output) = run_fixture(1, "", &variables);
    assert!(output.contains("\n::error file=tests/check/known.rs,line="), "{output}");
    assert!(
        fs::read_to_string(summary)
            .unwrap()
            .contains("held by: a local of `check::known::fixture`")
    );
    for file in ["index.html", "report.json", "junit.xml", "known-fixture.dhat.json"] {
        assert!(folder.path().join("check-known-fixture").join(file).exists(), "{file}");
    }
}

#[leakgate::test]
fn a_canary_is_reported_as_caught_and_a_counters_name_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    let passes = std::cell::Cell::new(0);
    let check = || Check::new().passes(64).counter("a\n::notice::b", || passes.get());
    check().report(folder.path()).assert_grows(|pass| passes.set(pass));
    let read = |file| fs::read_to_string(folder.path().join(file)).unwrap();
    let json: serde_json::Value = serde_json::from_str(&read("report.json")).unwrap();
    assert!(json["exit_code"] == 0 && json["runs"][0]["status"] == "caught", "{json}");
    assert!(read("junit.xml").contains(r#"failures="0""#));

    for report in [check().run(|pass| passes.set(pass)), check().run(|_| {})] {
        let text = report.to_string();
        assert!(text.contains("::notice") && !text.contains("\n::notice"), "{text}");
    }
}
