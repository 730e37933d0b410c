use std::sync::Arc;

use leakgate_cudasim::{Gpu, StreamId};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Device, Error};

const MIB: usize = 1 << 20;

fn rig(capacity: usize) -> (Arc<Gpu>, DeviceAllocator, [StreamId; 3]) {
    let gpu = Arc::new(Gpu::new(&leakgate_cudasim::Setup::new(1, capacity, 0)));
    let streams = [(); 3].map(|()| gpu.create_stream(0).unwrap());
    (gpu.clone(), DeviceAllocator::new(gpu, 0, None), streams)
}

#[test]
fn block_and_segment_sizes_are_pytorchs() {
    for (request, block, segment, small) in [
        (1, 512, 2 * MIB, true),
        (MIB, MIB, 2 * MIB, true),
        (MIB + 1, 1_049_088, 20 * MIB, false),
        (10 * MIB, 10 * MIB, 10 * MIB, false),
        (11 * MIB, 12 * MIB, 12 * MIB, false),
    ] {
        let (_gpu, mut allocator, [stream, ..]) = rig(64 * MIB);
        let address = allocator.allocate(request, stream).unwrap();
        let stats = allocator.stats();
        let pool = if small { stats.small_pool } else { stats.large_pool };
        assert_eq!(pool, stats.all, "{request} bytes");
        assert_eq!((pool.allocated_bytes.current, pool.reserved_bytes.current), (block, segment));
        assert_eq!(pool.requested_bytes.current, request);
        allocator.free(address).unwrap();
    }
}

#[test]
fn the_best_fit_on_the_same_stream_is_reused() {
    let (_gpu, mut allocator, [stream, other, _]) = rig(64 * MIB);
    let blocks = [4096, 512, 1024, 512].map(|bytes| allocator.allocate(bytes, stream).unwrap());
    allocator.free(blocks[0]).unwrap();
    allocator.free(blocks[2]).unwrap();
    assert!(!blocks.contains(&allocator.allocate(1000, other).unwrap()));
    assert_eq!(allocator.allocate(1000, stream).unwrap(), blocks[2]);
    assert_eq!(allocator.allocate(1000, stream).unwrap(), blocks[0]);
}

#[test]
fn a_block_used_on_another_stream_waits_for_it() {
    let (gpu, mut allocator, [stream, other, _]) = rig(64 * MIB);
    let block = allocator.allocate(512, stream).unwrap();
    gpu.upload(other, block, &[1]).unwrap();
    allocator.record_stream(block, other).unwrap();
    allocator.free(block).unwrap();
    let stats = allocator.stats().all;
    assert_eq!((stats.allocated_bytes.current, stats.active_bytes.current), (0, 512));
    assert_ne!(allocator.allocate(512, stream).unwrap(), block);
    gpu.run_all();
    assert_eq!(allocator.allocate(512, stream).unwrap(), block);
}

#[test]
fn a_refusal_empties_the_cache_before_it_is_an_error() {
    let (gpu, mut allocator, [stream, other, _]) = rig(24 * MIB);
    let block = allocator.allocate(20 * MIB, stream).unwrap();
    gpu.upload(other, block, &[1]).unwrap();
    allocator.record_stream(block, other).unwrap();
    allocator.free(block).unwrap();
    allocator.allocate(22 * MIB, stream).unwrap();
    assert_eq!((allocator.stats().num_alloc_retries, allocator.stats().num_ooms), (1, 0));
    let refused = allocator.allocate(10 * MIB, stream);
    assert_eq!(refused, Err(Error::out_of_memory(Device::Cuda(0), 10 * MIB)));
    assert_eq!((allocator.stats().num_alloc_retries, allocator.stats().num_ooms), (2, 1));
}

#[test]
fn a_tie_goes_to_the_oldest_segment() {
    let (_gpu, mut allocator, [stream, ..]) = rig(64 * MIB);
    let blocks = [(); 5].map(|()| allocator.allocate(10 * MIB, stream).unwrap());
    blocks.into_iter().for_each(|block| allocator.free(block).unwrap());
    assert_eq!(blocks.map(|_| allocator.allocate(10 * MIB, stream).unwrap()), blocks);
}

#[test]
fn a_pending_free_makes_room_in_a_segment_that_is_in_use() {
    let (gpu, mut allocator, [stream, other, _]) = rig(2 * MIB);
    let [block, _kept] = [MIB; 2].map(|bytes| allocator.allocate(bytes, stream).unwrap());
    gpu.stall(other).unwrap();
    allocator.record_stream(block, other).unwrap();
    allocator.free(block).unwrap();
    assert_eq!(allocator.allocate(MIB, stream), Ok(block));
}

#[test]
fn emptying_the_cache_waits_for_the_pending_frees_and_no_more() {
    let (gpu, mut allocator, [stream, other, _]) = rig(64 * MIB);
    let [block, _kept] = [MIB; 2].map(|bytes| allocator.allocate(bytes, stream).unwrap());
    gpu.stall(other).unwrap();
    allocator.record_stream(block, other).unwrap();
    allocator.free(block).unwrap();
    gpu.stall(other).unwrap();
    allocator.empty_cache().unwrap();
    assert_eq!(allocator.stats().all.active_bytes.current, MIB);
    assert_eq!(gpu.query_stream(other), Ok(false));
}

#[test]
fn a_retired_stream_keeps_no_segment() {
    let (_gpu, mut allocator, [stream, ..]) = rig(64 * MIB);
    let [small, large] = [512, 2 * MIB].map(|bytes| allocator.allocate(bytes, stream).unwrap());
    allocator.free(large).unwrap();
    allocator.retire(stream).unwrap();
    assert_eq!(allocator.stats().all.reserved_bytes.current, 2 * MIB);
    allocator.free(small).unwrap();
    assert_eq!(allocator.stats().all.reserved_bytes.current, 0);
}

#[test]
fn pinned_blocks_are_powers_of_two_and_a_slow_stream_delays_only_its_own() {
    let (gpu, _, [slow, fast, _]) = rig(MIB);
    let mut allocator = PinnedAllocator::new(gpu.clone(), None);
    let blocks = [slow, fast].map(|stream| {
        let block = allocator.allocate(600).unwrap();
        gpu.upload(stream, block, &[1]).unwrap();
        allocator.record_stream(block, stream);
        block
    });
    blocks.into_iter().for_each(|block| allocator.free(block).unwrap());
    assert_eq!(allocator.stats().active_bytes.current, 2048);
    gpu.synchronize_stream(fast).unwrap();
    assert_eq!(allocator.allocate(1024).unwrap(), blocks[1]);
    allocator.free(blocks[1]).unwrap();
    allocator.empty_cache().unwrap();
    assert_eq!(allocator.stats().allocated_bytes.current, 1024);
}

#[derive(Clone, Debug)]
enum Action {
    Allocate { bytes: usize, stream: usize },
    Free(Index),
    UseOn { block: Index, stream: usize },
    LetStreamsRun,
    EmptyCache,
    FailNextDriverAllocation,
}

fn action() -> impl Strategy<Value = Action> {
    let bytes = prop_oneof![1..4096_usize, 1..2 * MIB, MIB..24 * MIB];
    prop_oneof![
        6 => (bytes, 0..3_usize).prop_map(|(bytes, stream)| Action::Allocate { bytes, stream }),
        5 => any::<Index>().prop_map(Action::Free),
        3 => (any::<Index>(), 0..3_usize).prop_map(|(block, stream)| Action::UseOn { block, stream }),
        1 => Just(Action::LetStreamsRun),
        1 => Just(Action::EmptyCache),
        1 => Just(Action::FailNextDriverAllocation),
    ]
}

fn assert_invariants(allocator: &DeviceAllocator, live: &[(u64, usize, StreamId)]) {
    let (stats, layout) = (allocator.stats().all, allocator.layout());
    let (allocated, active) = (stats.allocated_bytes.current, stats.active_bytes.current);
    assert!(allocated <= active && stats.requested_bytes.current <= active);
    assert!(active + stats.inactive_split_bytes.current <= stats.reserved_bytes.current);
    assert_eq!(stats.allocation.current, live.len());
    assert_eq!(layout.iter().map(|block| block.1).sum::<usize>(), stats.reserved_bytes.current);
    assert_eq!(layout.iter().filter(|block| !block.3).map(|block| block.1).sum::<usize>(), active);
    for (&(at, size, segment, free), next) in layout.iter().zip(layout.iter().skip(1)) {
        if next.2 == segment {
            assert_eq!(at + size as u64, next.0, "blocks tile their segment");
            assert!(!(free && next.3), "free neighbours are merged");
        } else {
            assert_eq!(next.0, next.2, "a segment starts with a block");
        }
    }
    for &(address, bytes, _) in live {
        assert!(layout.iter().any(|&(at, size, _, free)| at == address && size >= bytes && !free));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_statistics_balance_and_no_block_is_reused_early(actions in prop::collection::vec(action(), 1..80)) {
        let (gpu, mut allocator, streams) = rig(96 * MIB);
        let mut live = Vec::new();
        for action in actions {
            match action {
                Action::Allocate { bytes, stream } => match allocator.allocate(bytes, streams[stream]) {
                    Ok(address) => {
                        gpu.upload(streams[stream], address, &[1]).unwrap();
                        live.push((address, bytes, streams[stream]));
                    }
                    Err(error) => assert!(matches!(error, Error::OutOfMemory { .. }), "{error}"),
                },
                Action::Free(block) if !live.is_empty() => {
                    allocator.free(live.swap_remove(block.index(live.len())).0).unwrap();
                }
                Action::UseOn { block, stream } if !live.is_empty() => {
                    use crate::device::Driver;
                    // A read, into scratch memory that only this stream writes.
                    let (address, _, owner) = *block.get(&live);
                    let scratch = gpu.allocate(leakgate_cudasim::Place::Pinned, 1);
                    gpu.wait_for_stream(streams[stream], owner).unwrap();
                    scratch.into_iter().for_each(|to| gpu.copy(streams[stream], to, address, 1).unwrap());
                    allocator.record_stream(address, streams[stream]).unwrap();
                }
                Action::LetStreamsRun => gpu.run_all(),
                Action::EmptyCache => {
                    allocator.empty_cache().unwrap();
                    let stats = allocator.stats().all;
                    let in_use = stats.active_bytes.current + stats.inactive_split_bytes.current;
                    assert_eq!(in_use, stats.reserved_bytes.current);
                }
                Action::FailNextDriverAllocation => gpu.fail_allocation_after(0),
                Action::Free(_) | Action::UseOn { .. } => {}
            }
            assert_invariants(&allocator, &live);
            assert_eq!(gpu.first_fault(), None);
        }
        live.into_iter().for_each(|(address, ..)| allocator.free(address).unwrap());
        allocator.empty_cache().unwrap();
        assert_eq!(allocator.layout(), []);
    }
}
