//! JUnit XML: a test case for each run.

use std::fmt::Write;

use crate::diagnostic::Diagnostic;
use crate::run_summary::{Run, RunSummary, Status};

pub(super) fn render(run_summary: &RunSummary) -> String {
    let count =
        |test: &dyn Fn(&Run) -> bool| run_summary.runs.iter().filter(|run| test(run)).count();
    let totals = format!(
        r#"name="leakgate" tests="{}" failures="{}" errors="{}" time="{:.3}""#,
        run_summary.runs.len(),
        count(&|run| run.status == Status::Findings),
        count(&|run| run.obstacle().is_some()),
        run_summary.runs.iter().map(|run| run.took.as_secs_f64()).sum::<f64>(),
    );
    // Jenkins' schema allows this only on a suite.
    let skipped = count(&|run| run.status == Status::Skipped);
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n<testsuite {totals} skipped=\"{skipped}\">\n"
    );
    for run in &run_summary.runs {
        let (name, seconds) = (escaped(&run.name()), run.took.as_secs_f64());
        let _ = writeln!(
            xml,
            r#"<testcase classname="leakgate" name="{name}" time="{seconds:.3}">{}</testcase>"#,
            outcome(run)
        );
    }
    xml + "</testsuite>\n</testsuites>\n"
}

fn outcome(run: &Run) -> String {
    let diagnostic = Diagnostic { program: run.listing(), ..Diagnostic::default() };
    let details = || escaped(&run.report.map_or(String::new(), |report| report.text(&diagnostic)));
    match (run.new_findings().next(), run.obstacle(), run.status) {
        (Some(finding), ..) => {
            format!(
                r#"<failure type="{}" message="{}">{}</failure>"#,
                finding.kind,
                escaped(&finding.message),
                details()
            )
        }
        (_, Some(obstacle), status) => format!(
            r#"<error type="{}" message="{}">{}</error>"#,
            status.name(),
            escaped(&obstacle),
            details()
        ),
        (.., Status::Skipped) => {
            format!(r#"<skipped message="{}"/>"#, escaped(run.reason.unwrap_or("")))
        }
        (.., Status::Known) => format!("<system-out>{}</system-out>", details()),
        _ => String::new(),
    }
}

/// For an attribute as for an element. XML has no way to write most control characters.
fn escaped(text: &str) -> String {
    let mut out = String::new();
    for c in text.chars() {
        match c {
            '<' | '>' | '&' | '"' | '\'' | '\n' | '\t' => _ = write!(out, "&#{};", u32::from(c)),
            '\u{fffe}' | '\u{ffff}' => out.push(char::REPLACEMENT_CHARACTER),
            _ => out.push(if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }),
        }
    }
    out
}
