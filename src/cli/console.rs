//! What the command prints while it works.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::gate::{Case, Observer};
use crate::program::printable;
use crate::report::campaign::{Outcome, Trial};
use crate::report::listing;
use crate::report::words::grouped;
use crate::run::Progress;

const REDRAW_EVERY: Duration = Duration::from_millis(200);

/// Prints a line of the result. A reader that has gone away does not change the verdict.
pub(super) fn print(text: &str) {
    if let Err(error) = writeln!(io::stdout(), "{text}")
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        complain(format_args!("cannot write the result: {error}"));
    }
}

pub(super) fn complain(problem: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "error: {problem}");
}

pub(super) struct Console {
    /// Whether each trial is printed, and if so whether in full.
    listing: Option<bool>,
    programs: usize,
    programs_done: usize,
    has_status_line: bool,
    last_drawn: Duration,
}

impl Console {
    pub fn new(listing: Option<bool>, programs: usize) -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        let has_status_line = io::stderr().is_terminal() && !is_dumb;
        Self { listing, programs, programs_done: 0, has_status_line, last_drawn: Duration::ZERO }
    }

    fn draw(&self, status: &str) {
        // With wrapping off, a long line can still be erased.
        let _ = write!(io::stderr(), "\r\x1b[K\x1b[?7l{status}\x1b[?7h");
    }
}

impl Observer for Console {
    fn running(&mut self, case: &Case, planted: Option<&str>, progress: &Progress, took: Duration) {
        if !self.has_status_line || took < self.last_drawn + REDRAW_EVERY {
            return;
        }
        self.last_drawn = took;
        let place = match progress.passes.load(Relaxed) {
            0 => format!("line {}", progress.line.load(Relaxed)),
            passes => format!("pass {}", grouped(passes)),
        };
        self.draw(&format!(
            "[{} of {} done] {} s, {place}: {}{}",
            self.programs_done,
            self.programs,
            took.as_secs(),
            printable(&case.source.name),
            planted.map_or(String::new(), |bug| format!(" --plant {bug}")),
        ));
    }

    fn finished(&mut self, trial: &Trial) {
        if !std::mem::take(&mut self.last_drawn).is_zero() {
            self.draw("");
        }
        self.programs_done += usize::from(!trial.is_proof());
        if let Some(in_full) = self.listing {
            print(&listing::trial(trial, in_full));
        }
        if let Outcome::Mistaken(mistake) = &trial.outcome {
            complain(mistake.render(&trial.source.name, &trial.source.text));
        }
    }
}
