//! Runs a test in a process of its own. The code that `#[leakgate::test]` writes calls this.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use leakgate_core::finding::printable;
use leakgate_core::known::Known;
use leakgate_track::record;

/// Names the test that this process was started for.
const VARIABLE: &str = "LEAKGATE_TEST";
/// The child prints this, since a harness that matches no test also exits with 0.
const STARTED: &str = "leakgate: the test has its own process";

/// The child prints this before the fingerprint of each known finding.
const MATCHED: &str = "leakgate: known finding ";
/// How a line starts that must be seen although the harness captures output.
pub(super) const WARNING: &str = "warning: leakgate: ";
/// How a command to GitHub Actions starts.
const ANNOTATION: &str = "::error ";

pub(super) fn own_test() -> Option<String> {
    env::var(VARIABLE).ok()
}

/// Only the parent knows when the test has made its last check.
pub(super) fn report_match(fingerprint: &str) {
    if is_child() {
        let _ = writeln!(io::stderr(), "{MATCHED}{fingerprint}");
    }
}

pub(super) fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "{WARNING}{}", printable(text));
}

/// These go round the test harness, which shows nothing of a test that passes.
fn warn_of_unmatched(test: &str, matched: &[String]) {
    let matched: Vec<_> = matched.iter().map(String::as_str).collect();
    for entry in Known::find().unwrap_or_default().unmatched(Some(test), &matched) {
        let _ = writeln!(io::stderr(), "warning: {}", entry.warning());
    }
}

pub(super) fn is_child() -> bool {
    env::var_os(VARIABLE).is_some()
}

/// The harness goes on allocating after it has started a test, until it sleeps on the result. A
/// main thread that never sleeps is not waited for: its allocations give it away later.
pub(super) fn wait_for_harness() {
    let deadline = Instant::now() + Duration::from_secs(2);
    while leakgate_track::main_thread_is_busy() && Instant::now() < deadline {
        std::thread::yield_now();
    }
}

/// What a test function returns when it has passed.
pub trait Passed {
    /// That value.
    fn passed() -> Self;
}

impl Passed for () {
    fn passed() -> Self {}
}

impl Passed for ExitCode {
    fn passed() -> Self {
        Self::SUCCESS
    }
}

impl<T: Passed, E> Passed for Result<T, E> {
    fn passed() -> Self {
        Ok(T::passed())
    }
}

/// In the child, returns false so that the test's body runs. In the parent, runs the child and
/// ends the test as the child ended it: true for a plain return, or a panic.
///
/// `path` is the test function's, from the crate's name on.
#[track_caller]
pub fn ran_in_child(path: &str, should_panic: bool) -> bool {
    if is_child() {
        println!("{STARTED}");
        wait_for_harness();
        return false;
    }
    // The harness names the thread after the test, also where a macro has made up that name.
    let thread = thread::current();
    let name = match thread.name() {
        Some(name) if name != "main" => name,
        _ => path.split_once("::").map_or(path, |(_, name)| name),
    };
    let (status, output) = match run_child(name) {
        Ok(ended) => ended,
        Err(error) => panic!("cannot run `{name}` in a process of its own: {error}"),
    };
    match (status.success(), should_panic) {
        // The child's harness has checked the message, and this one will look for it again.
        (true, true) => panic!("{output}"),
        (true, false) | (false, true) => true,
        (false, false) if status.code() == Some(101) => {
            // The child's panic has been shown. A second one would only point at leakgate.
            std::panic::resume_unwind(Box::new(output))
        }
        (false, false) => panic!("crash: the process of `{name}` ended with {status}"),
    }
}

/// Passes on what the test prints, and returns the end of it.
fn run_child(name: &str) -> io::Result<(ExitStatus, String)> {
    const KEPT_BYTES: usize = 1 << 20;
    let (reader, writer) = io::pipe()?;
    let mut command = Command::new(env::current_exe()?);
    command.args([name, "--exact", "--include-ignored", "--nocapture", "--test-threads=1"]);
    command.args(["--quiet", "--color=never"]).env(VARIABLE, name);
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    command.env(record::VARIABLE, env::var_os(record::VARIABLE).unwrap_or("1".into()));
    leakgate_track::prepare_child(&mut command);
    let mut child = command.spawn()?;
    // The command holds the pipe's other end, which must close for the reading to finish.
    drop(command);

    let (mut started, mut output, mut held_back) = (false, String::new(), Vec::new());
    let (mut matched, mut has_summary) = (Vec::new(), false);
    for line in BufReader::new(reader).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if !started {
            started = line.trim_end().ends_with(STARTED);
            output = if started { String::new() } else { output + &line + "\n" };
            continue;
        }
        has_summary |= line.starts_with("test result: ");
        if let Some((_, fingerprint)) = line.split_once(MATCHED) {
            matched.push(fingerprint.to_owned());
            continue;
        }
        if line.starts_with(WARNING) {
            let _ = writeln!(io::stderr(), "{line}");
            continue;
        }
        if line.starts_with(ANNOTATION) {
            let _ = writeln!(io::stderr(), "\n{line}");
            continue;
        }
        if may_be_harness_summary(&line, name) {
            held_back.push(line);
            continue;
        }
        if output.len() > KEPT_BYTES {
            output.drain(..output.ceil_char_boundary(KEPT_BYTES / 2));
        }
        for line in held_back.drain(..).chain([line]) {
            println!("{line}");
            output = output + &line + "\n";
        }
    }
    let status = child.wait()?;
    if !started {
        return Err(io::Error::other(format!("it ended with {status} before the test\n{output}")));
    }
    if status.success() && !has_summary {
        return Err(io::Error::other("it exited with status 0 before the end of the test"));
    }
    if status.success() {
        warn_of_unmatched(name, &matched);
    }
    Ok((status, output))
}

/// The child's harness ends with a summary, which would pass for the parent's. Lines like these are
/// dropped if nothing else follows them.
fn may_be_harness_summary(line: &str, name: &str) -> bool {
    let line = line.trim();
    matches!(line, "" | "." | "failures:")
        || line.starts_with("test result: ")
        || line.strip_prefix(name).is_some_and(|rest| matches!(rest, "" | " --- FAILED"))
}
