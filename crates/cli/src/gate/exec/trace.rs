//! The journal of one process, read back.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use leakgate_core::finding::Stack;
use leakgate_cudasim::journal::{COUNTS_ENDING, Counts, Frame, Incident, Line};
use leakgate_probe::driver_event::Role;
use leakgate_track::explain::Symbols;
use memmap2::MmapRaw;

#[derive(Default)]
pub(super) struct Trace {
    pub pid: u32,
    pub command: String,
    pub role: Option<Role>,
    pub is_running: bool,
    pub ran_out: bool,
    pub incidents: Vec<Incident>,
    pub lacking: Vec<String>,
    pub skipped: Vec<String>,
    files: Vec<PathBuf>,
    /// Each with the entry point that it called. Stack 1 is the first.
    stacks: Vec<(String, Vec<Frame>)>,
    counts: Option<MmapRaw>,
}

impl Trace {
    pub fn read(log: &Path) -> io::Result<Self> {
        let pid = log.file_prefix().and_then(|pid| pid.to_str()?.parse().ok());
        let mut trace = Self { pid: pid.unwrap_or(0), ..Self::default() };
        if let Ok(file) =
            File::options().read(true).write(true).open(log.with_extension(COUNTS_ENDING))
        {
            trace.is_running = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            trace.counts =
                MmapRaw::map_raw(&file).ok().filter(|counts| counts.len() == size_of::<Counts>());
        }
        for line in String::from_utf8_lossy(&fs::read(log)?).split('\n').filter_map(Line::parse) {
            match line {
                Line::Command(command) => trace.command = command,
                Line::Role(role) => trace.role = Some(role),
                Line::File(path) => trace.files.push(path.into()),
                Line::Stack { entry_point, frames } => trace.stacks.push((entry_point, frames)),
                Line::Incident(incident) => trace.incidents.push(incident),
                Line::RanOut => trace.ran_out = true,
                Line::Lacks(name) => trace.lacking.push(name),
                Line::Skips(name) => trace.skipped.push(name),
            }
        }
        Ok(trace)
    }

    pub fn counts(&self) -> Option<&Counts> {
        // SAFETY: the mapping starts on a page and is long enough, and atomics take any bytes.
        self.counts.as_ref().map(|counts| unsafe { &*counts.as_ptr().cast() })
    }

    /// One more than the highest number of a stack.
    pub fn stack_limit(&self) -> usize {
        self.stacks.len() + 1
    }

    pub fn entry_point(&self, stack: u32) -> Option<&str> {
        let (name, _) = self.stacks.get(stack.checked_sub(1)? as usize)?;
        Some(match name.as_str() {
            "leakgate_skip" => "a library call",
            _ => name.split('_').next().unwrap_or(name),
        })
    }

    /// `role` says what the stack did, and the entry point is added to it.
    pub fn stack(&self, number: u32, role: &str, symbols: &mut Symbols) -> Option<Stack> {
        let role = format!("{role} by {}", self.entry_point(number)?);
        let places = self.stacks[number as usize - 1].1.iter();
        let places = places.filter_map(|&(file, address)| Some((self.files.get(file)?, address)));
        Some(Stack {
            role,
            frames: places.flat_map(|(file, address)| symbols.frames_at(file, address)).collect(),
        })
    }
}
