//! Puts a process's growth into a finding: its rates, its places and its holders.

use leakgate_core::finding::{
    AllocationKind, Cause, Culprit, Explanation, Finding, Kind, Origin, Resource, Watched,
};
use leakgate_core::steady::Climb;
use leakgate_journal::Source;
use leakgate_report::words::{counted, size, subject, time};
use leakgate_track::explain;

use super::findings::Verdict;
use super::growth::SiteGrowth;

/// Finding the symbols of more would take long, and they are the smallest.
const SITES_DESCRIBED: usize = 512;
const ORIGINS_MAX: usize = 48;

/// An origin, with its sites.
pub(super) type Place = (Origin, Vec<usize>);

impl Verdict<'_> {
    /// `growths` has the largest first.
    pub(super) fn places(&self, growths: &[SiteGrowth]) -> Vec<Place> {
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

    /// `climbs` add up to the growth. `culprits` are the sites to show, whose holders are given too.
    pub(super) fn growth(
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

    pub(super) fn explain(&self, finding: &mut Finding, explanation: Explanation) {
        let holder = explanation.holders.first().filter(|it| it.guess.is_none()).map(|it| &it.root);
        finding.holder = holder.and_then(|root| root.name.clone());
        let program = self.process.stacks.program.file_name().and_then(|name| name.to_str());
        let place = explanation.origins.first().map(|origin| Culprit::Place(&origin.allocation));
        finding.attribute_to(place.unwrap_or(Culprit::Test(program)));
        finding.explanation = Some(explanation);
    }
}
