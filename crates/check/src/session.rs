//! One run of a check, a pass at a time, so that plain and async bodies share it.

use std::time::Instant;

use leakgate_core::finding::{Cause, Finding, Kind, Resource};
use leakgate_core::known::Known;
use leakgate_core::steady::Stop;
use leakgate_probe::driver_event::Role;
use leakgate_probe::private::untracked;
use leakgate_report::words::{counted, subject};
use leakgate_report::{Options, Report, Undecided};
use leakgate_track::{
    Counters, Error, InterpreterCounts, Sampler, Unit, attach_to_driver_library, record,
};

use super::interference::Interference;
use super::settings::Settings;
use super::{Readings, conclusion};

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
}

impl<'a> Session<'a> {
    pub fn open(settings: Settings<'a>) -> Result<Self, Error> {
        attach_to_driver_library(Role::Check);
        Ok(Self {
            counters: Counters::open()?,
            interference: untracked(Interference::detect),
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
            self.stop = sampler.end_pass(&self.counters, &self.own_readings)?;
            return Ok(());
        }
        let names = self.settings.counters.iter().map(|(name, _)| Resource::Counter(name.clone()));
        let own = names.zip(self.own_readings.iter().copied()).collect();
        let plan = self.settings.plan.after_warmup(self.settings.warmup);
        self.sampler = Some(Sampler::start(&self.counters, plan, own)?);
        self.started = (Instant::now(), record::now());
        if self.settings.max_peak.is_some() {
            self.counters.reset_peaks();
        }
        Ok(())
    }

    fn outcome(&self) -> (&Sampler, Stop) {
        self.sampler.as_ref().zip(self.stop).expect("the session has run to its end")
    }

    /// Whether the warm-up is over.
    pub fn is_measuring(&self) -> bool {
        self.sampler.is_some()
    }

    /// The most passes between two steps of a counter that rises by stairs, or else 1.
    pub fn period(&self) -> usize {
        let (sampler, _) = self.outcome();
        let stairs = (0..sampler.counters.len()).filter_map(|counter| sampler.rule.stairs(counter));
        untracked(|| stairs.filter_map(|stairs| stairs.period).max().unwrap_or(1))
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

    /// With no explanation.
    pub fn verdict(&self, options: &Options) -> Report {
        self.verdict_at(self.outcome().1, options)
    }

    /// As if `stop` had ended the run.
    pub fn verdict_at(&self, stop: Stop, options: &Options) -> Report {
        let (sampler, _) = self.outcome();
        let mut report = Report::of_passes(sampler, stop, options);
        report.findings.extend(self.broken_limits(sampler));
        report.unwatched.extend(self.counters.unwatched());
        report
    }

    fn report(&self) -> Report {
        let (mut report, (sampler, _)) = (self.verdict(&OPTIONS), self.outcome());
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
        for (index, (counter, start)) in sampler.counters.iter().enumerate() {
            let resource = &counter.resource;
            if counter.unit != Unit::Bytes
                || !matches!(resource, RustHeap | CHeap | Device | Pinned | Storages)
            {
                continue;
            }
            let retained = Some(sampler.rule.level(index) - start);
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
