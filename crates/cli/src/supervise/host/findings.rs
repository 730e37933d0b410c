//! The verdict on a process's host memory.

use leakgate_core::finding::{
    AllocationKind, Cause, Culprit, Explanation, Finding, GrowthCause, Kind, Origin, Resource,
    Watched,
};
use leakgate_core::steady::Climb;
use leakgate_journal::Source;
use leakgate_report::diagnostic::in_words;
use leakgate_report::words::{counted, grouped, size, subject, time};
use leakgate_report::{Report, Undecided, resident_notes};
use leakgate_track::ResidentGrowth;
use leakgate_track::explain::{self, NativeCache};

use super::growth::{Judge, SiteGrowth, total};
use super::{Gauge, Host, Watching};
use crate::report::watch::WatchedProcess;
use crate::supervise::Supervision;
use crate::supervise::process::Process;
use crate::supervise::site::Site;

const MIB: f64 = (1 << 20) as f64;
/// Allocators take and return memory in pieces of megabytes.
const RESIDENT_MIN: f64 = 16.0 * MIB;
const WARN_FROM: f64 = 64.0 * MIB;
/// Pools of threads and connections rise by fewer.
const HANDLES_MIN: f64 = 16.0;
/// Finding the symbols of more would take long, and they are the smallest.
const SITES_DESCRIBED: usize = 512;
const ORIGINS_MAX: usize = 48;
/// The first of the libraries' gauges.
const PYTORCH: [Resource; 3] =
    [Resource::Device, Resource::DeviceReserved, Resource::PinnedReserved];

/// An origin, with its sites.
type Place = (Origin, Vec<usize>);

struct Verdict<'a> {
    judge: Judge<'a>,
    process: &'a Process,
    watching: &'a Watching,
    report: Report,
}

/// `None` if host memory is not being watched.
pub(crate) fn judge(process: &Process, supervision: &Supervision) -> Option<WatchedProcess> {
    let (host, watching) = process.host.as_ref().zip(supervision.watching.as_ref())?;
    let mut report = match Judge::of(host, &process.sites) {
        Some(judge) => {
            Verdict { judge, process, watching, report: Report::empty() }.find(supervision)
        }
        None => {
            Report::without_verdict(Undecided::because("it did too little work after its start-up"))
        }
    };
    report.findings.extend(copy_on_write(host, process));
    supervision.known.mark(&mut report.findings);
    if !report.findings.is_empty() {
        report.undecided = None;
    }
    report.unwatched.extend(process.notes.iter().cloned().map(Into::into));
    report
        .unwatched
        .extend(blind_spot(process).filter(|_| report.undecided.is_none()).map(Into::into));
    if process.journal.has_lost_events.is_set() {
        report.unwatched.push("tracking stopped early, as leakgate fell behind".into());
    }
    report.timeline = host.gauges.timeline.clone();
    Some(WatchedProcess {
        command: process.command.clone(),
        program: process.stacks.program.clone(),
        pid: process.pid,
        life: process.life,
        is_replaced: process.is_replaced,
        ended_by_itself: true,
        steps: host.reading.steps,
        report,
    })
}

fn blind_spot(process: &Process) -> Option<&'static str> {
    let program = process.stacks.program.file_name()?.to_string_lossy();
    if !process.sites.values().any(Site::is_on_heap) {
        return Some("no call of `malloc` was seen, so its heap was judged by RSS alone");
    }
    (program.starts_with("python") && process.stacks.python_files.is_none()).then_some(
        "Python's lines and objects were not read; that takes CPython 3.10 or later, with a GIL",
    )
}

fn copy_on_write(host: &Host, process: &Process) -> Option<Finding> {
    let (bytes, milliseconds) = host.reader.worker.as_ref()?.growth()?;
    let (cause, notes) =
        resident_notes(ResidentGrowth::CopyOnWrite { process: process.pid, bytes });
    let rate = 1000.0 * bytes as f64 / milliseconds.max(1) as f64;
    let message = format!("a forked worker's resident memory grows by {} a second", size(rate));
    let mut finding =
        Finding::new(Kind::Growth, Resource::Resident, Cause::Resident(cause), message);
    finding
        .attribute_to(Culprit::Test(process.stacks.program.file_name().and_then(|it| it.to_str())));
    let watched = Watched {
        processes: vec![process.pid],
        bytes_per_second: Some(rate),
        ..Watched::default()
    };
    Some(Finding { notes, bytes_per_pass: Some(rate), watched: Some(watched), ..finding })
}

impl Judge<'_> {
    /// Of RSS that the tracked blocks do not account for.
    pub(super) fn resident_growth(&self) -> Option<(ResidentGrowth, Climb)> {
        self.gauge(Gauge::Resident as usize).filter(|climb| climb.total >= RESIDENT_MIN)?;
        let climb =
            self.gauge(Gauge::Unexplained as usize).filter(|it| it.total >= RESIDENT_MIN)?;
        let level = |gauge: Gauge| self.history(gauge as usize).at(climb.to) as f64;
        if 2.0 * self.rise(Gauge::FreeInMalloc) >= self.rise(Gauge::Unexplained) {
            let free_bytes = level(Gauge::FreeInMalloc).min(climb.total) as i64;
            return Some((ResidentGrowth::Fragmentation { free_bytes }, climb));
        }
        // Filling a large block, such as a replay buffer, only brings RSS up to the live bytes.
        (2.0 * level(Gauge::Unexplained) >= climb.total)
            .then_some((ResidentGrowth::Untracked(None), climb))
    }
}

impl<'a> Verdict<'a> {
    fn find(mut self, supervision: &Supervision) -> Report {
        let [growing, doubtful] = self.judge.sites(Site::is_on_heap);
        let growing = self.without_caches(growing);
        self.find_in_libraries(&growing);
        let on_host = self.report.findings.len();
        self.find_on_heap(&growing, supervision);
        self.find_outside_heap(&growing);
        let rate = |it: &Finding| it.watched.as_ref().and_then(|it| it.bytes_per_second);
        self.report.findings[on_host..].sort_by_key(|finding| -rate(finding).unwrap_or(0.0) as i64);
        self.find_handles();
        self.find_unjoined_threads();
        self.find_garbage();
        if self.report.findings.is_empty() {
            self.say_what_was_kept(&doubtful);
        }
        Report { passes: self.judge.span.window.end as usize, ..self.report }
    }

    /// `growths` has the largest first.
    fn places(&self, growths: &[SiteGrowth]) -> Vec<Place> {
        let (stacks, answer) = (&self.process.stacks, self.judge.host.searches.answer_for(growths));
        let origins =
            growths.iter().take(SITES_DESCRIBED).map(|&SiteGrowth { number, site, climb }| {
                let label =
                    answer.and_then(|answer| answer.explanation.sites.get(&(number as usize)));
                let shown =
                    label.map(|label| label.shown_at as u32).filter(|&site| stacks.has(site));
                let mut allocation = stacks.describe(shown.unwrap_or(number), site.source);
                label.inspect(|label| {
                    allocation.kind = AllocationKind::Described(label.what.clone())
                });
                let (bytes, blocks) = match site.source {
                    Source::Thread | Source::Descriptor => (0.0, climb.total),
                    _ => (climb.total.round(), site.blocks_with(climb.total).round()),
                };
                (Origin { allocation, bytes, blocks }, number as usize)
            });
        let mut places = explain::merged(origins);
        places.sort_by(|a, b| {
            (b.0.bytes, b.0.blocks).partial_cmp(&(a.0.bytes, a.0.blocks)).expect("no NaN")
        });
        places
    }

    fn without_caches(&mut self, mut growing: Vec<SiteGrowth<'a>>) -> Vec<SiteGrowth<'a>> {
        let searches = &self.judge.host.searches;
        self.report.caches.extend(searches.caches.iter().cloned());
        growing.retain(|growth| !searches.bounded.contains(&growth.number));
        // No variable reaches a native cache, so what one holds has only come through the same functions.
        let cause = searches.answer_for(&growing).and_then(|answer| answer.explanation.cause);
        let is_held =
            self.process.stacks.python_files.is_some() && cause == Some(GrowthCause::Held);
        if is_held || total(&growing) < self.watching.min_growth {
            return growing;
        }
        growing.retain(|growth| {
            let allocation = self.process.stacks.describe(growth.number, growth.site.source);
            let Some(cache) = NativeCache::filled_by(&allocation) else { return true };
            let (name, setting, entries) =
                (cache.name, cache.setting, grouped(cache.entries() as u64));
            let sentence = format!(
                "{name} is filling; it holds up to {entries} entries, which `{setting}` sets"
            );
            if !self.report.caches.contains(&sentence) {
                self.report.caches.push(sentence);
            }
            false
        });
        growing
    }

    /// `climbs` add up to the growth. `culprits` are the sites to show, whose holders are given too.
    fn growth(
        &self,
        resource: Resource,
        cause: Cause,
        climbs: &[Climb],
        culprits: &[SiteGrowth],
    ) -> Finding {
        let rates = Vec::from_iter(climbs.iter().map(|climb| self.judge.rates(climb)));
        let per_second: f64 = rates.iter().map(|rate| rate.0).sum();
        let per_step = rates.iter().filter_map(|rate| rate.1).reduce(|a, b| a + b);
        let is_bytes =
            !matches!(resource, Resource::Threads | Resource::Descriptors | Resource::Processes);
        let amount = |amount: f64| if is_bytes { size(amount) } else { counted(amount, "") };
        let what =
            if resource == Resource::CHeap { "host memory".into() } else { subject(&resource) };
        let mut message = format!("{what} grows by {} a second", amount(per_second));
        message.extend(per_step.map(|rate| format!(" ({} a step)", amount(rate))));
        let is_resident =
            matches!(resource, Resource::CHeap | Resource::Resident | Resource::SharedMemory);
        let room = leakgate_track::available_memory().filter(|_| is_resident);
        let seconds_left = room.map(|room| room as f64 / per_second);
        let mut note =
            format!("it gained {} in all", amount(climbs.iter().map(|it| it.total).sum()));
        note.extend(
            seconds_left.map(|left| format!("; at this rate, memory runs out in {}", time(left))),
        );
        let per_pass = per_step.unwrap_or(per_second);
        let mut finding = Finding {
            notes: vec![note],
            bytes_per_pass: is_bytes.then_some(per_pass),
            count_per_pass: (!is_bytes).then_some(per_pass),
            watched: Some(Watched {
                processes: vec![self.process.pid],
                bytes_per_second: is_bytes.then_some(per_second),
                bytes_per_step: per_step.filter(|_| is_bytes),
                seconds_left,
            }),
            ..Finding::new(Kind::Growth, resource, cause, message)
        };
        let origins = self.places(culprits).into_iter().take(ORIGINS_MAX).map(|place| place.0);
        let mut explanation = Explanation { origins: origins.collect(), ..Explanation::default() };
        let is_on_heap = culprits.first().is_some_and(|culprit| culprit.site.is_on_heap());
        if let Some(answer) = self.judge.host.searches.answer_for(culprits).filter(|_| is_on_heap) {
            explanation.holders = answer.holders.clone();
            (explanation.cause, explanation.help) =
                (answer.explanation.cause, answer.explanation.help.clone());
        }
        self.explain(&mut finding, explanation);
        finding
    }

    fn explain(&self, finding: &mut Finding, explanation: Explanation) {
        let holder = explanation.holders.first().filter(|it| it.guess.is_none()).map(|it| &it.root);
        finding.holder = holder.and_then(|root| root.name.clone());
        let program = self.process.stacks.program.file_name().and_then(|name| name.to_str());
        let place = explanation.origins.first().map(|origin| Culprit::Place(&origin.allocation));
        finding.attribute_to(place.unwrap_or(Culprit::Test(program)));
        finding.explanation = Some(explanation);
    }

    /// Each place that `leakgate.toml` lists gets a finding to itself, so that it hides no other.
    fn find_on_heap(&mut self, growing: &[SiteGrowth<'a>], supervision: &Supervision) {
        let of = |growths: &[SiteGrowth]| {
            let climbs = Vec::from_iter(growths.iter().map(|growth| growth.climb));
            let mut finding = [self.growth(Resource::CHeap, Cause::Unknown, &climbs, growths)];
            supervision.known.mark(&mut finding);
            finding
        };
        let (mut rest, mut findings) = (growing.to_vec(), Vec::new());
        if !rest.is_empty() && self.judge.is_only_moved(&rest) {
            return;
        }
        while !rest.is_empty() && total(&rest) >= self.watching.min_growth {
            let [whole] = of(&rest);
            if !whole.is_known() {
                findings.push(whole);
                rest.clear();
                break;
            }
            let is_known = |(origin, _): &Place| {
                let mut twin = whole.clone();
                twin.attribute_to(Culprit::Place(&origin.allocation));
                twin.fingerprint == whole.fingerprint
            };
            let sites =
                Vec::from_iter(self.places(&rest).into_iter().filter(is_known).flat_map(|it| it.1));
            let known =
                Vec::from_iter(rest.extract_if(.., |it| sites.contains(&(it.number as usize))));
            findings.extend(of(&known));
        }
        self.report.findings.append(&mut findings);
        // A few samples say too little to name a place.
        if total(&rest) >= self.watching.min_growth / 16.0 && self.report.findings.is_empty() {
            let place = self.process.stacks.describe_quickly(rest[0].number, rest[0].site.source);
            let (amount, place) = (size(total(&rest)), in_words(&place));
            let sentence =
                format!("{amount} grew evenly, which is under `--min-growth`; the most is {place}");
            self.report.caches.push(sentence);
        }
    }

    fn small_culprits(&self, growing: &[SiteGrowth<'a>]) -> Vec<SiteGrowth<'a>> {
        if growing.is_empty() { self.judge.risen(Site::is_on_heap) } else { growing.to_vec() }
    }

    fn library_growth(&self, place: usize) -> Option<Climb> {
        let climb = self.judge.gauge(Gauge::Libraries as usize + place);
        climb.filter(|climb| climb.total >= self.watching.min_growth)
    }

    fn find_in_libraries(&mut self, growing: &[SiteGrowth<'a>]) {
        let [used, reserved, pinned] = [0, 1, 2].map(|place| self.library_growth(place));
        for (resource, climb) in
            PYTORCH.into_iter().zip([used, reserved.filter(|_| used.is_none()), pinned])
        {
            let Some(climb) = climb else { continue };
            let mut finding =
                self.growth(resource, Cause::Unknown, &[climb], &self.small_culprits(growing));
            finding.notes.push(
                "PyTorch counts this; the sizes above are of what its tensors take on the host"
                    .into(),
            );
            self.report.findings.push(finding);
        }
    }

    fn find_outside_heap(&mut self, growing: &[SiteGrowth<'a>]) {
        let is_mapped = |site: &Site| site.source == Source::Mapped;
        let shared = self.judge.gauge(Gauge::Shared as usize);
        if let Some(climb) =
            shared.filter(|climb| climb.total >= self.watching.min_growth.max(4.0 * MIB))
        {
            let finding = self.growth(
                Resource::SharedMemory,
                Cause::Unknown,
                &[climb],
                &self.judge.risen(is_mapped),
            );
            self.report.findings.push(finding);
        }
        // A pool that takes its blocks from `malloc` has been judged by its sites.
        let pools =
            self.judge.host.pools.iter().zip(PYTORCH.len()..).filter_map(|(name, place)| {
                let climb =
                    self.library_growth(place).filter(|it| 0.75 * it.total > total(growing))?;
                let level = self.judge.host.reading.libraries[place];
                Some((ResidentGrowth::Untracked(Some((name.clone(), level))), climb))
            });
        let pool = pools.max_by(|a, b| a.1.total.total_cmp(&b.1.total));
        // Pinned memory is resident, and so is that of the simulated GPU.
        let is_explained = self.report.findings.iter().any(|it| PYTORCH.contains(&it.resource));
        let resident = self
            .judge
            .resident_growth()
            .filter(|it| !is_explained && it.1.total > total(growing) / 2.0);
        let Some((growth, climb)) = pool.or(resident) else { return };
        let (cause, notes) = resident_notes(growth);
        let culprits = match cause {
            GrowthCause::Fragmentation => self.small_culprits(growing),
            _ => Some(self.judge.risen(is_mapped))
                .filter(|it| !it.is_empty())
                .unwrap_or_else(|| self.mappings()),
        };
        let mut finding =
            self.growth(Resource::Resident, Cause::Resident(cause), &[climb], &culprits);
        finding.notes.extend(notes);
        self.report.findings.push(finding);
    }

    /// The largest mappings that are no file's, for a library that took all its address space at once.
    fn mappings(&self) -> Vec<SiteGrowth<'a>> {
        let stacks = &self.process.stacks;
        let large = self.judge.sites.iter().filter(|(number, site)| {
            site.source == Source::Mapped && site.held[0] >= RESIDENT_MIN && stacks.has(**number)
        });
        let largest = large.max_by(|a, b| a.1.held[0].total_cmp(&b.1.held[0]));
        let growth = |(&number, site): (&u32, &'a Site)| SiteGrowth {
            number,
            site,
            climb: Climb { rate: 0.0, from: 0, to: 0, total: site.held[0] },
        };
        largest.map(growth).into_iter().collect()
    }

    fn find_handles(&mut self) {
        for (gauge, resource, source) in [
            (Gauge::Threads, Resource::Threads, Some(Source::Thread)),
            (Gauge::Descriptors, Resource::Descriptors, Some(Source::Descriptor)),
            (Gauge::Children, Resource::Processes, None),
        ] {
            let Some(climb) = self.judge.gauge(gauge as usize).filter(|it| it.total >= HANDLES_MIN)
            else {
                continue;
            };
            let mut culprits = self.judge.risen(|site| Some(site.source) == source);
            // Their estimates leave out the start and the end.
            let scale = climb.total / total(&culprits).max(1.0);
            culprits
                .iter_mut()
                .for_each(|culprit| culprit.climb.total = (culprit.climb.total * scale).round());
            let most = culprits.first().map_or(0.0, |first| first.climb.total);
            culprits.retain(|culprit| 4.0 * culprit.climb.total >= most);
            // Whatever else leaks, the handles to it leak on the heap too.
            self.report
                .findings
                .insert(0, self.growth(resource, Cause::Unknown, &[climb], &culprits));
        }
    }

    /// They have ended, so they are not counted, and each keeps its stack.
    fn find_unjoined_threads(&mut self) {
        const STACK_BYTES_MIN: f64 = (64 << 10) as f64;
        let [culprits, _] = self.judge.sites(|site| site.source == Source::Thread);
        if total(&culprits) >= HANDLES_MIN
            && self.judge.rise(Gauge::AddressSpace) >= STACK_BYTES_MIN * total(&culprits)
            && self.report.findings.iter().all(|finding| finding.resource != Resource::Threads)
        {
            let climbs = Vec::from_iter(culprits.iter().map(|culprit| culprit.climb));
            let mut finding = self.growth(Resource::Threads, Cause::Unknown, &climbs, &culprits);
            finding.notes.push(
                "they have ended, and keep their stacks until they are joined or detached".into(),
            );
            self.report.findings.insert(0, finding);
        }
    }

    fn find_garbage(&mut self) {
        let Some((bytes, found)) = &self.judge.host.garbage else { return };
        let (sightings, end) =
            (self.judge.history(Gauge::GarbageSightings as usize), self.judge.span.window.end);
        if (*bytes as f64) < self.watching.min_growth || sightings.at(end) == sightings.at(end / 2)
        {
            return;
        }
        let message = format!(
            "at least {} of tensor memory waits for the cycle collector",
            size(*bytes as f64)
        );
        let mut finding =
            Finding::new(Kind::LateRelease, Resource::Storages, Cause::ReferenceCycle, message);
        finding.notes.push(
            "a GPU can fill before the collector runs; break the cycle, or make a link of it weak"
                .into(),
        );
        finding.watched = Some(Watched { processes: vec![self.process.pid], ..Watched::default() });
        let origins = found.sites.iter().map(|(&site, label)| {
            let mut allocation = self.process.stacks.describe(site as u32, Source::Malloc);
            allocation.kind = AllocationKind::Described(label.what.clone());
            Origin { allocation, bytes: *bytes as f64, blocks: 0.0 }
        });
        let holders = found.holders.iter().map(|holder| holder.holder()).collect();
        self.explain(
            &mut finding,
            Explanation { origins: origins.collect(), holders, ..Explanation::default() },
        );
        self.report.findings.push(finding);
    }

    /// A steady verdict hides nothing large.
    fn say_what_was_kept(&mut self, doubtful: &[SiteGrowth]) {
        let [live, resident] = [Gauge::Live, Gauge::Resident].map(|gauge| self.judge.rise(gauge));
        let largest = |growths: &[SiteGrowth]| {
            let place = self.places(&growths[..growths.len().min(16)]).into_iter().next();
            place.map_or(String::new(), |(origin, _)| {
                format!("; the most is {}", in_words(&origin.allocation))
            })
        };
        let is_late =
            doubtful.first().is_some_and(|it| 8 * it.climb.to >= 7 * self.judge.span.window.end);
        self.report.settled_high = if is_late && total(doubtful) >= self.watching.min_growth {
            let amount = size(total(doubtful));
            Some(format!(
                "{amount} came late in the run, too briefly to be called growth; watch for longer{}",
                largest(doubtful)
            ))
        } else if total(doubtful) >= 8.0 * self.watching.min_growth && resident < 2.0 * live {
            let amount = size(total(doubtful));
            Some(format!(
                "live memory rose evenly by {amount} and then stopped, as a load or a cache does{}",
                largest(doubtful)
            ))
        } else if live.max(resident) >= WARN_FROM {
            let (what, place) = match 2.0 * live >= resident {
                true => ("live memory", largest(&self.judge.risen(Site::is_on_heap))),
                false => ("RSS", "; it is in no live block".into()),
            };
            Some(format!(
                "{what} rose by {} and then slowed or stopped, as a load or a cache does{place}",
                size(live.max(resident))
            ))
        } else {
            None
        };
    }
}
