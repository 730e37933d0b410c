//! A search over generated programs, on supervised workers.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use leakgate_core::finding::Finding;
use leakgate_core::known::Known;
use leakgate_fuzzer::program::{Capability, Dialect, Features, Op, Program};
use leakgate_fuzzer::run::Outcome;
use leakgate_fuzzer::subject::Library;
use leakgate_probe::lock;

use super::Shard;
use super::channel::{Message, Page, Task};
use super::dedup::{AuditClock, DedupKeys, Novelty};
use super::search::Sequence;
use super::supervisor::{Ending, Supervisor};
use super::triage::{Triage, Triaged};
use crate::report::search::{Found, Search, SearchCounts};

pub(crate) struct Fuzz<'a> {
    pub supervisor: Supervisor<'a>,
    pub sequence: Sequence,
    pub shard: Shard,
    pub jobs: u64,
    pub time: Duration,
    /// How many of the sequence's programs there are, over all shards.
    pub programs: u64,
    pub keeps_going: bool,
    /// Where findings are written.
    pub out: Option<&'a Path>,
    pub known: &'a Known,
    pub is_interrupted: &'a AtomicBool,
}

struct State {
    search: Search,
    /// What each job's present worker has done.
    running: Vec<SearchCounts>,
    dedup_keys: DedupKeys,
}

struct Campaign<'a> {
    fuzz: &'a Fuzz<'a>,
    started: Instant,
    state: Mutex<State>,
    is_over: AtomicBool,
}

impl Fuzz<'_> {
    fn dialect(&self) -> Dialect {
        Library::dialect_of(self.supervisor.library)
    }

    /// `show` is called several times a second.
    pub fn run(&self, show: &mut dyn FnMut(&Search)) -> Search {
        let search = Search {
            seed: self.sequence.seed,
            planted: self.supervisor.planted,
            operations: self.dialect().ops.iter().count(),
            ..Search::default()
        };
        let state = Mutex::new(State {
            search,
            running: vec![SearchCounts::default(); self.jobs as usize],
            dedup_keys: DedupKeys::default(),
        });
        let campaign = &Campaign {
            fuzz: self,
            started: Instant::now(),
            state,
            is_over: AtomicBool::new(false),
        };
        thread::scope(|scope| {
            let jobs: Vec<_> =
                (0..self.jobs).map(|job| scope.spawn(move || campaign.job(job))).collect();
            for tick in (0_u64..).take_while(|_| !jobs.iter().all(|job| job.is_finished())) {
                thread::sleep(Duration::from_millis(10));
                if tick % 20 == 0 {
                    show(&campaign.so_far());
                }
            }
        });
        let mut search = campaign.so_far();
        let (skipped, judged) = (search.counts.skipped, search.counts.judged());
        if self.supervisor.library.is_some() && skipped > judged.max(50) {
            let reason =
                "the adapter skipped most programs; `self-test` names the calls that it lacks";
            search.failure.get_or_insert(reason.into());
        }
        search.unmatched = self.known.unmatched_on(
            self.supervisor.subject_name(),
            &Vec::from_iter(search.found.iter().map(|found| &*found.finding().fingerprint)),
        );
        search.unmatched.iter_mut().for_each(|entry| entry.is_sampled = true);
        search
    }
}

pub(crate) fn counts_of(page: &Page) -> SearchCounts {
    SearchCounts {
        not_judged: page.not_judged.load(Relaxed),
        skipped: page.skipped.load(Relaxed),
        repeats: page.repeats.load(Relaxed),
        ops: Op::ALL
            .iter()
            .copied()
            .filter(|&op| page.ops[op as usize].load(Relaxed) != 0)
            .collect(),
        lengths: page.lengths.each_ref().map(|count| count.load(Relaxed)),
    }
}

impl Campaign<'_> {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn so_far(&self) -> Search {
        let state = self.state();
        let mut search = Search { took: self.started.elapsed(), ..state.search.clone() };
        state.running.iter().for_each(|counts| search.counts.add(counts));
        search
    }

    fn is_wanted(&self) -> bool {
        !self.is_over.load(Relaxed) && !self.fuzz.is_interrupted.load(Relaxed)
    }

    fn should_continue(&self) -> bool {
        self.is_wanted() && self.started.elapsed() < self.fuzz.time
    }

    fn job(&self, job: u64) {
        if let Err(error) = self.work_through(job) {
            self.state().search.failure.get_or_insert(error.to_string());
            self.is_over.store(true, Relaxed);
        }
    }

    fn work_through(&self, job: u64) -> io::Result<()> {
        let Fuzz { supervisor, sequence, shard, jobs, programs: end, .. } = *self.fuzz;
        let (mut first, step) = (shard.index + shard.count * job, shard.count * jobs);
        let (mut audits, mut earlier) = (AuditClock::start(), None);
        while self.should_continue() {
            // With no keys, a worker ends at each suspect.
            let survives = self.fuzz.dialect().can(Capability::SurvivesFindings);
            let dedup_keys =
                if survives { self.state().dedup_keys.clone() } else { DedupKeys::default() };
            let task = Task::Search { sequence, first, step, end, dedup_keys, audits };
            let mut ended = supervisor.launch_after(earlier, task, &mut |page| {
                self.state().running[job as usize] = counts_of(page);
                self.should_continue()
            })?;
            let index = ended.shared.page().index.load(Relaxed).max(first);
            let mut state = self.state();
            state.running[job as usize] = SearchCounts::default();
            state.search.counts.add(&counts_of(ended.shared.page()));
            drop(state);
            match (&ended.messages[..], &ended.ending) {
                ([Message::Exhausted], _) | ([], Ending::Cancelled) => break,
                _ => first = index + step,
            }
            let Outcome::Judged(report) = ended.outcome() else {
                unreachable!("a search gives a report")
            };
            match (report.findings.first(), &report.undecided) {
                (Some(suspect), _) => {
                    let program = ended.shared.parts().1.latest_program(self.fuzz.dialect());
                    self.consider(&program, suspect, index, &mut audits)?;
                }
                (None, reason) => {
                    let reason = reason.as_ref().map_or(String::new(), ToString::to_string);
                    return Err(io::Error::other(format!(
                        "program {index} was {}",
                        reason.trim_end()
                    )));
                }
            }
            earlier = Some(ended.shared);
        }
        Ok(())
    }

    fn consider(
        &self,
        program: &Program,
        suspect: &Finding,
        index: u64,
        audits: &mut AuditClock,
    ) -> io::Result<()> {
        let (novelty, started) =
            (self.state().dedup_keys.of_suspect(suspect, Features::of(program)), Instant::now());
        if !audits.admits(novelty) {
            self.state().search.counts.repeats += 1;
            return Ok(());
        }
        self.follow_up(program, suspect, index, novelty != Novelty::New)?;
        audits.charge(novelty, started);
        if novelty == Novelty::New {
            self.state().search.triaging += started.elapsed() / self.fuzz.jobs as u32;
        }
        Ok(())
    }

    fn follow_up(
        &self,
        program: &Program,
        suspect: &Finding,
        index: u64,
        is_audit: bool,
    ) -> io::Result<()> {
        let (supervisor, seen_after) = (self.fuzz.supervisor, self.started.elapsed());
        let seen = |state: &State| {
            Vec::from_iter(
                state.search.found.iter().map(|found| found.finding().fingerprint.clone()),
            )
        };
        let earlier = seen(&self.state());
        let triage = Triage {
            run: &|text, check_level, mode| supervisor.run_in(text, check_level, mode),
            library: supervisor.library,
            planted: supervisor.planted,
            should_continue: &|| self.is_wanted(),
            shrink_time: supervisor.shrink_time,
            seen: &earlier,
            is_audit,
        };
        let (triaged, mut state) = (triage.triage(program, suspect)?, self.state());
        let (found, dedup_key) = match triaged {
            Triaged::New(found, dedup_key) => (Some(*found), Some(dedup_key)),
            Triaged::Seen(dedup_key) => (None, dedup_key),
            Triaged::Unconfirmed => {
                state.search.unconfirmed.push((index, suspect.clone()));
                return Ok(());
            }
        };
        dedup_key.into_iter().for_each(|dedup_key| state.dedup_keys.add(dedup_key));
        // Another job may have confirmed it meanwhile.
        let Some(mut found) = found.filter(|it| !seen(&state).contains(&it.finding().fingerprint))
        else {
            state.search.counts.repeats += 1;
            return Ok(());
        };
        self.fuzz.known.mark(&mut found.report.findings);
        let is_new = !found.finding().is_known();
        if self.is_over.fetch_or(is_new && !self.fuzz.keeps_going, Relaxed) {
            return Ok(());
        }
        // The report has the program's text, so a file that cannot be written loses nothing.
        let saved =
            self.fuzz.out.filter(|_| is_new).map(|folder| supervisor.save(&mut found, folder));
        state.search.found.push(Found { seen_after, ..found });
        saved.unwrap_or(Ok(()))
    }
}
