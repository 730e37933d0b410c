//! Tells the suspects that are most likely a finding which a search has already.
//!
//! Shrinking and explaining each would leave no time to search. A tenth of the time goes to doing
//! that all the same, in case another fault needs the same ingredients.

use std::time::Instant;

use leakgate_core::finding::{Finding, Kind};
use leakgate_fuzzer::program::{Dialect, Ingredients, Program};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cover {
    kind: Kind,
    symptom: String,
    /// Of the shrunk program. `None` where the symptom alone makes the fingerprint.
    ingredients: Option<Ingredients>,
    /// In Python, following one leak again for each kind and counter that shows it takes minutes.
    is_for_all_memory: bool,
}

impl Cover {
    pub(super) fn of(finding: &Finding, shrunk: &Program, dialect: Dialect) -> Self {
        let is_vague =
            finding.is_about_memory() || dialect.is_interpreted && needs_ingredients(finding);
        let is_exact = !dialect.is_engine() && !is_vague && finding.is_told_by_symptom();
        let all = Ingredients::of(shrunk);
        let ingredients =
            (!is_exact).then(|| if dialect.is_interpreted { all.distinctive() } else { all });
        let is_for_all_memory = dialect.is_interpreted && finding.is_about_memory();
        Self {
            kind: finding.kind,
            symptom: finding.symptom.clone(),
            ingredients,
            is_for_all_memory,
        }
    }
}

fn needs_ingredients(finding: &Finding) -> bool {
    let is_vague =
        finding.is_about_memory() || matches!(finding.kind, Kind::StackDepth | Kind::Crash);
    is_vague && finding.is_told_by_symptom() && !finding.is_programs_own
}

/// Inside a Python library, what recursed, crashed or holds memory often has no name. Such a
/// finding is told by what its program is made of.
pub(super) fn tell_apart(finding: &mut Finding, ingredients: Ingredients) {
    if needs_ingredients(finding) {
        // One leak shows as several kinds.
        let what = if finding.is_about_memory() { "memory" } else { &finding.symptom };
        finding.fingerprint_by(&format!("{what}/{}", ingredients.distinctive().names().join(",")));
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Covers(Vec<Cover>);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Novelty {
    New,
    /// It has the symptom and the ingredients of a finding.
    Likely,
    Seen,
}

impl Covers {
    pub(super) fn add(&mut self, cover: Cover) {
        self.0.push(cover);
    }

    fn novelty(
        &self,
        kind: Kind,
        fits: impl Fn(&Cover) -> bool,
        ingredients: Ingredients,
    ) -> Novelty {
        let fits = |cover: &Cover| fits(cover) || cover.is_for_all_memory && kind.is_about_memory();
        let mut novelty = Novelty::New;
        for cover in self.0.iter().filter(|cover| fits(cover)) {
            match cover.ingredients {
                None => return Novelty::Seen,
                Some(needed) if needed.are_among(ingredients) => novelty = Novelty::Likely,
                Some(_) => {}
            }
        }
        novelty
    }

    pub(super) fn of_suspect(&self, suspect: &Finding, ingredients: Ingredients) -> Novelty {
        self.novelty(suspect.kind, |cover| cover.symptom == suspect.symptom, ingredients)
    }

    /// For a screening, which knows no more than the kind.
    pub(super) fn of_kind(&self, kind: Kind, ingredients: Ingredients) -> Novelty {
        self.novelty(kind, |cover| cover.kind == kind, ingredients)
    }
}

/// When to follow a likely repeat again, after one that began at `started`: a tenth of the time.
pub(super) fn next_audit(started: Instant) -> Instant {
    Instant::now() + 9 * started.elapsed()
}
