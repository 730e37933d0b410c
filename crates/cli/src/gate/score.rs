//! How long the fuzzer takes to find each planted bug, and whether LeakSanitizer sees it.

use std::io;
use std::path::Path;
use std::process::Command;

use leakgate_engine::planted::Record;
use leakgate_fuzzer::run::CheckLevel;
use leakgate_fuzzer::run::Outcome;

use super::channel::Task;
use super::fuzz::Fuzz;
use super::search::Sequence;
use super::supervisor::{Ending, Supervisor};
use crate::report::score::{Attempt, Row};
use crate::report::search::Search;

/// LeakSanitizer's exit code when it has found a leak.
const LEAK_FOUND: i32 = 23;

/// What to preload for the C compiler's own LeakSanitizer, if it has one.
pub(crate) fn leak_sanitizer() -> Option<String> {
    let output = Command::new("cc").arg("-print-file-name=liblsan.so").output().ok()?;
    let library = str::from_utf8(&output.stdout).ok()?.trim();
    // It starts at the first `malloc`, and Rust calls `signal` before that. The C++ library
    // allocates as it is loaded.
    (library.starts_with('/') && Path::new(library).exists())
        .then(|| format!("{library}:libstdc++.so.6"))
}

/// Searches for `bug` from `seeds` seeds in a row, starting with that of `fuzz`.
pub(crate) fn score(
    bug: &'static Record,
    fuzz: &Fuzz,
    seeds: u64,
    sanitizer: Option<&str>,
    show: &mut dyn FnMut(&Search),
) -> io::Result<Row> {
    let (without, with) =
        (fuzz.supervisor, Supervisor { planted: Some(bug.name), ..fuzz.supervisor });
    let mut row = Row { bug: bug.name, attempts: Vec::new(), sanitizer_sees_it: None };
    for seed in (0..seeds).map(|offset| fuzz.sequence.seed.wrapping_add(offset)) {
        let sequence = Sequence { seed, ..fuzz.sequence };
        let mut search = Fuzz { supervisor: with, sequence, ..*fuzz }.run(show);
        search.failure.map_or(Ok(()), |reason| Err(io::Error::other(reason)))?;
        let mut found = search.found.pop();
        if let Some(text) = found.as_ref().map(|found| &found.text) {
            // A program that is red without the bug has found something else.
            if !matches!(without.run(text.clone(), CheckLevel::BRIEF)?, Outcome::Judged(report) if report.is_clean())
            {
                return Err(io::Error::other(format!(
                    "this is not clean without `{}`:\n{text}",
                    bug.name
                )));
            }
            if let (Some(library), None | Some(false)) = (sanitizer, row.sanitizer_sees_it) {
                let leaks = |supervisor| {
                    leaks_at_exit(Supervisor { preload: Some(library), ..supervisor }, text)
                };
                row.sanitizer_sees_it =
                    if leaks(without)? == Some(false) { leaks(with)? } else { None };
            }
        }
        row.attempts.push(Attempt { seed, found: found.take(), took: search.took });
    }
    Ok(row)
}

/// `None` if the sanitizer could not do its work.
fn leaks_at_exit(supervisor: Supervisor, text: &str) -> io::Result<Option<bool>> {
    Ok(match supervisor.launch(Task::RunToExit { text: text.into() }, &mut |_| true)?.ending {
        Ending::Exited(status) if status.success() => Some(false),
        Ending::Exited(status) if status.code() == Some(LEAK_FOUND) => Some(true),
        _ => None,
    })
}
