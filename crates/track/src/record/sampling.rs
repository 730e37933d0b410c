//! Tracks a sample of the heap's blocks, for a process that runs too long to track them all.
//!
//! As in jemalloc's profiler, a block is chosen when a countdown of allocated bytes runs out, and each
//! countdown is drawn from an exponential distribution. Its mean, the interval, follows the load.

use std::cell::Cell;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{
    AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize,
};

use leakgate_probe::private::{is_untracked, untracked};

use super::{AllocationSite, IS_INTERCEPTING, fork};
use crate::os;

const INTERVAL_MIN: u32 = 1 << 10;
const INTERVAL_MAX: u32 = 32 << 10;
/// Each time that a tick has had this many more samples, the interval is raised.
const SAMPLES_PER_TICK: u32 = 64;
/// Past this many samples in a tick, the sizes that give the most are thinned out, down to one in eight.
/// A leak of any other size is still seen as early.
const SAMPLES_PER_TICK_MAX: u32 = 192;
const SAMPLES_OF_A_COMMON_SIZE: u32 = 8;
const HALVINGS_MAX: u8 = 3;
/// A size is not thinned for so many ticks after it had more live samples than ever, since it may be leaking.
const TICKS_AFTER_A_PEAK: u8 = 64;
const THINNED_BYTES_MAX: usize = 1 << 20;
/// With each so many live samples the least interval doubles, so that a leak barely enlarges the table.
const LIVE_PER_DOUBLING: usize = 16_384;

/// A tracked block, mapping, thread or descriptor that starts or ends.
#[derive(Clone, Copy)]
pub struct Change {
    pub site: &'static AllocationSite,
    pub start: usize,
    pub bytes: usize,
    /// How many blocks like it it stands for: one over the chance that it had to be chosen.
    pub weight: f32,
    pub is_new: bool,
}

pub struct Observer {
    /// Somebody else advances it, every few milliseconds.
    pub tick: &'static AtomicU32,
    /// Each thread calls it at its first allocation of a tick, before the allocator is entered.
    pub on_tick: fn(),
    pub on_change: fn(Change),
}

#[derive(Clone, Copy)]
pub(super) enum Choice {
    /// With [`Change::weight`].
    Tracked(f32),
    Skipped,
}

/// Threads find theirs by their stack pointer, since reading a thread-local can call `malloc`. Two that
/// share one disturb only the randomness.
#[repr(align(64))]
struct Countdown {
    bytes_left: AtomicUsize,
    tick: AtomicU32,
    interval: AtomicU32,
    random: AtomicU64,
    /// An allocator is at work, and its own calls of `malloc` and `mmap` are not the program's.
    is_in_allocator: AtomicBool,
}

/// The block sizes that have one hash.
struct SizeClass {
    samples_in_tick: AtomicU32,
    /// How often the chance of its blocks is halved.
    halvings: AtomicU8,
    live_samples: AtomicI32,
    /// The most live samples at the start of a tick.
    peak: AtomicI32,
    unthinned_ticks_left: AtomicU8,
}

static OBSERVER: OnceLock<Observer> = OnceLock::new();
/// Null unless the process is being sampled.
static TICK: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::null_mut());
static COUNTDOWNS: [Countdown; 1024] = [const { Countdown::new() }; 1024];
static SMALL_OBJECTS: Countdown = Countdown::new();
static INTERVAL: AtomicU32 = AtomicU32::new(INTERVAL_MAX);
static LATEST_TICK: AtomicU32 = AtomicU32::new(0);
static SAMPLES_IN_TICK: AtomicU32 = AtomicU32::new(0);
static SIZES: [SizeClass; 256] = [const { SizeClass::new() }; 256];
static LIVE: AtomicUsize = AtomicUsize::new(0);
/// How many live samples hash to each place. It keeps nearly all frees away from the table.
static FILTER: [AtomicU8; 1 << 19] = [const { AtomicU8::new(0) }; 1 << 19];

thread_local! {
    static CHOICE: Cell<Choice> = const { Cell::new(Choice::Tracked(1.0)) };
}

/// Once in a process.
pub fn start(observer: Observer) {
    fork::register_handlers();
    TICK.store(ptr::from_ref(OBSERVER.get_or_init(|| observer).tick).cast_mut(), Relaxed);
    IS_INTERCEPTING.store(true, Relaxed);
}

/// For good. The hooks then only pass each call on.
pub fn stop() {
    TICK.store(ptr::null_mut(), Relaxed);
    IS_INTERCEPTING.store(false, Relaxed);
}

#[inline(always)]
pub fn is_on() -> bool {
    !TICK.load(Relaxed).is_null()
}

pub(super) fn go_on_in_child() {
    os::forget_entering_threads();
    // Writing to each would copy all their pages.
    let stale = COUNTDOWNS.iter().filter(|it| it.is_in_allocator.load(Relaxed));
    stale.for_each(|it| it.is_in_allocator.store(false, Relaxed));
}

pub(super) fn choice() -> Choice {
    CHOICE.get()
}

#[inline(always)]
fn filter(start: usize) -> &'static AtomicU8 {
    &FILTER[((start >> 4) + (start >> 23)) % FILTER.len()]
}

/// False if no tracked block starts there.
#[inline(always)]
pub(crate) fn may_be_tracked(start: usize) -> bool {
    filter(start).load(Relaxed) != 0
}

#[inline]
pub(super) fn notify(change: Change) {
    let Some(observer) = OBSERVER.get() else { return };
    if change.site.space.heap().is_some() {
        let by = if change.is_new { 1 } else { -1 };
        LIVE.fetch_add(by as usize, Relaxed);
        SizeClass::of(change.bytes).live_samples.fetch_add(by.into(), Relaxed);
        // A count that has reached its limit stays there.
        let counted = |count| (count != u8::MAX).then(|| u8::wrapping_add_signed(count, by));
        _ = filter(change.start).try_update(Relaxed, Relaxed, counted);
    }
    (observer.on_change)(change);
}

/// Calls `tracked` if the new block is chosen, or if `resized`, the block that it replaces, may have
/// been. Otherwise it calls `plain`.
#[inline(always)]
pub(crate) fn allocate(
    bytes: usize,
    resized: Option<usize>,
    plain: impl FnOnce() -> usize,
    tracked: impl FnOnce() -> usize,
) -> usize {
    let countdown = Countdown::here();
    // SAFETY: it is null, or the observer's.
    let Some(tick) = (unsafe { TICK.load(Relaxed).as_ref() }) else { return plain() };
    if !resized.is_some_and(may_be_tracked) {
        if countdown.is_in_allocator.load(Relaxed) {
            return plain();
        }
        if countdown.counts_down(bytes, tick) {
            return countdown.in_allocator(plain);
        }
    }
    countdown.choose_and_call(bytes, tick.load(Relaxed), plain, tracked)
}

/// Says whether a small object of Python's own allocator can be passed over. That allocator calls no
/// other for it, and the GIL lets all threads share one countdown, so this is all that it takes.
#[inline(always)]
pub(crate) fn skips_small_object(bytes: usize) -> bool {
    // SAFETY: it is null, or the observer's.
    let Some(tick) = (unsafe { TICK.load(Relaxed).as_ref() }) else { return true };
    SMALL_OBJECTS.counts_down(bytes, tick)
}

/// For one that cannot.
pub(crate) fn choose_small_object(
    bytes: usize,
    plain: impl FnOnce() -> usize,
    tracked: impl FnOnce() -> usize,
) -> usize {
    let tick = OBSERVER.get().map_or(0, |observer| observer.tick.load(Relaxed));
    SMALL_OBJECTS.choose_and_call(bytes, tick, plain, tracked)
}

/// Runs a call of an allocator that is of no interest.
#[inline(always)]
pub fn in_allocator(call: impl FnOnce() -> usize) -> usize {
    Countdown::here().in_allocator(call)
}

pub fn is_in_allocator() -> bool {
    Countdown::here().is_in_allocator.load(Relaxed)
}

/// Lowers the interval after quiet ticks, and thins out the common sizes after busy ones.
fn follow_load(ticks: u32) {
    let all = SAMPLES_IN_TICK.swap(0, Relaxed) / ticks;
    if all < SAMPLES_PER_TICK / 4 {
        INTERVAL.store((INTERVAL.load(Relaxed) / 2).max(INTERVAL_MIN), Relaxed);
    }
    SIZES.iter().for_each(|class| class.follow_load(all, ticks));
}

impl SizeClass {
    const fn new() -> Self {
        Self {
            samples_in_tick: AtomicU32::new(0),
            halvings: AtomicU8::new(0),
            live_samples: AtomicI32::new(0),
            peak: AtomicI32::new(0),
            unthinned_ticks_left: AtomicU8::new(0),
        }
    }

    fn of(bytes: usize) -> &'static Self {
        &SIZES[mixed(bytes as u64) as usize % SIZES.len()]
    }

    /// `all` is the samples of every size in a tick.
    fn follow_load(&self, all: u32, ticks: u32) {
        let (own, before) =
            (self.samples_in_tick.load(Relaxed) / ticks, self.halvings.load(Relaxed));
        self.samples_in_tick.store(0, Relaxed);
        let live = self.live_samples.load(Relaxed);
        if live > self.peak.load(Relaxed) {
            self.peak.store(live, Relaxed);
            self.unthinned_ticks_left.store(TICKS_AFTER_A_PEAK, Relaxed);
        }
        if let Some(left) = self.unthinned_ticks_left.load(Relaxed).checked_sub(1) {
            self.unthinned_ticks_left.store(left, Relaxed);
            self.halvings.store(0, Relaxed);
        } else if all > SAMPLES_PER_TICK_MAX && own > SAMPLES_OF_A_COMMON_SIZE {
            self.halvings.store(HALVINGS_MAX.min(before + 1), Relaxed);
        } else if all < SAMPLES_PER_TICK_MAX / 3 || own < SAMPLES_OF_A_COMMON_SIZE / 4 {
            self.halvings.store(before.saturating_sub(1), Relaxed);
        }
    }
}

/// The output function of SplitMix64.
fn mixed(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

fn interval() -> u32 {
    let doublings = (LIVE.load(Relaxed) / LIVE_PER_DOUBLING).min(20);
    INTERVAL.load(Relaxed).max(INTERVAL_MIN << doublings)
}

impl Countdown {
    const fn new() -> Self {
        Self {
            bytes_left: AtomicUsize::new(0),
            tick: AtomicU32::new(0),
            interval: AtomicU32::new(0),
            random: AtomicU64::new(0),
            is_in_allocator: AtomicBool::new(false),
        }
    }

    #[inline(always)]
    fn here() -> &'static Self {
        let local = std::mem::MaybeUninit::<u8>::uninit();
        let mebibyte = local.as_ptr() as u64 >> 20;
        &COUNTDOWNS[(mebibyte.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54) as usize]
    }

    /// False, with nothing counted, if it would run out or a tick has begun.
    #[inline(always)]
    fn counts_down(&self, bytes: usize, tick: &AtomicU32) -> bool {
        let (left, has_run_out) = self.bytes_left.load(Relaxed).overflowing_sub(bytes);
        let goes_on = !has_run_out && self.tick.load(Relaxed) == tick.load(Relaxed);
        if goes_on {
            self.bytes_left.store(left, Relaxed);
        }
        goes_on
    }

    #[inline(always)]
    fn in_allocator(&self, call: impl FnOnce() -> usize) -> usize {
        self.is_in_allocator.store(true, Relaxed);
        let result = call();
        self.is_in_allocator.store(false, Relaxed);
        result
    }

    #[cold]
    #[inline(never)]
    fn choose_and_call(
        &self,
        bytes: usize,
        tick: u32,
        plain: impl FnOnce() -> usize,
        tracked: impl FnOnce() -> usize,
    ) -> usize {
        if !os::has_thread_locals() {
            return plain();
        }
        let is_own = is_untracked() || self.is_in_allocator.load(Relaxed) || !fork::is_safe();
        if is_own {
            // What is left of it is known to be small, which would favour the next block.
            self.restart();
        }
        let choice = if is_own { Choice::Skipped } else { self.choose(bytes, tick) };
        let outer = CHOICE.replace(choice);
        let result = tracked();
        CHOICE.set(outer);
        result
    }

    fn choose(&self, bytes: usize, tick: u32) -> Choice {
        if self.tick.swap(tick, Relaxed) != tick {
            let ticks = tick.wrapping_sub(LATEST_TICK.swap(tick, Relaxed));
            if ticks > 0 {
                follow_load(ticks);
            }
            let observer = OBSERVER.get().expect("sampling is on");
            os::keeping_errno(|| untracked(observer.on_tick));
            self.restart();
        }
        if let Some(left) = self.bytes_left.load(Relaxed).checked_sub(bytes) {
            self.bytes_left.store(left, Relaxed);
            return Choice::Skipped;
        }
        let chance = -(-(bytes.max(1) as f32) / self.interval.load(Relaxed) as f32).exp_m1();
        self.restart();
        let class = SizeClass::of(bytes);
        let one_in = if bytes < THINNED_BYTES_MAX { 1 << class.halvings.load(Relaxed) } else { 1 };
        if !self.random().is_multiple_of(one_in) {
            return Choice::Skipped;
        }
        class.samples_in_tick.fetch_add(1, Relaxed);
        if (SAMPLES_IN_TICK.fetch_add(1, Relaxed) + 1).is_multiple_of(SAMPLES_PER_TICK) {
            INTERVAL.store((INTERVAL.load(Relaxed) * 4).min(INTERVAL_MAX), Relaxed);
        }
        Choice::Tracked(one_in as f32 / chance)
    }

    fn random(&self) -> u64 {
        mixed(self.random.fetch_add(0x9e37_79b9_7f4a_7c15, Relaxed) ^ ptr::from_ref(self) as u64)
    }

    fn restart(&self) {
        let (uniform, interval) = (((self.random() >> 32) + 1) as f64 / 2_f64.powi(32), interval());
        self.interval.store(interval, Relaxed);
        self.bytes_left.store((-uniform.ln() * f64::from(interval)) as usize, Relaxed);
    }
}
