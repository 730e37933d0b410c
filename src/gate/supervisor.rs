//! Starts a worker and watches it, so that a crash or a hang is a finding.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, thread};

use super::channel::{Job, Message, SharedFile};
use super::worker;
use crate::finding::Kind;
use crate::ledger;
use crate::oracle::crash;
use crate::program::printable;
use crate::report::campaign::Outcome;
use crate::report::{Report, Undecided};
use crate::run::Progress;

/// Far more than any element takes, also in a debug build.
const NANOSECONDS_PER_WORK: u64 = 50;
/// How Rust ends a process that panics. A subject's panic is caught, so this one is ours.
const OWN_PANIC: i32 = 101;

enum Ending {
    Exited(ExitStatus),
    Hung(Duration),
}

pub(super) fn supervise(
    job: &Job,
    step_timeout: Duration,
    show: &mut dyn FnMut(&Progress),
) -> io::Result<Outcome> {
    let (shared, input) = SharedFile::create(job)?;
    let (mut output, mut errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let mut command = Command::new(env::current_exe()?);
    command
        .arg(worker::ARGUMENT)
        .stdin(input)
        .stdout(output.try_clone()?)
        .stderr(errors.try_clone()?);
    ledger::prepare_child(&mut command);
    let ending = watch(&mut command.spawn()?, shared.progress(), step_timeout, show)?;

    let (mut findings, mut outcome) = (Vec::new(), None);
    for message in Message::all_in(&tail(&mut output, 16 << 20)?) {
        match message {
            Message::Found(finding) => findings.push(finding),
            Message::Done(done) => outcome = Some(done),
        }
    }
    let last_words = last_lines(&tail(&mut errors, 4096)?);
    let line = shared.progress().line.load(Relaxed);
    let mut outcome = outcome.unwrap_or_else(|| {
        let mut report = Report { findings, ..Report::default() };
        match ending {
            Ending::Hung(waited) => report.findings.push(crash::hung(waited, line)),
            Ending::Exited(status) if status.code() == Some(OWN_PANIC) => {
                let reason = "leakgate itself failed, which is a bug in leakgate";
                report.undecided =
                    Some(Undecided { rising: last_words.clone(), ..Undecided::because(reason) });
            }
            Ending::Exited(status) => {
                let how = status.to_string().replace(" (core dumped)", "").replace(':', "");
                report.findings.push(crash::died(&how, line));
            }
        }
        Outcome::Judged(report)
    });
    if let Outcome::Judged(report) = &mut outcome
        && let Some(crash) = report.findings.iter_mut().find(|finding| finding.kind == Kind::Crash)
    {
        crash.notes.extend(last_words);
    }
    Ok(outcome)
}

fn watch(
    child: &mut Child,
    progress: &Progress,
    step_timeout: Duration,
    show: &mut dyn FnMut(&Progress),
) -> io::Result<Ending> {
    let (mut pause, mut beats, mut silence) = (Duration::from_millis(1), 0, Duration::ZERO);
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Ending::Exited(status));
        }
        thread::sleep(pause);
        // Pauses are added up, and no clock is read, so that a suspended job is not called hung.
        let latest = progress.beats.load(Relaxed);
        silence = if latest == beats { silence + pause } else { Duration::ZERO };
        (beats, pause) = (latest, (pause * 2).min(Duration::from_millis(20)));
        let work = progress.work.load(Relaxed).saturating_mul(NANOSECONDS_PER_WORK);
        let allowed = step_timeout.saturating_add(Duration::from_nanos(work));
        if silence > allowed {
            child.kill()?;
            child.wait()?;
            return Ok(Ending::Hung(allowed));
        }
        show(progress);
    }
}

fn tail(file: &mut File, bytes: u64) -> io::Result<String> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
    let mut tail = Vec::new();
    file.read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).into_owned())
}

fn last_lines(text: &str) -> Vec<String> {
    const KEPT: usize = 6;
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let last = &lines[lines.len().saturating_sub(KEPT)..];
    last.iter().map(|line| format!("it printed: {}", printable(line))).collect()
}
