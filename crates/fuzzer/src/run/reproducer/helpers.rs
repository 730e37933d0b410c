//! The fixed parts of a reproducer.

pub(super) const RESULT: &str =
    "type Outcome<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;\n";

/// Each with the words that call for it.
const HELPERS: [(&str, &str); 7] = [
    (
        "fn run(",
        "\
/// 2 MiB is the stack that Rust gives a new thread.
fn main() -> Outcome<()> {
    std::thread::Builder::new().stack_size(2 << 20).spawn(run)?.join().unwrap()
}",
    ),
    (
        "on_thread(",
        "\
fn on_thread<T: Send>(work: impl FnOnce() -> Outcome<T> + Send) -> Outcome<T> {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}",
    ),
    (
        "assert_refused(",
        r#"fn assert_refused(work: impl FnOnce() -> Outcome<()>) {
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    assert!(!matches!(result, Ok(Ok(()))), "an invalid call was accepted");
}"#,
    ),
    (
        "assert_near(",
        r#"/// Each right value comes with the most that rounding could do to it.
#[track_caller]
fn assert_near(given: &[f64], right: &[(f64, f64)]) {
    let is_near = |(given, (value, error)): (&f64, &(f64, f64))| {
        error.is_infinite() || (given - value).abs() <= *error
    };
    let are_near = given.len() == right.len() && given.iter().zip(right).all(is_near);
    assert!(are_near, "the values are {given:?} in place of {right:?}");
}"#,
    ),
    (
        "assert_level(",
        r#"fn assert_level([_, earlier, later]: [usize; 3]) {
    assert!(later <= earlier, "the heap grows by {} bytes in 1,000 passes", later - earlier);
}"#,
    ),
    (
        "HELD.",
        "\
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

static HELD: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;
struct Counting;

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.fetch_add(layout.size(), SeqCst);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), SeqCst);
        unsafe { System.dealloc(block, layout) }
    }
}",
    ),
    (
        "assert_freed(",
        r#"use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// The addresses of blocks, each until it is freed.
static WATCHED: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; 64];

fn watch(number: usize, address: usize) {
    WATCHED[number].store(address, SeqCst);
}

#[track_caller]
fn assert_freed(number: usize) {
    assert!(WATCHED[number].load(SeqCst) == 0, "a tensor is gone, and its memory is still held");
}

#[global_allocator]
static ALLOCATOR: Watching = Watching;
struct Watching;

unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        for watched in &WATCHED {
            let _ = watched.compare_exchange(block as usize, 0, SeqCst, SeqCst);
        }
        unsafe { System.dealloc(block, layout) }
    }
}"#,
    ),
];

/// The length of `WATCHED`.
pub(super) const WATCHES_MAX: usize = 64;

/// `text` and the helpers that its code uses.
pub(super) fn added_to(text: String) -> String {
    let is_used =
        |mark: &str| text.lines().any(|line| !line.starts_with("//") && line.contains(mark));
    let used = HELPERS.iter().filter(|(mark, _)| is_used(mark));
    used.fold(text.clone(), |text, (_, helper)| format!("{text}\n{helper}\n"))
}

pub(super) fn indented(lines: Vec<String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("    {}", line.replace('\n', "\n    ")))
}

pub(super) fn block(opener: &str, body: Vec<String>) -> Vec<String> {
    [format!("{opener} {{")].into_iter().chain(indented(body)).chain(["}".into()]).collect()
}

/// Runs `pass` 3,000 times. The first thousand are for start-up.
pub(super) fn measured(pass: Vec<String>) -> Vec<String> {
    let mut stretch = block("for _ in 0..1000", pass);
    stretch.push("*bytes = HELD.load(SeqCst);".into());
    let stretches = block("for bytes in &mut held", stretch);
    [vec!["let mut held = [0; 3];".into()], stretches, vec!["assert_level(held);".into()]].concat()
}
