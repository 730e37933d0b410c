//! Each counter must level off over the passes of a loop.

use std::time::{Duration, Instant};

use leakgate_core::finding::{Cause, Finding};
use leakgate_core::steady::{PASSES_MIN, Plan, Stop};
use leakgate_report::words::counted;
use leakgate_report::{Options, Report};
use leakgate_track::{Counters, Error, Sampler};

use crate::model::{Holder, Model, VariableSizes};
use crate::program::Variables;

pub const OPTIONS: Options = Options {
    more_time: "`--max-time`",
    more_passes: "`--passes`",
    skip_start_up: "move it before the loop",
};

/// Watches one loop.
pub struct Growth {
    sampler: Sampler,
    variable_sizes: VariableSizes,
    line: u32,
    max_time: Duration,
    started: Instant,
    /// When the latest pass began, and the longest that one has taken.
    pass_began: Duration,
    longest_pass: Duration,
}

impl Growth {
    pub fn start(counters: &Counters, plan: Plan, line: u32) -> Result<Self, Error> {
        Ok(Self {
            sampler: Sampler::start(counters, plan, Vec::new())?,
            variable_sizes: VariableSizes::default(),
            line,
            max_time: plan.max_time,
            started: Instant::now(),
            pass_began: Duration::ZERO,
            longest_pass: Duration::ZERO,
        })
    }

    /// How long the next pass may take. One that is like the others can end past the time limit, so that
    /// the loop gets its verdict.
    pub fn begin_pass(&mut self) -> Duration {
        let now = self.started.elapsed();
        self.longest_pass =
            self.longest_pass.max(now - std::mem::replace(&mut self.pass_began, now));
        self.max_time
            .saturating_sub(now)
            .saturating_add(2 * self.longest_pass + Duration::from_secs(1))
    }

    /// Says why the loop is over, if it is.
    pub fn end_pass(
        &mut self,
        counters: &Counters,
        model: &mut Model,
        variables: Variables,
    ) -> Result<Option<Stop>, Error> {
        let stop = self.sampler.end_pass(counters, &[])?;
        self.variable_sizes.note(model, variables, self.sampler.passes(), stop.is_some());
        Ok(stop)
    }

    pub fn sampler(&self) -> &Sampler {
        &self.sampler
    }

    pub fn is_own_fault(&self) -> bool {
        self.variable_sizes.holder().is_some()
    }

    /// It has one finding at most. Other resources that grow are among its notes.
    pub fn verdict(&self, stop: Stop) -> Report {
        let mut report = Report::of_passes(&self.sampler, stop, &OPTIONS);
        let mut findings = std::mem::take(&mut report.findings).into_iter();
        let holder = self.variable_sizes.holder();
        if let Some(first) = findings.next() {
            let mut finding = holder.iter().fold(first.at_line(self.line), blame);
            finding.notes.extend(self.variable_sizes.holders().iter().skip(1).take(4).map(account));
            finding.notes.extend(findings.map(|other| format!("also, {}", other.message)));
            report.findings.push(finding);
        } else if let (Some(undecided), Some(holder)) = (&mut report.undecided, &holder) {
            undecided.rising.push(account(holder));
        }
        report
    }
}

fn blame(finding: Finding, holder: &Holder) -> Finding {
    let message = format!("{}, held by `{}`", finding.message, holder.name);
    let mut notes = vec![account(holder)];
    if holder.nodes_per_pass > 0.0 {
        notes.push("to let the graph go, `detach` a running value, or `zero_grad` a leaf".into());
    }
    Finding {
        bytes_per_pass: finding.bytes_per_pass,
        count_per_pass: finding.count_per_pass,
        holder: Some(holder.name.clone()),
        line: finding.line,
        notes,
        is_programs_own: true,
        ..Finding::new(
            finding.kind,
            finding.resource,
            Cause::Variable(holder.name.clone()),
            message,
        )
    }
}

fn account(holder: &Holder) -> String {
    let gains = [(holder.nodes_per_pass, "graph node"), (holder.bytes_per_pass, "byte")];
    let gains: Vec<_> = gains
        .iter()
        .filter(|(rate, _)| *rate > 0.0)
        .map(|(rate, noun)| counted(*rate, noun))
        .collect();
    let gains = if gains.is_empty() { "a little".to_owned() } else { gains.join(" and ") };
    format!("the program itself keeps it: `{}` reaches {gains} more with each pass", holder.name)
}

/// Tells within a few passes whether a loop needs the rule.
#[derive(Default)]
pub struct Screen {
    readings: Vec<Vec<i64>>,
}

impl Screen {
    /// Call it with `done` from 0. `Some` ends the loop, and says whether it was level.
    pub fn end_pass(&mut self, counters: &Counters, done: usize) -> Result<Option<bool>, Error> {
        if done == 0 {
            self.readings.clear();
            return Ok(None);
        }
        self.readings.push(counters.readings()?);
        // Also over two passes, so that two buffers that take turns are level.
        let (latest, earlier) = self.readings.split_last().expect("one has just been taken");
        let is_as_high =
            |earlier: &Vec<i64>| earlier.iter().zip(latest).all(|(then, now)| then >= now);
        let is_level = earlier.iter().rev().take(2).any(is_as_high);
        Ok((is_level || done == PASSES_MIN).then_some(is_level))
    }
}
