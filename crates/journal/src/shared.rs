//! The layout of the shared file. All zeros is a valid state of each part, and so are any other bytes.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU8, AtomicU32, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use crate::{DriverClock, EVENT_WORDS, Event, Line};

/// How many processes can be followed at a time.
pub const JOURNALS: usize = 4096;
pub const SUSPECTS_MAX: usize = 256;
pub const STEP_NAME_MAX: usize = 512;
const EVENTS: usize = 1 << 15;
const LOG_BYTES: usize = 48 << 20;
/// The largest page of any system.
const ALIGNMENT: usize = 64 << 10;
/// How long a process waits for a supervisor that has fallen behind.
const PATIENCE: Duration = Duration::from_secs(10);

#[repr(transparent)]
pub struct Flag(AtomicU32);

impl Flag {
    pub fn set(&self) {
        self.0.store(1, Release);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Acquire) != 0
    }
}

#[repr(C)]
pub struct Directory {
    pub tick: AtomicU32,
    /// The supervisor is gone.
    pub is_closed: Flag,
    /// Otherwise only the driver's calls are recorded.
    pub watches_host: Flag,
    pub shows_samples: Flag,
    /// `--step`, padded with zeros.
    step_name: [AtomicU8; STEP_NAME_MAX],
    /// How many processes have asked for a journal, and how many of those got none.
    pub serials: AtomicU64,
    pub refused: AtomicU32,
    /// The process of each journal, or zero.
    pub owners: [AtomicU32; JOURNALS],
}

/// What a process reads of itself. Each is bytes, or how often it has happened.
#[repr(C)]
pub struct Gauges {
    pub steps: AtomicI64,
    pub listens: AtomicI64,
    pub accepts: AtomicI64,
    pub sends: AtomicI64,
    pub free_in_malloc: AtomicI64,
    /// The tracker's own part of RSS.
    pub tracker_bytes: AtomicI64,
    /// Searches that found new tensors which only the garbage collector can free.
    pub garbage_sightings: AtomicI64,
    /// PyTorch's device memory in use and reserved, its pinned memory, and then each [`Line::Pool`].
    pub libraries: [AtomicI64; 8],
}

/// The supervisor asks a Python process who holds the blocks of some sites.
#[repr(C)]
pub struct Request {
    /// The number of the latest, of the one being served, and of the last that was answered.
    pub made: AtomicU32,
    pub accepted: AtomicU32,
    pub answered: AtomicU32,
    pub length: AtomicU32,
    /// Each site's number, and the bytes and blocks that it has gained.
    pub suspects: [[AtomicU64; 3]; SUSPECTS_MAX],
}

#[repr(C)]
pub struct Journal {
    /// The rest of the header has been filled in.
    pub is_open: Flag,
    pub serial: AtomicU64,
    /// The process that it was forked from, if it has not called `exec` since.
    pub forked_from: AtomicU32,
    /// The start and the end of the tracker's own memory.
    pub tracker_range: [AtomicU64; 2],
    /// The supervisor sets the first. The process then sets the second at its exit, and waits for the third.
    pub is_awaited: Flag,
    pub is_exiting: Flag,
    pub may_exit: Flag,
    /// Nothing is tracked any more, as the process is shutting down or the tracker has failed.
    pub has_stopped: Flag,
    pub has_lost_events: Flag,
    /// Its `malloc` is not glibc's.
    pub has_other_malloc: Flag,
    pub gauges: Gauges,
    pub driver_clock: DriverClock,
    /// Among the threads of the process.
    is_locked: AtomicU32,
    events_written: AtomicU64,
    events_read: AtomicU64,
    log_length: AtomicU64,
    pub request: Request,
    events: [[AtomicU64; EVENT_WORDS]; EVENTS],
    log: [AtomicU8; LOG_BYTES],
}

/// A process's own view.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Connection {
    pub directory: &'static Directory,
    pub journal: &'static Journal,
}

/// Where in the file the journal with this number starts. One past the last gives the file's length.
pub const fn offset_of_journal(number: usize) -> u64 {
    let directory = size_of::<Directory>().next_multiple_of(ALIGNMENT);
    (directory + number * size_of::<Journal>().next_multiple_of(ALIGNMENT)) as u64
}

fn text_of(bytes: &[AtomicU8]) -> String {
    String::from_utf8_lossy(&Vec::from_iter(bytes.iter().map(|it| it.load(Relaxed)))).into()
}

fn store(places: &[AtomicU8], text: &str) {
    places.iter().zip(text.bytes()).for_each(|(place, byte)| place.store(byte, Relaxed));
}

impl Directory {
    pub fn set_step_name(&self, name: &str) {
        store(&self.step_name, name);
    }

    pub fn step_name(&self) -> String {
        text_of(&self.step_name).trim_end_matches('\0').into()
    }

    /// Gives the number of a journal that is all zeros.
    pub fn claim(&self, process: u32) -> Option<usize> {
        let takes =
            |owner: &AtomicU32| owner.compare_exchange(0, process, Acquire, Relaxed).is_ok();
        let number = self.owners.iter().position(|owner| owner.load(Relaxed) == 0 && takes(owner));
        self.refused.fetch_add(number.is_none().into(), Relaxed);
        number
    }
}

impl Connection {
    fn locked(&self, work: impl FnOnce()) {
        while self.journal.is_locked.swap(1, Acquire) != 0 {
            thread::yield_now();
        }
        work();
        self.journal.is_locked.store(0, Release);
    }

    /// A line that does not fit is dropped.
    pub fn write(&self, line: &Line) {
        let text = format!("{line}\n");
        self.locked(|| {
            let start = self.journal.log_length.load(Relaxed) as usize;
            if let Some(places) = self.journal.log.get(start..start + text.len()) {
                store(places, &text);
                self.journal.log_length.store((start + text.len()) as u64, Release);
            }
        });
    }

    pub fn push(&self, event: Event) {
        let journal = self.journal;
        self.locked(|| {
            let (written, mut waiting_since) = (journal.events_written.load(Relaxed), None);
            while written.wrapping_sub(journal.events_read.load(Acquire)) >= EVENTS as u64 {
                if self.directory.is_closed.is_set()
                    || journal.has_lost_events.is_set()
                    || waiting_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE
                {
                    return journal.has_lost_events.set();
                }
                thread::sleep(Duration::from_millis(1));
            }
            let places = journal.events[written as usize % EVENTS].iter();
            places.zip(event.to_words()).for_each(|(place, word)| place.store(word, Relaxed));
            journal.events_written.store(written + 1, Release);
        });
    }
}

impl Journal {
    /// Takes the events that have come since the last call.
    pub fn drain(&self, mut take: impl FnMut(Event)) {
        let (read, written) = (self.events_read.load(Relaxed), self.events_written.load(Acquire));
        for index in (read..written).take(EVENTS) {
            let words = self.events[index as usize % EVENTS].each_ref().map(|it| it.load(Relaxed));
            Event::from_words(words).into_iter().for_each(&mut take);
        }
        self.events_read.store(written, Release);
    }

    /// The lines from the byte `read` on, which is moved past them.
    pub fn lines(&self, read: &mut usize) -> Vec<Line> {
        let length = self.log_length.load(Acquire) as usize;
        let text = text_of(self.log.get(*read..length).unwrap_or_default());
        *read = length;
        text.split('\n').filter_map(Line::parse).collect()
    }

    /// The part that has been written to, which counts in the process's RSS.
    pub fn used_bytes(&self) -> i64 {
        let events = self.events_written.load(Relaxed).min(EVENTS as u64);
        (events * 8 * EVENT_WORDS as u64 + self.log_length.load(Relaxed)) as i64
    }
}
