//! Finds programs, and checks them before any is run.

use std::path::{Path, PathBuf};
use std::{fs, io};

use leakgate_core::finding::{Kind, Resource};
use leakgate_engine::planted::{RECORDS, Record};
use leakgate_fuzzer::model::dry_run;
use leakgate_fuzzer::program::{Dialect, ProgramError, Source, Unreadable, decode, parse, suggest};
use leakgate_report::Report;
use leakgate_report::words::counted;

/// A program that parses, and whose first steps the model accepts.
pub(crate) struct Case {
    pub source: Source,
    pub catches: Vec<(&'static Record, Kind)>,
    pub expects: Vec<Kind>,
    pub canary_size: Option<CanarySize>,
}

/// What a canary's tensors take. Growth by less is only that of their handles.
pub(crate) struct CanarySize {
    pub bytes_per_pass: u64,
    /// With none, any counter of bytes will do.
    pub resource: Option<Resource>,
}

impl CanarySize {
    /// Takes the canary's finding away if the counters did not see that much.
    pub(super) fn check(&self, report: &mut Report) {
        let levels = report.levels.iter();
        let levels = levels.filter(|level| self.resource.iter().all(|it| *it == level.resource));
        let rises = levels.filter_map(|level| level.bytes).map(|bytes| bytes.settled - bytes.start);
        let (seen, kept) = (rises.max().unwrap_or(0), self.bytes_per_pass * report.passes as u64);
        if seen < kept as i64 / 2 {
            report.findings.retain(|finding| finding.kind != Kind::Growth);
            let advice =
                self.resource.as_ref().map_or("", |_| "; a GPU's is counted under `leakgate exec`");
            report.unwatched.push(
                format!(
                    "the memory of tensors: {} were kept, and the counters saw {}{advice}",
                    counted(kept as f64, "byte"),
                    counted(seen as f64, ""),
                )
                .into(),
            );
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadInput {
    #[error("cannot read `{}`: {cause}", path.display())]
    File { path: PathBuf, cause: Unreadable },
    #[error("cannot read the folder `{}`: {cause}; `gate DIR` takes a folder of programs", path.display())]
    Folder { path: PathBuf, cause: io::Error },
    /// As it is shown.
    #[error("{0}")]
    ProgramError(String),
}

/// The error is a suggestion.
pub(crate) fn bug_named(name: &str) -> Result<&'static Record, String> {
    let found = RECORDS.iter().find(|record| record.name == name);
    found.ok_or_else(|| suggest(name, RECORDS.iter().map(|record| record.name)))
}

pub(crate) fn load(path: &Path) -> Result<Case, BadInput> {
    let source = Source::read(path).map_err(|cause| BadInput::File { path: path.into(), cause })?;
    case_of(source)
}

/// The project's own `regressions/`.
pub(crate) fn built_in_cases() -> Vec<Case> {
    const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/regressions.rs"));
    let case = |(name, bytes): &(_, &[u8])| {
        case_of(Source { name: format!("built-in/{name}"), text: decode(bytes) })
    };
    FILES.iter().map(|file| case(file).expect("the gate has passed on it")).collect()
}

fn case_of(source: Source) -> Result<Case, BadInput> {
    let shown = |program_error: ProgramError| {
        BadInput::ProgramError(program_error.render(&source.name, &source.text))
    };
    let program = parse(&source.text).map_err(shown)?;
    let catches = program.catches.iter().map(|catch| match bug_named(&catch.bug) {
        Ok(bug) => Ok((bug, catch.kind)),
        Err(help) => Err(catch.at.error(format!("unknown bug `{}`", catch.bug)).help(help)),
    });
    let catches = catches.collect::<Result<_, _>>().map_err(shown)?;
    dry_run(&program, Dialect::WHOLE).map_err(shown)?;
    Ok(Case { source, catches, expects: program.expects, canary_size: None })
}

/// The `.leak` files in `folder` and below it, in the order of their paths. A file stands for itself.
pub(crate) fn find_programs(folder: &Path) -> Result<Vec<PathBuf>, BadInput> {
    if folder.is_file() {
        return Ok(vec![folder.into()]);
    }
    let unreadable = |cause| BadInput::Folder { path: folder.into(), cause };
    let mut programs = Vec::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let path = entry.path();
        // Editors and archivers leave hidden files with the same ending.
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if entry.file_type().map_err(unreadable)?.is_dir() {
            programs.extend(find_programs(&path)?);
        } else if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("leak")) {
            // Reading a pipe or a device could wait for ever.
            if path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir()) {
                return Err(BadInput::File { path, cause: Unreadable::Special });
            }
            programs.push(path);
        }
    }
    programs.sort();
    Ok(programs)
}
