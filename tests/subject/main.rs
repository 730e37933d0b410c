//! The public `Subject`, on a toy library. With `FAULTS` set, this program is that library's command.

mod adapter;
#[path = "../fingerprints/mod.rs"]
mod released;
mod toy;

use std::path::Path;
use std::process::{Command, ExitCode, Output};
use std::{env, fs};

use libtest_mimic::{Arguments, Trial};
use serde_json::Value;

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

fn main() -> ExitCode {
    if env::args().nth(1).is_some_and(|argument| argument == "examine") {
        let mut random = fastrand::Rng::with_seed(1);
        (0..300).for_each(|_| leakgate::examine(&adapter::Toy, &[(); 512].map(|()| random.u8(..))));
        return ExitCode::SUCCESS;
    }
    if env::var_os("FAULTS").is_some() {
        return leakgate::main(adapter::Toy);
    }
    macro_rules! trials {
        ($($test:ident),* $(,)?) => {
            vec![$(Trial::test(stringify!($test), || { $test(); Ok(()) })),*]
        };
    }
    let trials = trials![
        a_correct_library_is_clean_under_the_fuzzer,
        each_kind_of_finding_comes_with_a_program_that_needs_no_leakgate,
        a_promise_holds_the_library_to_more,
        a_known_finding_neither_stops_the_search_nor_hides_another,
        one_program_gives_each_holder_its_own_finding,
        a_dangling_pointer_shows_though_its_block_is_not_reused,
        the_self_test_fails_an_adapter_that_measures_nothing_or_leaks,
        what_a_library_lacks_is_skipped_or_refused,
        one_line_makes_a_target_that_honours_known_findings,
        the_guide_shows_the_example_as_it_is,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn toy(folder: &Path, faults: &str, arguments: &str) -> Output {
    let mut command = Command::new(env::current_exe().unwrap());
    command.current_dir(folder).env("FAULTS", faults).env("LEAKGATE_RECORD", "1");
    command.args(arguments.split(' ')).output().unwrap()
}

fn report(folder: &Path, faults: &str, arguments: &str) -> Value {
    let output = toy(folder, faults, &format!("{arguments} --format=json"));
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

fn folder_with(program: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.leak"), program).unwrap();
    folder
}

fn list_as_known(folder: &Path, fingerprint: &str) {
    let entry = format!("[[known]]\nfingerprint = '{fingerprint}'\nreason = 'r'\nlink = 'l'\n");
    fs::write(folder.join("leakgate.toml"), entry).unwrap();
}

fn a_correct_library_is_clean_under_the_fuzzer() {
    let search = report(folder_with("").path(), "", "fuzz --seed=1 --programs=1500");
    assert!(search["exit_code"] == 0 && search["programs"].as_u64() > Some(1000), "{search}");
}

fn each_kind_of_finding_comes_with_a_program_that_needs_no_leakgate() {
    let leaf = "w = randn([1], requires_grad=true)\n";
    for (fault, program, kind, culprit, symptom) in [
        ("cache", "loop { backward(exp(w)) }", "growth", "EXP_CACHE", "the heap grows"),
        ("cache", "exp(w)", "residue", "EXP_CACHE", "the heap grows"),
        (
            "last",
            "x = ones([3])\nthread { exp(x) }\ndrop(x)",
            "late-release",
            "LAST_INPUT",
            "still held",
        ),
        (
            "recursion",
            "repeat 256 { w = add(w, 1) }",
            "stack-depth",
            "repeat",
            "overflowed its stack",
        ),
        ("slope", "backward(exp(mul(w, w)))", "wrong-value", "exp(", "in place of"),
        ("panic", "exp(ones([0]))", "crash", "toy.rs", "needs 1 element"),
        ("accepts", "try { add(ones([2]), ones([3])) }", "error", "invalid `add`", "was accepted"),
    ] {
        let folder = folder_with(&format!("{leaf}{program}"));
        let folder = folder.path();
        assert_eq!(report(folder, "", "run a.leak --passes=16")["exit_code"], 0, "{program}");
        let finding = &report(folder, fault, "shrink a.leak")["findings"][0];
        assert!(finding["kind"] == kind && finding.to_string().contains(culprit), "{finding}");
        let fingerprint = finding["fingerprint"].as_str().unwrap();
        released::assert_as_released(&format!("subject {fault} {kind}"), fingerprint);

        let source = folder.join(finding["path"].as_str().unwrap()).with_extension("rs");
        assert_eq!(finding["reproducer"], fs::read_to_string(&source).unwrap());
        let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
        let built = rustc.args(["--edition=2024", "-o"]).arg(folder.join("a")).arg(source).status();
        assert!(built.unwrap().success(), "{}", finding["reproducer"]);
        let run = |faults| Command::new(folder.join("a")).env("FAULTS", faults).output().unwrap();
        let (red, green) = (run(fault), run(""));
        assert!(
            !red.status.success() && String::from_utf8_lossy(&red.stderr).contains(symptom),
            "{red:?}"
        );
        assert!(green.status.success(), "{green:?}");
    }
}

fn a_promise_holds_the_library_to_more() {
    for (claim, program, kind, line) in [
        (
            "claims-lean",
            "x = add(ones([2], requires_grad=true), 1)\ny = exp(x)\ndrop(x)",
            "late-release",
            1,
        ),
        ("claims-calm", "x = ones([2])\ntry { add(x, ones([3])) }", "crash", 2),
    ] {
        let folder = folder_with(program);
        assert_eq!(report(folder.path(), "", "run a.leak")["exit_code"], 0);
        let finding = &report(folder.path(), claim, "run a.leak")["findings"][0];
        assert!(finding["kind"] == kind && finding["line"] == line, "{finding}");
    }
}

fn a_known_finding_neither_stops_the_search_nor_hides_another() {
    let (folder, search) = (folder_with("exp(ones([1]))"), "fuzz --seed=1 --programs=200");
    let known = report(folder.path(), "cache", "run a.leak");
    list_as_known(folder.path(), known["findings"][0]["fingerprint"].as_str().unwrap());
    let holders = |report: &Value| {
        let findings = report["findings"].as_array().unwrap().iter();
        let name = |finding: &Value| {
            finding["holder"].as_str().unwrap().rsplit(':').next().unwrap().to_owned()
        };
        let mut all =
            Vec::from_iter(findings.map(|finding| (name(finding), finding["known"] == true)));
        all.sort();
        all
    };
    let alone = report(folder.path(), "cache", search);
    assert_eq!(holders(&alone), [("EXP_CACHE".into(), true)]);
    assert!(
        alone["exit_code"] == 0 && alone["search"]["seen_again"].as_u64() > Some(10),
        "{alone}"
    );
    let both = report(folder.path(), "cache,log", &format!("{search} --keep-going"));
    assert_eq!(holders(&both), [("EXP_CACHE".into(), true), ("MUL_LOG".into(), false)]);
    assert_eq!(both["exit_code"], 1);
}

fn one_program_gives_each_holder_its_own_finding() {
    let folder = folder_with("x = ones([2])\nloop { exp(x); mul(x, x) }");
    let run = |faults| report(folder.path(), faults, "run a.leak --passes=256");
    list_as_known(folder.path(), run("cache")["findings"][0]["fingerprint"].as_str().unwrap());
    assert_eq!(run("cache")["exit_code"], 0);
    let both = run("cache,log");
    let findings = both["findings"].as_array().unwrap().iter();
    let new = Vec::from_iter(findings.filter(|finding| finding["known"] != true));
    assert!(both["exit_code"] == 1 && new[0]["kind"] == "growth", "{both:#}");
    assert!(new.iter().all(|it| it["holder"].as_str().unwrap().ends_with("MUL_LOG")), "{both:#}");
}

fn a_dangling_pointer_shows_though_its_block_is_not_reused() {
    let folder = folder_with("x = ones([64])\ny = exp(x)");
    assert_eq!(report(folder.path(), "", "run a.leak")["exit_code"], 0);
    let finding = &report(folder.path(), "dangles", "run a.leak")["findings"][0];
    let kind = if cfg!(leakgate_sanitized) { "crash" } else { "wrong-value" };
    assert!(finding["kind"] == kind && finding["line"] == 2, "{finding}");
}

fn the_self_test_fails_an_adapter_that_measures_nothing_or_leaks() {
    let folder = folder_with("");
    let odd_runs = |faults| {
        let report = report(folder.path(), faults, "self-test");
        let runs = report["runs"].as_array().unwrap().iter().filter(|run| run["status"] != "clean");
        let described =
            runs.map(|run| format!("{} {}", run["status"], run["path"]).replace('"', ""));
        (report["exit_code"].clone(), Vec::from_iter(described), report.to_string())
    };
    let canaries =
        ["caught a canary that keeps tensors on cpu", "caught a canary that keeps a graph on cpu"];
    let (code, runs, _) = odd_runs("");
    assert!(code == 0 && runs == canaries, "{runs:?}");
    let (code, runs, _) = odd_runs("hollow");
    assert!(code != 0 && runs[0] == "missed a canary that keeps tensors on cpu", "{runs:?}");
    for (faults, words) in [("lazy", "not support this `exp`"), ("askew", "adapter's `address`")] {
        let (code, _, text) = odd_runs(faults);
        assert!(code == 3 && text.contains(words), "{text}");
    }
    let (code, runs, text) = odd_runs("forgets");
    assert!(
        code == 1 && runs[2..] == ["findings `exp` on cpu"] && text.contains("adapter.rs"),
        "{runs:?}"
    );
}

fn what_a_library_lacks_is_skipped_or_refused() {
    for (program, reason) in [
        ("tanh(ones([1]))", "no `tanh`"),
        ("ones([1], dtype=f16)", "no f16"),
        ("ones([1], device=cuda:0)", "0 GPUs"),
        ("fail_allocation 1 { ones([1]) }", "no `fail_allocation`"),
        ("backward(ones([], requires_grad=true), create_graph=true)", "no `create_graph`"),
        ("add(ones([1]), ones([2]))", "does not broadcast"),
    ] {
        let report = report(folder_with(program).path(), "", "run a.leak");
        let run = &report["runs"][0];
        assert!(report["exit_code"] == 3 && run["status"] == "skipped", "{report}");
        assert!(run["reason"].as_str().unwrap().contains(reason), "{run}");
    }
    for (faults, arguments, words) in [
        ("", "fuzz --plant=double-consume", "`--plant` is for the `leakgate` command"),
        ("", "score", "`score` is for the `leakgate` command"),
        ("typo", "fuzz", "`mull`; did you mean `mul`?"),
    ] {
        let output = toy(folder_with("").path(), faults, arguments);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && errors.contains(words), "{output:?}");
    }
}

fn one_line_makes_a_target_that_honours_known_findings() {
    let folder = folder_with("");
    assert!(toy(folder.path(), "", "examine").status.success());
    let errors = String::from_utf8(toy(folder.path(), "last", "examine").stderr).unwrap();
    for words in ["late-release", "LAST_INPUT", "exp(", "assert_freed(0);"] {
        assert!(errors.contains(words), "{errors}");
    }
    list_as_known(folder.path(), &errors.split_once("fingerprint: ").unwrap().1[..16]);
    let output = toy(folder.path(), "last", "examine");
    assert!(output.status.success(), "{output:?}");
}

fn the_guide_shows_the_example_as_it_is() {
    let example = include_str!("../../examples/subject.rs");
    let shown = &example
        [example.find("use leakgate").unwrap()..example.find("\n#[leakgate::test]").unwrap()];
    assert!(include_str!("../../docs/subjects.md").contains(shown));
}
