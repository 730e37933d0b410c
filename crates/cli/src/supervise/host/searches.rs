//! Looks for the holders of what grows, while the process is still running.
//!
//! A Python process is asked to search its own objects. Any other is read from outside.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use leakgate_core::finding::{GrowthCause, Holder, Hop, RootKind};
use leakgate_journal::{Journal, SUSPECTS_MAX};
use leakgate_report::diagnostic::frame_in_words;
use leakgate_track::explain::python::PythonExplanation;
use leakgate_track::explain::remote::{self, KnownBlock};
use serde::Deserialize;

use super::clock::PASSES_MIN;
use super::growth::{Judge, SiteGrowth, total};
use super::reading::own_time;
use super::{Gauge, Host, Watching};
use crate::supervise::process::Sites;
use crate::supervise::site::Site;
use crate::supervise::stacks::Stacks;

const REVIEW_EVERY: Duration = Duration::from_millis(200);
/// So while something rises, reviews take at most a twentieth of the time, and searches a tenth.
const PAUSE_PER_REVIEW: u32 = 20;
const PAUSE_PER_SEARCH: u32 = 10;
/// How long a process gets to take a request up, and to answer it.
const TIME_TO_ACCEPT: Duration = Duration::from_secs(2);
const TIME_TO_ANSWER: Duration = Duration::from_secs(25);
const ANSWERS_KEPT: usize = 4;
const SHARE_MIN: f64 = 0.1;
const OTHER_MALLOC: &str = "the search for holders follows only the blocks of glibc's `malloc`, so run the program on that";

#[derive(Default)]
pub(crate) struct Searches {
    /// The bytes and the words of the leading suspect.
    pub suspect: Option<(f64, String)>,
    /// The sites of caches whose bound is known, and a sentence for each cache.
    pub bounded: BTreeSet<u32>,
    pub caches: BTreeSet<String>,
    answers: Vec<Answer>,
    /// The request that has not been answered, and when it was made.
    open: Option<(Answer, Instant)>,
    is_exiting: bool,
    has_other_malloc: bool,
    next_review: Option<Instant>,
    next_search: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Answer {
    /// The sites that were asked about, and what they had gained.
    sites: BTreeSet<u32>,
    bytes: f64,
    pub holders: Vec<Holder>,
    /// Its own list of holders is not used.
    pub explanation: PythonExplanation,
}

/// The part of the Python package's `Evidence` that a search fills.
#[derive(Default, Deserialize)]
struct Evidence {
    growth: PythonExplanation,
    bounded_sites: Vec<u32>,
    caches: Vec<String>,
}

impl Answer {
    fn about(suspects: &[SiteGrowth]) -> Self {
        let sites = suspects.iter().map(|suspect| suspect.number).collect();
        Self { sites, bytes: total(suspects), ..Self::default() }
    }

    fn is_telling(&self) -> bool {
        !self.holders.is_empty() || self.explanation.cause.is_some()
    }
}

impl Searches {
    pub fn is_under_way(&self, journal: &Journal) -> bool {
        let request = &journal.request;
        let is_accepted = request.accepted.load(SeqCst) == request.made.load(SeqCst);
        let time = if is_accepted { TIME_TO_ANSWER } else { TIME_TO_ACCEPT };
        request.answered.load(SeqCst) != request.made.load(SeqCst)
            && self.open.as_ref().is_some_and(|(_, since)| since.elapsed() < time)
    }

    pub fn take_answer(&mut self, json: &str) {
        let Some((asked, since)) = self.open.take() else { return };
        let Evidence { growth, bounded_sites, caches } =
            serde_json::from_str(json).unwrap_or_default();
        self.bounded.extend(bounded_sites);
        self.caches.extend(caches);
        let holders = growth.holders.iter().map(|holder| holder.holder()).collect();
        self.keep(Answer { holders, explanation: growth, ..asked }, since.elapsed());
    }

    fn keep(&mut self, mut answer: Answer, cost: Duration) {
        if answer.explanation.cause.is_none() && self.has_other_malloc {
            answer.explanation.help = Some(OTHER_MALLOC.into());
        // A program that is exiting has let go of its locals.
        } else if answer.explanation.cause.is_none() && self.is_exiting {
            answer.explanation.help = None;
        }
        // An early one may have been about a model that was loading.
        let pause = if self.answers.len() < 2 { 1 } else { PAUSE_PER_SEARCH };
        self.next_search = Some(Instant::now() + pause * cost);
        self.answers.drain(..(self.answers.len() + 1).saturating_sub(ANSWERS_KEPT));
        self.answers.push(answer);
    }

    /// The latest that was about most of these.
    pub(super) fn answer_for(&self, growths: &[SiteGrowth]) -> Option<&Answer> {
        let about = self.answers.iter().filter(|answer| {
            let asked = growths.iter().filter(|growth| answer.sites.contains(&growth.number));
            asked.map(|growth| growth.climb.total).sum::<f64>() >= 0.7 * total(growths)
        });
        about.max_by_key(|answer| (answer.is_telling(), answer.explanation.help.is_some()))
    }
}

impl Host {
    /// After the last one, the process ends.
    pub fn review(
        &mut self,
        journal: &Journal,
        sites: &Sites,
        stacks: &Stacks,
        watching: &Watching,
        is_last: bool,
    ) {
        let started = Instant::now();
        let is_due = |time: Option<Instant>| is_last || time.is_none_or(|time| started >= time);
        let is_early = !is_last && self.clock.passes[0] < 2 * PASSES_MIN;
        if is_early || !is_due(self.searches.next_review) || self.searches.is_under_way(journal) {
            return;
        }
        let time_before = own_time();
        let mut searches = std::mem::take(&mut self.searches);
        searches.has_other_malloc = journal.has_other_malloc.is_set();
        searches.is_exiting = journal.is_exiting.is_set();
        let suspects =
            Judge::of(self, sites).map_or(Vec::new(), |judge| judge.suspects(&searches, watching));
        let answer = searches.answer_for(&suspects);
        let holder = answer.and_then(|answer| answer.holders.first()?.root.name.clone());
        let is_worth_it = answer.is_none_or(|answer| {
            !answer.is_telling()
                && total(&suspects) >= if is_last { 1.5 } else { 4.0 } * answer.bytes
        });
        searches.next_review =
            Some(started + REVIEW_EVERY.max(PAUSE_PER_REVIEW * (own_time() - time_before)));
        searches.suspect = suspects.first().and_then(|first| {
            let place =
                frame_in_words(stacks.describe_quickly(first.number, first.site.source).place()?);
            Some((
                total(&suspects),
                holder.map_or(place.clone(), |name| format!("{place}, held by `{name}`")),
            ))
        });
        if !suspects.is_empty() && is_worth_it && is_due(searches.next_search) {
            let suspects = &suspects[..suspects.len().min(SUSPECTS_MAX)];
            if stacks.python_files.is_some() {
                ask(journal, suspects);
                searches.open = Some((Answer::about(suspects), Instant::now()));
            } else {
                let answer = search_from_outside(self.pid, journal, sites, stacks, suspects);
                searches.keep(answer, own_time() - time_before);
            }
        }
        self.searches = searches;
    }
}

impl<'a> Judge<'a> {
    /// Small objects on the host keep device memory, or pin the holes in the heap.
    fn suspects(&self, searches: &Searches, watching: &Watching) -> Vec<SiteGrowth<'a>> {
        let is_open = |growth: &SiteGrowth| !searches.bounded.contains(&growth.number);
        let is_worth_judging = self.rough_gain() >= watching.min_growth / 16.0;
        let [mut growing, _] =
            if is_worth_judging { self.sites(Site::is_on_heap) } else { Default::default() };
        growing.retain(is_open);
        if total(&growing) >= watching.min_growth {
            return growing;
        }
        let others = (Gauge::Libraries as usize..).take(self.host.reading.libraries.len());
        let grows = |gauge| self.gauge(gauge).is_some_and(|it| it.total >= watching.min_growth);
        match others.into_iter().any(grows) || self.resident_growth().is_some() {
            true if growing.is_empty() => {
                self.risen(Site::is_on_heap).into_iter().filter(is_open).collect()
            }
            true => growing,
            false => Vec::new(),
        }
    }
}

fn ask(journal: &Journal, suspects: &[SiteGrowth]) {
    let request = &journal.request;
    for (place, SiteGrowth { number, site, climb }) in request.suspects.iter().zip(suspects) {
        let words =
            [u64::from(*number), climb.total as u64, site.blocks_with(climb.total).ceil() as u64];
        place.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
    }
    request.length.store(suspects.len() as u32, Relaxed);
    request.made.fetch_add(1, SeqCst);
}

fn search_from_outside(
    pid: u32,
    journal: &Journal,
    sites: &Sites,
    stacks: &Stacks,
    suspects: &[SiteGrowth],
) -> Answer {
    let known = sites.iter().filter(|(_, site)| site.is_on_heap()).flat_map(|(&number, site)| {
        let suspect = suspects.iter().find(|suspect| suspect.number == number);
        let weight = suspect.map_or(0.0, |it| it.climb.total / site.blocks.len() as f64);
        site.blocks.iter().map(move |&(address, bytes)| KnownBlock {
            range: address as usize..address.saturating_add(bytes) as usize,
            site: number as usize,
            weight,
        })
    });
    let [start, end] = journal.tracker_range.each_ref().map(|it| it.load(Relaxed) as usize);
    let mut reaches = remote::holders(pid, start..end, &mut Vec::from_iter(known));
    let share = |is_lost: bool| {
        let alike = reaches.iter().filter(|reach| (reach.root.kind == RootKind::Lost) == is_lost);
        alike.map(|reach| reach.share).sum::<f64>()
    };
    let cause = [(false, GrowthCause::Held), (true, GrowthCause::Lost)];
    let cause = cause.into_iter().find(|&(is_lost, _)| share(is_lost) >= 0.5).map(|it| it.1);
    // A stale pointer reaches a few of the blocks that are lost.
    reaches.retain(|reach| {
        reach.share >= SHARE_MIN && (cause != Some(GrowthCause::Lost) || reach.share >= 0.3)
    });
    let help = match cause {
        Some(GrowthCause::Lost) => {
            Some("nothing points to it any more, so a `free` or a `delete` is missing")
        }
        None if reaches.is_empty() => Some(
            "no static or stack was found to reach it; look for a cycle of `shared_ptr`, `Rc` or `Arc`, or a structure that is lost as a whole",
        ),
        _ => None,
    };
    let help = help.map(Into::into);
    let holders = reaches.into_iter().take(3).map(|reach| {
        let named = reach.sites.iter().map(|&site| site as u32).filter(|&site| stacks.has(site));
        let hops = named.map(|site| Hop {
            allocation: stacks.describe(site, sites[&site].source),
            blocks: 1,
            is_in_cycle: false,
        });
        let guess = cause.is_none().then(|| "it reaches only some of the memory".into());
        Holder { root: reach.root, hops: hops.collect(), guess, share: Some(reach.share) }
    });
    let explanation = PythonExplanation { cause, help, ..PythonExplanation::default() };
    Answer { holders: holders.collect(), explanation, ..Answer::about(suspects) }
}
