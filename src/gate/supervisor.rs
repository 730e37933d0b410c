//! Starts a worker and watches it, so that a crash or a hang is a finding.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, thread};

use super::channel::{Job, Message, Page, SharedFile, Task};
use super::{DriverName, worker};
use crate::finding::{Kind, printable};
use crate::ledger::{self, record};
use crate::oracle::crash;
use crate::report::campaign::Outcome;
use crate::report::words::quoted_for_shell;
use crate::report::{Report, Undecided};
use crate::run::Profiling;
use crate::subject::Library;

/// Far more than any element takes, also in a debug build.
const NANOSECONDS_PER_WORK: u64 = 50;
/// How Rust ends a process that panics. A subject's panic is caught, so this one is ours.
const OWN_PANIC: i32 = 101;

#[derive(Clone, Copy)]
pub(crate) struct Supervisor<'a> {
    /// With none, the subject is the embedded engine.
    pub library: Option<Library>,
    pub planted: Option<&'static str>,
    pub driver: DriverName,
    /// How long a step may take, beyond what its size explains.
    pub step_timeout: Duration,
    /// Whether Ctrl-C is handled, and so must not reach the worker.
    pub shields: bool,
    /// Whether the worker records, so that its findings are explained.
    pub records: bool,
    pub profiling: Profiling,
    /// Libraries for the worker to load first, as `LD_PRELOAD` lists them.
    pub preload: Option<&'a str>,
}

pub(super) enum Ending {
    Exited(ExitStatus),
    Hung(Duration),
    Cancelled,
}

pub(super) struct Ended {
    pub ending: Ending,
    pub messages: Vec<Message>,
    pub shared: SharedFile,
    last_words: Vec<String>,
}

impl Supervisor<'_> {
    pub(crate) fn command_name(&self) -> String {
        let own = self.library.and_then(|_| env::args_os().next());
        let name = own.as_deref().map(Path::new).and_then(Path::file_name);
        name.map_or("leakgate".into(), |name| quoted_for_shell(&name.to_string_lossy()))
    }

    /// The command that runs the program at `path` as this does.
    pub(crate) fn replay_command(&self, path: &str) -> String {
        let path = quoted_for_shell(&if path.starts_with('-') {
            format!("./{path}")
        } else {
            path.into()
        });
        let planted = self.planted.map_or(String::new(), |bug| format!(" --plant {bug}"));
        format!(
            "{} run {path}{planted}{}",
            self.command_name(),
            if self.driver == DriverName::Cuda { " --driver cuda" } else { "" }
        )
    }

    /// `goes_on` is asked many times a second.
    pub(super) fn launch(
        &self,
        task: Task,
        goes_on: &mut dyn FnMut(&Page) -> bool,
    ) -> io::Result<Ended> {
        let (shared, input) = SharedFile::create(&Job {
            planted: self.planted.map(String::from),
            driver: self.driver,
            profiling: self.profiling,
            task,
        })?;
        let (mut output, mut errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut command = Command::new(own_executable()?);
        command
            .arg(worker::ARGUMENT)
            .stdin(input)
            .stdout(output.try_clone()?)
            .stderr(errors.try_clone()?);
        command.envs(self.preload.map(|library| ("LD_PRELOAD", library)));
        command.env(record::VARIABLE, if self.records { "1" } else { "0" });
        // An error that takes a backtrace fills caches, and is slow.
        command.env("RUST_LIB_BACKTRACE", "0");
        #[cfg(unix)]
        if self.shields {
            std::os::unix::process::CommandExt::process_group(&mut command, 0);
        }
        ledger::prepare_child(&mut command);
        Ok(Ended {
            ending: self.watch(&mut command.spawn()?, shared.page(), goes_on)?,
            messages: Message::all_in(&tail(&mut output, 256 << 20)?).collect(),
            last_words: last_lines(&tail(&mut errors, 4096)?),
            shared,
        })
    }

    fn watch(
        &self,
        child: &mut Child,
        page: &Page,
        goes_on: &mut dyn FnMut(&Page) -> bool,
    ) -> io::Result<Ending> {
        let (mut pause, mut beats, mut silence) = (Duration::from_micros(300), 0, Duration::ZERO);
        let ending = loop {
            if let Some(status) = child.try_wait()? {
                return Ok(Ending::Exited(status));
            }
            thread::sleep(pause);
            // Pauses are added up, and no clock is read, so that a suspended job is not called hung.
            let latest = page.progress.beats.load(Relaxed);
            silence = if latest == beats { silence + pause } else { Duration::ZERO };
            (beats, pause) = (latest, (pause + pause / 8).min(Duration::from_millis(20)));
            let work = page.progress.work.load(Relaxed).saturating_mul(NANOSECONDS_PER_WORK);
            let allowed = self.step_timeout.saturating_add(Duration::from_nanos(work));
            if silence > allowed {
                break Ending::Hung(allowed);
            }
            if !goes_on(page) {
                break Ending::Cancelled;
            }
        };
        child.kill()?;
        child.wait()?;
        Ok(ending)
    }
}

/// On Linux this still works when a rebuild has replaced the file.
fn own_executable() -> io::Result<std::path::PathBuf> {
    let link = Path::new("/proc/self/exe");
    if cfg!(target_os = "linux") && link.exists() { Ok(link.into()) } else { env::current_exe() }
}

impl Ended {
    /// What the worker said, or else how it ended.
    pub fn outcome(self) -> Outcome {
        let (mut report, mut outcome) = (Report::default(), None);
        for message in self.messages {
            match message {
                Message::Found(finding) => report.findings.push(finding),
                Message::Done(done) => outcome = Some(done),
                Message::Exhausted => {}
            }
        }
        let line = self.shared.page().progress.line.load(Relaxed);
        let mut outcome = outcome.unwrap_or_else(|| {
            match self.ending {
                Ending::Exited(status) if status.success() && !report.findings.is_empty() => {}
                Ending::Cancelled => report.undecided = Some(Undecided::because("it was stopped")),
                Ending::Hung(waited) => report.findings.push(crash::hung(waited, line)),
                Ending::Exited(status) if status.code() == Some(OWN_PANIC) => {
                    let reason = "leakgate itself failed, which is a bug in leakgate";
                    report.undecided = Some(Undecided {
                        rising: self.last_words.clone(),
                        ..Undecided::because(reason)
                    });
                }
                Ending::Exited(status) => {
                    let how = status.to_string().replace(" (core dumped)", "").replace(':', "");
                    report.findings.push(crash::died(&how, line));
                }
            }
            Outcome::Judged(report)
        });
        if let Outcome::Judged(report) = &mut outcome
            && let Some(crash) =
                report.findings.iter_mut().find(|finding| finding.kind == Kind::Crash)
        {
            crash.notes.extend(self.last_words);
        }
        outcome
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
