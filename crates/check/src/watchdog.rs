//! Speaks up for a check that cannot: one whose body hangs, or ends the process.

use std::fs::File;
use std::io::{self, Write};
use std::process;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Barrier};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use leakgate_core::finding::{Code, printable};
use leakgate_core::steady::Plan;
use leakgate_probe::private::untracked;
use leakgate_report::diagnostic::frame_in_words;
use leakgate_track::explain::ThreadHandle;

use super::isolation::{self, WARNING};

/// A pass has hung once it has taken this long, and four times as long as any before.
const PATIENCE: Duration = Duration::from_secs(2);
const FRAMES_SHOWN: usize = 24;

/// How many checks are running their passes, and in which process.
static RUNNING: AtomicUsize = AtomicUsize::new(0);
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// Times are in milliseconds from the start.
#[derive(Default)]
struct Progress {
    pass: AtomicUsize,
    began: AtomicU64,
    longest: AtomicU64,
}

pub(super) struct Watchdog {
    started: Instant,
    progress: Arc<Progress>,
    /// Dropping the sender ends the thread.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
    process: u32,
}

impl Watchdog {
    /// It returns once its thread has made its allocations.
    pub fn start(plan: Plan, terminal: Option<File>) -> io::Result<Self> {
        let (started, progress, body) =
            (Instant::now(), Arc::<Progress>::default(), ThreadHandle::current());
        let ((sender, receiver), ready) = (channel(), Arc::new(Barrier::new(2)));
        let (watched, is_ready) = (progress.clone(), ready.clone());
        let watch = move || {
            let is_over = |wait| receiver.recv_timeout(wait) != Err(RecvTimeoutError::Timeout);
            // The first wait sets up this thread's context.
            is_over(Duration::from_micros(100));
            is_ready.wait();
            while !is_over(Duration::from_millis(250)) {
                let [began, longest] = [&watched.began, &watched.longest]
                    .map(|it| Duration::from_millis(it.load(Relaxed)));
                let (now, limit) = (started.elapsed(), plan.max_time.max(plan.min_time));
                if now > limit && now.saturating_sub(began) > PATIENCE.max(4 * longest) {
                    report_hang(watched.pass.load(Relaxed), now - began, body, terminal.as_ref());
                    while !is_over(Duration::MAX) {}
                }
            }
        };
        let thread = thread::Builder::new().name("leakgate".into()).spawn(|| untracked(watch))?;
        ready.wait();
        leakgate_track::at_exit(fail_exit);
        if PROCESS.swap(process::id(), Relaxed) != process::id() {
            RUNNING.store(0, Relaxed);
        }
        RUNNING.fetch_add(1, Relaxed);
        Ok(Self { started, progress, thread: Some((sender, thread)), process: process::id() })
    }

    pub fn begin_pass(&self, pass: usize) {
        let now = self.started.elapsed().as_millis() as u64;
        self.progress.longest.fetch_max(now - self.progress.began.swap(now, Relaxed), Relaxed);
        self.progress.pass.store(pass, Relaxed);
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let thread = self.thread.take();
        // A forked child has no such thread.
        if self.process != process::id() {
            return std::mem::forget(thread);
        }
        RUNNING.fetch_sub(1, Relaxed);
        if let Some((sender, thread)) = thread {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn report_hang(pass: usize, took: Duration, body: ThreadHandle, terminal: Option<&File>) {
    let mut text = format!(
        "{WARNING}`max_time` is over, and pass {pass} has not returned after {} s\n",
        took.as_secs()
    );
    for frame in body.stack().iter().filter(|frame| frame.code <= Code::Library).take(FRAMES_SHOWN)
    {
        text += &format!("{WARNING}  in {}\n", printable(&frame_in_words(frame)));
    }
    let _ = match terminal {
        Some(mut terminal) => terminal.write_all(text.as_bytes()),
        None => io::stderr().write_all(text.as_bytes()),
    };
}

/// A run that judged nothing is never green.
fn fail_exit() -> Option<i32> {
    (PROCESS.load(Relaxed) == process::id() && RUNNING.load(Relaxed) > 0).then(|| {
        isolation::warn("the process exits in the middle of a check, so there is no verdict");
        101
    })
}
