//! A parser that keeps each record it rejects. `ORACLE=0` leaves it to LeakSanitizer, and `FIXED=1` mends it.
#![no_main]

use std::env;
use std::sync::{LazyLock, Mutex};

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

static REJECTED: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
static IS_FIXED: LazyLock<bool> = LazyLock::new(|| env::var_os("FIXED").is_some());
static HAS_ORACLE: LazyLock<bool> = LazyLock::new(|| env::var_os("ORACLE") != Some("0".into()));

/// A record is `R`, a length and as many bytes.
fn parse(input: &[u8]) -> Option<Vec<u8>> {
    let [b'R', length, rest @ ..] = input else { return None };
    let record = rest.get(..usize::from(*length));
    if record.is_none() && !*IS_FIXED {
        REJECTED.lock().unwrap().push(input.to_vec());
    }
    record.map(<[u8]>::to_vec)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if *HAS_ORACLE {
        leakgate::assert_no_leak(|| parse(input));
    } else {
        parse(input);
    }
});
