mod faulty_subjects;

use super::{Bench, Progress, Rigour};
use crate::program::parse;
use crate::report::Report;
use crate::report::campaign::Outcome;
use crate::steady::{PASSES_MIN, Plan};
use crate::subject::Adapter;

fn judge(text: &str, subject: &mut dyn Adapter) -> Report {
    let rigour = Rigour::Rule(Plan { clear_from: PASSES_MIN, ..Plan::FULL });
    let program = parse(text).unwrap();
    match Bench::with(|bench| bench.run(&program, subject, rigour, &Progress::default(), &|_| {})) {
        Ok(Outcome::Judged(report)) => report,
        other => panic!("{other:?}\n{text}"),
    }
}
