//! Takes a suspect to a finding: shrinks it, confirms it in a fresh process, and writes it down.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::channel::Task;
use super::search::{rigours_for, same_fault};
use super::suite::bug_named;
use super::supervisor::Supervisor;
use crate::finding::Finding;
use crate::generate::shrink;
use crate::program::{Catch, Position, Program, printable};
use crate::report::campaign::Outcome;
use crate::report::search::Found;
use crate::run::Rigour;

impl Supervisor<'_> {
    pub(crate) fn run(&self, text: String, rigour: Rigour) -> io::Result<Outcome> {
        Ok(self.launch(Task::Run { text, rigour }, &mut |_| true)?.outcome())
    }

    /// `None` if it is not confirmed. Once `goes_on` says no, it is confirmed as far as it has shrunk.
    pub(crate) fn pursue(
        &self,
        program: &Program,
        suspect: &Finding,
        goes_on: &dyn Fn() -> bool,
    ) -> io::Result<Option<Found>> {
        let [quick, sure] = rigours_for(suspect.kind);
        let mut failure = None;
        let mut still_fails = |candidate: &Program| {
            let outcome = goes_on().then(|| self.run(candidate.to_string(), quick))?;
            Some(
                same_fault(outcome.map_err(|error| failure = Some(error)).ok()?, suspect).is_some(),
            )
        };
        let is_quick = still_fails(program) == Some(true);
        let small = is_quick.then(|| shrink(program, &mut still_fails));
        failure.map_or(Ok(()), Err)?;
        for candidate in small.iter().chain([program]) {
            let text = as_regression(candidate, suspect, self.planted);
            if let Some(finding) = same_fault(self.run(text.clone(), sure)?, suspect) {
                let (statements, ops) = (candidate.statements(), candidate.ops);
                return Ok(Some(Found {
                    finding,
                    text,
                    statements,
                    ops,
                    path: None,
                    seen_after: Default::default(),
                }));
            }
        }
        Ok(None)
    }
}

/// The text of a file for `regressions/`.
pub(super) fn as_regression(program: &Program, finding: &Finding, planted: Option<&str>) -> String {
    let bug = planted.and_then(|name| bug_named(name).ok());
    let catches =
        bug.map(|bug| Catch { bug: bug.name.into(), kind: finding.kind, at: Position::default() });
    let program = Program {
        sources: Vec::from_iter(bug.map(|bug| bug.source.to_owned())),
        catches: Vec::from_iter(catches),
        expects: Vec::new(),
        ..program.clone()
    };
    let about = bug.map_or_else(
        || format!("It gave `{}` on {}.", finding.kind, finding.resource.name()),
        |bug| format!("The bug: {}.", bug.cause),
    );
    format!("# {}\n{program}", printable(&about))
}

/// Writes a new file in `folder`. A file that is there already stays as it is.
pub(crate) fn save(found: &Found, folder: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    let stem = format!("{}-{}", found.finding.kind, &found.finding.fingerprint[..8]);
    for number in 1.. {
        let path = folder.join(if number == 1 {
            format!("{stem}.leak")
        } else {
            format!("{stem}-{number}.leak")
        });
        match File::create_new(&path) {
            Ok(mut file) => return file.write_all(found.text.as_bytes()).map(|()| path),
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            Err(_) if fs::read(&path).is_ok_and(|there| there == found.text.as_bytes()) => {
                return Ok(path);
            }
            Err(_) => {}
        }
    }
    unreachable!("a folder holds fewer files than there are numbers")
}
