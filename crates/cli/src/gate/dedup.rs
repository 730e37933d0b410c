//! Detects likely duplicates of earlier findings.
//!
//! Shrinking and explaining each would leave no time to search. A tenth of the time goes to doing
//! that all the same, in case another fault needs the same features.

use std::time::{Duration, Instant};

use leakgate_core::finding::{Culprit, Finding, Kind, Symptom};
use leakgate_fuzzer::program::{Capability, Dialect, Features, Program};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DedupKey {
    symptom: Symptom,
    /// Of the shrunk program. `None` where the symptom alone makes the fingerprint.
    features: Option<Features>,
    /// In Python, following one leak again for each kind and counter that shows it takes minutes.
    is_for_all_memory: bool,
}

impl DedupKey {
    pub(super) fn of(finding: &Finding, shrunk: &Program, dialect: Dialect) -> Self {
        let is_anonymous = dialect.can(Capability::AnonymousCulprits);
        let is_vague = finding.is_about_memory() || is_anonymous && needs_features(finding);
        let is_exact = !dialect.can(Capability::LocalErrors) && !is_vague && !finding.has_culprit;
        let all = Features::of(shrunk);
        let features = (!is_exact).then(|| if is_anonymous { all.distinctive() } else { all });
        let is_for_all_memory = is_anonymous && finding.is_about_memory();
        Self { symptom: finding.symptom(), features, is_for_all_memory }
    }
}

fn needs_features(finding: &Finding) -> bool {
    let is_vague =
        finding.is_about_memory() || matches!(finding.kind, Kind::StackDepth | Kind::Crash);
    is_vague && !finding.has_culprit && !finding.is_programs_own
}

/// Inside a Python library, what recursed, crashed or holds memory often has no name. Such a
/// finding is told by what its program is made of.
pub(super) fn attribute_to_features(finding: &mut Finding, features: Features) {
    if needs_features(finding) {
        finding.attribute_to(Culprit::ProgramFeatures(&features.distinctive().names()));
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct DedupKeys(Vec<DedupKey>);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Novelty {
    New,
    /// It has the symptom and the features of a finding.
    Likely,
    Seen,
}

impl DedupKeys {
    pub(super) fn add(&mut self, dedup_key: DedupKey) {
        self.0.push(dedup_key);
    }

    fn novelty(&self, kind: Kind, fits: impl Fn(&DedupKey) -> bool, features: Features) -> Novelty {
        let fits = |dedup_key: &DedupKey| {
            fits(dedup_key) || dedup_key.is_for_all_memory && kind.is_about_memory()
        };
        let mut novelty = Novelty::New;
        for dedup_key in self.0.iter().filter(|dedup_key| fits(dedup_key)) {
            match dedup_key.features {
                None => return Novelty::Seen,
                Some(needed) if needed.are_among(features) => novelty = Novelty::Likely,
                Some(_) => {}
            }
        }
        novelty
    }

    pub(super) fn of_suspect(&self, suspect: &Finding, features: Features) -> Novelty {
        self.novelty(suspect.kind, |dedup_key| dedup_key.symptom == suspect.symptom(), features)
    }

    /// For a screening, which knows no more than the kind.
    pub(super) fn of_kind(&self, kind: Kind, features: Features) -> Novelty {
        self.novelty(kind, |dedup_key| dedup_key.symptom.kind == kind, features)
    }
}

/// Keeps the triage of likely duplicates to a tenth of the time.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "Duration", into = "Duration")]
pub(crate) struct AuditClock {
    due: Instant,
}

impl AuditClock {
    pub fn start() -> Self {
        Duration::ZERO.into()
    }

    /// Whether a suspect is worth its triage now.
    pub(super) fn admits(self, novelty: Novelty) -> bool {
        novelty == Novelty::New || novelty == Novelty::Likely && Instant::now() >= self.due
    }

    /// Call it when the triage that began at `started` is over.
    pub(super) fn charge(&mut self, novelty: Novelty, started: Instant) {
        if novelty != Novelty::New {
            *self = (9 * started.elapsed()).into();
        }
    }
}

// An `Instant` cannot be sent to a worker, so it goes as the time that is left.
impl From<Duration> for AuditClock {
    fn from(left: Duration) -> Self {
        Self { due: Instant::now() + left }
    }
}

impl From<AuditClock> for Duration {
    fn from(clock: AuditClock) -> Self {
        clock.due.saturating_duration_since(Instant::now())
    }
}
