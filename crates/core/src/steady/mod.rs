//! The steady-state rule: readings in, verdict out. `docs/rule.md` gives the reasons.

mod floor;
mod history;
mod schedule;
mod screening;
mod site;
#[cfg(test)]
mod tests;
mod trend;
mod whole_run;
mod window;

pub use floor::Floor;
pub use history::History;
pub use schedule::{Plan, Schedule, Stop};
pub use screening::{Screened, Screening, ScreeningPlan};
pub use site::{SiteFloors, SiteTrend, Survivors};
pub use trend::{Quantity, Trend};
pub use whole_run::{Climb, WholeRun};
pub use window::{SiteRun, Window};

/// The fewest passes that get a verdict.
pub const PASSES_MIN: usize = 8;
/// The fewest passes that get one when time runs out.
pub const SLOW_PASSES_MIN: usize = 16;
/// In a shorter run, a cache of a few random keys looks like a leak on some of the passes.
const LONG_RUN: usize = 64;

/// A number of passes that would settle what a run of `passes` has left undecided.
pub fn passes_to_decide(passes: usize) -> usize {
    if passes < PASSES_MIN { SLOW_PASSES_MIN } else { LONG_RUN.max(4 * passes) }
}
