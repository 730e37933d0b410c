//! The README's examples are the ones that run. `python/tests` has the one in Python.

use crate::leakgate_among;

const README: &str = include_str!("../../README.md");
const EXAMPLE: &str = "examples/example-running-total.leak";

fn block(language: &str) -> &'static str {
    let (_, from_start) = README.split_once(&format!("```{language}\n")).unwrap();
    from_start.split_once("```").unwrap().0
}

#[test]
fn the_test_is_the_one_that_init_writes() {
    let written = include_str!("../../crates/cli/src/commands/init/first_test.rs").lines();
    let code = Vec::from_iter(written.filter(|line| !line.trim_start().starts_with("//")));
    assert!(code.join("\n").contains(block("rust")));
}

#[test]
#[cfg(target_os = "linux")]
fn the_program_gives_the_finding_and_the_mended_one_is_clean() {
    assert!(std::fs::read_to_string(EXAMPLE).unwrap().ends_with(block("leak")));
    let (command, shown) = block("console").split_once('\n').unwrap();
    let words = Vec::from_iter(command.strip_prefix("$ leakgate ").unwrap().split(' '));
    let ran = leakgate_among(&[(EXAMPLE, &std::fs::read_to_string(EXAMPLE).unwrap())], &words);
    let mut printed = ran.out.lines();
    for line in shown.lines().filter(|line| line.trim() != "...") {
        assert!(printed.any(|it| it == line), "{line}\n{ran:?}");
    }

    let mended = block("leak").replace("add(total, loss)", "add(total, detach(loss))");
    assert_eq!(leakgate_among(&[("a.leak", &mended)], &["run", "a.leak", "--passes=256"]).code, 0);
}

#[test]
fn every_link_leads_to_a_file() {
    let pages = std::fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|ending| ending == "md"));
    for page in pages.chain(["README.md".into()]) {
        let text = std::fs::read_to_string(&page).unwrap();
        let text = String::from_iter(text.split("```").step_by(2));
        let links = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for link in links.filter(|link| !link.is_empty() && !link.starts_with("http")) {
            assert!(page.with_file_name(link).exists(), "{link} in {page:?}");
        }
    }
}
