//! The Rust heap count against dhat's.
//!
//! dhat takes its own bookkeeping from the global allocator, so the two count the same work in turn.

use std::collections::BTreeMap;
use std::hint::black_box;

use leakgate::{Check, Heap, Resource};

#[global_allocator]
static HEAP: Heap<dhat::Alloc> = Heap::wrap(dhat::Alloc);

const PASSES: usize = 200;

/// Allocates, zeroes, reallocates both ways and frees. The first pass does nothing, and so gives
/// the level that the others are measured from.
fn work() -> impl FnMut(usize) {
    let (mut text, mut map) = (String::new(), BTreeMap::new());
    let mut rng = fastrand::Rng::with_seed(1);
    move |pass| {
        if pass == 0 {
            return;
        }
        text.push_str("grows by reallocating");
        map.insert(rng.u8(..64), vec![0_u8; rng.usize(1..5000)]);
        map.remove(&rng.u8(..64));
        if pass % 50 == 0 {
            text.truncate(3);
            text.shrink_to_fit();
        }
        black_box((&text, &map));
    }
}

#[leakgate::test]
fn the_count_agrees_with_dhat_to_the_byte_and_the_block() {
    let readings = Check::new().passes(PASSES).measure(work()).unwrap();
    let bytes = readings.bytes(Resource::RustHeap).unwrap();
    let blocks = readings.count(Resource::RustHeap).unwrap();
    let ours: Vec<_> =
        (0..PASSES).map(|pass| (bytes[pass] - bytes[0], blocks[pass] - blocks[0])).collect();

    let (mut theirs, mut work) = (Vec::with_capacity(PASSES), work());
    let profiler = dhat::Profiler::builder().testing().trim_backtraces(Some(4)).build();
    for pass in 0..PASSES {
        work(pass);
        let stats = dhat::HeapStats::get();
        theirs.push((stats.curr_bytes as i64, stats.curr_blocks as i64));
    }
    drop(profiler);

    assert_eq!(ours, theirs);
    assert!(ours[PASSES - 1] > (10_000, 10), "the work held too little to compare");
}
