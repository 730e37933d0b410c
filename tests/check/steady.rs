//! Loops that look like leaks and are not. `ci/soak` runs these thousands of times.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet, VecDeque};
use std::hint::black_box;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use leakgate::{Check, assert_steady};

/// Seeded, so that a failure can be replayed. `ci/soak` gives each run another seed.
fn rng() -> Rng {
    Rng::with_seed(std::env::var("LEAKGATE_SEED").map_or(0, |seed| seed.parse().unwrap()))
}

#[leakgate::test]
fn lazy_start_up() {
    static TABLES: [OnceLock<Vec<u8>>; 3] = [const { OnceLock::new() }; 3];
    let mut rng = rng();
    let (first_uses, bytes) = ([0, rng.usize(1..16), rng.usize(16..600)], rng.usize(1..2 << 20));
    Check::new().assert_steady(|pass| {
        for (table, first_use) in TABLES.iter().zip(first_uses) {
            if pass >= first_use {
                black_box(table.get_or_init(|| vec![1; bytes]));
            }
        }
    });
}

#[leakgate::test]
fn a_bounded_cache_that_takes_1000_passes_to_fill() {
    let mut rng = rng();
    let (mut cache, mut oldest_first) = (HashMap::new(), VecDeque::new());
    assert_steady(|| {
        let key = rng.u64(..);
        cache.insert(key, vec![0_u8; rng.usize(1..200)]);
        oldest_first.push_back(key);
        if cache.len() > 1000 {
            cache.remove(&oldest_first.pop_front().unwrap());
        }
    });
}

#[leakgate::test]
fn a_batch_that_is_flushed() {
    let (mut batch, size) = (Vec::new(), rng().usize(2..2000));
    assert_steady(|| {
        batch.push(black_box(String::from("a record")));
        if batch.len() == size {
            batch = Vec::new();
        }
    });
}

#[leakgate::test]
fn buffers_of_random_size() {
    let (mut rng, mut recent) = (rng(), VecDeque::new());
    assert_steady(|| {
        recent.push_back(black_box(Vec::<u8>::with_capacity(rng.usize(1..1 << 20))));
        if recent.len() > 3 {
            recent.pop_front();
        }
    });
}

#[leakgate::test]
fn a_buffer_kept_at_the_largest_size_seen() {
    let (mut rng, mut buffer) = (rng(), Vec::<u8>::new());
    assert_steady(|| black_box(&mut buffer).reserve_exact(rng.usize(1..1 << 20)));
}

#[leakgate::test]
fn memory_freed_on_another_thread() {
    let ((outbox, inbox), mut rng) = (mpsc::channel(), rng());
    thread::spawn(move || inbox.iter().for_each(drop));
    assert_steady(|| outbox.send(vec![0_u8; rng.usize(1..2000)]).unwrap());
}

#[leakgate::test]
fn a_thread_pool() {
    let (jobs, inbox) = mpsc::sync_channel::<Box<dyn FnOnce() + Send>>(16);
    let (inbox, mut rng) = (Arc::new(Mutex::new(inbox)), rng());
    Check::new().assert_steady(|pass| {
        if pass < 8 {
            let inbox = inbox.clone();
            let next_job = move || inbox.lock().unwrap().recv().ok();
            thread::spawn(move || std::iter::from_fn(next_job).for_each(|job| job()));
        }
        let size = rng.usize(1..10_000);
        jobs.send(Box::new(move || drop(black_box(vec![0_u8; size])))).unwrap();
    });
}

#[leakgate::test]
fn a_body_that_prints() {
    let mut rng = rng();
    Check::new().assert_steady(|pass| println!("pass {pass:width$}", width = rng.usize(..80)));
}

fn exponential(rng: &mut Rng, mean: f64) -> usize {
    (-mean * (1.0 - rng.f64()).ln()) as usize
}

#[leakgate::test]
fn a_ring_buffer_of_up_to_3000() {
    let (mut ring, size) = (VecDeque::new(), rng().usize(1..3000));
    assert_steady(|| {
        ring.push_front(black_box(Box::new([0_u8; 100])));
        ring.truncate(size);
    });
}

#[leakgate::test]
fn a_ring_buffer_of_1000_that_the_warm_up_fills_over_16_passes() {
    let (mut rng, mut ring) = (rng(), VecDeque::new());
    Check::new().warmup(1100).passes(16).assert_steady(|_| {
        ring.push_front(vec![0_u8; rng.usize(1..5000)]);
        ring.truncate(1000);
    });
}

#[leakgate::test]
fn a_cache_of_up_to_2000_random_keys() {
    let (mut rng, mut cache) = (rng(), HashMap::new());
    let keys = rng.usize(8..2000);
    assert_steady(|| _ = cache.entry(rng.usize(..keys)).or_insert_with(|| vec![0_u8; 100]));
}

#[leakgate::test]
fn a_cache_of_up_to_100_random_keys_over_512_passes() {
    let (mut rng, mut cache) = (rng(), BTreeMap::new());
    let keys = rng.usize(8..100);
    let check = Check::new().passes(512);
    check.assert_steady(|_| _ = cache.entry(rng.usize(..keys)).or_insert_with(|| vec![0_u8; 100]));
}

#[leakgate::test]
fn a_table_of_1000_random_keys_whose_values_are_replaced() {
    let (mut rng, mut latest) = (rng(), BTreeMap::new());
    assert_steady(|| _ = latest.insert(rng.usize(..1000), vec![0_u8; rng.usize(1..500)]));
}

#[leakgate::test]
fn a_cache_of_20_000_entries() {
    let (mut rng, mut cache) = (rng(), HashMap::new());
    Check::new().assert_steady(|pass| {
        cache.entry(pass % 20_000).or_insert_with(|| vec![0_u8; rng.usize(1..100)]);
    });
}

#[leakgate::test]
fn a_set_that_is_cleared_at_up_to_2000_entries() {
    let (mut rng, mut seen) = (rng(), HashSet::new());
    let most = rng.usize(10..2000);
    assert_steady(|| {
        seen.insert(rng.u64(..).to_string());
        if seen.len() >= most {
            seen.clear();
        }
    });
}

#[leakgate::test]
fn eight_high_water_buffers_with_sizes_that_have_no_bound() {
    let (mut rng, mut buffers) = (rng(), vec![Vec::<u8>::new(); 8]);
    Check::new().passes(2048).assert_steady(|_| {
        buffers
            .iter_mut()
            .for_each(|it| black_box(it).reserve_exact(exponential(&mut rng, 4096.0)));
    });
}

#[leakgate::test]
fn a_high_water_buffer_over_16_passes() {
    let (mut rng, mut buffer) = (rng(), Vec::<u8>::new());
    let check = Check::new().passes(16);
    check.assert_steady(|_| black_box(&mut buffer).reserve_exact(rng.usize(1..1 << 20)));
}

#[leakgate::test]
fn a_pool_that_grows_to_the_most_buffers_ever_needed() {
    let (mut rng, mut pool) = (rng(), Vec::new());
    Check::new().passes(512).assert_steady(|_| {
        let needed = rng.usize(1..64);
        pool.resize_with(needed.max(pool.len()), || vec![0_u8; 1000]);
    });
}

fn sessions(check: Check, mean_life: f64) {
    let (mut rng, mut open) = (rng(), BinaryHeap::new());
    check.assert_steady(|pass| {
        open.push((Reverse(pass + exponential(&mut rng, mean_life)), vec![0_u8; 200]));
        while open.peek().is_some_and(|(end, _)| end.0 <= pass) {
            open.pop();
        }
    });
}

#[leakgate::test]
fn sessions_that_live_for_500_passes_on_average() {
    sessions(Check::new(), 500.0);
}

#[leakgate::test]
fn sessions_that_live_for_30_of_512_passes_on_average() {
    sessions(Check::new().passes(512), 30.0);
}

#[leakgate::test]
fn a_reservoir_sample_of_200() {
    let (mut rng, mut sample) = (rng(), Vec::new());
    Check::new().passes(2048).assert_steady(|pass| match rng.usize(..=pass) {
        _ if pass < 200 => sample.push(Box::new(pass)),
        place if place < 200 => sample[place] = black_box(Box::new(pass)),
        _ => {}
    });
}

#[leakgate::test]
fn a_block_that_is_lost_once() {
    let when = rng().usize(..64);
    let lose = |pass| _ = (pass == when).then(|| black_box(vec![0_u8; 100_000]).leak());
    Check::new().passes(64).assert_steady(lose);
}

#[leakgate::test]
fn threads_that_are_joined() {
    let mut rng = rng();
    Check::new().passes(64).assert_steady(|_| {
        thread::scope(|scope| {
            (0..rng.usize(1..5)).for_each(|_| _ = scope.spawn(|| vec![0_u8; 99]))
        });
    });
}

#[leakgate::test]
fn tasks_on_a_tokio_runtime_of_four_threads() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build().unwrap();
    let mut rng = rng();
    Check::new().passes(512).assert_steady(|_| {
        let sizes = (0..rng.usize(1..16)).map(|_| rng.usize(1..5000));
        let tasks =
            Vec::from_iter(sizes.map(|size| runtime.spawn(async move { vec![0_u8; size] })));
        tasks.into_iter().for_each(|task| drop(runtime.block_on(task)));
    });
}

#[leakgate::test]
fn slow_a_buffer_that_a_timer_drains() {
    let buffer = Arc::new(Mutex::new(Vec::new()));
    let (drained, period) = (buffer.clone(), Duration::from_millis(rng().u64(200..=500)));
    thread::spawn(move || {
        loop {
            thread::sleep(period);
            *drained.lock().unwrap() = Vec::new();
        }
    });
    let check = Check::new().min_time(Duration::from_secs(3));
    check.assert_steady(|pass| buffer.lock().unwrap().push(Box::new(pass)));
}

#[leakgate::test]
#[ignore = "takes a minute; `ci/soak` runs it"]
fn slow_a_level_body_that_takes_a_second_a_pass() {
    let (mut rng, mut latest) = (rng(), Vec::new());
    let report = leakgate::check(|| {
        latest = black_box(vec![0_u8; rng.usize(1..2000)]);
        thread::sleep(Duration::from_secs(1));
    });
    assert!(report.is_clean() && report.passes() <= 60, "{report}");
}
