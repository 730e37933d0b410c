//! Follows the blocks of the C heap, to say which line of an interpreter's program made them.
//!
//! It is on only to explain a finding or to follow a peak.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, Once};

use leakgate_probe::lock;
use leakgate_probe::private::untracked;
use rustc_hash::FxHashMap;

use super::os::{self, MallocListener};

/// Enough to get past our own frames, `operator new` and an allocator.
const FRAMES: usize = 16;

type Callers = [usize; FRAMES];

struct MallocBlock {
    bytes: usize,
    site: u32,
    pass: u32,
    /// Unwinding is slow, so only some passes have them.
    callers: Option<Box<Callers>>,
}

static BLOCKS: Mutex<Option<FxHashMap<usize, MallocBlock>>> = Mutex::new(None);
static FOLLOWS_BLOCKS: AtomicBool = AtomicBool::new(false);
static SITE: AtomicU32 = AtomicU32::new(0);
static PASS: AtomicU32 = AtomicU32::new(0);

static FOLLOWS_PEAK: AtomicBool = AtomicBool::new(false);
static RISE: AtomicI64 = AtomicI64::new(0);
static PEAK_RISE: AtomicI64 = AtomicI64::new(0);

thread_local! {
    /// Unwinding may allocate.
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
}

fn with_blocks<T>(work: impl FnOnce(&mut FxHashMap<usize, MallocBlock>) -> T) -> Option<T> {
    if !FOLLOWS_BLOCKS.load(Relaxed) || IS_BUSY.replace(true) {
        return None;
    }
    let locked = || work(lock(&BLOCKS).get_or_insert_default());
    let result = untracked(locked);
    IS_BUSY.set(false);
    Some(result)
}

static LISTENER: MallocListener = MallocListener {
    starts: |address, bytes| {
        PEAK_RISE.fetch_max(RISE.fetch_add(bytes as i64, Relaxed) + bytes as i64, Relaxed);
        if !FOLLOWS_BLOCKS.load(Relaxed) || IS_BUSY.replace(true) {
            return;
        }
        let (site, pass) = (SITE.load(Relaxed), PASS.load(Relaxed));
        // Outside our lock, since unwinding may take the loader's.
        let callers = pass.is_power_of_two().then(|| {
            let mut callers = untracked(|| Box::new([0; FRAMES]));
            let mut places = callers.iter_mut();
            os::walk_stack(&mut |caller, _| places.next().map(|place| *place = caller).is_some());
            callers
        });
        IS_BUSY.set(false);
        let block = MallocBlock { bytes, site, pass, callers };
        with_blocks(|blocks| blocks.insert(address, block));
    },
    ends: |address, bytes| {
        RISE.fetch_sub(bytes as i64, Relaxed);
        with_blocks(|blocks| blocks.remove(&address));
    },
};

pub fn follow_blocks() {
    /// There the lock may be held for good.
    extern "C" fn stop_in_child() {
        FOLLOWS_BLOCKS.store(false, Relaxed);
    }
    static AT_FORK: Once = Once::new();
    // SAFETY: the handler only writes an atomic.
    AT_FORK.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(stop_in_child)) });
    FOLLOWS_BLOCKS.store(true, Relaxed);
    forget_blocks();
    os::intercept_malloc(Some(&LISTENER));
}

pub(super) fn follow_peak() {
    RISE.store(0, Relaxed);
    PEAK_RISE.store(0, Relaxed);
    FOLLOWS_PEAK.store(os::intercept_malloc(Some(&LISTENER)), Relaxed);
}

pub(super) fn peak_rise() -> Option<i64> {
    FOLLOWS_PEAK.load(Relaxed).then(|| PEAK_RISE.load(Relaxed))
}

pub fn stop() {
    forget_blocks();
    if FOLLOWS_PEAK.swap(false, Relaxed) | FOLLOWS_BLOCKS.swap(false, Relaxed) {
        os::intercept_malloc(None);
    }
}

/// Blocks are attributed to this place of the program, until the next call.
pub fn set_site(site: u32) {
    SITE.store(site, Relaxed);
}

/// So many passes are over.
pub fn set_pass(passes: u32) {
    PASS.store(passes, Relaxed);
}

pub(super) fn forget_blocks() {
    set_pass(0);
    with_blocks(|blocks| *blocks = FxHashMap::default());
}

/// What one site leaves behind in each pass.
pub struct Survivors {
    pub site: u32,
    pub bytes: f64,
    pub blocks: f64,
    /// The calls that made the most of it, the innermost first: each file, with the function if known.
    pub callers: Vec<(String, Option<String>)>,
}

/// The largest first. They are from the middle half of the passes, since the first fill caches and
/// the last are still in use.
pub fn survivors() -> Vec<Survivors> {
    let passes = PASS.swap(0, Relaxed);
    let window = passes / 4..passes - passes / 4;
    let mut sites = FxHashMap::<u32, FxHashMap<Option<Callers>, (usize, usize)>>::default();
    with_blocks(|blocks| {
        for block in blocks.values().filter(|block| window.contains(&block.pass)) {
            let sums = sites
                .entry(block.site)
                .or_default()
                .entry(block.callers.as_deref().copied())
                .or_default();
            *sums = (sums.0 + block.bytes, sums.1 + 1);
        }
    });
    let summed = sites.into_iter().filter_map(|(site, stacks)| {
        let rate = |of: fn(&(usize, usize)) -> usize| {
            stacks.values().map(of).sum::<usize>() as f64 / window.len() as f64
        };
        let (largest, _) =
            stacks.iter().max_by_key(|&(callers, sums)| (callers.is_some(), sums, callers))?;
        let callers =
            largest.iter().flatten().filter_map(|&caller| os::exported_symbol(caller)).collect();
        Some(Survivors { site, bytes: rate(|it| it.0), blocks: rate(|it| it.1), callers })
    });
    let mut all: Vec<_> = summed.collect();
    all.sort_by(|a, b| b.bytes.total_cmp(&a.bytes).then(a.site.cmp(&b.site)));
    all
}
