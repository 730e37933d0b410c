//! `gate`, `run` and `self-test`.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use leakgate_report::run_summary::Exit;

use super::arguments::Format;
use super::console::{Console, file_report, print, print_error, refuse};
use super::interrupts::handle_interrupts;
use super::subjects::LIBRARY;
use crate::gate::{self, Case, Settings, Shard, Suite};
use crate::report::listing;

const DEFAULT_FOLDER: &str = "regressions";
/// One of these in a folder makes it, and all below it, part of somebody's project.
const PROJECT_MARKS: [&str; 8] =
    ["Cargo.toml", "leakgate.toml", "pyproject.toml", "setup.py", ".git", ".hg", ".jj", ".svn"];

/// In a project, a gate that passed on other programs than its own would hide that those are gone.
fn takes_built_in_set() -> bool {
    let is_absent = |path: &Path| {
        path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    let is_plain = |folder: &Path| PROJECT_MARKS.iter().all(|mark| is_absent(&folder.join(mark)));
    LIBRARY.get().is_none()
        && is_absent(Path::new(DEFAULT_FOLDER))
        && env::current_dir().is_ok_and(|here| here.ancestors().all(is_plain))
}

/// Where the results of a replay go.
pub(super) struct Output<'a> {
    pub report: Option<&'a Path>,
    pub format: Format,
}

impl Output<'_> {
    pub fn gate(&self, folder: Option<&Path>, shard: Shard, settings: Settings) -> Exit {
        let is_whole = shard.count == 1;
        if folder.is_none() && takes_built_in_set() {
            let notice = "this is no crate or repository, so the gate runs its built-in programs";
            match self.format {
                Format::Text => print(notice),
                Format::Json => _ = writeln!(io::stderr(), "{notice}"),
            }
            let settings = Settings { suite: Suite::BuiltIn, ..settings };
            return self.replay(&shard.of(gate::built_in_cases()), &settings, is_whole);
        }
        let folder = folder.unwrap_or(Path::new(DEFAULT_FOLDER));
        match gate::find_programs(folder) {
            Ok(files) => {
                if files.is_empty() {
                    print_error(format_args!("`{}` has no .leak programs", folder.display()));
                }
                self.replay_files(&shard.of(files), &settings, is_whole)
            }
            Err(error) => refuse(&[error]),
        }
    }

    pub fn replay_files(&self, files: &[PathBuf], settings: &Settings, is_whole: bool) -> Exit {
        let (mut cases, mut errors) = (Vec::new(), Vec::new());
        for file in files {
            match gate::load(file) {
                Ok(case) => cases.push(case),
                Err(error) => errors.push(error),
            }
        }
        if errors.is_empty() { self.replay(&cases, settings, is_whole) } else { refuse(&errors) }
    }

    /// Unless it `is_whole`, other programs may have what an entry of `leakgate.toml` is for.
    pub fn replay(&self, cases: &[Case], settings: &Settings, is_whole: bool) -> Exit {
        let in_full = (self.format == Format::Text).then_some(!settings.obeys_headers);
        handle_interrupts();
        let console = &mut Console::new(in_full, cases.len());
        let mut results = match gate::replay(cases, settings, console) {
            Ok(results) => results,
            Err(error) => {
                print_error(format_args!("cannot run a worker process: {error}"));
                return Exit::NotJudged;
            }
        };
        results.unmatched.retain(|_| is_whole && !results.was_interrupted);
        results.unmatched.iter_mut().for_each(|entry| entry.is_sampled = !settings.obeys_headers);
        let run_summary = results.run_summary();
        let library = settings.supervisor.library.map(|library| library.name);
        let exit = file_report(&run_summary, self.report, self.format);
        print(&match self.format {
            Format::Text => format!("\n{}", listing::summary(&results, library)),
            Format::Json => format!("{:#}", run_summary.json()),
        });
        exit
    }
}
