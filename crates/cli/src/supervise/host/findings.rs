//! The verdict on a process's host memory.

use leakgate_core::finding::{
    AllocationKind, Cause, Culprit, Explanation, Finding, GrowthCause, Kind, Origin, Resource,
    Watched,
};
use leakgate_core::steady::Climb;
use leakgate_journal::Source;
use leakgate_report::diagnostic::in_words;
use leakgate_report::words::{grouped, size};
use leakgate_report::{Report, Undecided, resident_notes};
use leakgate_track::ResidentGrowth;
use leakgate_track::explain::NativeCache;

use super::explaining::Place;
use super::growth::{Judge, SiteGrowth, total};
use super::{Gauge, Host, Watching};
use crate::report::watch::WatchedProcess;
use crate::supervise::Supervision;
use crate::supervise::process::Process;
use crate::supervise::site::Site;

pub(super) const MIB: f64 = (1 << 20) as f64;
const WARN_FROM: f64 = 64.0 * MIB;
/// The first of the libraries' gauges.
pub(super) const PYTORCH: [Resource; 3] =
    [Resource::Device, Resource::DeviceReserved, Resource::PinnedReserved];

pub(super) struct Verdict<'a> {
    pub judge: Judge<'a>,
    pub process: &'a Process,
    pub watching: &'a Watching,
    pub report: Report,
}

/// `None` if host memory is not being watched.
pub(crate) fn judge(
    process: &Process,
    supervision: &Supervision,
    ended_by_itself: bool,
) -> Option<WatchedProcess> {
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
        ended_by_itself,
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
            let sentence = format!(
                "{amount} grew evenly, which is under `--min-growth`; the most is {place}; if that may be a leak, watch for longer or lower `--min-growth`"
            );
            self.report.caches.push(sentence);
        }
    }

    pub(super) fn small_culprits(&self, growing: &[SiteGrowth<'a>]) -> Vec<SiteGrowth<'a>> {
        if growing.is_empty() { self.judge.risen(Site::is_on_heap) } else { growing.to_vec() }
    }

    pub(super) fn library_growth(&self, place: usize) -> Option<Climb> {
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
