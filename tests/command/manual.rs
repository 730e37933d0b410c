//! The manual's Rust and `.leak` examples, and its links. `python/tests/test_manual.py` runs its commands.

use std::fs;

use crate::leakgate_among;

fn block(page: &str, language: &str) -> String {
    let text = fs::read_to_string(page).unwrap();
    let (_, from_start) = text.split_once(&format!("```{language}\n")).unwrap();
    from_start.split_once("```").unwrap().0.into()
}

#[test]
fn the_tests_are_those_that_init_writes() {
    let written = include_str!("../../crates/cli/src/commands/init/first_test.rs").lines();
    let code = Vec::from_iter(written.filter(|line| !line.trim_start().starts_with("//")));
    for page in ["docs/checking.md", "docs/fuzzing.md"] {
        assert!(code.join("\n").contains(block(page, "rust").trim_end()), "{page}");
    }
}

#[test]
fn the_program_is_the_example_and_the_mended_one_is_clean() {
    let shown = block("docs/reports.md", "leak");
    assert!(fs::read_to_string("examples/example-running-total.leak").unwrap().ends_with(&shown));
    let mended = shown.replace("add(total, loss)", "add(total, detach(loss))");
    assert_eq!(leakgate_among(&[("a.leak", &mended)], &["run", "a.leak", "--passes=256"]).code, 0);
}

fn has_anchor(text: &str, anchor: &str) -> bool {
    let headings = text.lines().filter(|line| line.starts_with('#'));
    let mut anchors = headings.map(|heading| {
        let words = heading.replace(|it: char| !it.is_alphanumeric() && !" -_".contains(it), "");
        words.trim().to_lowercase().replace(' ', "-")
    });
    anchors.any(|it| it == anchor) || text.contains(&format!("<a id=\"{anchor}\">"))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let pages = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|ending| ending == "md"));
    let mut broken = Vec::new();
    for page in pages.chain(["README.md".into()]) {
        let text = String::from_iter(fs::read_to_string(&page).unwrap().split("```").step_by(2));
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || has_anchor(&fs::read_to_string(&path).unwrap(), anchor);
            if !path.exists() || !anchor.is_empty() && !has_heading() {
                broken.push(format!("{link} in {page:?}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
