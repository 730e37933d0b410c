//! Reads the counters of the process.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io};

use leakgate_core::finding::Resource;
use leakgate_core::unwatched::Unwatched;
use leakgate_probe::driver_event::IS_ATTACHED;
use leakgate_probe::{self as probe, PoolStatistics, private};

use crate::c_heap::{self, CHeap};
use crate::driver_library::driver_bytes;
use crate::{InterpreterCounts, heap, os, record, thread_counters};

/// Why nothing could be counted.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// [`Heap`](crate::Heap) is not the global allocator.
    NoHeap,
    /// The system would not say what the process holds.
    Process(io::Error),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoHeap => f.write_str(
                "`leakgate::Heap` is not the global allocator, so nothing was counted; add \
                 `#[global_allocator] static HEAP: leakgate::Heap = leakgate::Heap::new();` \
                 to this test binary",
            ),
            Self::Process(cause) => write!(f, "cannot read the counters of the process: {cause}"),
        }
    }
}

impl std::error::Error for Error {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Bytes,
    /// Blocks, threads, descriptors, or whatever a user counts.
    Count,
}

#[derive(Clone, Debug)]
pub struct Counter {
    pub resource: Resource,
    pub unit: Unit,
    /// The smallest rise that means anything. Zero for an exact counter.
    pub resolution: i64,
}

/// More than glibc's caches can hide in a thread, and than start-up maps a little at a time.
pub(crate) const COARSE_RESOLUTION: i64 = 256 << 10;

/// A child's heap grows and shrinks by whole arenas, which take 1 MiB in Python.
const CHILD_RESOLUTION: i64 = 4 << 20;
const SANITIZED: bool = cfg!(leakgate_sanitized);

#[derive(Clone)]
pub struct Counters {
    c_heap: Option<CHeap>,
    process: Arc<io::Result<os::Process>>,
    /// As of the latest pass. With them, Python objects are counted in place of the Rust heap.
    pub(crate) interpreter: Option<InterpreterCounts>,
    is_screening: bool,
    /// NVIDIA's driver is in the process, with memory of its own that is not the subject's.
    is_beside_driver: bool,
    /// The threads that are the harness's.
    pub own_threads: i64,
}

/// What comes with a reading of the system's counters.
#[derive(Default)]
pub(crate) struct SystemReading {
    pub resident_bytes: Option<i64>,
    pub free_in_malloc: i64,
    pub children: Vec<u32>,
}

pub(crate) fn check_heap() -> Result<(), Error> {
    let before = thread_counters::total(thread_counters::Field::BlocksAllocated);
    drop(black_box(Box::new(0_u8)));
    let is_counted = thread_counters::total(thread_counters::Field::BlocksAllocated) != before;
    is_counted.then_some(()).ok_or(Error::NoHeap)
}

impl Counters {
    /// Must be called where allocations are counted.
    pub fn open() -> Result<Self, Error> {
        check_heap()?;
        let process = private::untracked(|| Arc::new(os::Process::open()));
        Ok(Self {
            c_heap: CHeap::open(),
            process,
            interpreter: None,
            is_screening: false,
            is_beside_driver: false,
            own_threads: 0,
        })
    }

    /// For a subject that announces what it takes from a real driver, and has no C heap of its own.
    pub fn beside_driver(self) -> Self {
        Self { c_heap: None, is_beside_driver: true, ..self }
    }

    /// Only the counters that are exact and need no system call. The C heap is slow to read, and is
    /// among them only for an interpreter, whose tensors lie there.
    pub fn for_screening(&self) -> Self {
        let process = Arc::new(Err(io::Error::other("this is a screening")));
        Self { process, is_screening: true, is_beside_driver: false, ..self.clone() }
    }

    /// These counters together with an interpreter's, if the code under test runs in one.
    pub fn with_interpreter(&self, interpreter: Option<InterpreterCounts>) -> Self {
        Self { interpreter, ..self.clone() }
    }

    pub fn readings(&self) -> Result<Vec<i64>, Error> {
        let mut readings = Vec::with_capacity(16);
        self.read(|_, _, reading| readings.push(reading))?;
        Ok(readings)
    }

    /// Gives each counter's reading to `take`, always in the same order.
    pub(crate) fn read(&self, mut take: impl FnMut(Resource, Unit, i64)) -> Result<(), Error> {
        self.read_cheap_counters(&mut take);
        self.read_system(take).map(drop)
    }

    /// The counters that are kept as memory comes and goes, which cost next to nothing to read.
    pub(crate) fn read_cheap_counters(&self, mut take: impl FnMut(Resource, Unit, i64)) {
        let mut memory = |resource: Resource, (bytes, blocks): (i64, i64)| {
            take(resource.clone(), Unit::Bytes, bytes);
            take(resource, Unit::Count, blocks);
        };
        let counts = self.interpreter;
        let (device_pool, pinned_pool) = counts.map_or((None, None), |it| (it.device, it.pinned));
        let (streams, events) = probe::with_pool_statistics(|statistics| {
            let PoolStatistics { device, pinned, streams, events } = statistics;
            for (resource, ranges, told) in [
                (Resource::Device, device.used(), device_pool.map(|pool| pool.used)),
                (Resource::DeviceReserved, &device.reserved, device_pool.map(|pool| pool.reserved)),
                (Resource::Pinned, pinned.used(), pinned_pool.map(|pool| pool.used)),
                (Resource::PinnedReserved, &pinned.reserved, pinned_pool.map(|pool| pool.reserved)),
            ] {
                // The driver's count of reserved memory overrides the pool's.
                let is_reserve =
                    matches!(resource, Resource::DeviceReserved | Resource::PinnedReserved);
                let told = told.filter(|_| !(is_reserve && IS_ATTACHED.load(Relaxed)));
                memory(resource, told.unwrap_or((ranges.bytes as i64, ranges.count() as i64)));
            }
            (*streams, *events)
        });
        match counts {
            None => memory(Resource::RustHeap, thread_counters::live()),
            Some(counts) => {
                counts
                    .storages
                    .into_iter()
                    .for_each(|storages| memory(Resource::Storages, storages));
                take(Resource::PythonObjects, Unit::Count, counts.objects);
            }
        }
        take(Resource::Streams, Unit::Count, streams);
        take(Resource::Events, Unit::Count, events);
    }

    /// The counters that `malloc` and the kernel work out when they are asked.
    pub(crate) fn read_system(
        &self,
        mut take: impl FnMut(Resource, Unit, i64),
    ) -> Result<SystemReading, Error> {
        let (mut mapped_by_malloc, mut rest) = (0, SystemReading::default());
        let reads_c_heap = !self.is_screening || self.interpreter.is_some();
        if let Some((bytes, malloc)) =
            self.c_heap.as_ref().filter(|_| reads_c_heap).and_then(CHeap::read)
        {
            take(Resource::CHeap, Unit::Bytes, bytes);
            (mapped_by_malloc, rest.free_in_malloc) = (malloc.mapped, malloc.free);
        }
        if let Ok(process) = &*self.process {
            let usage = process.usage().map_err(Error::Process)?;
            let others = mapped_by_malloc + private::MAPPED_BYTES.load(Relaxed);
            if let Some(drivers) = driver_bytes().filter(|_| !(self.is_beside_driver || SANITIZED))
            {
                take(Resource::Mapped, Unit::Bytes, usage.mapped_bytes - others - drivers);
            }
            take(Resource::Threads, Unit::Count, usage.threads - self.own_threads);
            take(Resource::Descriptors, Unit::Count, usage.descriptors);
            rest.resident_bytes = Some(usage.resident_bytes);
            if let Some(children) = os::descendants() {
                take(Resource::Processes, Unit::Count, children.len() as i64);
                take(
                    Resource::ChildMemory,
                    Unit::Bytes,
                    children.iter().copied().map(os::data_bytes).sum(),
                );
                rest.children = children;
            }
        }
        Ok(rest)
    }

    /// Each counter with its present reading.
    pub fn snapshot(&self) -> Result<Vec<(Counter, i64)>, Error> {
        let mut counters = Vec::new();
        self.read(|resource, unit, reading| {
            let resolution = match resource {
                Resource::CHeap if self.c_heap.as_ref().is_some_and(CHeap::is_exact) => 0,
                Resource::CHeap | Resource::Mapped => COARSE_RESOLUTION,
                Resource::ChildMemory => CHILD_RESOLUTION,
                _ => 0,
            };
            counters.push((Counter { resource, unit, resolution }, reading));
        })?;
        Ok(counters)
    }

    /// What these counters do not see, in words.
    pub fn unwatched(&self) -> Vec<Unwatched> {
        let (mut unwatched, counts) = (Vec::new(), self.interpreter);
        match &self.c_heap {
            _ if self.is_beside_driver => unwatched.push(Unwatched::HostMemoryBesideDriver),
            _ if record::is_intercepting() => {}
            None => {
                unwatched.push("the C heap (it takes glibc's own `malloc`, 2.33 or later)".into())
            }
            Some(c_heap) if !c_heap.is_exact() => {
                let way = match counts {
                    Some(_) => format!("with {}={} set", c_heap::TUNABLES, c_heap::NO_THREAD_CACHE),
                    None => "under `#[leakgate::test]` with `Heap::new()`".into(),
                };
                unwatched.push(format!("C heap growth under 256 KiB (it is exact {way})").into());
            }
            Some(_) => {}
        }
        if SANITIZED {
            unwatched.push("mapped memory, where the sanitizer keeps what was freed".into());
        } else if driver_bytes().is_none() && !self.is_beside_driver {
            unwatched.push("mapped memory, which the driver uses too".into());
        }
        if let Err(cause) = &*self.process {
            unwatched.push(format!("mapped memory, threads and descriptors ({cause})").into());
        }
        if self.process.is_ok() && os::descendants().is_none() {
            unwatched.push("child processes, which this kernel does not list".into());
        }
        for library in os::loaded_gpu_libraries() {
            let advice = match library {
                "libcuda" if self.is_beside_driver || IS_ATTACHED.load(Relaxed) => continue,
                "libcuda" if counts.is_some_and(|counts| counts.device.is_some()) => continue,
                "libcuda" => " (it is under `leakgate exec --driver cuda`)",
                _ => "",
            };
            unwatched.push(Unwatched::InUse(format!(
                "device memory from `{library}`, which is loaded but not counted{advice}"
            )));
        }
        unwatched
    }

    /// Starts following the highest level of each kind of memory.
    pub fn reset_peaks(&self) {
        heap::reset_peak();
        if self.interpreter.is_some() {
            record::peak::follow(record::is_intercepting());
        }
        probe::with_pool_statistics(|statistics| {
            statistics.device.peak = statistics.device.used().bytes;
            statistics.pinned.peak = statistics.pinned.used().bytes;
        });
    }

    /// How far `resource` has been above `start`, its level at [`Self::reset_peaks`].
    pub fn peak_rise(&self, resource: &Resource, start: i64) -> Option<i64> {
        let counts = self.interpreter.unwrap_or_default();
        match resource {
            Resource::RustHeap => Some(heap::peak_rise()),
            Resource::CHeap => record::peak::rise(),
            Resource::Device if let Some(pool) = counts.device => Some(pool.peak - start),
            Resource::Pinned if let Some(pool) = counts.pinned => Some(pool.peak - start),
            Resource::Device => Some(
                probe::with_pool_statistics(|statistics| statistics.device.peak as i64) - start,
            ),
            Resource::Pinned => Some(
                probe::with_pool_statistics(|statistics| statistics.pinned.peak as i64) - start,
            ),
            _ => None,
        }
    }
}

/// The threads that are running. Unlike a pass's reading, this leaves out those that are exiting.
pub fn running_threads() -> usize {
    private::untracked(os::running_threads).unwrap_or_else(thread_counters::allocating_threads)
}

pub fn heap_bytes() -> i64 {
    thread_counters::live().0
}

/// The Rust heap, device memory and pinned memory together. It is cheaper than a reading.
pub fn bytes_in_use() -> i64 {
    let pooled = probe::with_pool_statistics(|statistics| {
        statistics.device.in_use.bytes + statistics.pinned.in_use.bytes
    });
    heap_bytes() + pooled as i64
}

pub fn main_thread_allocations() -> u64 {
    thread_counters::main_thread_allocations()
}
