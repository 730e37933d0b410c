//! Tells the suspects that are most likely a finding which a search has already.
//!
//! Shrinking and explaining each would leave no time to search. A tenth of the time goes to doing
//! that all the same, in case another fault needs the same ingredients.

use serde::{Deserialize, Serialize};

use crate::finding::{Finding, Kind};
use crate::program::{Action, Dialect, Family, Form, Op, Opener, Program, Value};

/// The bits past those of the operations.
const LEAF: u64 = 1 << 63;
const THREAD: u64 = 1 << 62;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cover {
    kind: Kind,
    symptom: String,
    /// Of the shrunk program. `None` where the symptom alone makes the fingerprint.
    ingredients: Option<u64>,
}

/// The operations of `program`, and whether it has a leaf and a thread. Tensors come from anywhere.
pub(super) fn ingredients_of(program: &Program) -> u64 {
    const { assert!(Op::ALL.len() <= 62) };
    let mut all = 0;
    program.body.for_each_statement(&mut |statement| {
        if let Action::Block(Opener::Thread, _) = statement.action {
            all |= THREAD;
        }
        let Some(value) = statement.action.expression() else { return };
        value.for_each_call(&mut |op, arguments| {
            all |= match arguments.last().and_then(Option::as_ref).map(|last| &last.form) {
                _ if op.family() != Family::Create => op.bit(),
                Some(Form::Literal(Value::Bool(true))) => LEAF,
                _ => 0,
            };
        });
    });
    all
}

impl Cover {
    pub(super) fn of(finding: &Finding, shrunk: &Program, dialect: Dialect) -> Self {
        let is_exact =
            !dialect.is_whole && !finding.is_about_memory() && finding.is_told_by_symptom();
        let ingredients = (!is_exact).then(|| ingredients_of(shrunk));
        Self { kind: finding.kind, symptom: finding.symptom.clone(), ingredients }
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

    fn novelty(&self, fits: impl Fn(&Cover) -> bool, ingredients: u64) -> Novelty {
        let mut novelty = Novelty::New;
        for cover in self.0.iter().filter(|cover| fits(cover)) {
            match cover.ingredients {
                None => return Novelty::Seen,
                Some(needed) if needed & !ingredients == 0 => novelty = Novelty::Likely,
                Some(_) => {}
            }
        }
        novelty
    }

    pub(super) fn of_suspect(&self, suspect: &Finding, ingredients: u64) -> Novelty {
        self.novelty(|cover| cover.symptom == suspect.symptom, ingredients)
    }

    /// For a screening, which knows no more than the kind.
    pub(super) fn of_kind(&self, kind: Kind, ingredients: u64) -> Novelty {
        self.novelty(|cover| cover.kind == kind, ingredients)
    }
}
