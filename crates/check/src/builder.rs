//! The options of a check.

use std::fmt;
use std::hint::black_box;
use std::path::PathBuf;
use std::task::Poll;
use std::time::Duration;

use leakgate_core::finding::Kind;
use leakgate_report::Report;
use leakgate_report::run_summary::{Expectation, Status};
use leakgate_track::Error;

use super::session::Session;
use super::settings::Settings;
use super::{Readings, isolation};

/// A check with options. Its body is given the pass number, from 0.
///
/// ```
/// #[global_allocator]
/// static HEAP: leakgate::Heap = leakgate::Heap::new();
///
/// let mut cache = std::collections::HashMap::new();
/// leakgate::Check::new().max_retained(1 << 20).assert_steady(|pass| {
///     cache.insert(pass % 100, vec![0_u8; 1024]);
/// });
/// ```
#[derive(Default)]
#[must_use = "a check does nothing until it is run"]
pub struct Check<'a>(Settings<'a>);

impl<'a> Check<'a> {
    /// The options of [`check`](crate::check()).
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs this many passes before the first reading. Lazy start-up needs none: it is for caches
    /// that take thousands of passes to fill, and to keep start-up out of the two limits. Each
    /// further 1,024 of them lengthen the run, lest they give a leaking `Vec` room to hide in.
    pub fn warmup(mut self, passes: usize) -> Self {
        self.0.warmup = passes;
        self
    }

    /// Judges this many passes, at least 8, in place of 4,096 to 16,384. The two times still
    /// apply. A cache must fill within the first half of them. Under 64, a leak must show in each.
    pub fn passes(mut self, passes: usize) -> Self {
        self.0.plan = self.0.plan.exactly(passes);
        self
    }

    /// Keeps going for at least this long. For memory that a timer frees, give several periods.
    pub fn min_time(mut self, time: Duration) -> Self {
        self.0.plan.min_time = time;
        self
    }

    /// Starts no new pass after this long, 60 s by default. What has grown evenly until then is
    /// growth, and fewer than 16 passes are undecided. [`Self::min_time`] comes first.
    pub fn max_time(mut self, time: Duration) -> Self {
        self.0.plan.max_time = time;
        self
    }

    /// Reports `residue` if the Rust heap, the C heap, device or pinned memory settles more than
    /// `bytes` above its level after the warm-up.
    pub fn max_retained(mut self, bytes: usize) -> Self {
        self.0.max_retained = Some(bytes);
        self
    }

    /// Reports `late-release` if the Rust heap, device or pinned memory is ever more than `bytes`
    /// above its level after the warm-up, also in the middle of a pass.
    pub fn max_peak(mut self, bytes: usize) -> Self {
        self.0.max_peak = Some(bytes);
        self
    }

    /// Calls `settle` before the first pass and after each, ahead of any reading, to wait for work in flight.
    pub fn settle(mut self, settle: impl FnMut() + 'a) -> Self {
        self.0.settle = Some(Box::new(settle));
        self
    }

    /// Holds a number of your own, such as the length of a queue, to the same rule.
    ///
    /// # Panics
    /// The check panics if a reading does not fit an `i64`.
    pub fn counter<N: TryInto<i64>>(
        mut self,
        name: &str,
        mut read: impl FnMut() -> N + 'a,
    ) -> Self {
        let owned_name = name.to_owned();
        let read = move || match read().try_into() {
            Ok(reading) => reading,
            Err(_) => panic!("a reading of the counter `{owned_name}` does not fit an i64"),
        };
        self.0.counters.push((name.to_owned(), Box::new(read)));
        self
    }

    /// Writes a page, JSON, JUnit and profiles into `folder`. With `LEAKGATE_REPORT=DIR` in the
    /// environment, every check writes them into a folder of its own in `DIR`.
    pub fn report(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.report = Some(folder.into());
        self
    }

    /// Runs `body` until it is clear whether anything grows.
    pub fn run(self, mut body: impl FnMut(usize)) -> Report {
        Session::conclude(self.run_session(&mut body))
    }

    /// [`Self::run`] for an async body. Other tasks get a turn after each pass.
    pub async fn run_async(self, mut body: impl AsyncFnMut(usize)) -> Report {
        // What it owns must be in memory for the search to find.
        let body = black_box(&mut body);
        let session = async {
            let mut session = Session::open(self.0)?;
            while let Some(pass) = session.next_pass()? {
                body(pass).await;
                yield_once().await;
            }
            Ok(session)
        };
        Session::conclude(session.await)
    }

    /// Runs `body` for as long as [`Self::run`] would, and returns the readings with no verdict.
    /// They count the whole process, and so any test that runs beside this one.
    pub fn measure(self, mut body: impl FnMut(usize)) -> Result<Readings, Error> {
        self.run_session(&mut body).map(|session| session.readings())
    }

    /// Panics with the report unless it is clean.
    #[track_caller]
    pub fn assert_steady(self, body: impl FnMut(usize)) {
        let report = self.run(body);
        assert!(report.is_clean(), "{report}");
        report
            .warnings()
            .iter()
            .for_each(|warning| isolation::warn(&format!("steady, but {warning}")));
    }

    /// Panics with the report unless it has a finding of the kind `growth`.
    #[track_caller]
    pub fn assert_grows(mut self, body: impl FnMut(usize)) {
        let expectation = Expectation::AtLeast(Kind::Growth);
        self.0.expectation = expectation;
        let report = self.run(body);
        assert!(
            expectation.status(&report) == Status::Caught,
            "expected growth, and found none\n{report}"
        );
    }

    fn run_session(self, body: &mut dyn FnMut(usize)) -> Result<Session<'a>, Error> {
        // So that it stays a function of its own, and what it owns stays in memory.
        let body = black_box(body);
        let mut session = Session::open(self.0)?;
        while let Some(pass) = session.next_pass()? {
            body(pass);
        }
        Ok(session)
    }
}

impl fmt::Debug for Check<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Check").field("warmup", &self.0.warmup).finish_non_exhaustive()
    }
}

/// Without this, a body that never waits would starve the tasks it spawned on one thread.
async fn yield_once() {
    let mut yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
