//! One process of the command, from its `fork` or `exec` to its end or its next `exec`.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use leakgate_journal::{Event, Line, Source, microseconds};
use leakgate_track::explain::python::PythonFiles;
use leakgate_track::python::PythonFrame;
use rustc_hash::FxHashMap;

use super::driver::DriverLog;
use super::host::{Host, Reading, Watching};
use super::journals::OpenJournal;
use super::site::Site;
use super::stacks::Stacks;
use super::{Supervision, TICK, ticks_in};

const TICKS_PER_LOOK_AT_PROGRAM: u32 = 10;

pub(super) type Sites = FxHashMap<u32, Site>;

pub(super) struct Process {
    pub journal: OpenJournal,
    pub pid: u32,
    pub command: String,
    /// When it was first and last seen, from the start of the command.
    pub life: [Duration; 2],
    /// It has called `exec`.
    pub is_replaced: bool,
    /// What it does from now on is its shutdown.
    pub is_frozen: bool,
    pub stacks: Stacks,
    pub sites: Sites,
    pub driver: DriverLog,
    pub host: Option<Host>,
    /// What was not watched, a sentence each.
    pub notes: Vec<String>,
    log_read: usize,
    /// Its own count of ticks, and the time up to which its events have been read.
    tick: u32,
    read_until: Duration,
}

impl Process {
    /// It has started between these two times.
    pub fn new(
        journal: OpenJournal,
        [before, elapsed]: [Duration; 2],
        supervision: &Supervision,
        others: &[Self],
    ) -> Self {
        let forked_from = journal.forked_from.load(Relaxed);
        let parent = others.iter().rfind(|other| other.pid == forked_from);
        let parent = parent.and_then(|parent| parent.host.as_ref());
        let host = |_| Host::new(journal.pid, forked_from != 0, parent);
        Self {
            pid: journal.pid,
            host: supervision.watching.as_ref().map(host),
            journal,
            command: String::new(),
            life: [elapsed; 2],
            is_replaced: false,
            is_frozen: false,
            stacks: Stacks::default(),
            sites: Sites::default(),
            driver: DriverLog::default(),
            notes: Vec::new(),
            log_read: 0,
            tick: 0,
            read_until: before,
        }
    }

    /// Reads what has come since the last call, and says whether the process is still there.
    pub fn follow(&mut self, started: Instant, watching: Option<&Watching>) -> bool {
        let status = fs::read(format!("/proc/{}/status", self.pid)).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        // The next program may be one that does not load our library.
        if self.tick.is_multiple_of(TICKS_PER_LOOK_AT_PROGRAM)
            && self.stacks.program.exists()
            && let Ok(program) = fs::read_link(format!("/proc/{}/exe", self.pid))
        {
            let known = self.stacks.program.as_os_str().as_encoded_bytes();
            self.is_replaced |= !program.as_os_str().as_encoded_bytes().starts_with(known);
        }
        // A zombie has no memory, but its other threads may be running on.
        let is_there = !self.is_replaced
            && (status.contains("VmRSS:") || leakgate_track::field(&status, "Threads:") > Some(1));
        // Asked first, so that all that came before is read below.
        let is_leaving = self.journal.is_exiting.is_set() && !self.journal.may_exit.is_set();
        let has_stopped = self.journal.has_stopped.is_set();
        let host = self.host.as_mut().filter(|_| !self.is_frozen);
        let reading =
            host.map(|it| if is_there { it.read(&self.journal, &status) } else { it.reading });
        let mut events = Vec::new();
        self.journal.drain(|event| events.push(event));
        let elapsed = started.elapsed();
        let ticks = ticks_in(elapsed - std::mem::replace(&mut self.read_until, elapsed));
        let tick = self.tick + ticks;
        (self.tick, self.life[1]) = (tick, elapsed);
        let missed = reading.zip(watching).map_or(0, |(reading, watching)| {
            self.replay_missed_ticks(&events, &reading, ticks, watching)
        });
        self.apply(&events[missed..], tick);
        self.journal.lines(&mut self.log_read).into_iter().for_each(|line| self.take(line));
        let Some((host, watching)) = self.host.as_mut().zip(watching) else { return is_there };
        self.is_frozen |= has_stopped || self.journal.has_lost_events.is_set();
        if let Some(reading) = reading.filter(|_| is_there && !self.is_frozen) {
            host.end_tick(&self.journal, reading, (tick, elapsed), watching, &mut self.sites);
        }
        if is_there && is_leaving {
            self.freeze(watching);
            self.journal.may_exit.set();
        } else if is_there && !self.is_frozen {
            host.review(&self.journal, &self.sites, &self.stacks, watching, false);
        }
        is_there
    }

    /// Ends all but the last of `ticks`, and gives the number of their events. In one pass, those of many
    /// ticks would hide how long memory had stood still.
    fn replay_missed_ticks(
        &mut self,
        events: &[Event],
        now: &Reading,
        ticks: u32,
        watching: &Watching,
    ) -> usize {
        let Some(first) = self.host.as_ref().map(|host| host.reading) else { return 0 };
        let (tick, elapsed, time, mut taken) = (self.tick, self.read_until, microseconds(), 0);
        for ago in (1..ticks).rev() {
            let end = time.saturating_sub((TICK * ago).as_micros() as u64);
            let is_due = |it: &&Event| matches!(it.source, Source::Driver(_)) || it.clock[0] <= end;
            let count = events[taken..].iter().take_while(is_due).count();
            self.apply(&events[taken..taken + count], tick - ago);
            taken += count;
            let host = self.host.as_mut().expect("it has been read");
            let share = if events.is_empty() { 1.0 } else { taken as f64 / events.len() as f64 };
            let reading = first.interpolate(now, share, &host.reading, ticks);
            let moment = (tick - ago, elapsed.saturating_sub(TICK * ago));
            host.end_tick(&self.journal, reading, moment, watching, &mut self.sites);
        }
        taken
    }

    /// Ends its history, and looks for holders one last time.
    pub fn freeze(&mut self, watching: &Watching) {
        self.is_frozen = true;
        if let Some(host) = self.host.as_mut().filter(|_| !self.journal.has_stopped.is_set()) {
            host.review(&self.journal, &self.sites, &self.stacks, watching, true);
        }
    }

    pub fn is_searching(&self) -> bool {
        self.host.as_ref().is_some_and(|host| host.searches.is_under_way(&self.journal))
    }

    fn apply(&mut self, events: &[Event], tick: u32) {
        let Self { sites, host, is_frozen, .. } = self;
        for event in events {
            let clock = match (event.source, &host) {
                (Source::Driver(_), _) => Some(event.clock),
                (_, Some(host)) if !*is_frozen => Some(host.clock.passes),
                _ => None,
            };
            let new = || Site::new(event.source, tick, clock.unwrap_or_default()[0]);
            let site = sites.entry(event.site).or_insert_with(new);
            let change = site.apply(event, clock);
            host.iter_mut().for_each(|host| host.note(event, site, change, tick));
        }
    }

    fn take(&mut self, line: Line) {
        match line {
            Line::Command(command) => self.command = command,
            Line::Program(path) => self.stacks.program = path.into(),
            Line::File(path) => self.stacks.add_file(path.into()),
            Line::PythonFrame { file, function, line } => {
                self.stacks.python_frames.push(PythonFrame { file, function, line })
            }
            Line::Site { number, native, python } => self.stacks.add(number, native, python),
            Line::Python { libraries } => {
                self.stacks.python_files = Some(PythonFiles::of_watched_process(libraries))
            }
            Line::Note(note) if self.notes.contains(&note) => {}
            Line::Note(note) => self.notes.push(note),
            Line::GaveUp(reason) => self.notes.push(format!("tracking stopped early: {reason}")),
            Line::Pool(name) => self.host.iter_mut().for_each(|it| it.pools.push(name.clone())),
            Line::Answer(json) => {
                self.host.iter_mut().for_each(|it| it.searches.take_answer(&json))
            }
            Line::Garbage(bytes, json) => {
                let explanation = serde_json::from_str(&json).unwrap_or_default();
                if let Some(host) = &mut self.host {
                    host.garbage = Some((bytes, explanation));
                }
            }
            other => self.driver.take(other),
        }
    }
}
