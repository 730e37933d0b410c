mod faulty_subjects;
mod generated;

use super::{Progress, run};
use crate::probe::private::unseen;
use crate::program::parse;
use crate::report::Report;
use crate::report::campaign::Outcome;
use crate::steady::{PASSES_MIN, Plan};
use crate::subject::Subject;

/// A loop that is level at once is passed at once. Any other gets the full rule.
const SCREENING: Plan = Plan { clear_from: PASSES_MIN, ..Plan::FULL };

fn judge(text: &str, subject: &mut dyn Subject) -> Report {
    let program = parse(text).unwrap();
    match unseen(|| run(&program, subject, SCREENING, &Progress::default(), &|_| {})) {
        Outcome::Judged(report) => report,
        other => panic!("{other:?}\n{text}"),
    }
}
