//! A block, or anything else that a process holds, starts or ends.

/// What a process can hold from the GPU's driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceKind {
    Device,
    Pinned,
    Stream,
    Event,
    Context,
}

impl ResourceKind {
    pub const ALL: [Self; 5] =
        [Self::Device, Self::Pinned, Self::Stream, Self::Event, Self::Context];
}

/// Who gave it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Malloc,
    Python,
    Mapped,
    Thread,
    Descriptor,
    Driver(ResourceKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Made,
    /// Made by an import, or by the loading of a model.
    Loaded,
    Freed,
    /// Still held when its context ended.
    Abandoned,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    pub site: u32,
    pub source: Source,
    pub change: Change,
    pub address: u64,
    pub bytes: u64,
    /// The mean bytes between samples when it was chosen. Zero if it was sure to be.
    pub interval: u32,
    /// For the driver: [`crate::DriverClock::lengths`], and how many kernels have been launched.
    pub clock: [u64; 2],
    pub launches: u32,
}

pub(crate) const EVENT_WORDS: usize = 6;

const SOURCES: [Source; 10] = [
    Source::Malloc,
    Source::Python,
    Source::Mapped,
    Source::Thread,
    Source::Descriptor,
    Source::Driver(ResourceKind::Device),
    Source::Driver(ResourceKind::Pinned),
    Source::Driver(ResourceKind::Stream),
    Source::Driver(ResourceKind::Event),
    Source::Driver(ResourceKind::Context),
];
const CHANGES: [Change; 4] = [Change::Made, Change::Loaded, Change::Freed, Change::Abandoned];

impl Event {
    pub(crate) fn to_words(self) -> [u64; EVENT_WORDS] {
        let Self { site, change, address, bytes, interval, clock, launches, .. } = self;
        let source = SOURCES.iter().position(|&it| it == self.source).unwrap_or(0) as u64;
        let what = u64::from(site) | source << 32 | (change as u64) << 40;
        [what, address, bytes, u64::from(interval) | u64::from(launches) << 32, clock[0], clock[1]]
    }

    pub(crate) fn from_words(words: [u64; EVENT_WORDS]) -> Option<Self> {
        let [what, address, bytes, counts, calls, waits] = words;
        Some(Self {
            site: what as u32,
            source: *SOURCES.get((what >> 32) as u8 as usize)?,
            change: *CHANGES.get((what >> 40) as usize)?,
            address,
            bytes,
            interval: counts as u32,
            clock: [calls, waits],
            launches: (counts >> 32) as u32,
        })
    }

    /// How many blocks like it it stands for: one over the chance that it had to be chosen.
    pub fn weight(&self) -> f64 {
        match self.interval {
            0 => 1.0,
            interval => -1.0 / (-(self.bytes.max(1) as f64) / f64::from(interval)).exp_m1(),
        }
    }
}
