//! Goes through a catalogue on supervised workers, and keeps each distinct finding.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{fs, thread};

use leakgate_core::known::Known;
use leakgate_probe::lock;
use leakgate_report::words::quoted_for_shell;

use super::protocol::{InHand, POSITION_BITS, Reply, Request, ask};
use super::triage::{Triage, Triaged, has_hit_limit};
use super::{Failure, identity};
use crate::gate::{Ending, Shard, Supervisor, counts_of, write_file_of};
use crate::report::search::{Found, Reproducer, Search, SearchCounts};
use crate::report::sweep::Swept;

/// With no time given: the catalogue's own cases, and one round of mutations.
const DEFAULT_ROUNDS: u64 = 2;

pub(crate) struct Sweep<'a> {
    pub supervisor: Supervisor<'a>,
    pub seed: u64,
    pub only: Option<&'a str>,
    pub shard: Shard,
    pub jobs: u64,
    pub time: Option<Duration>,
    pub out: &'a Path,
    pub known: &'a Known,
    pub is_interrupted: &'a AtomicBool,
}

struct State {
    swept: Swept,
    /// What each job's present worker has done.
    running: Vec<SearchCounts>,
    /// When the first catalogue was loaded.
    started: Option<Instant>,
    failure: Option<Failure>,
}

struct Campaign<'a> {
    sweep: &'a Sweep<'a>,
    state: Mutex<State>,
}

/// For the key of each symptom that a job has met, the fingerprint of its finding, if it had one.
type Seen = BTreeMap<String, Option<String>>;

impl Sweep<'_> {
    /// `show` is called several times a second.
    pub fn run(&self, show: &mut dyn FnMut(&Swept)) -> Result<Swept, Failure> {
        let swept =
            Swept { search: Search { seed: self.seed, ..Search::default() }, ..Swept::default() };
        let running = vec![SearchCounts::default(); self.jobs as usize];
        let state = Mutex::new(State { swept, running, started: None, failure: None });
        let campaign = &Campaign { sweep: self, state };
        thread::scope(|scope| {
            let jobs =
                Vec::from_iter((0..self.jobs).map(|job| scope.spawn(move || campaign.job(job))));
            for tick in (0_u64..).take_while(|_| !jobs.iter().all(|job| job.is_finished())) {
                thread::sleep(Duration::from_millis(10));
                if tick % 20 == 0 {
                    show(&campaign.so_far());
                }
            }
        });
        let mut swept = campaign.so_far();
        let search = &mut swept.search;
        search.failure = match campaign.state().failure.take() {
            Some(Failure::Other(reason)) if search.counts.judged() > 0 => Some(reason),
            Some(failure) => return Err(failure),
            None => (search.counts.judged() == 0).then(|| "no case was judged".into()),
        };
        Ok(swept)
    }
}

impl Campaign<'_> {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn took(&self) -> Duration {
        self.state().started.map_or(Duration::ZERO, |started| started.elapsed())
    }

    fn so_far(&self) -> Swept {
        let (took, state) = (self.took(), self.state());
        let mut swept = state.swept.clone();
        swept.search.took = took;
        state.running.iter().for_each(|counts| swept.search.counts.add(counts));
        swept
    }

    fn is_wanted(&self) -> bool {
        self.state().failure.is_none() && !self.sweep.is_interrupted.load(Relaxed)
    }

    fn should_continue(&self) -> bool {
        self.is_wanted() && self.sweep.time.is_none_or(|time| self.took() < time)
    }

    fn job(&self, job: u64) {
        if let Err(failure) = self.describe().and_then(|callables| self.search(job, callables)) {
            self.state().failure.get_or_insert(failure);
        }
    }

    /// Gives the number of callables.
    fn describe(&self) -> Result<u64, Failure> {
        let only = self.sweep.only.map(String::from);
        let (mut replies, ended) =
            ask(&self.sweep.supervisor, Request::Describe { only }, &mut |_| true)?;
        let Some(Reply::Described { title, callables }) = replies.pop() else {
            let words = ended.last_words.join("\n");
            return Err(Failure::Other(format!(
                "the catalogue was loaded, and then did not answer\n{words}"
            )));
        };
        let (count, mut state) = (callables.len() as u64, self.state());
        (state.swept.title, state.swept.callables) = (title, callables);
        state.started.get_or_insert_with(Instant::now);
        Ok(count)
    }

    fn search(&self, job: u64, callables: u64) -> Result<(), Failure> {
        let Sweep { supervisor, seed, only, shard, jobs, time, .. } = *self.sweep;
        let end = time.map_or(DEFAULT_ROUNDS * callables, |_| u64::MAX >> (POSITION_BITS + 1));
        let mut index = (shard.index + shard.count * job) << POSITION_BITS;
        let (note, mut seen) = (tempfile::NamedTempFile::new()?, Seen::new());
        while self.should_continue() {
            let request = Request::Search {
                seed,
                only: only.map(String::from),
                units: [index >> POSITION_BITS, end, shard.count * jobs],
                position: index % (1 << POSITION_BITS),
                seen: seen.keys().cloned().collect(),
                note: note.path().into(),
            };
            let (replies, ended) = ask(&supervisor, request, &mut |page| {
                let mut state = self.state();
                state.running[job as usize] = counts_of(page);
                let round = 1 + (page.index.load(Relaxed) >> POSITION_BITS) / callables;
                state.swept.round = state.swept.round.max(round);
                drop(state);
                self.should_continue()
            })?;
            index = ended.shared.page().index.load(Relaxed).max(index);
            let mut state = self.state();
            state.running[job as usize] = SearchCounts::default();
            state.swept.search.counts.add(&counts_of(ended.shared.page()));
            replies.iter().for_each(|reply| note_progress(&mut state.swept, reply, &seen));
            drop(state);
            let in_hand = serde_json::from_slice::<InHand>(&fs::read(note.path())?).ok();
            match (replies.last(), in_hand) {
                (Some(Reply::Exhausted), _) => break,
                _ if matches!(ended.ending, Ending::Cancelled) => break,
                (Some(Reply::Paused), _) => continue,
                (Some(Reply::Judged { symptom: Some(symptom) }), Some(in_hand)) => {
                    self.follow_up(in_hand, &symptom.keys, &mut seen)?
                }
                // It has died while it made the unit's cases.
                (_, None) => {
                    self.state().swept.search.counts.not_judged += 1;
                    index = ((index >> POSITION_BITS) + shard.count * jobs) << POSITION_BITS;
                    continue;
                }
                (_, Some(in_hand)) if in_hand.is_large || has_hit_limit(&ended) => {
                    self.state().swept.search.counts.not_judged += 1
                }
                (_, Some(in_hand)) => match format!("{} crashes", in_hand.family) {
                    key if seen.get(&key).is_some_and(Option::is_some) => {
                        self.state().swept.search.counts.repeats += 1
                    }
                    key => self.follow_up(in_hand, &[key], &mut seen)?,
                },
            }
            index += 1;
        }
        Ok(())
    }

    fn follow_up(&self, in_hand: InHand, keys: &[String], seen: &mut Seen) -> Result<(), Failure> {
        let (InHand { case, family, .. }, seen_after) = (in_hand, self.took());
        let triage = Triage {
            supervisor: &self.sweep.supervisor,
            seen: seen.keys().cloned().collect(),
            should_continue: &|| self.is_wanted(),
        };
        let Some(Triaged { found, keys: more_keys, name, family: shrunk_family }) =
            triage.triage(case)?
        else {
            seen.extend(keys.iter().map(|key| (key.clone(), None)));
            self.state().swept.unconfirmed.push(family);
            return Ok(());
        };
        let keys = if shrunk_family == family { keys } else { &[] };
        let fingerprint = found.finding().fingerprint.clone();
        seen.extend(
            keys.iter().cloned().chain(more_keys).map(|key| (key, Some(fingerprint.clone()))),
        );
        let swept = &mut self.state().swept;
        let is_new = !swept.calls.contains_key(&fingerprint);
        add_call(swept, &fingerprint, &name);
        if !is_new {
            swept.search.counts.repeats += 1;
            return Ok(());
        }
        // The report has the script's text, so a file that cannot be written loses nothing.
        self.save(swept.search.found.push_mut(Found { seen_after, ..found }))
    }

    fn save(&self, found: &mut Found) -> Result<(), Failure> {
        self.sweep.known.mark(&mut found.report.findings);
        let finding = &mut found.report.findings[0];
        let Some(Ok(Reproducer { text, path })) =
            found.reproducer.as_mut().filter(|_| !finding.is_known())
        else {
            return Ok(());
        };
        let script = write_file_of(finding, self.sweep.out, "py", text)?;
        identity::rename_file(finding, &script.to_string_lossy());
        let runtime = self.sweep.supervisor.catalogue.map(|it| &it.runtime);
        let python = runtime.and_then(|it| it.given.as_deref()).unwrap_or("python3".as_ref());
        let words = [python, &script].map(|word| quoted_for_shell(&word.to_string_lossy()));
        found.report.replay = Some(words.join(" "));
        (*path, found.path) = (Some(script.clone()), Some(script));
        Ok(())
    }
}

fn add_call(swept: &mut Swept, fingerprint: &str, name: &String) {
    let calls = swept.calls.entry(fingerprint.into()).or_default();
    if !calls.contains(name) {
        calls.push(name.clone());
    }
}

fn note_progress(swept: &mut Swept, reply: &Reply, seen: &Seen) {
    match reply {
        Reply::Reached { callable } => _ = swept.reached.insert(callable.clone()),
        Reply::SeenAgain { keys, name } => {
            let fingerprint = keys.iter().find_map(|key| seen.get(key)?.as_ref());
            fingerprint.into_iter().for_each(|it| add_call(swept, it, name));
        }
        _ => {}
    }
}
