//! Finds the growth of threads, descriptors and children.

use leakgate_core::finding::{Cause, Resource};
use leakgate_journal::Source;

use super::Gauge;
use super::findings::Verdict;
use super::growth::total;

/// Pools of threads and connections rise by fewer.
const HANDLES_MIN: f64 = 16.0;

impl Verdict<'_> {
    pub(super) fn find_handles(&mut self) {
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
    pub(super) fn find_unjoined_threads(&mut self) {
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
}
