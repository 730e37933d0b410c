//! What passes between `leakgate exec` and its `libcuda.so`, in the folder that holds the library.
//!
//! The command writes the settings. Each process keeps a log of lines, and counts in a mapped file.
//! Both are whole at every moment, so a process that is killed loses nothing.

// The library writes and the command reads, so each leaves a half unused.
#![allow(dead_code)]

use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use super::Fault;
use crate::probe::notice::Role;

pub(crate) const SETTINGS_FILE: &str = "settings";
pub(crate) const LOG_ENDING: &str = "log";
pub(crate) const COUNTS_ENDING: &str = "counts";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Backend {
    Simulate {
        devices: usize,
        capacity: usize,
        seed: u64,
    },
    /// To the driver at this path.
    Forward(PathBuf),
}

impl Backend {
    pub fn to_text(&self) -> String {
        match self {
            Self::Simulate { devices, capacity, seed } => {
                format!("simulate {devices} {capacity} {seed}")
            }
            Self::Forward(driver) => format!("forward {}", driver.display()),
        }
    }

    pub fn from_text(text: &str) -> Option<Self> {
        if let Some(driver) = text.strip_prefix("forward ") {
            return Some(Self::Forward(driver.into()));
        }
        let mut numbers = text.split(' ').skip(1).map(|number| number.parse::<u64>().ok());
        let (devices, capacity) = (numbers.next()?? as usize, numbers.next()?? as usize);
        Some(Self::Simulate { devices, capacity, seed: numbers.next()?? })
    }
}

/// What a process can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Thing {
    Device,
    Pinned,
    Stream,
    Event,
    Context,
}

impl Thing {
    pub const ALL: [Self; 5] =
        [Self::Device, Self::Pinned, Self::Stream, Self::Event, Self::Context];
}

/// The bytes and the count of each [`Thing`].
pub(crate) type Reading = [[i64; 2]; Thing::ALL.len()];

pub(crate) const SITES_MAX: usize = 1 << 16;
const SLOTS: usize = 4096;
const SCALES: usize = 28;

#[repr(C)]
pub(crate) struct Counts {
    /// At each synchronisation that follows new work.
    pub by_synchronisation: Series,
    /// At each allocation and each piece of queued work.
    pub by_call: Series,
    /// The lengths of `by_call` and `by_synchronisation` before the latest run of copies to the host.
    pub before_downloads: [AtomicU64; 2],
    pub pace: Pace,
    /// By the number of a stack. The first stands for all that had no room.
    pub sites: [Site; SITES_MAX],
}

impl Counts {
    /// Of `by_call` and `by_synchronisation`.
    pub fn lengths(&self) -> [u64; 2] {
        [&self.by_call, &self.by_synchronisation].map(|series| series.length.load(Relaxed))
    }
}

/// How evenly a process synchronises.
#[repr(C)]
pub(crate) struct Pace {
    /// How many calls had been made by the first synchronisation, and by the latest.
    first: AtomicU64,
    latest: AtomicU64,
    /// How many synchronisations came before the latest pause in them.
    pub last_pause: AtomicU64,
}

impl Pace {
    /// Whether the calls since the latest of `waits` synchronisations are far more than is usual.
    pub fn is_pause(&self, calls: u64, waits: u64) -> bool {
        let (first, latest) = (self.first.load(Relaxed), self.latest.load(Relaxed));
        waits > 1 && calls.saturating_sub(latest) > 8 * (latest - first).div_ceil(waits - 1)
    }

    /// `waits` synchronisations have come before this one.
    pub fn note_wait(&self, calls: u64, waits: u64) {
        if self.is_pause(calls, waits) {
            self.last_pause.store(waits, Relaxed);
        }
        self.latest.store(calls, Relaxed);
        if waits == 0 {
            self.first.store(calls, Relaxed);
        }
    }
}

/// Any number of readings in bounded room: at scale `k`, a slot has the lowest of `2^k` readings.
/// The steady-state rule compares only lowest readings, so it loses little.
#[repr(C)]
pub(crate) struct Series {
    pub length: AtomicU64,
    scales: [[[[AtomicI64; 2]; Thing::ALL.len()]; SLOTS]; SCALES],
}

impl Series {
    pub fn push(&self, reading: &Reading) {
        let index = self.length.load(Relaxed) as usize;
        for (scale, slots) in self.scales.iter().enumerate() {
            let Some(slot) = slots.get(index >> scale) else { continue };
            let is_first = index.is_multiple_of(1 << scale);
            for (lowest, &value) in slot.as_flattened().iter().zip(reading.as_flattened()) {
                if is_first || value < lowest.load(Relaxed) {
                    lowest.store(value, Relaxed);
                }
            }
        }
        self.length.store(index as u64 + 1, Relaxed);
    }

    /// The slots of the finest scale that covers the first `length` readings, and how many readings each stands for.
    pub fn slots(&self, length: usize) -> (Vec<Reading>, usize) {
        let scale = (0..SCALES).find(|scale| length <= SLOTS << scale).unwrap_or(SCALES - 1);
        let read = |slot: &[[AtomicI64; 2]; Thing::ALL.len()]| {
            slot.each_ref().map(|pair| pair.each_ref().map(|value| value.load(Relaxed)))
        };
        (
            self.scales[scale].iter().take(length.div_ceil(1 << scale)).map(read).collect(),
            1 << scale,
        )
    }
}

/// What one stack has made. Each pair is bytes and a count.
#[repr(C)]
pub(crate) struct Site {
    pub thing: AtomicU64,
    pub held: [AtomicI64; 2],
    pub peak: [AtomicI64; 2],
    /// What was still held when its context ended.
    pub abandoned: [AtomicI64; 2],
    /// How often the peak has risen, and the lengths of both series when it last did.
    pub records: AtomicU64,
    pub last_record: [AtomicU64; 2],
    /// The length of `by_call` when it last began again, after it had let go of everything.
    pub last_refill: AtomicU64,
    /// How many kernels had been launched by its first record, and by its last.
    pub launches_at_records: [AtomicI64; 2],
}

impl Site {
    /// `lengths` and `launches` are the process's so far.
    pub fn change(&self, thing: Thing, changes: [i64; 2], lengths: [u64; 2], launches: i64) {
        let is_first = self.records.load(Relaxed) == 0;
        self.thing.store(thing as u64, Relaxed);
        if !is_first && self.held[1].load(Relaxed) == 0 {
            self.last_refill.store(lengths[0], Relaxed);
        }
        let mut is_record = false;
        for ((held, peak), by) in self.held.iter().zip(&self.peak).zip(changes) {
            let level = held.fetch_add(by, Relaxed) + by;
            is_record |= peak.fetch_max(level, Relaxed) < level;
        }
        if is_record {
            self.records.fetch_add(1, Relaxed);
            self.last_record.iter().zip(lengths).for_each(|(last, now)| last.store(now, Relaxed));
            self.launches_at_records[usize::from(!is_first)].store(launches, Relaxed);
        }
    }
}

/// A place in a file that the process had loaded: the file's number, and an address in its terms.
pub(crate) type Frame = (usize, u64);

/// A fault. Stacks go by their numbers, and 0 is none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Incident {
    pub fault: Fault,
    pub is_pinned: bool,
    /// From the block's start, or the address itself if there is no block.
    pub offset: u64,
    /// Zero for a free, and for a pointer that a skipped kernel was given.
    pub bytes: u64,
    pub block_bytes: u64,
    pub caller: u32,
    pub made_by: u32,
    /// Who freed the block, or made the earlier access of a race.
    pub earlier: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Line {
    Command(String),
    Role(Role),
    /// Files and stacks are numbered in the order of their lines, from 0 and from 1.
    File(String),
    Stack {
        entry_point: String,
        frames: Vec<Frame>,
    },
    Incident(Incident),
    RanOut,
    Lacks(String),
    Skips(String),
}

const FAULTS: [Fault; 5] =
    [Fault::OutOfBounds, Fault::UseAfterFree, Fault::DoubleFree, Fault::StrayFree, Fault::Race];

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let one_line = |text: &str| text.replace('\n', " ");
        match self {
            Self::Command(command) => write!(f, "command {}", one_line(command)),
            Self::Role(role) => write!(f, "role {role:?}"),
            Self::File(path) => write!(f, "file {}", one_line(path)),
            Self::Stack { entry_point, frames } => {
                write!(f, "stack {entry_point}")?;
                frames.iter().try_for_each(|(file, address)| write!(f, " {file}:{address}"))
            }
            Self::Incident(incident) => {
                let Incident { offset, bytes, block_bytes, caller, made_by, earlier, .. } =
                    incident;
                let (fault, is_pinned) = (incident.fault as u32, u32::from(incident.is_pinned));
                write!(f, "incident {fault} {is_pinned} {offset} {bytes} {block_bytes} ")?;
                write!(f, "{caller} {made_by} {earlier}")
            }
            Self::RanOut => write!(f, "ran out"),
            Self::Lacks(name) => write!(f, "lacks {}", one_line(name)),
            Self::Skips(name) => write!(f, "skips {}", one_line(name)),
        }
    }
}

impl Line {
    pub fn parse(line: &str) -> Option<Self> {
        let (word, rest) = line.split_once(' ')?;
        let mut words = rest.split(' ');
        Some(match word {
            "command" => Self::Command(rest.into()),
            "role" => Self::Role(if rest == "Check" { Role::Check } else { Role::Worker }),
            "file" => Self::File(rest.into()),
            "stack" => {
                let frame = |text: &str| {
                    let (file, address) = text.split_once(':')?;
                    file.parse().ok().zip(address.parse().ok())
                };
                Self::Stack {
                    entry_point: words.next()?.into(),
                    frames: words.filter_map(frame).collect(),
                }
            }
            "incident" => {
                let mut next = || words.next()?.parse::<u64>().ok();
                Self::Incident(Incident {
                    fault: *FAULTS.get(next()? as usize)?,
                    is_pinned: next()? != 0,
                    offset: next()?,
                    bytes: next()?,
                    block_bytes: next()?,
                    caller: next()? as u32,
                    made_by: next()? as u32,
                    earlier: next()? as u32,
                })
            }
            "ran" => Self::RanOut,
            "lacks" => Self::Lacks(rest.into()),
            "skips" => Self::Skips(rest.into()),
            _ => return None,
        })
    }
}
