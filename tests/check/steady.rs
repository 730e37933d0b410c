//! Loops that look like leaks and are not. `ci/soak` runs these thousands of times.

use std::collections::{HashMap, VecDeque};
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
