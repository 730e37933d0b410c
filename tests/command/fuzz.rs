//! `fuzz`, `shrink` and `score`.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::{Ran, command, folder, leakgate_among};

fn leakgate_in(folder: &Path, arguments: &str) -> Ran {
    let arguments: Vec<_> = arguments.split(' ').chain(["--format=json"]).collect();
    command(&arguments).current_dir(folder).output().unwrap().into()
}

fn files_in(folder: &Path) -> Vec<String> {
    let mut files: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files.into_iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

const SEARCH: &str = "fuzz --seed=1 --programs=3000 --family=capsule";

#[test]
fn a_finding_is_written_as_a_regression_and_nothing_is_overwritten() {
    let place = folder(&[]);
    let search = format!("{SEARCH} --plant=empty-import-no-deleter");
    let ran = leakgate_in(place.path(), &search);
    let finding = ran.json()["findings"][0].clone();
    assert_eq!((ran.code, &finding["kind"]), (1, &json!("deleter")), "{ran:?}");
    let text = finding["program"].as_str().unwrap();
    assert!(text.contains("from_dlpack(foreign([0]") && finding["statements"] == 1, "{text}");
    assert_eq!(files_in(&place.path().join("findings")), [text]);
    let gate = leakgate_in(place.path(), "gate findings");
    assert_eq!((gate.code, &gate.json()["runs"][1]["status"]), (0, &json!("caught")), "{gate:?}");

    fs::write(place.path().join(finding["path"].as_str().unwrap()), "edited").unwrap();
    assert_eq!(leakgate_in(place.path(), &search).code, 1);
    assert_eq!(files_in(&place.path().join("findings")), [text, "edited"]);
}

#[test]
fn shards_and_jobs_share_the_programs_out() {
    let place = folder(&[]);
    let tried = |options: &str| {
        let ran = leakgate_in(place.path(), &format!("fuzz --seed=1 --programs=301 {options}"));
        assert_eq!((ran.code, &ran.json()["findings"]), (0, &json!([])), "{ran:?}");
        ran.json()["programs"].as_u64().unwrap()
            + ran.json()["search"]["not_judged"].as_u64().unwrap()
    };
    assert_eq!(["--shard=1/2 --jobs=2", "--shard=2/2"].map(tried), [151, 150]);
    assert!(!place.path().join("findings").exists());
}

#[test]
fn a_search_that_cannot_meet_its_planted_bug_is_no_pass() {
    let ran =
        leakgate_in(folder(&[]).path(), "fuzz --programs=50 --family=graph --plant=double-consume");
    assert!(ran.code == 3 && ran.out.contains("went unseen"), "{ran:?}");
    assert_eq!(leakgate_in(folder(&[]).path(), "fuzz --programs=0").code, 3);
}

#[test]
fn keeping_going_reports_one_fault_once() {
    let ran = leakgate_in(
        folder(&[]).path(),
        "fuzz --seed=1 --programs=600 --family=capsule --plant=double-consume --keep-going",
    );
    let report = ran.json();
    assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{ran:?}");
    assert!(report["search"]["seen_again"].as_u64() > Some(0), "{ran:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn an_interrupt_keeps_what_was_found() {
    use std::io::{BufRead, BufReader};

    let place = folder(&[]);
    let mut fuzz = command(&["fuzz", "--time=1h", "--plant=double-consume", "--keep-going"]);
    let mut fuzz =
        fuzz.current_dir(place.path()).stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(fuzz.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().starts_with("error: an invalid `from_dlpack`"));
    // SAFETY: it takes no pointer, and the process is this test's own child.
    assert_eq!(unsafe { libc::kill(fuzz.id() as i32, libc::SIGINT) }, 0);
    assert_eq!((lines.last().as_deref(), fuzz.wait().unwrap().code()), (Some("failed"), Some(1)));
    assert!(files_in(&place.path().join("findings"))[0].contains("catches double-consume error"));
}

#[test]
fn shrinking_keeps_the_failing_step() {
    let text = "side = stream(cuda:0)
        w = randn([4, 4], device=cuda:0, requires_grad=true)
        loop {
            backward(sum(tanh(matmul(w, w))))
            copies = broadcast(zeros([0, 3], device=cuda:0), [cuda:0, cuda:1])
            record_stream(zeros([0], device=cuda:0), side)
        }";
    let shrink = |options: &[&str]| {
        leakgate_among(
            &[("a.leak", text)],
            &[&["shrink", "a.leak", "--format=json"], options].concat(),
        )
    };
    let ran = shrink(&["--plant=record-stream-null"]);
    let finding = &ran.json()["findings"][0];
    assert_eq!((ran.code, &finding["statements"]), (1, &json!(1)), "{ran:?}");
    assert!(
        finding["program"]
            .as_str()
            .unwrap()
            .ends_with("\nbroadcast(zeros([0], device=cuda:0), [cuda:1])\n"),
        "{ran:?}"
    );
    assert_eq!((shrink(&[]).code, shrink(&["--plant=double-consume"]).code), (0, 3));
}

#[test]
fn a_fault_of_the_programs_own_is_not_laid_on_the_planted_bug() {
    let text = "expect race\ns = stream(); x = ones([4], cuda:0); on s { exp(x) }; exp_(x)";
    let place = folder(&[("a.leak", text)]);
    let ran = leakgate_in(place.path(), "shrink a.leak --plant=double-consume");
    let small = ran.json()["findings"][0]["program"].as_str().unwrap().to_owned();
    assert!(small.contains("expect race") && !small.contains("catches"), "{small}");
    assert_eq!(leakgate_in(place.path(), "gate findings").code, 0);
}

#[test]
fn a_folder_that_cannot_be_written_is_refused_at_once() {
    let ran = leakgate_in(folder(&[("file", "")]).path(), "fuzz --out=file/findings");
    assert!(ran.code == 2 && ran.errors.contains("cannot write in `file/findings`"), "{ran:?}");
}

#[test]
fn the_score_counts_a_miss() {
    let score = |time: &str| {
        leakgate_in(
            folder(&[]).path(),
            &format!("score --seed=1 --seeds=2 --plant=double-consume --time={time}"),
        )
    };
    let (found, missed) = (score("10m"), score("0.001ms"));
    let attempts = |ran: &Ran| {
        [0, 1].map(|seed| ran.json()["bugs"][0]["attempts"][seed]["finding"]["kind"].clone())
    };
    assert_eq!((found.code, json!(attempts(&found))), (0, json!(["error", "error"])), "{found:?}");
    assert_eq!((missed.code, json!(attempts(&missed))), (3, json!([null, null])), "{missed:?}");
}
