//! The text of a finding, `leakgate.toml` and `--report`.

use std::fs;

use crate::{Ran, command, folder, leakgate_among};

const CAPSULE: &str = "loop {\n    a = ones([64], device=cuda:0)\n    c = to_dlpack(a)\n}\n";
const RUN: [&str; 4] = ["run", "a.leak", "--passes=64", "--plant=unconsumed-capsule"];

fn fingerprint_of(program: &str) -> String {
    let report =
        leakgate_among(&[("a.leak", program)], &[&RUN[..], &["--format=json"]].concat()).json();
    report["findings"][0]["fingerprint"].as_str().unwrap().into()
}

fn listing(fingerprint: &str) -> String {
    format!(
        "[[known]]\nfingerprint = \"{fingerprint}\"\nreason = \"waits for a fix\"\nlink = \"https://example.org/1\"\n"
    )
}

#[test]
fn the_text_points_at_the_program_and_fits_a_screen() {
    let ran = leakgate_among(&[("a.leak", CAPSULE)], &RUN);
    let lines: Vec<_> = ran.out.lines().map(str::trim).collect();
    let label_under =
        |source: &str| lines[lines.iter().position(|line| line.ends_with(source)).unwrap() + 1];
    assert!(label_under("a = ones([64], device=cuda:0)").ends_with("^ made here"), "{}", ran.out);
    assert!(label_under("c = to_dlpack(a)").ends_with("^ its holder is made here"), "{}", ran.out);
    assert!(label_under("4 | }").ends_with("^ should have died here"), "{}", ran.out);
    assert!(
        lines.contains(&"replay: leakgate run a.leak --plant unconsumed-capsule --passes 64"),
        "{}",
        ran.out
    );
    assert!(ran.out.contains("▁") && lines.len() <= 40 && !ran.out.contains('\x1b'), "{}", ran.out);
}

#[test]
fn a_fingerprint_survives_moved_lines_and_other_sizes() {
    let other =
        "# Moved.\n\nloop {\n    x = randn([3, 3], device=cuda:1)\n    y = to_dlpack(x)\n}\n";
    assert_eq!(fingerprint_of(CAPSULE), fingerprint_of(other));
}

#[test]
fn a_known_finding_is_listed_and_fails_nothing() {
    let files = [("a.leak", CAPSULE), ("leakgate.toml", &listing(&fingerprint_of(CAPSULE)))];
    let ran = leakgate_among(&files, &[&RUN[..], &["--format=json"]].concat());
    let report = ran.json();
    assert_eq!((ran.code, report["runs"][0]["status"].as_str()), (0, Some("known")), "{report:#}");
    assert!(
        report["findings"][0]["known"] == true
            && report["findings"][0]["known_reason"] == "waits for a fix"
    );
    assert_eq!(report["unmatched_known"].as_array().unwrap().len(), 0);

    let fixed = leakgate_among(&files, &["gate", ".", "--passes=64"]);
    assert!(fixed.code == 0 && fixed.out.contains("warning: leakgate.toml:2: "), "{fixed:?}");
}

#[test]
fn a_known_finding_excuses_no_other() {
    let growing = "x = ones([4], requires_grad=true)\nloop {\n    x = exp(x)\n}\n";
    let files = [
        ("a.leak", CAPSULE),
        ("b.leak", growing),
        ("leakgate.toml", &listing(&fingerprint_of(CAPSULE))),
    ];
    let ran = leakgate_among(&files, &[&RUN[..], &["b.leak"]].concat());
    assert!(ran.code == 1 && ran.out.contains("1 with findings, 1 with known findings"), "{ran:?}");
}

#[test]
fn the_fuzzer_searches_on_past_a_known_finding() {
    let fuzz =
        ["fuzz", "--plant=record-stream-null", "--seed=1", "--programs=150", "--format=json"];
    let first = leakgate_among(&[], &fuzz).json();
    let known = first["findings"][0]["fingerprint"].as_str().unwrap();
    let second = leakgate_among(&[("leakgate.toml", &listing(known))], &fuzz).json();
    let finding = &second["findings"][0];
    assert!(finding["known"] == true && finding["path"].is_null(), "{second:#}");
    assert!(second["programs"].as_u64() > first["programs"].as_u64(), "{second:#}");
}

#[test]
fn a_mistake_in_the_file_is_refused_with_its_line() {
    let ran = leakgate_among(&[("a.leak", CAPSULE), ("leakgate.toml", &listing("xyz"))], &RUN);
    assert!(
        ran.code == 2 && ran.errors.contains("leakgate.toml:2") && ran.out.is_empty(),
        "{ran:?}"
    );
}

#[test]
fn markup_stays_text_in_every_file() {
    const MARKUP: &str = "<img src=x onerror=alert(1)>";
    let (name, program) = (
        format!("{MARKUP},\n::warning::&'\".leak"),
        CAPSULE.replace("cuda:0)", &format!("cuda:0) # </script>{MARKUP} ]]> ```")),
    );
    let folder = folder(&[(&name, &program)]);
    let mut run = command(&["run", &name, RUN[2], RUN[3], "--report=out"]);
    run.current_dir(&folder).env("GITHUB_ACTIONS", "true").env("GITHUB_STEP_SUMMARY", "summary.md");
    let ran = Ran::from(run.output().unwrap());
    let read = |name: &str| {
        String::from_utf8_lossy(&fs::read(folder.path().join(name)).unwrap()).into_owned()
    };

    let report: serde_json::Value = serde_json::from_str(&read("out/report.json")).unwrap();
    assert_eq!(
        (report["runs"][0]["path"].as_str(), report["runs"][0]["program"].as_str()),
        (Some(&*name), Some(&*program))
    );
    let snapshot = format!("out/{}", report["runs"][0]["files"][0].as_str().unwrap());
    for file in ["out/index.html", "out/junit.xml", &snapshot] {
        assert!(read(file).contains("img src=x") && !read(file).contains("<img"), "{file}");
    }
    let summary = read("summary.md");
    assert!(
        summary.contains(MARKUP)
            && summary.lines().all(|line| line.starts_with("    ") || !line.contains("img")),
        "{summary}"
    );
    let commands: Vec<_> =
        ran.out.lines().filter(|line| line.trim_start().starts_with("::")).collect();
    let start = format!("::error file={MARKUP}%2C%0A%3A%3Awarning%3A%3A&'\".leak,line=2,");
    assert!(
        !commands.is_empty() && commands.iter().all(|command| command.starts_with(&start)),
        "{commands:?}"
    );
}

#[test]
fn a_report_that_cannot_be_written_is_refused_at_once() {
    let ran = leakgate_among(&[("a.leak", CAPSULE)], &["run", "a.leak", "--report=a.leak/out"]);
    assert!(ran.code == 2 && ran.errors.contains("cannot write in `a.leak/out`"), "{ran:?}");
}
