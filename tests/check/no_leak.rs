//! `assert_no_leak`, by itself and under proptest.

use std::sync::Mutex;

use leakgate::assert_no_leak;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

static REJECTED: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[inline(never)]
fn parse(numbers: &[u32], is_fixed: bool) -> Result<u32, String> {
    match numbers.iter().find(|&&number| number >= 1000) {
        Some(number) => {
            let message = format!("{number} is too large");
            REJECTED.lock().unwrap().extend((!is_fixed).then(|| message.clone()));
            Err(message)
        }
        None => Ok(numbers.iter().sum()),
    }
}

fn search(is_fixed: bool) -> Result<(), TestError<Vec<u32>>> {
    let config =
        Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    TestRunner::new(config).run(&proptest::collection::vec(0..1100_u32, 0..8), |numbers| {
        assert_no_leak(|| parse(&numbers, is_fixed));
        Ok(())
    })
}

#[leakgate::test]
fn proptest_shrinks_a_leak_on_an_error_path() {
    search(true).unwrap();
    assert_no_leak(|| parse(&[1, 2, 3], false));
    let Err(TestError::Fail(reason, input)) = search(false) else { panic!("it passed") };
    assert_eq!(input, [1000]);
    assert!(
        reason.message().contains("growth:") && reason.message().contains("REJECTED"),
        "{reason}"
    );
}

#[leakgate::test]
fn start_up_takes_six_calls_and_a_cache_is_filled() {
    for (bound, due) in [(0, 6), (2, 6), (300, 304)] {
        let (mut calls, mut cache) = (0, Vec::new());
        assert_no_leak(|| {
            calls += 1;
            cache.extend((calls <= bound).then(|| vec![1_u8; 1 << 10]));
            // Only fast calls fill a cache before the screening hands over to the rule.
            (calls <= 6).then(|| (vec![1_u8; 8 << 20], std::thread::spawn(|| ()).join()))
        });
        assert_eq!(calls, due);
    }
}

#[leakgate::test]
#[cfg(all(target_os = "linux", not(leakgate_portable)))]
fn what_is_off_the_rust_heap_is_seen_on_linux() {
    use std::fs::File;
    use std::hint::black_box;
    use std::panic::{AssertUnwindSafe, catch_unwind};

    fn failure_of<T>(body: impl FnMut() -> T) -> String {
        *catch_unwind(AssertUnwindSafe(|| assert_no_leak(body))).unwrap_err().downcast().unwrap()
    }
    // SAFETY: each block is freed at most once.
    let malloc = |is_freed: bool| unsafe {
        let block = black_box(libc::malloc(24));
        is_freed.then(|| libc::free(block))
    };
    assert_no_leak(|| malloc(true));
    // A sanitizer has its own `malloc`.
    #[cfg(not(leakgate_sanitized))]
    assert!(failure_of(|| malloc(false)).contains("growth: the C heap grows by 24 bytes"));
    assert_no_leak(|| File::open("/dev/null"));
    let failure = failure_of(|| std::mem::forget(File::open("/dev/null")));
    assert!(failure.contains("descriptor count grows by 1"), "{failure}");
    // Under a sanitizer there is no hook on `open` to take the stack.
    assert_eq!(failure.contains("no_leak.rs"), !cfg!(leakgate_sanitized), "{failure}");
}
