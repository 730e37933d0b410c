//! Runs any command, follows its processes through their journals, and judges them.
//!
//! `watch` and `exec` are this one supervisor. The first samples host memory, and either may give the
//! command our `libcuda.so`.

mod driver;
mod folder;
mod host;
mod journals;
mod keeper;
mod process;
mod signals;
mod site;
mod stacks;
mod status;
mod verdicts;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use folder::Folder;
pub(crate) use folder::real_driver;
pub(crate) use host::Watching;
use journals::Journals;
use keeper::Keeper;
use leakgate_core::known::Known;
pub(crate) use leakgate_journal::Backend;
use leakgate_track::children_of;
use process::Process;
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid,
};
use signals::Signals;
use status::StatusLine;
pub(crate) use verdicts::Verdicts;

/// The slice of time by which host memory is judged.
const TICK: Duration = Duration::from_millis(20);
/// A supervisor that is late, as on a busy machine, makes up for this many ticks at most.
const LATE_TICKS_MAX: u32 = 1500;
/// How long the command's descendants get to end after SIGTERM, once the command itself has.
const GRACE: Duration = Duration::from_secs(10);

pub(crate) struct Supervision<'a> {
    pub command: &'a [OsString],
    /// With none, the command keeps its own driver.
    pub backend: Option<Backend>,
    pub checks_leaks: bool,
    /// With none, host memory is left alone.
    pub watching: Option<Watching>,
    pub known: Known,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SupervisionError {
    #[error("cannot run `{program}`: {cause}")]
    Start { program: String, cause: io::Error },
    #[error("cannot use the temporary folder: {0}; TMPDIR chooses another")]
    Folder(io::Error),
    #[error("cannot share memory with the command: {0}")]
    Sharing(#[from] io::Error),
}

struct Run<'a> {
    supervision: &'a Supervision<'a>,
    journals: Journals,
    processes: Vec<Process>,
    verdicts: Verdicts,
    child: Child,
    /// The command, the keeper, and the jobs of a shell that has called `exec` on leakgate.
    own_children: Vec<u32>,
    status: Option<ExitStatus>,
    started: Instant,
    latest_tick: Duration,
    status_line: Option<StatusLine>,
}

impl Supervision<'_> {
    pub fn run(&self) -> Result<Verdicts, SupervisionError> {
        let journals = Journals::create(self.watching.as_ref())?;
        let folder = self.backend.as_ref().map(|_| Folder::create());
        let folder = folder.transpose().map_err(SupervisionError::Folder)?;
        let status_line = self.watching.as_ref().and_then(|_| StatusLine::open());
        let keeper = Keeper::start(&journals, folder.as_ref(), status_line.is_some())?;
        let mut command = Command::new(&self.command[0]);
        if let Some((folder, backend)) = folder.as_ref().zip(self.backend.as_ref()) {
            let laid_out = folder.lay_out(backend, &keeper.library());
            laid_out
                .and_then(|()| folder.offer_to(&mut command))
                .map_err(SupervisionError::Folder)?;
        }
        if self.watching.is_some() {
            put_first(&mut command, "LD_PRELOAD", &keeper.library());
            // AddressSanitizer refuses to start behind another preloaded library.
            put_first(&mut command, "ASAN_OPTIONS", "verify_asan_link_order=0");
        }
        // A daemon may have no journal yet when its parent exits. As our child, it is still waited for.
        if self.watching.as_ref().is_some_and(|watching| watching.time.is_some()) {
            set_child_subreaper(Some(getpid())).map_err(io::Error::from)?;
        }
        let (signals, mut own_children) = (Signals::catch(), children_of(std::process::id()));
        let child = command.args(&self.command[1..]).spawn().map_err(|cause| {
            SupervisionError::Start { program: self.command[0].to_string_lossy().into(), cause }
        })?;
        own_children.push(child.id());
        let verdicts = Verdicts::new(child.id(), self, folder.as_ref().map(Folder::path));
        let (processes, started) = (Vec::new(), Instant::now());
        let supervision = self;
        let mut run = Run {
            supervision,
            journals,
            processes,
            verdicts,
            child,
            own_children,
            status: None,
            started,
            latest_tick: Duration::ZERO,
            status_line,
        };
        run.follow(&signals)?;
        if !run.processes.is_empty() {
            keeper.stay();
        }
        Ok(run.conclude())
    }
}

fn ticks_in(time: Duration) -> u32 {
    (time.div_duration_f64(TICK) as u32).clamp(1, LATE_TICKS_MAX)
}

fn put_first(command: &mut Command, variable: &str, ours: &str) {
    let mut value = OsString::from(ours);
    if let Some(theirs) = env::var_os(variable).filter(|theirs| !theirs.is_empty()) {
        value.extend([":".into(), theirs]);
    }
    command.env(variable, value);
}

impl Run<'_> {
    fn follow(&mut self, signals: &Signals) -> io::Result<()> {
        let time = self.supervision.watching.as_ref().and_then(|watching| watching.time);
        loop {
            self.tick()?;
            for caught in signals.take() {
                if [Signal::INT, Signal::TERM].contains(&caught.signal) {
                    self.stop_watching(caught.is_from_terminal)?;
                }
                if !caught.is_from_terminal {
                    self.signal_command(caught.signal);
                }
            }
            if !self.verdicts.was_stopped && time.is_some_and(|time| self.started.elapsed() >= time)
            {
                self.stop_watching(false)?;
                self.signal_command(Signal::TERM);
            }
            // With `--time`, a command that has left a daemon behind has not ended.
            let awaits_time = time.is_some() && !self.verdicts.was_stopped;
            let has_daemon = awaits_time && self.has_descendants();
            if self.status.is_some() && !has_daemon {
                break;
            }
        }
        if self.verdicts.was_stopped {
            let mut left = self.running_orphans();
            left.extend(self.processes.iter().map(|process| process.pid));
            left.into_iter().for_each(|pid| send(pid, Signal::TERM));
            let deadline = Instant::now() + GRACE;
            while self.has_descendants() && Instant::now() < deadline {
                self.tick()?;
            }
        }
        Ok(())
    }

    fn has_descendants(&self) -> bool {
        !(self.running_orphans().is_empty() && self.processes.is_empty())
    }

    /// It reaps those that have ended.
    fn running_orphans(&self) -> BTreeSet<u32> {
        let is_running = |pid| matches!(waitpid(Some(pid), WaitOptions::NOHANG), Ok(None));
        let children = children_of(std::process::id()).into_iter();
        let orphans = children.filter(|pid| !self.own_children.contains(pid));
        orphans.filter(|&pid| Pid::from_raw(pid as i32).is_some_and(is_running)).collect()
    }

    fn signal_command(&self, signal: Signal) {
        if self.status.is_none() {
            send(self.child.id(), signal);
        }
    }

    /// What follows is shutdown. First the holders are looked for, unless the command is ending already.
    fn stop_watching(&mut self, is_ending: bool) -> io::Result<()> {
        let Some(watching) = self.supervision.watching.as_ref() else { return Ok(()) };
        if std::mem::replace(&mut self.verdicts.was_stopped, true) {
            return Ok(());
        }
        self.processes.iter_mut().for_each(|process| process.freeze(watching));
        while !is_ending && self.processes.iter().any(Process::is_searching) {
            self.tick()?;
        }
        Ok(())
    }

    fn tick(&mut self) -> io::Result<()> {
        thread::sleep(TICK);
        // Asked first, so that all that the command has written is read below.
        self.status = self.child.try_wait()?;
        let (started, elapsed) = (self.started, self.started.elapsed());
        let before = std::mem::replace(&mut self.latest_tick, elapsed);
        self.journals.advance(ticks_in(elapsed - before));
        for journal in self.journals.take_new()? {
            let mut process =
                Process::new(journal, [before, elapsed], self.supervision, &self.processes);
            process.is_frozen = self.verdicts.was_stopped;
            let earlier = self.processes.iter_mut().filter(|it| it.pid == process.pid);
            earlier.for_each(|earlier| earlier.is_replaced = true);
            self.processes.push(process);
        }
        let watching = self.supervision.watching.as_ref();
        let has_ended = |process: &mut Process| !process.follow(started, watching);
        for process in Vec::from_iter(self.processes.extract_if(.., has_ended)) {
            self.verdicts.add(&process, self.supervision, false);
            self.journals.release(process.journal)?;
        }
        self.status_line.iter_mut().for_each(|line| line.update(elapsed, &self.processes));
        Ok(())
    }

    fn conclude(mut self) -> Verdicts {
        self.status_line = None;
        for process in &self.processes {
            self.verdicts.add(process, self.supervision, true);
        }
        let status = self.status.expect("the command has been waited for");
        self.verdicts.close(status, self.started.elapsed(), self.journals.refused());
        self.verdicts
    }
}

fn send(process: u32, signal: Signal) {
    // It may have ended meanwhile.
    Pid::from_raw(process as i32).inspect(|&pid| _ = kill_process(pid, signal));
}
