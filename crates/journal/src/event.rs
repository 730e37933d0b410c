//! A block, or anything else that a process holds, starts or ends.

/// What a process can hold from the GPU's driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceKind {
    Device,
    Pinned,
    Stream,
    Event,
    Context,
    MemoryPool,
    AddressReservation,
}

impl ResourceKind {
    pub const ALL: [Self; 7] = [
        Self::Device,
        Self::Pinned,
        Self::Stream,
        Self::Event,
        Self::Context,
        Self::MemoryPool,
        Self::AddressReservation,
    ];

    /// The others are counted, and have no bytes.
    pub fn is_memory(self) -> bool {
        matches!(self, Self::Device | Self::Pinned)
    }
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
    /// Made by a module that is being imported, or by the loading of a model.
    Loaded,
    Freed,
    /// Still held when its context ended.
    Abandoned,
    /// Made by the import system itself.
    Imported,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    pub site: u32,
    pub source: Source,
    pub change: Change,
    pub address: u64,
    pub bytes: u64,
    /// How many blocks like it it stands for.
    pub weight: f32,
    /// For the driver, [`crate::DriverClock::lengths`]. For the host, the first is [`microseconds`].
    pub clock: [u64; 2],
    /// How many kernels have been launched.
    pub launches: u32,
}

/// The time, on a clock that all processes share.
pub fn microseconds() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

pub(crate) const EVENT_WORDS: usize = 6;

const SOURCES: [Source; 12] = [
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
    Source::Driver(ResourceKind::MemoryPool),
    Source::Driver(ResourceKind::AddressReservation),
];
const CHANGES: [Change; 5] =
    [Change::Made, Change::Loaded, Change::Freed, Change::Abandoned, Change::Imported];

impl Event {
    pub(crate) fn to_words(self) -> [u64; EVENT_WORDS] {
        let Self { site, change, address, bytes, weight, clock, launches, .. } = self;
        let source = SOURCES.iter().position(|&it| it == self.source).unwrap_or(0) as u64;
        let what = u64::from(site) | source << 32 | (change as u64) << 40;
        [
            what,
            address,
            bytes,
            u64::from(weight.to_bits()) | u64::from(launches) << 32,
            clock[0],
            clock[1],
        ]
    }

    pub(crate) fn from_words(words: [u64; EVENT_WORDS]) -> Option<Self> {
        let [what, address, bytes, counts, calls, waits] = words;
        Some(Self {
            site: what as u32,
            source: *SOURCES.get((what >> 32) as u8 as usize)?,
            change: *CHANGES.get((what >> 40) as usize)?,
            address,
            bytes,
            weight: Some(f32::from_bits(counts as u32)).filter(|weight| weight.is_finite())?,
            clock: [calls, waits],
            launches: (counts >> 32) as u32,
        })
    }
}
