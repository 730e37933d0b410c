//! Takes a suspect to a finding: shrinks it, confirms it in a fresh process, and writes it down.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::channel::Task;
use super::search::{rigours_for, same_fault};
use super::suite::bug_named;
use super::supervisor::Supervisor;
use crate::finding::{Finding, printable};
use crate::generate::shrink;
use crate::program::{Catch, Position, Program};
use crate::report::campaign::Outcome;
use crate::report::files::cannot_write;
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
        let [quick, sure] = rigours_for(suspect);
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
            // The fault may be the program's own, or another of the subject's.
            let without = Self { planted: None, ..*self };
            let needs_bug = self.planted.is_some()
                && same_fault(without.run(candidate.to_string(), Rigour::BRIEF)?, suspect)
                    .is_none();
            let expects =
                program.expects.iter().copied().filter(|&kind| kind == suspect.kind).collect();
            let canary = Program { expects, ..candidate.clone() };
            let text = as_regression(&canary, suspect, self.planted.filter(|_| needs_bug));
            if let Outcome::Judged(mut report) =
                (Self { records: true, ..*self }).run(text.clone(), sure)?
                && let Some(finding) =
                    report.findings.iter().find(|other| other.symptom == suspect.symptom)
            {
                (report.findings, report.undecided) = (vec![finding.clone()], None);
                let (statements, ops, seen_after) =
                    (candidate.statements(), candidate.ops, Default::default());
                return Ok(Some(Found { report, text, statements, ops, path: None, seen_after }));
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
        ..program.clone()
    };
    let about = bug.map_or_else(
        || format!("It gave `{}` on {}.", finding.kind, finding.resource.name()),
        |bug| format!("The bug: {}.", bug.cause),
    );
    format!("# {}\n{program}", printable(&about))
}

/// Fails if nothing could be written in `folder`. It makes no folder.
pub(crate) fn check_writable(folder: &Path) -> io::Result<()> {
    let existing = folder.ancestors().find(|place| place.exists()).unwrap_or(Path::new("."));
    tempfile::tempfile_in(existing)
        .map(drop)
        .map_err(|error| cannot_write(folder, error.kind().into()))
}

impl Supervisor<'_> {
    /// Writes a new file in `folder`. A file that is there already stays as it is.
    pub(crate) fn save(&self, found: &mut Found, folder: &Path) -> io::Result<()> {
        let path = write_new_file(found, folder).map_err(|error| cannot_write(folder, error))?;
        found.report.replay = Some(self.replay_command(&path.display().to_string()));
        found.path = Some(path);
        Ok(())
    }
}

fn write_new_file(found: &Found, folder: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    let stem = format!("{}-{}", found.finding().kind, &found.finding().fingerprint[..8]);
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
