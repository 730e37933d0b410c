//! A check whose loop is run by Python. The rule and the report are those of a Rust check.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use leakgate_check::conclusion;
use leakgate_check::session::Session;
use leakgate_check::settings::Settings;
use leakgate_core::finding::{Cause, Culprit, Explanation, Finding, Kind, Resource};
use leakgate_core::known::Known;
use leakgate_core::steady::{Stop, rate_if_growing};
use leakgate_probe::private::untracked;
use leakgate_report::run_summary::{Exit, Expectation};
use leakgate_report::words::{counted, quantity, quoted_for_shell};
use leakgate_report::{Options, Report, Undecided};
use leakgate_track::{Error, InterpreterCounts, Unit, native};

use crate::messages::{self, Evidence, Fault, Test};

const OPTIONS: Options = Options {
    more_time: "`max_time`",
    more_passes: "`passes`",
    skip_start_up: "skip it with `warmup`",
};

const IN_CHILD: &str = "look in what the child runs, such as a dataset or a `collate_fn`; \
    check that in this process, as with `num_workers=0`, to get its line and holder";

/// No epoch clears what has grown for so many slow passes, if it is no cache.
const PASSES_FOR_NO_CACHE: usize = 256;

pub struct PythonCheck {
    session: Session<'static>,
    is_strict: bool,
    test: Option<Test>,
    /// The latest readings of the user's own counters.
    own: Rc<[Cell<i64>]>,
    /// Running totals of the tensor bytes and the objects that the garbage collector has freed.
    collected: [Vec<i64>; 2],
    report: Report,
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
        Ok(Self {
            session: Session::open(settings)?,
            is_strict: given.strict,
            test: given.test,
            own,
            collected: Default::default(),
            report: Report::empty(),
            started: Instant::now(),
        })
    }

    /// Ends the pass that has just run, if any, and gives the number of the next.
    pub fn next_pass(
        &mut self,
        counts: InterpreterCounts,
        own: &[i64],
        collected: [i64; 2],
    ) -> Result<Option<usize>, Error> {
        self.own.iter().zip(own).for_each(|(cell, &number)| cell.set(number));
        if self.session.is_measuring() {
            for (totals, more) in self.collected.iter_mut().zip(collected) {
                untracked(|| totals.push(totals.last().unwrap_or(&0) + more));
            }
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

    /// Call it once the passes are over.
    pub fn judge(&mut self) -> messages::Verdict {
        self.report = self.session.verdict(&OPTIONS);
        native::stop();
        let cycle = self.cycles();
        self.report.findings.splice(..0, cycle.clone());
        let suspect = self.report.undecided.as_ref().and_then(|it| it.suspect.as_deref());
        let findings = self.report.findings.iter().chain(suspect);
        let growth = findings.filter(|it| it.kind == Kind::Growth).map(|it| messages::Growth {
            resource: it.resource.name().into(),
            bytes_per_pass: it.bytes_per_pass,
            count_per_pass: it.count_per_pass,
        });
        let cycle = cycle.map(|finding| finding.resource);
        messages::Verdict { growth: growth.collect(), cycle, period: self.session.period() }
    }

    /// No cache looks like this, so a run that time has cut short is enough.
    fn cycles(&self) -> Option<Finding> {
        let [bytes, objects] = self.collected.each_ref().map(|totals| rate_if_growing(totals));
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

    pub fn conclude(&mut self, evidence: Evidence) -> messages::Report {
        let mut report = std::mem::replace(&mut self.report, Report::empty());
        let test = self.test.as_ref().map(|test| test.name.as_str());
        if evidence.growth.is_no_cache
            && report.findings.is_empty()
            && report.passes >= PASSES_FOR_NO_CACHE
        {
            let whole = self.session.verdict_at(Stop::Finished, &OPTIONS);
            if !whole.findings.is_empty() {
                report = whole;
            }
        }
        let suspect = report.undecided.as_mut().and_then(|it| it.suspect.as_deref_mut());
        for finding in report.findings.iter_mut().chain(suspect) {
            explain(finding, &evidence, test);
        }
        report.findings.splice(..0, evidence.faults.into_iter().map(finding_of));
        report.unwatched.extend(evidence.unwatched.into_iter().map(Into::into));
        report.undecided = evidence.undecided.map(Undecided::because).or(report.undecided);
        report.replay = test.map(|test| format!("pytest {}", quoted_for_shell(test)));
        let near = self.test.as_ref().map(|test| test.folder.clone().into());
        conclusion::mark_known(&mut report, Known::find_near(near.as_slice()));
        let (name, settings) = (test.unwrap_or("check").into(), &self.session.settings);
        conclusion::write_files(&mut report, settings, name, self.started.elapsed());
        messages::Report {
            is_clean: report.is_clean(),
            undecided: report.undecided().map(Into::into),
            passes: report.passes,
            _text: report.to_string(),
            _is_as_expected: settings.expectation.status(&report).exit() == Exit::Clean,
            findings: report.findings.into_iter().map(Into::into).collect(),
        }
    }
}

impl Drop for PythonCheck {
    fn drop(&mut self) {
        native::stop();
    }
}

fn finding_of(Fault { kind, key, message, notes }: Fault) -> Finding {
    Finding { notes, ..Finding::new(kind, Resource::Subject, Cause::PythonKey(key), message) }
}

fn explain(finding: &mut Finding, evidence: &Evidence, test: Option<&str>) {
    let in_child = messages::Explanation { help: Some(IN_CHILD.into()), ..Default::default() };
    let found = match finding.kind {
        // The evidence is all of this process.
        Kind::Growth if finding.resource == Resource::ChildMemory => &in_child,
        Kind::Growth => &evidence.growth,
        _ if finding.cause == Cause::ReferenceCycle => &evidence.cycle,
        _ => return finding.attribute_to(Culprit::Test(test)),
    };
    let is_for_objects =
        !matches!(finding.resource, Resource::CHeap | Resource::Storages | Resource::Device);
    // A table that doubles seldom does so in the further passes, and then only noise is seen.
    let rate = finding.bytes_per_pass.unwrap_or(0.0);
    let is_noise = found.heap.iter().all(|origin| origin.blocks < 0.5 && origin.bytes < rate / 2.0);
    let origins = match finding.resource {
        Resource::Descriptors => &found.descriptors,
        _ if (is_noise || is_for_objects) && !found.objects.is_empty() => &found.objects,
        _ => &found.heap,
    };
    let (holders, keys): (Vec<_>, Vec<_>) =
        found.holders.iter().map(|it| (it.holder(), it.key.clone())).unzip();
    finding.attribute_to(Culprit::PythonLoop {
        holder_keys: &keys,
        functions: &found.functions,
        test,
    });
    finding.holder = holders.first().and_then(|holder| holder.root.name.clone());
    let (origins, help) = (origins.iter().cloned().map(Into::into).collect(), found.help.clone());
    finding.explanation = Some(Explanation { is_rate: true, origins, holders, help });
}
