//! A check that is cheap enough for each input of a property test or a fuzzer.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::sync::Mutex;
use std::time::Duration;

use leakgate_core::steady::{Screened, ScreeningPlan};
use leakgate_probe::driver_event::Role;
use leakgate_probe::lock;
use leakgate_probe::private::untracked;
use leakgate_report::Report;
use leakgate_track::{Error, Screen, attach_to_driver_library};

use super::{Check, isolation};

/// The fingerprints of what the full rule has found in this process.
static CONFIRMED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Enough to tell that an input has a leak which is confirmed or known already.
const BRIEF_PASSES: usize = 256;
const BRIEF_TIME: Duration = Duration::from_secs(10);

/// Panics with a report if `body`, which must do the same each time, keeps memory.
///
/// A body that keeps nothing after its first two calls is called six times. So this suits each
/// input of `proptest!` or `fuzz_target!`. Any other body goes on to [`check`](crate::check()).
///
/// ```
/// #[global_allocator]
/// static HEAP: leakgate::Heap = leakgate::Heap::new();
///
/// for text in ["12", "", "twelve"] {
///     leakgate::assert_no_leak(|| text.parse::<u8>().map_err(|error| error.to_string()));
/// }
/// ```
#[track_caller]
pub fn assert_no_leak<T>(mut body: impl FnMut() -> T) {
    let mut call = || drop(black_box(body()));
    let Some(report) = report_on(black_box(&mut call)) else { return };
    assert!(report.is_clean(), "{report}");
    report.warnings().iter().for_each(|it| isolation::warn(&format!("steady, but {it}")));
}

/// `None` if a screening clears it.
fn report_on(body: &mut dyn FnMut()) -> Option<Report> {
    // A leak is being shrunk, so a suspect is likelier to have it than to fill a cache.
    let is_shrinking = !lock(&CONFIRMED).is_empty();
    let patience = if is_shrinking { Duration::ZERO } else { ScreeningPlan::FULL.patience };
    if let Ok(Screened::Clean) = screen(body, ScreeningPlan { patience, ..ScreeningPlan::FULL }) {
        return None;
    }
    let is_confirmed = |report: &Report| {
        let mut findings = report.findings().iter();
        findings.len() > 0 && findings.all(|it| lock(&CONFIRMED).contains(&it.fingerprint))
    };
    // One line makes both checks, so that their stacks and fingerprints agree.
    let brief = is_shrinking.then(|| Check::new().passes(BRIEF_PASSES).max_time(BRIEF_TIME));
    for (check, is_full) in brief.map(|it| (it, false)).into_iter().chain([(Check::new(), true)]) {
        let report = check.run(|_| body());
        if is_full {
            let fingerprints = report.findings().iter().map(|it| it.fingerprint.clone());
            untracked(|| lock(&CONFIRMED).extend(fingerprints));
        }
        if is_full || is_confirmed(&report) {
            return Some(report);
        }
    }
    unreachable!("the last check is the full one")
}

fn screen(body: &mut dyn FnMut(), plan: ScreeningPlan) -> Result<Screened, Error> {
    attach_to_driver_library(Role::Check);
    let mut screen = Screen::start(plan, true)?;
    loop {
        body();
        if let Some(screened) = screen.end_call(&[])? {
            return Ok(screened);
        }
    }
}
