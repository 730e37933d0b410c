//! What the command prints while it works.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use leakgate_core::finding::printable;
use leakgate_fuzzer::run::Outcome;
use leakgate_fuzzer::run::Progress;
use leakgate_report::run_summary::{Exit, RunSummary};
use leakgate_report::style::Style;
use leakgate_report::words::grouped;

use super::arguments::Format;
use super::interrupts::IS_INTERRUPTED;
use crate::gate::{BadInput, Case, Observer};
use crate::report::listing;
use crate::report::replay::ProgramRun;

const REDRAW_EVERY: Duration = Duration::from_millis(200);

static HAS_LOST_OUTPUT: AtomicBool = AtomicBool::new(false);

/// Prints a line of the result.
pub(super) fn print(text: &str) {
    print_to(io::stdout(), text);
}

pub(super) fn print_to(mut output: impl Write, text: &str) {
    note_lost_output(writeln!(output, "{text}"));
}

/// Prints the help, the version or a mistake in the arguments, and gives the exit code.
pub(super) fn print_usage(usage: clap::Error) -> u8 {
    note_lost_output(usage.print());
    usage.exit_code() as u8
}

/// A reader that has gone away does not change the verdict.
fn note_lost_output(written: io::Result<()>) {
    if let Err(error) = written
        && error.kind() != io::ErrorKind::BrokenPipe
        && !HAS_LOST_OUTPUT.swap(true, Relaxed)
    {
        print_error(format_args!("cannot write the result: {error}"));
    }
}

/// A result that nobody can read is no pass.
pub(super) fn exit_code(code: u8) -> u8 {
    if code == 0 && HAS_LOST_OUTPUT.load(Relaxed) { Exit::NotJudged as u8 } else { code }
}

pub(super) fn style() -> Style {
    Style::of(&io::stdout())
}

/// Writes the files of `--report`. A report that is missing must not pass for a good night.
pub(super) fn file_report(run_summary: &RunSummary, folder: Option<&Path>, format: Format) -> Exit {
    let Some(folder) = folder else { return run_summary.exit };
    match run_summary.write_files(folder).and_then(|()| run_summary.github_commands()) {
        Ok(commands) if format == Format::Text => {
            commands.iter().for_each(|command| print(command));
            print(&format!(
                "report: {}",
                printable(&folder.join("index.html").display().to_string())
            ));
        }
        Ok(commands) => commands.iter().for_each(|command| _ = writeln!(io::stderr(), "{command}")),
        Err(error) => {
            print_error(error);
            return if run_summary.exit == Exit::Clean {
                Exit::NotJudged
            } else {
                run_summary.exit
            };
        }
    }
    run_summary.exit
}

pub(super) fn print_error(problem: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "error: {problem}");
}

/// A line on a terminal's standard error that is written over.
pub(super) struct StatusLine {
    is_wanted: bool,
    is_drawn: bool,
    last_change: Instant,
}

impl StatusLine {
    pub fn new() -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        Self {
            is_wanted: io::stderr().is_terminal() && !is_dumb,
            is_drawn: false,
            last_change: Instant::now(),
        }
    }

    pub fn update(&mut self, status: impl FnOnce() -> String) {
        if self.is_wanted && self.last_change.elapsed() >= REDRAW_EVERY {
            // With wrapping off, a long line can still be erased.
            let _ = write!(io::stderr(), "\r\x1b[K\x1b[?7l{}\x1b[?7h", status());
            (self.is_drawn, self.last_change) = (true, Instant::now());
        }
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

pub(super) struct Console {
    /// Whether each run is printed, and if so whether in full.
    listing: Option<bool>,
    programs: usize,
    programs_done: usize,
    status: StatusLine,
}

impl Console {
    pub fn new(listing: Option<bool>, programs: usize) -> Self {
        Self { listing, programs, programs_done: 0, status: StatusLine::new() }
    }
}

impl Observer for Console {
    fn running(&mut self, case: &Case, planted: Option<&str>, progress: &Progress, took: Duration) {
        self.status.update(|| {
            let place = match progress.passes.load(Relaxed) {
                0 => format!("line {}", progress.line.load(Relaxed)),
                passes => format!("pass {}", grouped(passes)),
            };
            format!(
                "[{} of {} done] {} s, {place}: {}{}",
                self.programs_done,
                self.programs,
                took.as_secs(),
                printable(&case.source.name),
                planted.map_or(String::new(), |bug| format!(" --plant {bug}")),
            )
        });
    }

    fn is_interrupted(&self) -> bool {
        IS_INTERRUPTED.load(Relaxed)
    }

    fn finished(&mut self, program_run: &ProgramRun) {
        self.status.clear();
        self.programs_done += usize::from(!program_run.is_proof());
        if let Some(in_full) = self.listing {
            print(&listing::program_run(program_run, in_full, style()));
        }
        if let Outcome::Invalid(program_error) = &program_run.outcome {
            print_error(program_error.render(&program_run.source.name, &program_run.source.text));
        }
    }
}

pub(super) fn refuse(errors: &[BadInput]) -> Exit {
    errors.iter().for_each(print_error);
    Exit::BadInput
}
