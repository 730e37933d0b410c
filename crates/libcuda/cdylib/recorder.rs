//! Writes this process's journal.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::{env, process};

use leakgate_cudasim::Caller;
use leakgate_cudasim::journal::{COUNTS_ENDING, Counts, LOG_ENDING, Line, SITES_MAX};
use leakgate_probe::private::MAPPED_BYTES;

use crate::entry::FOLDER;
use crate::system;

/// A process in which this is set is served and not reported.
const IGNORE_VARIABLE: &str = "LEAKGATE_EXEC_IGNORE";

pub struct Recorder {
    log: PathBuf,
    files: BTreeMap<PathBuf, usize>,
    stacks: BTreeMap<(&'static str, Vec<u64>), Caller>,
}

impl Recorder {
    /// `None` where nobody would read it.
    pub fn open() -> Option<Self> {
        let folder = FOLDER.as_ref().filter(|_| env::var_os(IGNORE_VARIABLE).is_none())?;
        // A process keeps its number when it starts another program, and numbers come round.
        let names =
            (0..).map(|serial| folder.join(format!("{}.{serial}.{LOG_ENDING}", process::id())));
        let log = names.into_iter().find(|log| !log.exists())?;
        File::create_new(&log).ok()?;
        let recorder = Self { log, files: BTreeMap::new(), stacks: BTreeMap::new() };
        let arguments = fs::read("/proc/self/cmdline").unwrap_or_default();
        let command = String::from_utf8_lossy(&arguments).trim_end_matches('\0').replace('\0', " ");
        recorder.write(&Line::Command(command));
        Some(recorder)
    }

    /// The file is opened each time, since a program may close descriptors that it did not open.
    pub fn write(&self, line: &Line) {
        let log = File::options().append(true).open(&self.log);
        // Once `exec` has ended, the folder is gone and nobody is left to tell.
        let _ = log.and_then(|mut log| log.write_all(format!("{line}\n").as_bytes()));
    }

    pub fn map_counts(&self) -> Option<&'static Counts> {
        let file = File::create_new(self.log.with_extension(COUNTS_ENDING)).ok()?;
        file.set_len(size_of::<Counts>() as u64).ok()?;
        // The mapping keeps the lock, which so tells `exec` that the process still runs.
        let _ = file.try_lock();
        MAPPED_BYTES.fetch_add(size_of::<Counts>().next_multiple_of(4096) as i64, Relaxed);
        // SAFETY: the file is long enough, and the counts are all atomics.
        unsafe { system::map_shared(&file) }
    }

    /// The number of a stack, which is logged the first time.
    pub fn number_of(&mut self, entry_point: &'static str, addresses: Vec<u64>) -> Caller {
        let stack = (entry_point, addresses);
        if let Some(&known) = self.stacks.get(&stack) {
            return known;
        }
        if self.stacks.len() + 1 == SITES_MAX {
            return Caller::default();
        }
        // A return address lies after its call, perhaps in another line or function.
        let places = stack.1.iter().filter_map(|address| system::locate(address.checked_sub(1)?));
        let theirs = places.skip_while(|(file, _)| file.parent() == FOLDER.as_deref());
        let frames = theirs.map(|(file, address)| (self.number_of_file(&file), address)).collect();
        self.write(&Line::Stack { entry_point: entry_point.into(), frames });
        let caller = Caller(self.stacks.len() as u32 + 1);
        self.stacks.insert(stack, caller);
        caller
    }

    fn number_of_file(&mut self, file: &Path) -> usize {
        if !self.files.contains_key(file) {
            self.write(&Line::File(file.to_string_lossy().into_owned()));
            self.files.insert(file.into(), self.files.len());
        }
        self.files[file]
    }
}
