//! Checks a closure: counters, steady-state rule, report.

mod builder;
pub mod conclusion;
mod interference;
pub mod isolation;
mod no_leak;
mod readings;
pub mod session;
pub mod settings;
mod settled;
mod watchdog;

pub use builder::Check;
use leakgate_report::Report;
pub use no_leak::assert_no_leak;
pub use readings::Readings;

/// Runs `body` until it is clear whether anything grows. [`Check`] has the options.
///
/// ```
/// #[global_allocator]
/// static HEAP: leakgate::Heap = leakgate::Heap::new();
///
/// let mut log = Vec::new();
/// let report = leakgate::check(|| log.push(String::from("step")));
/// assert_eq!(report.findings()[0].kind, leakgate::Kind::Growth);
/// ```
pub fn check(mut body: impl FnMut()) -> Report {
    let body = apart(&mut body);
    Check::new().run(|_| body())
}

/// [`check`] for an async body, on any runtime. The future is not `Send`: await it, and do not spawn it.
pub async fn check_async(mut body: impl AsyncFnMut()) -> Report {
    Check::new().run_async(async |_| body().await).await
}

/// Panics with the report unless `body` runs in constant memory.
#[track_caller]
pub fn assert_steady(mut body: impl FnMut()) {
    let body = apart(&mut body);
    Check::new().assert_steady(|_| body());
}

/// Panics unless `body` grows. Use it as a canary, to show that a check can fail.
#[track_caller]
pub fn assert_grows(mut body: impl FnMut()) {
    let body = apart(&mut body);
    Check::new().assert_grows(|_| body());
}

/// Keeps the optimiser from merging the body into our code, where a report could not name it.
fn apart(body: &mut dyn FnMut()) -> &mut dyn FnMut() {
    std::hint::black_box(body)
}
