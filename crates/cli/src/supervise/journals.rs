//! The file in memory that the command's processes write their journals in.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use leakgate_journal::{Directory, JOURNALS, Journal, offset_of_journal};
use memmap2::{MmapOptions, MmapRaw};
use rustc_hash::FxHashSet;
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::process::{Pid, test_kill_process};

use super::Watching;

pub(super) struct Journals {
    pub file: File,
    directory: MmapRaw,
    /// The numbers of those that [`Self::take_new`] has given out.
    taken: FxHashSet<usize>,
}

pub(super) struct OpenJournal {
    pub pid: u32,
    number: usize,
    mapping: MmapRaw,
}

impl Deref for OpenJournal {
    type Target = Journal;

    fn deref(&self) -> &Journal {
        // SAFETY: the mapping starts on a page and is long enough, and atomics take any bytes.
        unsafe { &*self.mapping.as_ptr().cast() }
    }
}

impl Journals {
    pub fn create(watching: Option<&Watching>) -> io::Result<Self> {
        let file = File::from(memfd_create("leakgate-journals", MemfdFlags::CLOEXEC)?);
        file.set_len(offset_of_journal(JOURNALS))?;
        let directory = MmapOptions::new().len(size_of::<Directory>()).map_raw(&file)?;
        let journals = Self { file, directory, taken: FxHashSet::default() };
        journals.advance(1);
        if let Some(watching) = watching {
            let directory = journals.directory();
            directory.watches_host.set();
            directory.set_step_name(watching.step.as_deref().unwrap_or(""));
            watching.shows_samples.then(|| directory.shows_samples.set());
        }
        Ok(journals)
    }

    pub fn directory(&self) -> &Directory {
        // SAFETY: as for a journal.
        unsafe { &*self.directory.as_ptr().cast() }
    }

    pub fn advance(&self, ticks: u32) {
        self.directory().tick.fetch_add(ticks, Relaxed);
    }

    /// How many processes found no free journal.
    pub fn refused(&self) -> u32 {
        self.directory().refused.load(Relaxed)
    }

    /// In the order in which they were opened.
    pub fn take_new(&mut self) -> io::Result<Vec<OpenJournal>> {
        let owners = self.directory().owners.iter().map(|owner| owner.load(Acquire)).enumerate();
        let owners = owners.filter(|(number, pid)| *pid != 0 && !self.taken.contains(number));
        let mut new = Vec::new();
        for (number, pid) in Vec::from_iter(owners) {
            let mut options = MmapOptions::new();
            let options = options.offset(offset_of_journal(number)).len(size_of::<Journal>());
            let is_gone = Pid::from_raw(pid as i32)
                .is_none_or(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH));
            let journal = OpenJournal { pid, number, mapping: options.map_raw(&self.file)? };
            if journal.is_open.is_set() {
                self.taken.insert(number);
                new.push(journal);
            } else if is_gone {
                self.release(journal)?;
            }
        }
        new.sort_by_key(|journal| journal.serial.load(Relaxed));
        Ok(new)
    }

    /// Its process is gone, so its memory goes back to the system and another may have it.
    pub fn release(&mut self, OpenJournal { number, .. }: OpenJournal) -> io::Result<()> {
        let [start, end] = [number, number + 1].map(offset_of_journal);
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(&self.file, punch, start, end - start)?;
        self.taken.remove(&number);
        self.directory().owners[number].store(0, Release);
        Ok(())
    }
}

impl Drop for Journals {
    fn drop(&mut self) {
        self.directory().is_closed.set();
    }
}
