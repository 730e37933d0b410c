//! Writes a finding's files, and never over another.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use leakgate_core::finding::Finding;
use leakgate_fuzzer::program::parse;
use leakgate_fuzzer::run::reproducer;
use leakgate_report::Report;
use leakgate_report::files::cannot_write;

use super::supervisor::Supervisor;
use crate::report::search::{Found, Reproducer};

/// Fails if nothing could be written in `folder`. It makes no folder.
pub(crate) fn check_writable(folder: &Path) -> io::Result<()> {
    let existing = folder.ancestors().find(|place| place.exists()).unwrap_or(Path::new("."));
    tempfile::tempfile_in(existing)
        .map(drop)
        .map_err(|error| cannot_write(folder, error.kind().into()))
}

impl Supervisor<'_> {
    pub(crate) fn save(&self, found: &mut Found, folder: &Path) -> io::Result<()> {
        let finding = found.finding().clone();
        let write = |ending, text: &str| write_file_of(&finding, folder, ending, text);
        let path = write("leak", &found.text)?;
        found.report.replay = Some(self.replay_command(&path.display().to_string()));
        found.path = Some(path);
        if let Some(Ok(Reproducer { text, path })) = &mut found.reproducer {
            *path = Some(write(if self.installation().is_some() { "py" } else { "rs" }, text)?);
        }
        Ok(())
    }

    /// On a Python library, writes a script for each new finding of a replay, and notes where.
    pub(super) fn save_scripts(&self, text: &str, report: &mut Report, folder: &Path) {
        let Some(library) = self.library.filter(|_| self.installation().is_some()) else { return };
        let program = parse(text).expect("it has been loaded");
        for finding in report.findings.iter_mut().filter(|finding| !finding.is_known()) {
            let written =
                reproducer(library, &program, finding, report.passes).and_then(|script| {
                    write_file_of(finding, folder, "py", &script).map_err(|error| error.to_string())
                });
            finding.notes.push(match written {
                Ok(path) => format!("reproducer: {}", path.display()),
                Err(reason) => format!("no reproducer: {reason}"),
            });
        }
    }
}

pub(crate) fn write_file_of(
    finding: &Finding,
    folder: &Path,
    ending: &str,
    text: &str,
) -> io::Result<PathBuf> {
    let stem = format!("{}-{}", finding.kind, &finding.fingerprint[..8]);
    write_new_file(folder, &stem, ending, text).map_err(|error| cannot_write(folder, error))
}

fn write_new_file(folder: &Path, stem: &str, ending: &str, text: &str) -> io::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    for number in 1.. {
        let suffix = if number == 1 { String::new() } else { format!("-{number}") };
        let path = folder.join(format!("{stem}{suffix}.{ending}"));
        match File::create_new(&path) {
            Ok(mut file) => return file.write_all(text.as_bytes()).map(|()| path),
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            Err(_) if fs::read(&path).is_ok_and(|there| there == text.as_bytes()) => {
                return Ok(path);
            }
            Err(_) => {}
        }
    }
    unreachable!("a folder holds fewer files than there are numbers")
}
