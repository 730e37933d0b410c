//! The state that an engine's tensors share: the driver, the allocators and the streams.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use leakgate_cudasim::{Gpu, Setup, StreamId};

use super::alloc::{DeviceAllocator, PinnedAllocator};
use super::device::{Card, Cuda, Driver, PlanCache};
use super::loader::Activity;
use super::parallel::Watchdog;
use super::planted::Bug;
use super::sync::Mutex;
use super::{Device, Error, MemoryStats, PinnedStats, Result, lock};

const NO_FAILURE: usize = usize::MAX;

/// A cheap handle to an engine. Tensors of different engines cannot be combined.
#[derive(Clone)]
pub struct Engine(pub(super) Arc<Runtime>);

/// How an engine is set up.
#[derive(Clone, Debug)]
pub struct EngineOptions {
    devices: usize,
    capacity: usize,
    seed: u64,
    planted: Option<Bug>,
    cards: Option<&'static [Card]>,
}

impl Default for EngineOptions {
    fn default() -> Self {
        let capacity = usize::try_from(16_u64 << 30).unwrap_or(usize::MAX);
        Self { devices: 2, capacity, seed: 0, planted: None, cards: None }
    }
}

impl EngineOptions {
    /// How many devices are simulated. Two by default.
    pub fn devices(self, devices: usize) -> Self {
        Self { devices, ..self }
    }

    /// The bytes that each device has. 16 GiB by default.
    pub fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// Decides the random numbers, and the order in which unordered streams run.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    #[doc(hidden)]
    pub fn plant(self, planted: Option<Bug>) -> Self {
        Self { planted, ..self }
    }

    #[doc(hidden)]
    pub fn on_cards(self, cards: &'static [Card]) -> Self {
        Self { cards: Some(cards), devices: cards.len(), ..self }
    }
}

pub(super) struct Runtime {
    pub driver: Arc<dyn Driver>,
    pub gpus: Vec<GpuState>,
    pub pinned: Mutex<PinnedAllocator>,
    pub plans: PlanCache,
    pub activity: Arc<Activity>,
    pub watchdog: Watchdog,
    pub planted: Option<Bug>,
    /// The planted owner of the loader threads' streams.
    pub thread_streams: Mutex<Vec<StreamId>>,
    random: AtomicU64,
    storages_before_failure: AtomicUsize,
}

pub(super) struct GpuState {
    pub allocator: Mutex<DeviceAllocator>,
    pub default_stream: StreamId,
    /// Collectives run here, beside the work of the default stream.
    pub side_stream: StreamId,
}

impl Engine {
    /// An engine with two simulated devices of 16 GiB.
    pub fn new() -> Self {
        Self::with_options(&EngineOptions::default())
    }

    /// An engine that is set up as `options` say.
    pub fn with_options(options: &EngineOptions) -> Self {
        Self::try_with_options(options).expect("the simulator has each device")
    }

    /// Only a real driver can fail.
    #[doc(hidden)]
    pub fn try_with_options(options: &EngineOptions) -> Result<Self> {
        let setup = Setup::new(options.devices, options.capacity, options.seed);
        let driver: Arc<dyn Driver> = match options.cards {
            Some(cards) => Arc::new(Cuda::new(cards, setup)),
            #[cfg(leakgate_shuttle)]
            None => Arc::new(Mutex::new(Gpu::new(&setup))),
            #[cfg(not(leakgate_shuttle))]
            None => Arc::new(Gpu::new(&setup)),
        };
        let stream = |device| driver.create_stream(device).map_err(Error::driver);
        let gpu = |device| {
            Ok(GpuState {
                allocator: Mutex::new(DeviceAllocator::new(
                    driver.clone(),
                    device,
                    options.planted,
                )),
                default_stream: stream(device)?,
                side_stream: stream(device)?,
            })
        };
        Ok(Self(Arc::new(Runtime {
            gpus: (0..options.devices).map(gpu).collect::<Result<_>>()?,
            pinned: Mutex::new(PinnedAllocator::new(driver.clone(), options.planted)),
            plans: PlanCache::new(options.planted),
            activity: Arc::default(),
            planted: options.planted,
            watchdog: Watchdog::new(driver.clone(), options.planted),
            thread_streams: Mutex::default(),
            random: AtomicU64::new(options.seed),
            storages_before_failure: AtomicUsize::new(NO_FAILURE),
            driver,
        })))
    }

    /// How many GPUs there are.
    pub fn device_count(&self) -> usize {
        self.0.gpus.len()
    }

    /// Waits for the work on every stream.
    pub fn synchronize(&self) -> Result<()> {
        self.0.driver.synchronize_all().map_err(Error::driver)
    }

    /// Waits until loader threads and streams are idle, and completes the frees that waited for
    /// them. Unlike [`Self::synchronize`] it orders nothing between streams.
    pub fn settle(&self) -> Result<()> {
        self.wait_for_threads();
        self.0.driver.let_streams_run().map_err(Error::driver)?;
        self.0.watchdog.check(Instant::now())?;
        self.0.gpus.iter().try_for_each(|gpu| lock(&gpu.allocator).poll())?;
        lock(&self.0.pinned).poll()
    }

    #[doc(hidden)]
    pub fn wait_for_threads(&self) {
        self.0.activity.wait_until_idle();
    }

    /// Gives the driver back all device and pinned memory that is cached and not in use.
    pub fn empty_cache(&self) -> Result<()> {
        self.0.gpus.iter().try_for_each(|gpu| lock(&gpu.allocator).empty_cache())?;
        lock(&self.0.pinned).empty_cache()
    }

    /// The statistics of the caching allocator of GPU number `device`.
    pub fn memory_stats(&self, device: usize) -> Result<MemoryStats> {
        Ok(lock(&self.gpu(device)?.allocator).stats())
    }

    /// The statistics of the pinned allocator.
    pub fn pinned_stats(&self) -> PinnedStats {
        lock(&self.0.pinned).stats()
    }

    /// The first misuse that the simulated GPU has seen, such as a race between streams.
    pub fn device_fault(&self) -> Option<String> {
        self.0.driver.first_fault().map(|fault| fault.to_string())
    }

    /// Makes one new storage fail, on any device, after `successes` more have not. `None` disarms.
    #[doc(hidden)]
    pub fn fail_allocation(&self, successes: Option<usize>) {
        self.0.storages_before_failure.store(successes.unwrap_or(NO_FAILURE), Relaxed);
    }

    /// Makes each GPU's capacity what is reserved on it now, plus `spare`. `None` restores it.
    #[doc(hidden)]
    pub fn limit_memory(&self, spare: Option<usize>) {
        self.0.driver.limit_memory(spare);
    }

    /// Takes a block of the first GPU and gives it back, as a storage does.
    #[doc(hidden)]
    pub fn cycle_block(&self, bytes: usize) -> Result<()> {
        let gpu = self.gpu(0)?;
        let address = lock(&gpu.allocator).allocate(bytes, gpu.default_stream)?;
        lock(&gpu.allocator).free(address)
    }

    /// Counts a storage that is about to be made, and refuses the one that is to fail.
    pub(super) fn admit_storage(&self, device: Device, bytes: usize) -> Result<()> {
        // Counting down from zero wraps round to `NO_FAILURE`, so it fails only once.
        let count_down = |left: usize| (left != NO_FAILURE).then(|| left.wrapping_sub(1));
        match self.0.storages_before_failure.try_update(Relaxed, Relaxed, count_down) {
            Ok(0) => Err(Error::out_of_memory(device, bytes)),
            _ => Ok(()),
        }
    }

    pub(super) fn gpu(&self, device: usize) -> Result<&GpuState> {
        self.0.gpus.get(device).ok_or(Error::NoDevice { device: Device::Cuda(device) })
    }

    pub(super) fn has(&self, bug: Bug) -> bool {
        self.0.planted == Some(bug)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The next output of SplitMix64.
    pub(super) fn next_seed(&self) -> u64 {
        const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
        let bits = self.0.random.fetch_add(STEP, Relaxed).wrapping_add(STEP);
        let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    }
}

impl Default for Engine {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("devices", &self.device_count()).finish_non_exhaustive()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // A drop has nobody to tell if the driver has failed.
        for gpu in &self.gpus {
            let _ = lock(&gpu.allocator).empty_cache();
            let _ = self.driver.destroy_stream(gpu.default_stream);
            let _ = self.driver.destroy_stream(gpu.side_stream);
        }
        for &stream in lock(&self.thread_streams).iter() {
            let _ = self.driver.destroy_stream(stream);
        }
        let _ = lock(&self.pinned).empty_cache();
    }
}
