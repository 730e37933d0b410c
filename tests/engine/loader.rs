//! The loader. Threads are waited for by handshake or by `settle`, never by time.

use std::collections::HashSet;
use std::sync::{Arc, Barrier, Mutex};
use std::thread::{self, ThreadId};

use leakgate::Check;
use leakgate::engine::{Device, Engine, Loader, LoaderOptions, Result, Tensor};

/// Each call of a loader's function. The function holds it, and so does every thread through that.
type Calls = Arc<Mutex<Vec<(usize, ThreadId)>>>;

fn workers(count: usize) -> LoaderOptions {
    LoaderOptions::default().workers(count)
}

/// A loader whose batches hold their own numbers. `before` is called ahead of each.
fn numbering(
    engine: &Engine,
    batches: usize,
    options: LoaderOptions,
    before: impl Fn(usize) -> Result<()> + Send + Sync + 'static,
) -> (Loader, Calls) {
    let calls = Calls::default();
    let (maker, log) = (engine.clone(), calls.clone());
    let loader = Loader::new(engine, batches, options, move |index| {
        log.lock().unwrap().push((index, thread::current().id()));
        before(index)?;
        Ok(vec![maker.tensor(&[index as i64], &[], Device::Cpu)?])
    });
    (loader, calls)
}

fn number(batch: Result<Vec<Tensor>>) -> Result<i64> {
    Ok(batch?[0].to_vec()?[0])
}

fn epoch(loader: &Loader) -> Result<Vec<i64>> {
    loader.iter()?.map(number).collect()
}

fn pinned_blocks(engine: &Engine) -> usize {
    engine.pinned_stats().active_requests.current
}

#[test]
fn every_epoch_gives_every_batch_in_order() -> Result<()> {
    let engine = Engine::new();
    for (threads, prefetch, batches) in [(0, 2, 9), (1, 0, 9), (3, 2, 50), (4, 4, 3), (2, 2, 0)] {
        for (pin, persistent) in [(false, false), (false, true), (true, false), (true, true)] {
            let options =
                workers(threads).prefetch(prefetch).pin_memory(pin).persistent(persistent);
            let (loader, _) = numbering(&engine, batches, options, |_| Ok(()));
            assert_eq!(epoch(&loader)?, Vec::from_iter(0..batches as i64), "{options:?}");
            let devices = loader.iter()?.map(|batch| batch.unwrap()[0].device());
            let device = if pin { Device::Pinned } else { Device::Cpu };
            assert_eq!(devices.collect::<Vec<_>>(), vec![device; batches], "{options:?}");
        }
    }
    Ok(())
}

#[test]
fn a_batch_that_is_finished_early_waits_for_its_turn() -> Result<()> {
    // One worker is held in batch 0 until the other has finished batch 1 and begun batch 2.
    let meeting = Barrier::new(2);
    let (loader, _) = numbering(&Engine::new(), 4, workers(2).pin_memory(true), move |index| {
        if index == 0 || index == 2 {
            meeting.wait();
        }
        Ok(())
    });
    assert_eq!(epoch(&loader)?, [0, 1, 2, 3]);
    Ok(())
}

#[test]
fn it_holds_exactly_the_prefetched_batches() -> Result<()> {
    const BATCHES: usize = 10;
    let engine = Engine::new();
    let options = workers(2).prefetch(3).pin_memory(true);
    let (loader, calls) = numbering(&engine, BATCHES, options, |_| Ok(()));
    let mut batches = loader.iter()?;
    for taken in 0..=BATCHES {
        engine.settle()?;
        let ahead = (BATCHES - taken).min(6);
        assert_eq!((calls.lock().unwrap().len(), pinned_blocks(&engine)), (taken + ahead, ahead));
        assert_eq!(batches.next().is_some(), taken < BATCHES);
    }
    Ok(())
}

#[test]
fn an_iterator_dropped_half_way_ends_its_threads_and_frees_its_batches() -> Result<()> {
    let engine = Engine::new();
    let (loader, calls) = numbering(&engine, 1000, workers(3).pin_memory(true), |_| Ok(()));
    let mut batches = loader.iter()?;
    assert_eq!(number(batches.nth(4).unwrap())?, 4);
    drop((loader, batches));
    assert_eq!(Arc::strong_count(&calls), 1, "a thread still holds the loader's function");
    assert!(calls.lock().unwrap().len() <= 5 + 6);
    assert_eq!(pinned_blocks(&engine), 0);
    // This would never return if an abandoned batch still counted as work.
    engine.settle()
}

#[test]
fn an_iterator_outlives_its_loader() -> Result<()> {
    for persistent in [false, true] {
        let (loader, _) =
            numbering(&Engine::new(), 20, workers(2).persistent(persistent), |_| Ok(()));
        let batches = loader.iter()?;
        drop(loader);
        assert_eq!(batches.map(number).collect::<Result<Vec<_>>>()?, Vec::from_iter(0..20));
    }
    Ok(())
}

#[test]
fn only_persistent_workers_serve_more_than_one_epoch() -> Result<()> {
    for (persistent, expected) in [(true, 1), (false, 3)] {
        let options = workers(1).persistent(persistent);
        let (loader, calls) = numbering(&Engine::new(), 2, options, |_| Ok(()));
        (0..3).try_for_each(|_| epoch(&loader).map(drop))?;
        let threads: HashSet<_> = calls.lock().unwrap().iter().map(|&(_, thread)| thread).collect();
        assert_eq!(threads.len(), expected);
        assert!(!threads.contains(&thread::current().id()));
        drop(loader);
        assert_eq!(Arc::strong_count(&calls), 1, "a thread outlives the loader");
    }
    Ok(())
}

#[test]
fn persistent_workers_keep_epochs_apart() -> Result<()> {
    let engine = Engine::new();
    let options = workers(2).pin_memory(true).persistent(true);
    let (loader, _) = numbering(&engine, 20, options, |_| Ok(()));
    assert_eq!(number(loader.iter()?.nth(2).unwrap())?, 2);
    engine.settle()?;
    assert_eq!(pinned_blocks(&engine), 0, "an idle thread holds an abandoned batch");

    let side_by_side = loader.iter()?.zip(loader.iter()?);
    let pairs = side_by_side.map(|(a, b)| Ok((number(a)?, number(b)?)));
    assert_eq!(pairs.collect::<Result<Vec<_>>>()?, Vec::from_iter((0..20).zip(0..20)));
    Ok(())
}

fn outcomes(loader: &Loader) -> Result<Vec<String>> {
    let describe = |batch| number(batch).map_or_else(|error| error.to_string(), |n| n.to_string());
    Ok(loader.iter()?.map(describe).collect())
}

#[test]
fn a_batch_that_fails_takes_its_place_and_the_epoch_goes_on() -> Result<()> {
    let engine = Engine::new();
    for options in [workers(0), workers(1), workers(2).pin_memory(true)] {
        let maker = engine.clone();
        let (loader, _) = numbering(&engine, 3, options, move |index| match index {
            1 => maker.zeros(&[1], Device::Cuda(9)).map(drop),
            _ => Ok(()),
        });
        assert_eq!(outcomes(&loader)?, ["0", "there is no device cuda:9", "2"], "{options:?}");
    }
    Ok(())
}

#[test]
fn a_worker_survives_a_panic() -> Result<()> {
    let engine = Engine::new();
    let options = workers(1).pin_memory(true).persistent(true);
    let (loader, _) = numbering(&engine, 3, options, |index| match index {
        1 => panic!("on purpose"),
        _ => Ok(()),
    });
    for _ in 0..2 {
        assert_eq!(outcomes(&loader)?, ["0", "`next`: making batch 1 panicked", "2"]);
    }
    engine.settle()
}

#[leakgate::test]
fn finished_and_abandoned_epochs_leave_nothing_behind() {
    let engine = Engine::new();
    for persistent in [false, true] {
        let maker = engine.clone();
        let options = workers(2).pin_memory(true).persistent(persistent);
        let loader =
            Loader::new(&engine, 6, options, move |_| Ok(vec![maker.ones(&[8], Device::Cpu)?]));
        // The pinned cache grows to the most batches that were ever alive at once, which depends on
        // how the threads run. Holding one whole epoch fills it now.
        drop(loader.iter().unwrap().collect::<Vec<_>>());
        Check::new().passes(512).settle(|| engine.settle().unwrap()).assert_steady(|pass| {
            loader.iter().unwrap().take(pass % 8).for_each(|batch| drop(batch.unwrap()));
        });
    }
}

#[test]
fn batches_arrive_on_the_gpu_and_any_stream_can_use_them() -> Result<()> {
    let engine = Engine::new();
    let (side, gpu) = (engine.stream(1)?, Device::Cuda(1));
    for threads in [0, 2] {
        let options = workers(threads).pin_memory(true).device(gpu);
        let (loader, _) = numbering(&engine, 20, options, |_| Ok(()));
        // Each batch is dropped while its copy is still queued, and a worker wants the block.
        let copy = |batch: Result<Vec<Tensor>>| Ok(vec![batch?[0].duplicate()?]);
        let copies: Vec<_> = side.run(|| loader.iter().map(|epoch| epoch.map(copy).collect()))?;
        assert!(copies.iter().flatten().all(|copy: &Vec<Tensor>| copy[0].device() == gpu));
        let numbers = side.run(|| copies.into_iter().map(number).collect::<Result<Vec<_>>>())?;
        assert_eq!(numbers, Vec::from_iter(0..20));
    }
    assert_eq!((engine.pinned_stats().allocations.peak, engine.device_fault()), (0, None));
    Ok(())
}

#[test]
fn the_pools_of_workers_on_a_gpu_die_with_them() -> Result<()> {
    let engine = Engine::new();
    let (loader, _) = numbering(&engine, 9, workers(2).device(Device::Cuda(0)), |_| Ok(()));
    let mut batches = loader.iter()?;
    assert_eq!(number(batches.next().unwrap())?, 0);
    engine.settle()?;
    assert_eq!(engine.memory_stats(0)?.all.allocation.current, 4);
    drop(batches);
    engine.settle()?;
    let stats = engine.memory_stats(0)?.all;
    assert_eq!((stats.active.current, stats.segment.current), (0, 0));

    let (loader, _) = numbering(&engine, 9, workers(2).device(Device::Cuda(2)), |_| Ok(()));
    assert_eq!(loader.iter().unwrap_err().to_string(), "there is no device cuda:2");
    Ok(())
}
