//! Replays the traces that `subjects/torch/cuda/traces.py` has run on PyTorch's own allocator.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{env, fs};

use leakgate_cudasim::{Gpu, Setup};

use super::DeviceAllocator;
use crate::Error;
use crate::planted::Bug;

fn numbers(text: &str) -> Vec<usize> {
    text.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

/// In the order of `figures` in `traces.py`.
fn figures(allocator: &DeviceAllocator, needless_refusals: usize) -> Vec<usize> {
    let stats = allocator.stats();
    let pools = [stats.small_pool, stats.large_pool].into_iter().flat_map(|pool| {
        [pool.allocated_bytes, pool.reserved_bytes, pool.active_bytes, pool.inactive_split_bytes]
    });
    let counts = [stats.num_alloc_retries as usize, stats.num_ooms as usize + needless_refusals];
    pools.map(|stat| stat.current).chain(counts).collect()
}

/// Describes the first step after which our figures are not PyTorch's.
fn first_difference(trace: &str, planted: Option<Bug>) -> Option<String> {
    let mut lines = trace.lines();
    let heading = numbers(lines.next().unwrap().strip_prefix("trace").unwrap());
    let [seed, capacity, streams] = heading[..] else { panic!("no heading: {heading:?}") };
    let gpu = Arc::new(Gpu::new(&Setup::new(1, capacity, 0)));
    let streams: Vec<_> = (0..streams).map(|_| gpu.create_stream(0).unwrap()).collect();
    let mut allocator = DeviceAllocator::new(gpu.clone(), 0, planted);
    let (mut blocks, mut needless_refusals) = (BTreeMap::new(), 0);
    lines.enumerate().find_map(|(index, line)| {
        let (step, theirs) = line.split_once(" = ").unwrap();
        let (verb, operands) = step.split_once(' ').unwrap_or((step, ""));
        let mut ask = |bytes, stream: usize| match allocator.allocate(bytes, streams[stream]) {
            Ok(address) => _ = blocks.insert(index, address),
            Err(error) => assert!(matches!(error, Error::OutOfMemory { .. }), "{error}"),
        };
        match (verb, &numbers(operands)[..]) {
            ("allocate", &[bytes, stream]) => ask(bytes, stream),
            ("refuse_twice", &[bytes, stream]) => (0..2).for_each(|_| ask(bytes, stream)),
            // The one difference that is meant. PyTorch does not search its pools again once it has
            // waited for the pending frees, and refuses what it has room for. Ours gets one try.
            ("refuse_then_allocate", &[bytes, stream]) => {
                ask(bytes, stream);
                needless_refusals += 1;
            }
            ("free", [block]) => allocator.free(blocks.remove(block).unwrap()).unwrap(),
            ("record", &[block, stream]) => {
                allocator.record_stream(blocks[&block], streams[stream]).unwrap();
            }
            ("work", &[stream]) => gpu.note_work(streams[stream], &[], 0..0).unwrap(),
            ("synchronize", &[stream]) => gpu.synchronize_stream(streams[stream]).unwrap(),
            ("empty_cache", []) => allocator.empty_cache().unwrap(),
            _ => panic!("no such step: {step}"),
        }
        let (ours, theirs) = (figures(&allocator, needless_refusals), numbers(theirs));
        (ours != theirs)
            .then(|| format!("seed {seed}, step {index}, `{step}`: {ours:?}, not {theirs:?}"))
    })
}

#[test]
#[ignore = "needs PyTorch's traces, which ci/torch-cuda makes"]
fn the_allocator_agrees_with_pytorchs_at_every_step() {
    let path = env::var_os("LEAKGATE_TORCH_TRACES").expect("LEAKGATE_TORCH_TRACES names the file");
    let text = fs::read_to_string(path).unwrap();
    let traces: Vec<_> = text.split_terminator("\n\n").collect();
    let [sound, faulty] = [None, Some(Bug::OomSkipsPendingBlocks)].map(|planted| {
        Vec::from_iter(traces.iter().filter_map(|trace| first_difference(trace, planted)))
    });
    let counts = (traces.len(), sound.len(), faulty.len());
    println!("of {} traces {} differ, and {} with a planted bug", counts.0, counts.1, counts.2);
    assert!(sound.is_empty(), "{:#?}", &sound[..sound.len().min(10)]);
    assert!(!faulty.is_empty(), "the traces do not tell a faulty allocator from PyTorch's");
}
