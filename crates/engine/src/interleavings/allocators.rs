//! Blocks that are allocated on one thread and freed on another.

use std::ops::Range;
use std::sync::Arc;

use shuttle::sync::mpsc::{Receiver, channel, sync_channel};

use super::explore;
use crate::sync::thread;
use crate::{Device, Engine, Result, Tensor};

const GPU: Device = Device::Cuda(0);
const BLOCKS: usize = 3;
const SCHEDULES: usize = 400;

/// The addresses in use. The lock is `std`'s, so that the check adds no switch of threads.
#[derive(Clone, Default)]
struct InUse(Arc<std::sync::Mutex<Vec<Range<u64>>>>);

/// A tensor that no other may overlap, filled with a number of its own.
struct HeldBlock {
    tensor: Tensor,
    number: usize,
    in_use: InUse,
}

/// Two sizes, so that device blocks split and merge. The third block can reuse the first.
fn values(number: usize) -> Vec<f32> {
    vec![number as f32 + 1.0; if number.is_multiple_of(2) { 4 } else { 129 }]
}

impl InUse {
    fn allocate(&self, engine: &Engine, device: Device, number: usize) -> Result<HeldBlock> {
        let values = values(number);
        let tensor = engine.tensor(&values, &[values.len()], device)?;
        let new = tensor.data().addresses();
        let others = {
            let mut ranges = self.0.lock().unwrap();
            let others = ranges.clone();
            ranges.push(new.clone());
            others
        };
        let overlaps = |old: &Range<u64>| old.start < new.end && new.start < old.end;
        assert!(!others.iter().any(overlaps), "a block was given out twice");
        Ok(HeldBlock { tensor, number, in_use: self.clone() })
    }
}

impl Drop for HeldBlock {
    fn drop(&mut self) {
        let freed = self.tensor.data().addresses();
        self.in_use.0.lock().unwrap().retain(|range| *range != freed);
    }
}

/// Queues a copy of each block on a new stream, and lets go of the block before that has run.
fn read_on_a_stream(engine: &Engine, blocks: Receiver<Arc<HeldBlock>>) -> Result<Vec<Tensor>> {
    let stream = engine.stream(0)?;
    let (mut copies, mut last) = (Vec::new(), None);
    for block in blocks {
        let tensor = &block.tensor;
        copies.push(stream.run(|| match tensor.device() {
            // This records the stream itself.
            // SAFETY: nothing changes a block's tensor.
            Device::Pinned => unsafe { tensor.to_non_blocking(GPU) },
            _ => tensor.duplicate().and_then(|copy| tensor.record_stream(&stream).map(|()| copy)),
        })?);
        last = (block.number == BLOCKS - 1).then_some(block);
    }
    // So that the last block's free races with the drop of a stream that it has recorded.
    let freer = thread::spawn(move || drop(last));
    drop(stream);
    freer.join().unwrap();
    Ok(copies)
}

#[derive(Clone, Copy, Debug)]
struct Case {
    device: Device,
    readers: usize,
    /// Giving memory back waits for every stream, which would hide early reuse if it always ran.
    empties_cache: bool,
}

fn cases(device: Device) -> [Case; 3] {
    let case = |(readers, empties_cache)| Case { device, readers, empties_cache };
    [(1, false), (2, false), (1, true)].map(case)
}

fn share_with_readers(engine: &Engine, case: Case) -> Result<()> {
    let start_reader = |_| {
        // With no buffer, the allocations keep pace with the frees and race with them.
        let (engine, (sender, blocks)) = (engine.clone(), sync_channel(0));
        (sender, thread::spawn(move || read_on_a_stream(&engine, blocks)))
    };
    let (senders, readers): (Vec<_>, Vec<_>) = (0..case.readers).map(start_reader).unzip();
    let (in_use, stream, mut emptiers) = (InUse::default(), engine.stream(0)?, Vec::new());
    for number in 0..BLOCKS {
        let block = Arc::new(stream.run(|| in_use.allocate(engine, case.device, number))?);
        senders.iter().for_each(|sender| sender.send(block.clone()).unwrap());
        if case.empties_cache {
            let engine = engine.clone();
            emptiers.push(thread::spawn(move || engine.empty_cache()));
        }
    }
    drop((senders, stream));
    for reader in readers {
        let copies = reader.join().unwrap()?;
        let read = copies.iter().map(Tensor::to_vec::<f32>).collect::<Result<Vec<_>>>()?;
        let written: Vec<_> = (0..BLOCKS).map(values).collect();
        assert!(read == written, "a block was reused before a stream had read it");
    }
    emptiers.into_iter().try_for_each(|emptier| emptier.join().unwrap())?;
    engine.settle()?;
    assert_eq!(engine.memory_stats(0)?.all.segment.current, 0, "a dropped stream kept its pool");
    Ok(())
}

#[test]
fn device_blocks_wait_for_the_streams_of_other_threads() {
    explore(SCHEDULES, cases(GPU), share_with_readers);
}

#[test]
fn pinned_blocks_wait_for_the_streams_of_other_threads() {
    explore(SCHEDULES, cases(Device::Pinned), share_with_readers);
}

#[test]
fn threads_that_share_a_pool_free_each_others_blocks() {
    explore(SCHEDULES, [GPU, Device::Pinned], |engine, device| {
        let in_use = InUse::default();
        let ((to_second, from_first), (to_first, from_second)) = (channel(), channel());
        let ends = [(0, to_second, from_second), (BLOCKS, to_first, from_first)];
        let traders = ends.map(|(first, sender, receiver)| {
            let (engine, in_use) = (engine.clone(), in_use.clone());
            thread::spawn(move || -> Result<()> {
                for number in first..first + BLOCKS {
                    sender.send(in_use.allocate(&engine, device, number)?).unwrap();
                    let block = receiver.recv().unwrap();
                    assert_eq!(block.tensor.to_vec::<f32>()?, values(block.number));
                }
                engine.empty_cache()
            })
        });
        engine.empty_cache()?;
        traders.into_iter().try_for_each(|trader| trader.join().unwrap())
    });
}
