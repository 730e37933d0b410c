//! The loader and the allocators under many schedules of their threads. `ci/interleavings` runs
//! these. Shuttle fails a schedule in which every thread waits, so each test also finds deadlocks.

mod allocators;
mod shutdown;

use std::fmt::Debug;
use std::sync::Arc;

use shuttle::rand::{RngCore, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner};

use crate::{Engine, EngineOptions, Result};

/// `SHUTTLE_RANDOM_SEED` overrides it.
const SEED: u64 = 1;
/// PCT aims at bugs that need up to this many steps to happen in a certain order.
const DEPTH: usize = 3;

/// Runs each case under `schedules` schedules, each with a new engine that must end up empty.
///
/// Half switch threads at random. Half are PCT's, which let one thread get far ahead of another.
fn explore<Case: Copy + Debug + Send + Sync + 'static>(
    schedules: usize,
    cases: impl IntoIterator<Item = Case>,
    scenario: fn(&Engine, Case) -> Result<()>,
) {
    let mut explored = 0;
    for case in cases {
        // A failure's output then ends with its case.
        println!("{case:?}");
        let run = move || {
            let options = EngineOptions::default().devices(1).seed(thread_rng().next_u64());
            let engine = Engine::with_options(&options);
            scenario(&engine, case).unwrap();
            assert_empty(&engine).unwrap();
        };
        let random = RandomScheduler::new_from_seed(SEED, schedules / 2);
        explored += Runner::new(random, Config::new()).run(run);
        let pct = PctScheduler::new_from_seed(SEED, DEPTH, schedules / 2);
        explored += Runner::new(pct, Config::new()).run(run);
    }
    assert!(explored > 0, "there were no cases");
    println!("{explored} schedules");
}

/// Each storage, stream and loader has one handle. Reading this lets no other thread run, so it
/// shows what is alive at the very moment that a drop or a wait returns.
fn other_handles(engine: &Engine) -> usize {
    Arc::strong_count(&engine.0) - 1
}

fn assert_empty(engine: &Engine) -> Result<()> {
    assert_eq!(other_handles(engine), 0, "a tensor, a stream or a thread is left");
    // This never returns if a batch still counts as unfinished.
    engine.settle()?;
    let (device, pinned) = (engine.memory_stats(0)?.all, engine.pinned_stats());
    let in_use = [
        device.allocation,
        device.allocated_bytes,
        device.active,
        device.active_bytes,
        device.requested_bytes,
        device.inactive_split,
        device.inactive_split_bytes,
        pinned.active_requests,
        pinned.active_bytes,
    ];
    assert_eq!(in_use.map(|stat| stat.current), [0; 9], "blocks are still in use");

    engine.empty_cache()?;
    let (device, pinned) = (engine.memory_stats(0)?.all, engine.pinned_stats());
    let cached =
        [device.segment, device.reserved_bytes, pinned.allocations, pinned.allocated_bytes];
    assert_eq!(cached.map(|stat| stat.current), [0; 4], "memory is still reserved");
    assert_eq!(engine.device_fault(), None);
    Ok(())
}
