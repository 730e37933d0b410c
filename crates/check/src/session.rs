//! One run of a check, a pass at a time, so that plain and async bodies share it.

use std::time::Instant;

use leakgate_core::finding::{Cause, Finding, GrowthCause, Kind, Resource};
use leakgate_core::known::Known;
use leakgate_core::steady::Stop;
use leakgate_probe::driver_event::Role;
use leakgate_probe::private::untracked;
use leakgate_report::words::{counted, subject};
use leakgate_report::{Options, Report, Undecided};
use leakgate_track::explain::{self, Target};
use leakgate_track::record::{self, Tracking};
use leakgate_track::{
    Counters, Error, InterpreterCounts, Sampler, Series, Unit, attach_to_driver_library,
};

use super::interference::Interference;
use super::settings::Settings;
use super::watchdog::Watchdog;
use super::{Readings, conclusion, settled};

const OPTIONS: Options = Options {
    more_time: "`Check::max_time`",
    more_passes: "`Check::passes`",
    skip_start_up: "skip it with `Check::warmup`",
};

pub struct Session<'a> {
    pub settings: Settings<'a>,
    counters: Counters,
    interference: Interference,
    passes_begun: usize,
    own_readings: Vec<i64>,
    /// There from the end of the warm-up.
    sampler: Option<Sampler>,
    stop: Option<Stop>,
    /// When the warm-up ended, by the clock and by the recorder.
    started: (Instant, u64),
    /// There until the passes are over.
    watchdog: Option<Watchdog>,
    tracking: Option<Tracking>,
}

impl<'a> Session<'a> {
    pub fn open(mut settings: Settings<'a>) -> Result<Self, Error> {
        attach_to_driver_library(Role::Check);
        let (mut counters, interference) = (Counters::open()?, untracked(Interference::detect));
        let watchdog = untracked(|| Watchdog::start(settings.plan, settings.terminal.take())).ok();
        counters.own_threads = watchdog.is_some().into();
        let tracking = record::is_wanted().then(Tracking::start).flatten();
        Ok(Self {
            counters,
            interference,
            watchdog,
            tracking: if settings.is_interpreted {
                tracking
            } else {
                tracking.map(Tracking::with_rust_heap)
            },
            passes_begun: 0,
            own_readings: untracked(|| vec![0; settings.counters.len()]),
            sampler: None,
            stop: None,
            started: (Instant::now(), 0),
            settings,
        })
    }

    /// Ends the pass that has just run, if any, and gives the number of the next.
    pub fn next_pass(&mut self) -> Result<Option<usize>, Error> {
        if let Some(settle) = &mut self.settings.settle {
            settle();
        }
        if self.passes_begun >= self.settings.warmup {
            for ((_, read), reading) in
                self.settings.counters.iter_mut().zip(&mut self.own_readings)
            {
                *reading = read();
            }
            untracked(|| self.take_reading())?;
        }
        match self.stop {
            None => self.watchdog.iter().for_each(|it| it.begin_pass(self.passes_begun)),
            Some(_) => {
                self.tracking.iter().for_each(Tracking::pause);
                self.watchdog = None;
            }
        }
        self.passes_begun += 1;
        Ok(self.stop.is_none().then_some(self.passes_begun - 1))
    }

    /// [`Self::next_pass`] for a body that runs in an interpreter, which has counted these.
    pub fn next_pass_with(&mut self, counts: InterpreterCounts) -> Result<Option<usize>, Error> {
        self.counters = self.counters.with_interpreter(Some(counts));
        self.next_pass()
    }

    fn take_reading(&mut self) -> Result<(), Error> {
        if let Some(sampler) = &mut self.sampler {
            let was_in_overtime = sampler.is_in_overtime();
            self.stop = sampler.end_pass(&self.counters, &self.own_readings)?;
            if sampler.is_in_overtime() && !was_in_overtime && is_all_lost(sampler) {
                self.stop = Some(Stop::Finished);
            }
            return Ok(());
        }
        let names = self.settings.counters.iter().map(|(name, _)| Resource::Counter(name.clone()));
        let own = names.zip(self.own_readings.iter().copied()).collect();
        let plan = self.settings.plan.after_warmup(self.settings.warmup);
        let sampler = self.sampler.insert(Sampler::start(&self.counters, plan, own)?);
        if self.tracking.is_some() {
            sampler.judge_by_site();
        }
        self.started = (Instant::now(), record::now());
        if self.settings.max_peak.is_some() {
            self.counters.reset_peaks();
        }
        Ok(())
    }

    fn outcome(&self) -> (&Sampler, Stop) {
        self.sampler.as_ref().zip(self.stop).expect("the session has run to its end")
    }

    /// There from the end of the warm-up.
    pub fn sampler(&mut self) -> Option<&mut Sampler> {
        self.sampler.as_mut()
    }

    pub fn readings(&self) -> Readings {
        untracked(|| Readings::of(self.outcome().0))
    }

    pub fn conclude(session: Result<Self, Error>) -> Report {
        untracked(|| match session {
            Ok(session) => session.report(),
            Err(error) => Report::without_verdict(Undecided::because(error)),
        })
    }

    /// Call it once the passes are over. Gives a sentence for each known native cache.
    pub fn set_native_caches_aside(&mut self) -> Vec<String> {
        let site_history = self.sampler.as_mut().and_then(|sampler| sampler.site_history.as_mut());
        site_history.map(settled::native_caches).unwrap_or_default()
    }

    /// With no explanation. `caches` has a sentence for each whose bound is known.
    pub fn verdict(&self, options: &Options, caches: Vec<String>) -> Report {
        let (sampler, stop) = self.outcome();
        let mut report = Report { caches, ..Report::of_passes(sampler, stop, options) };
        report.findings.extend(self.broken_limits(sampler));
        report.unwatched.extend(self.counters.unwatched());
        settled::add_to(&mut report, sampler);
        report
    }

    fn report(mut self) -> Report {
        let caches = self.set_native_caches_aside();
        let (mut report, (sampler, _)) = (self.verdict(&OPTIONS, caches), self.outcome());
        if let Some(mut doubt) = self.interference.doubt(&report) {
            doubt.rising = report.findings.drain(..).map(|finding| finding.message).collect();
            report.undecided = Some(doubt);
        }
        let took = self.started.0.elapsed();
        conclusion::explain_all(&mut report, sampler, self.started.1);
        conclusion::mark_known(&mut report, Known::find());
        let name = conclusion::test_name().unwrap_or("check".into());
        conclusion::write_files(&mut report, &self.settings, name, took);
        report
    }

    fn broken_limits(&self, sampler: &Sampler) -> Vec<Finding> {
        use Resource::{CHeap, Device, Pinned, RustHeap, Storages};
        let mut findings = Vec::new();
        for Series { counter, start, floor, .. } in &sampler.series {
            let resource = &counter.resource;
            if counter.unit != Unit::Bytes
                || !matches!(resource, RustHeap | CHeap | Device | Pinned | Storages)
            {
                continue;
            }
            let retained = Some(floor.settled(sampler.passes()) - start);
            let peak = self.counters.peak_rise(resource, *start);
            for (kind, cause, option, verb, limit, rise) in [
                (
                    Kind::Residue,
                    Cause::OverMaxRetained,
                    "max_retained",
                    "settled",
                    self.settings.max_retained,
                    retained,
                ),
                (
                    Kind::LateRelease,
                    Cause::OverMaxPeak,
                    "max_peak",
                    "peaked",
                    self.settings.max_peak,
                    peak,
                ),
            ] {
                if let (Some(limit), Some(rise)) = (limit, rise)
                    && i128::from(rise) > (limit as i128).max(counter.resolution.into())
                {
                    let message = format!(
                        "{} {verb} {} above its start, and `{option}` is {}",
                        subject(resource),
                        counted(rise as f64, "byte"),
                        counted(limit as f64, "byte"),
                    );
                    findings.push(Finding::new(kind, resource.clone(), cause, message));
                }
            }
        }
        findings
    }
}

/// No cache loses its entries, so such growth needs no more passes.
fn is_all_lost(sampler: &Sampler) -> bool {
    let Some(site_history) = sampler.site_history.as_ref().filter(|_| record::is_on()) else {
        return false;
    };
    let growing = sampler.verdict().growing;
    !growing.is_empty()
        && growing.iter().all(|rise| {
            let explanation = explain::explain(&rise.resource, Target::Growth(site_history), &[]);
            explanation.is_some_and(|found| found.cause == Some(GrowthCause::Lost))
        })
}
