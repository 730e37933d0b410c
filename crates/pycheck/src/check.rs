//! A check whose loop is run by Python. The rule and the report are those of a Rust check.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::FromRawFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use leakgate_check::conclusion;
use leakgate_check::session::Session;
use leakgate_check::settings::Settings;
use leakgate_core::finding::{Cause, Finding, Kind, Resource};
use leakgate_core::known::Known;
use leakgate_core::steady::{Floor, Quantity, Trend};
use leakgate_core::unwatched::Unwatched;
use leakgate_probe::private::untracked;
use leakgate_report::run_summary::{Exit, Expectation};
use leakgate_report::words::{counted, quantity, quoted_for_shell};
use leakgate_report::{Options, Report, Undecided};
use leakgate_track::explain::python;
use leakgate_track::python::AllocatorHooks;
use leakgate_track::python::api::{Gil, Object};
use leakgate_track::python::search::{self, Query};
use leakgate_track::record::{SiteHistory, SiteRise};
use leakgate_track::{Error, InterpreterCounts, Unit};

use crate::explain::explain;
use crate::messages::{self, Evidence, Fault, Test};

const OPTIONS: Options = Options {
    more_time: "`max_time`",
    more_passes: "`passes`",
    skip_start_up: "skip it with `warmup`",
};

pub struct PythonCheck {
    _hooks: Option<AllocatorHooks>,
    session: Session<'static>,
    is_strict: bool,
    test: Option<Test>,
    /// The latest readings of the user's own counters.
    own: Rc<[Cell<i64>]>,
    /// Running totals of the tensor bytes and the objects that the garbage collector has freed.
    collected: [Floor; 2],
    libraries: Vec<String>,
    /// A sentence for each native cache, once the passes are over.
    caches: Option<Vec<String>>,
    started: Instant,
}

impl PythonCheck {
    pub fn open(given: messages::Settings) -> Result<Self, Error> {
        let own: Rc<[_]> = given.counters.iter().map(|_| Cell::new(0)).collect();
        let mut settings = Settings {
            warmup: given.warmup,
            max_retained: given.max_retained,
            max_peak: given.max_peak,
            report: given.report.map(Into::into),
            is_interpreted: true,
            // SAFETY: the caller has given the descriptor up.
            terminal: given.terminal.map(|descriptor| unsafe { File::from_raw_fd(descriptor) }),
            ..Settings::default()
        };
        let time = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        let plan = &mut settings.plan;
        *plan = given.passes.map_or(*plan, |passes| plan.exactly(passes));
        plan.min_time = given.min_time.map_or(plan.min_time, time);
        plan.max_time = given.max_time.map_or(plan.max_time, time);
        if given.must_grow {
            settings.expectation = Expectation::AtLeast(Kind::Growth);
        }
        for (index, name) in given.counters.into_iter().enumerate() {
            let own = own.clone();
            settings.counters.push((name, Box::new(move || own[index].get())));
        }
        given.files.install();
        Ok(Self {
            session: Session::open(settings)?,
            _hooks: AllocatorHooks::install(),
            is_strict: given.strict,
            test: given.test,
            own,
            collected: untracked(|| [0, 0].map(Floor::new)),
            libraries: given.libraries,
            caches: None,
            started: Instant::now(),
        })
    }

    /// Ends the pass that has just run, if any, and gives the number of the next.
    pub fn next_pass(
        &mut self,
        counts: InterpreterCounts,
        libraries: &[i64],
        own: &[i64],
        collected: [i64; 2],
    ) -> Result<Option<usize>, Error> {
        self.own.iter().zip(own).for_each(|(cell, &number)| cell.set(number));
        if let Some(sampler) = self.session.sampler() {
            let pass = sampler.passes() + 1;
            untracked(|| {
                for (total, more) in self.collected.iter_mut().zip(collected) {
                    total.push(pass, total.latest() + more);
                }
                for (name, &bytes) in self.libraries.iter().zip(libraries) {
                    sampler.resident.iter_mut().for_each(|it| it.note_library(pass, name, bytes));
                }
            });
        }
        self.session.next_pass_with(counts)
    }

    pub fn readings(&self) -> messages::Readings {
        let readings = self.session.readings();
        let [bytes, count] = [Unit::Bytes, Unit::Count].map(|wanted| {
            let series = readings.series.iter().filter(|(_, unit, _)| *unit == wanted);
            series.map(|(resource, _, values)| (resource.name().into(), values.clone())).collect()
        });
        messages::Readings { passes: readings.passes(), bytes, count }
    }

    fn site_history(&mut self) -> Option<&mut SiteHistory> {
        self.session.sampler()?.site_history.as_mut()
    }

    /// Call it once the passes are over. Says whether any site is suspect.
    pub fn judge(&mut self) -> bool {
        self.caches = Some(self.session.set_native_caches_aside());
        !self.suspect_sites().is_empty()
    }

    pub fn suspect_sites(&mut self) -> Vec<SiteRise> {
        self.site_history().map(|history| suspects(history)).unwrap_or_default()
    }

    /// Call it if a site is suspect.
    pub fn search(&mut self, gil: &Gil, roots: &Object) -> Result<Object, Object> {
        let history = self.site_history().expect("a site is suspect");
        let kept = history.kept(|space| space.heap().is_some());
        let query = Query {
            suspects: &suspects(history),
            since: history.end_of_first_pass(),
            settled: kept.iter().filter(|it| it.blocks >= 64.0).map(|it| it.site.number).collect(),
        };
        search::search(gil, &query, roots)
    }

    fn cycles(&self, passes: usize) -> Option<Finding> {
        let growth = |total| Trend::of(total, passes, Quantity::Count).growth();
        let [bytes, objects] = self.collected.each_ref().map(growth);
        let (resource, what, note) = match (bytes, objects.filter(|_| self.is_strict)) {
            (Some(bytes), _) => (
                Resource::Storages,
                format!("{} of tensor memory", counted(bytes, "byte")),
                "a GPU can fill before the collector runs; break the cycle, or make a link of it weak",
            ),
            (_, Some(objects)) => (
                Resource::PythonObjects,
                quantity(&Resource::PythonObjects, None, Some(objects)),
                "they hold no tensor, so this is a finding only with `strict`",
            ),
            _ => return None,
        };
        let message = format!("each pass leaves {what} that only the cycle collector frees");
        let finding = Finding::new(Kind::LateRelease, resource, Cause::ReferenceCycle, message);
        Some(Finding { bytes_per_pass: bytes, notes: vec![note.into()], ..finding })
    }

    pub fn conclude(&mut self, mut evidence: Evidence) -> Report {
        for (file, text) in std::mem::take(&mut evidence.sources) {
            python::set_source(file, text);
        }
        if let Some(history) = self.site_history() {
            history.mark_bounded(evidence.bounded_sites.drain(..));
        }
        let mut report = Report::empty();
        if let Some(mut caches) = self.caches.take() {
            caches.append(&mut evidence.caches);
            report = self.session.verdict(&OPTIONS, caches);
            report.findings.splice(..0, self.cycles(report.passes));
        }
        let test = self.test.as_ref().map(|test| test.name.as_str());
        let history = self.session.sampler().and_then(|sampler| sampler.site_history.as_ref());
        let suspect = report.undecided.as_mut().and_then(|it| it.suspect.as_deref_mut());
        for finding in report.findings.iter_mut().chain(suspect) {
            explain(finding, history, &evidence, test);
        }
        report.unwatched.extend(evidence.unmeasured.into_iter().map(Unwatched::InUse));
        report.findings.splice(..0, evidence.faults.into_iter().map(finding_of));
        report.unwatched.extend(evidence.unwatched.into_iter().map(Into::into));
        report.undecided = evidence.undecided.map(Undecided::because).or(report.undecided);
        let is_repeated = self.test.as_ref().is_some_and(|test| test.is_repeated);
        let command = if is_repeated { "pytest --leakgate" } else { "pytest" };
        report.replay = test.map(|test| format!("{command} {}", quoted_for_shell(test)));
        let near = self.test.as_ref().map(|test| test.folder.clone().into());
        match Known::find_near(near.as_slice()) {
            Ok(known) if is_repeated => known.mark(&mut report.findings),
            known => conclusion::mark_known(&mut report, known),
        }
        let (name, settings) = (test.unwrap_or("check").into(), &self.session.settings);
        conclusion::write_files(&mut report, settings, name, self.started.elapsed());
        report
    }

    pub fn message_of(&self, report: &Report) -> messages::Report {
        messages::Report {
            is_clean: report.is_clean(),
            undecided: report.undecided().map(Into::into),
            passes: report.passes,
            warnings: report.warnings(),
            _text: report.to_string(),
            _is_as_expected: self.session.settings.expectation.status(report).exit() == Exit::Clean,
            findings: report.findings.iter().cloned().map(Into::into).collect(),
        }
    }
}

/// The sites on the host that grow, or else those that may.
pub fn suspects(history: &SiteHistory) -> Vec<SiteRise> {
    history.sure_suspects(|space| space.heap().is_some())
}

fn finding_of(Fault { kind, key, message, notes }: Fault) -> Finding {
    Finding { notes, ..Finding::new(kind, Resource::Subject, Cause::PythonKey(key), message) }
}
