//! The folder of `--report`.

mod dhat;
mod github;
mod junit;
mod page;
mod snapshot;

use std::path::Path;
use std::{fs, io};

use super::run_summary::{Run, RunSummary};

/// For a file or a folder, whatever `name` holds.
pub fn file_stem(name: &str) -> String {
    const CHARACTERS_MAX: usize = 100;
    let words = name
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty());
    let stem = words.collect::<Vec<_>>().join("-");
    if stem.is_empty() {
        "run".into()
    } else {
        stem[stem.len().saturating_sub(CHARACTERS_MAX)..].into()
    }
}

pub fn cannot_write(folder: &Path, error: io::Error) -> io::Error {
    io::Error::other(format!("cannot write in `{}`: {error}", folder.display()))
}

impl RunSummary<'_> {
    /// Replaces the files of an earlier report that have the same names, and touches no others.
    pub fn write_files(&self, folder: &Path) -> io::Result<()> {
        self.write_each_file(folder).map_err(|error| cannot_write(folder, error))
    }

    fn write_each_file(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let (mut stems, mut files) = (Vec::new(), Vec::new());
        for run in &self.runs {
            let stem = stem_of(run);
            let twins = stems.iter().filter(|earlier| **earlier == stem).count();
            let unique = if twins == 0 { stem.clone() } else { format!("{stem}.{}", twins + 1) };
            files.push(write_profiles(run, folder, &unique)?);
            stems.push(stem);
        }
        let whole = self.full_json(&files);
        fs::write(folder.join("report.json"), format!("{whole}\n"))?;
        fs::write(folder.join("junit.xml"), junit::render(self))?;
        fs::write(folder.join("index.html"), page::render(whole))
    }
}

fn stem_of(run: &Run) -> String {
    let name = run.path.rsplit('/').next().unwrap_or("").trim_end_matches(".leak");
    file_stem(&format!("{name} {}", run.planted.unwrap_or("")))
}

fn write_profiles(run: &Run, folder: &Path, stem: &str) -> io::Result<Vec<String>> {
    let Some(profile) = run.report.and_then(|report| report.profile.as_ref()) else {
        return Ok(Vec::new());
    };
    let snapshot = (!profile.trace.is_empty())
        .then(|| (format!("{stem}.snapshot.pickle"), snapshot::render(profile, run.listing())));
    let heap = (
        format!("{stem}.dhat.json"),
        dhat::render(profile, &run.name(), run.listing()).into_bytes(),
    );
    let files = snapshot.into_iter().chain([heap]);
    files.map(|(name, bytes)| fs::write(folder.join(&name), bytes).map(|()| name)).collect()
}
