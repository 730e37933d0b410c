//! Under GitHub Actions: annotations on the lines at fault, and a summary of the step.

use std::env;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Write};
use std::path::{self, Path};

use leakgate_core::finding::{Finding, printable};

use crate::diagnostic::Diagnostic;
use crate::run_summary::{Run, RunSummary};

/// GitHub shows no more annotations for a step, and a summary has a limit of 1 MiB.
const FINDINGS_MAX: usize = 10;

impl RunSummary<'_> {
    /// Adds to the step's summary, and gives the commands to print. Elsewhere it does nothing.
    pub fn github_commands(&self) -> io::Result<Vec<String>> {
        if env::var_os("GITHUB_ACTIONS").is_none_or(|value| value != "true") {
            return Ok(Vec::new());
        }
        if let Some(path) = env::var_os("GITHUB_STEP_SUMMARY") {
            let appended = File::options()
                .create(true)
                .append(true)
                .open(&path)
                .and_then(|mut file| file.write_all(self.summary().as_bytes()));
            appended.map_err(|error| super::cannot_write(path.as_ref(), error))?;
        }
        Ok(self.annotations())
    }

    fn failures(&self) -> impl Iterator<Item = (&Run<'_>, &Finding)> {
        self.runs.iter().flat_map(|run| run.new_findings().map(move |finding| (run, finding)))
    }

    fn annotations(&self) -> Vec<String> {
        let failures = self.failures().take(FINDINGS_MAX).map(|(run, finding)| {
            let frame = finding
                .explanation
                .as_ref()
                .and_then(|found| found.origins.first()?.allocation.place());
            let place = match run.program {
                Some(_) => {
                    Some((run.path.as_str(), finding.made_line.or(finding.line).unwrap_or(1)))
                }
                None => frame.and_then(|frame| frame.file.as_deref().zip(frame.line)),
            };
            command("error", place, &format!("leakgate: {}", finding.kind), &details(run, finding))
        });
        let obstacles = self.runs.iter().filter_map(|run| {
            Some(command(
                "error",
                run.program.map(|_| (run.path.as_str(), 1)),
                "leakgate: could not judge",
                &run.obstacle()?,
            ))
        });
        let unmatched = self.unmatched.iter().map(|entry| {
            command(
                "warning",
                Some((&entry.file, entry.entry.line as u32)),
                "leakgate: unmatched entry",
                &entry.warning(),
            )
        });
        failures.chain(obstacles).chain(unmatched).collect()
    }

    /// Users' text stands only in indented code blocks, which no text can end.
    fn summary(&self) -> String {
        let block = |text: &str| {
            text.lines().fold(String::new(), |block, line| block + "    " + &printable(line) + "\n")
        };
        let verdict = match &self.runs[..] {
            [only] => format!("{}: {}", only.name(), self.conclusion),
            _ => self.conclusion.clone(),
        };
        let mut text = format!("### leakgate\n\n{}", block(&verdict));
        for (run, finding) in self.failures().take(FINDINGS_MAX) {
            let _ = write!(
                text,
                "\n**{}**\n\n{}{}",
                finding.kind,
                block(&run.name()),
                block(&details(run, finding))
            );
        }
        if self.failures().count() > FINDINGS_MAX {
            let _ = writeln!(
                text,
                "\nThese are the first {FINDINGS_MAX} findings. The report has them all."
            );
        }
        let obstacles =
            self.runs.iter().filter_map(|run| Some(format!("{}: {}", run.name(), run.obstacle()?)));
        let others: Vec<_> =
            obstacles.chain(self.unmatched.iter().map(|entry| entry.warning())).take(100).collect();
        if !others.is_empty() {
            let _ = write!(text, "\n**To look at**\n\n{}", block(&others.join("\n")));
        }
        text + "\n"
    }
}

fn details(run: &Run, finding: &Finding) -> String {
    let mut text = String::new();
    let _ = Diagnostic { program: run.listing(), ..Diagnostic::default() }
        .write_all(&mut text, [finding]);
    text
}

fn command(level: &str, place: Option<(&str, u32)>, title: &str, message: &str) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let place = place.map_or(String::new(), |(file, line)| {
        format!("file={},line={line},", property(&in_workspace(file)))
    });
    format!("::{level} {place}title={}::{}", property(title), data(message.trim_end()))
}

/// GitHub knows a file by its path in the repository.
fn in_workspace(file: &str) -> String {
    let whole = path::absolute(file).unwrap_or_default();
    let inside =
        env::var_os("GITHUB_WORKSPACE").and_then(|workspace| whole.strip_prefix(workspace).ok());
    inside.unwrap_or(Path::new(file)).display().to_string()
}
