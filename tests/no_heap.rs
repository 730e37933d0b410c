//! A test binary that has not installed `Heap`.

#[test]
fn a_missing_heap_is_never_a_pass() {
    let report = leakgate::check(|| ());
    assert!(!report.is_clean());
    assert!(report.undecided().unwrap().contains("#[global_allocator]"), "{report}");
    let measured = leakgate::Check::new().measure(|_| ());
    assert!(matches!(measured, Err(leakgate::Error::NoHeap)));
}
