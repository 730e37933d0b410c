//! What passes between the supervisor and a worker.
//!
//! The worker's standard input is a file that both map: its progress, a search's corpus, and its job. Its
//! standard output is a file of messages. So neither ever waits on the other, and all survives a crash.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, AtomicU64};

use leakgate_core::finding::Finding;
use leakgate_fuzzer::generate::Corpus;
use leakgate_fuzzer::program::Op;
use leakgate_fuzzer::run::Outcome;
use leakgate_fuzzer::run::{CheckLevel, Profiling, Progress};
use memmap2::{MmapAsRawDesc, MmapRaw};
use serde::{Deserialize, Serialize};

use super::DriverName;
use super::dedup::{AuditClock, DedupKeys};
use super::search::Sequence;
use crate::report::search::LENGTHS;
use crate::sweep::{Reply, Request};

const CORPUS_OFFSET: usize = size_of::<Page>();
const JOB_OFFSET: usize = CORPUS_OFFSET + size_of::<Corpus>();
/// Tells a message from what the subject prints.
const PREFIX: &str = "leakgate-message: ";

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub planted: Option<String>,
    pub driver: DriverName,
    pub profiling: Profiling,
    pub explains: bool,
    pub task: Task,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    Run {
        text: String,
        check_level: CheckLevel,
    },
    /// Runs the program and then drops the subject, for a checker that looks at exit.
    RunToExit {
        text: String,
    },
    /// Says what the library is.
    Describe,
    /// Examines every `step`-th program from `first` to before `end`, and stops at a suspect.
    Search {
        sequence: Sequence,
        first: u64,
        step: u64,
        end: u64,
        dedup_keys: DedupKeys,
        audits: AuditClock,
    },
    /// The worker runs its calls in `scratch`.
    Sweep {
        scratch: PathBuf,
        request: Request,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    Found(Finding),
    Done(Outcome),
    /// A search has reached its end.
    Exhausted,
    Described {
        name: String,
        gpus: usize,
    },
    Swept(Reply),
}

impl Message {
    pub fn send(&self) -> io::Result<()> {
        writeln!(io::stdout(), "\n{PREFIX}{}", serde_json::to_string(self)?)
    }

    /// A line that a crash cut short is left out.
    pub fn all_in(output: &str) -> impl Iterator<Item = Self> {
        output.lines().filter_map(|line| serde_json::from_str(line.strip_prefix(PREFIX)?).ok())
    }
}

/// The start of the shared file. The fields after `progress` are for a search.
#[repr(C)]
pub(crate) struct Page {
    pub progress: Progress,
    /// Of the program in hand.
    pub index: AtomicU64,
    pub not_judged: AtomicU64,
    pub skipped: AtomicU64,
    pub repeats: AtomicU64,
    /// For each operation, whether a judged program has called it.
    pub ops: [AtomicU8; Op::ALL.len()],
    /// How many judged programs had each number of statements.
    pub lengths: [AtomicU64; LENGTHS],
}

/// The supervisor keeps the file too.
pub(crate) struct SharedFile(MmapRaw, Option<File>);

impl SharedFile {
    /// With `earlier`, the file of a worker that has ended, this one gets the same corpus.
    pub fn create(job: &Job, earlier: Option<Self>) -> io::Result<(Self, File)> {
        let mut file = match earlier.and_then(|earlier| earlier.1) {
            Some(file) => file,
            None => tempfile::tempfile()?,
        };
        file.rewind()?;
        file.write_all(&[0; CORPUS_OFFSET])?;
        file.set_len(JOB_OFFSET as u64)?;
        file.seek(SeekFrom::End(0))?;
        file.write_all(&serde_json::to_vec(job)?)?;
        Ok((Self(MmapRaw::map_raw(&file)?, Some(file.try_clone()?)), file))
    }

    pub fn map(file: impl MmapAsRawDesc) -> io::Result<Self> {
        let mapping = MmapRaw::map_raw(file)?;
        if mapping.len() <= JOB_OFFSET {
            return Err(io::Error::other("the file holds no job"));
        }
        Ok(Self(mapping, None))
    }

    pub fn page(&self) -> &Page {
        // SAFETY: the mapping starts on a page and is long enough, and atomics take any bytes.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// The page, and the corpus. The supervisor may ask only once the worker has ended.
    pub fn parts(&mut self) -> (&Page, &mut Corpus) {
        // SAFETY: it is within the mapping and aligned, any bytes are valid, and nobody else uses it.
        (self.page(), unsafe { &mut *self.0.as_mut_ptr().add(CORPUS_OFFSET).cast() })
    }

    pub fn job(&self) -> io::Result<Job> {
        // SAFETY: this part is within the mapping, and is never written again.
        let bytes = unsafe {
            std::slice::from_raw_parts(self.0.as_ptr().add(JOB_OFFSET), self.0.len() - JOB_OFFSET)
        };
        Ok(serde_json::from_slice(bytes)?)
    }
}
