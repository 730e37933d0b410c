//! Starts a worker and watches it, so that a crash or a hang is a finding.

use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, thread};

use leakgate_core::finding::Kind;
use leakgate_fuzzer::oracle::crash;
use leakgate_fuzzer::program::{Capability, Features, parse};
use leakgate_fuzzer::run::Outcome;
use leakgate_fuzzer::run::Profiling;
use leakgate_fuzzer::subject::Library;
use leakgate_fuzzer::subject::python::Installation;
use leakgate_report::{Report, Undecided};
use leakgate_track::record;

use super::channel::{Job, Message, Page, SharedFile, Task};
use super::dedup::attribute_to_features;
use super::fork_server::{Forked, Preloaded};
use super::process::{Worker, last_lines, tail};
use super::triage::SHRINK_TIME;
use super::{DriverName, worker};
use crate::sweep::Catalogue;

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
    /// How long a suspect is shrunk, at most.
    pub shrink_time: Duration,
    /// Whether Ctrl-C is handled, and so must not reach the worker.
    pub shields: bool,
    /// Whether the worker records, so that its findings are explained.
    pub records: bool,
    pub profiling: Profiling,
    /// Libraries for the worker to load first, as `LD_PRELOAD` lists them.
    pub preload: Option<&'a str>,
    /// For a sweep, in place of a subject.
    pub catalogue: Option<&'a Catalogue>,
}

pub(crate) enum Ending {
    Exited(ExitStatus),
    Hung(Duration),
    /// The pass with this number, from 0, ran on past its loop's time limit.
    OutOfTime(u64),
    Cancelled,
}

pub(crate) struct Ended {
    pub ending: Ending,
    pub messages: Vec<Message>,
    pub shared: SharedFile,
    pub last_words: Vec<String>,
    /// Of the program, where findings are told apart by them.
    features: Option<Features>,
}

impl Supervisor<'_> {
    /// On the embedded engine.
    pub(crate) fn new(step_timeout: Duration) -> Self {
        Self {
            library: None,
            planted: None,
            driver: DriverName::Sim,
            step_timeout,
            shrink_time: SHRINK_TIME,
            shields: false,
            records: false,
            profiling: Profiling::Never,
            preload: None,
            catalogue: None,
        }
    }

    pub(crate) fn installation(&self) -> Option<&'static Installation> {
        self.library?.installation()
    }

    /// The same on a Python library, which is imported to see that it can be.
    pub(crate) fn on_python(self, installation: Installation) -> io::Result<Self> {
        let installation = &*Box::leak(Box::new(installation));
        let on = |name, gpus| Self {
            library: Some(Library::installed(installation, name, gpus)),
            ..self
        };
        let mut ended = on("", 0).launch(Task::Describe, &mut |_| true)?;
        match ended.messages.pop() {
            Some(Message::Described { name, gpus }) => Ok(on(name.leak(), gpus)),
            _ => {
                let (name, words) = (installation.package.name(), ended.last_words.join("\n"));
                Err(io::Error::other(format!(
                    "{name} was imported, and then did not answer\n{words}"
                )))
            }
        }
    }

    /// `should_continue` is asked many times a second.
    pub(crate) fn launch(
        &self,
        task: Task,
        should_continue: &mut dyn FnMut(&Page) -> bool,
    ) -> io::Result<Ended> {
        self.launch_after(None, task, should_continue)
    }

    /// The same for a search that takes over the corpus of an `earlier` worker.
    pub(crate) fn launch_after(
        &self,
        earlier: Option<SharedFile>,
        task: Task,
        should_continue: &mut dyn FnMut(&Page) -> bool,
    ) -> io::Result<Ended> {
        let dialect = Library::dialect_of(self.library);
        let features = match &task {
            Task::Run { text, .. } if dialect.can(Capability::AnonymousCulprits) => {
                parse(text).ok().as_ref().map(Features::of)
            }
            _ => None,
        };
        let job = Job {
            planted: self.planted.map(String::from),
            driver: self.driver,
            profiling: self.profiling,
            explains: self.records,
            task,
        };
        let (shared, input) = SharedFile::create(&job, earlier)?;
        let (mut output, mut errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let subject = self.installation().cloned().map(Preloaded::Subject);
        let python = subject.or(self.catalogue.cloned().map(Preloaded::Sweep));
        let hosted = python.as_ref().and_then(|it| it.runtime().fork_server_command());
        let mut command = hosted.unwrap_or(Command::new(own_executable()?));
        command.envs(self.preload.map(|library| ("LD_PRELOAD", library)));
        command.env(
            record::VARIABLE,
            if self.records && !dialect.can(Capability::FindsHolders) { "1" } else { "0" },
        );
        // An error that takes a backtrace fills caches, and is slow.
        command.env("RUST_LIB_BACKTRACE", "0");
        #[cfg(unix)]
        if self.shields {
            std::os::unix::process::CommandExt::process_group(&mut command, 0);
        }
        leakgate_track::prepare_child(&mut command);
        let mut worker: Box<dyn Worker> = match python {
            Some(python) => Box::new(Forked::start(command, &python, [&input, &output, &errors])?),
            None => {
                command.arg(worker::ARGUMENT).stdin(input);
                Box::new(command.stdout(output.try_clone()?).stderr(errors.try_clone()?).spawn()?)
            }
        };
        Ok(Ended {
            ending: self.watch(&mut *worker, shared.page(), should_continue)?,
            features,
            messages: Message::all_in(&tail(&mut output, 256 << 20)?).collect(),
            last_words: last_lines(&tail(&mut errors, 4096)?),
            shared,
        })
    }

    fn watch(
        &self,
        worker: &mut dyn Worker,
        page: &Page,
        should_continue: &mut dyn FnMut(&Page) -> bool,
    ) -> io::Result<Ending> {
        let (mut pause, mut beats, mut silence) = (Duration::from_micros(300), 0, Duration::ZERO);
        let (mut pass, mut time_in_pass) = (None, Duration::ZERO);
        let ending = loop {
            if let Some(status) = worker.has_ended()? {
                return Ok(Ending::Exited(status));
            }
            thread::sleep(pause);
            // Pauses are added up, and no clock is read, so that a suspended job is not called hung.
            let latest = page.progress.beats.load(Relaxed);
            silence = if latest == beats { silence + pause } else { Duration::ZERO };
            let latest_pass = page.progress.limited_pass();
            time_in_pass = if latest_pass == pass { time_in_pass + pause } else { Duration::ZERO };
            pass = latest_pass;
            if let Some((number, _)) = pass.filter(|&(_, limit)| time_in_pass > limit) {
                break Ending::OutOfTime(number);
            }
            (beats, pause) = (latest, (pause + pause / 8).min(Duration::from_millis(20)));
            let work = page.progress.work.load(Relaxed).saturating_mul(NANOSECONDS_PER_WORK);
            let allowed = self.step_timeout.saturating_add(Duration::from_nanos(work));
            if silence > allowed {
                break Ending::Hung(allowed);
            }
            if !should_continue(page) {
                break Ending::Cancelled;
            }
        };
        worker.stop().map(|()| ending)
    }
}

/// On Linux this still works when a rebuild has replaced the file.
fn own_executable() -> io::Result<std::path::PathBuf> {
    let link = Path::new("/proc/self/exe");
    if cfg!(target_os = "linux") && link.exists() { Ok(link.into()) } else { env::current_exe() }
}

impl Ended {
    /// What the worker said, or else how it ended.
    pub fn outcome(&mut self) -> Outcome {
        let (mut report, mut outcome) = (Report::empty(), None);
        for message in self.messages.drain(..) {
            match message {
                Message::Found(finding) => report.findings.push(finding),
                Message::Done(done) => outcome = Some(done),
                Message::Exhausted | Message::Described { .. } | Message::Swept(_) => {}
            }
        }
        let line = self.shared.page().progress.line.load(Relaxed);
        let mut outcome = outcome.unwrap_or_else(|| {
            match self.ending {
                Ending::Exited(status) if status.success() && !report.findings.is_empty() => {}
                Ending::Cancelled => report.undecided = Some(Undecided::because("it was stopped")),
                Ending::OutOfTime(pass) => {
                    let reason = format!(
                        "pass {} was still running at the time limit; `--max-time` gives it more",
                        pass + 1
                    );
                    report.undecided = Some(Undecided::because(reason));
                }
                Ending::Hung(waited) => report.findings.push(crash::hung(waited, line)),
                Ending::Exited(status) if status.code() == Some(OWN_PANIC) => {
                    let reason = "leakgate itself failed, which is a bug in leakgate";
                    report.undecided = Some(Undecided {
                        rising: self.last_words.clone(),
                        ..Undecided::because(reason)
                    });
                }
                Ending::Exited(status) => report.findings.push(crash::died(status, line)),
            }
            Outcome::Judged(report)
        });
        if let Outcome::Judged(Report { findings, .. }) = &mut outcome {
            if let Some(crash) = findings.iter_mut().find(|finding| finding.kind == Kind::Crash) {
                crash.notes.append(&mut self.last_words);
            }
            if let Some(features) = self.features {
                findings.iter_mut().for_each(|finding| attribute_to_features(finding, features));
            }
        }
        outcome
    }
}
