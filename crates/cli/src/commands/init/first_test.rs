//! Loops that must run in constant memory.

// A test binary has one allocator. If your crate sets its own, make that `leakgate::Heap::wrap(..)`.
#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

#[leakgate::test]
fn a_step_is_steady() {
    // Set up what lasts here, and put one pass of your own loop in the closure.
    let mut batch = Vec::new();
    leakgate::assert_steady(|| {
        batch.clear();
        batch.push(String::from("a record"));
    });
}

/// A canary, which shows that a check can fail here.
#[leakgate::test]
fn a_leak_is_seen() {
    let mut kept = Vec::new();
    leakgate::assert_grows(|| kept.push(String::from("a record")));
}

/// This is cheap enough for each input. In `proptest!` or `fuzz_target!`, take `text` from there.
#[leakgate::test]
fn no_input_leaks() {
    for text in ["12", "", "twelve"] {
        leakgate::assert_no_leak(|| text.parse::<u8>().map_err(|error| error.to_string()));
    }
}
