//! Finds the growth of RSS that lies outside the heap's live blocks.

use leakgate_core::finding::{Cause, GrowthCause, Resource};
use leakgate_core::steady::Climb;
use leakgate_journal::Source;
use leakgate_report::resident_notes;
use leakgate_track::ResidentGrowth;

use super::Gauge;
use super::findings::{MIB, PYTORCH, Verdict};
use super::growth::{Judge, SiteGrowth, total};
use crate::supervise::site::Site;

/// Allocators take and return memory in pieces of megabytes.
const RESIDENT_MIN: f64 = 16.0 * MIB;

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
    pub(super) fn find_outside_heap(&mut self, growing: &[SiteGrowth<'a>]) {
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
}
