//! The same programs through cudarc and on the simulator directly. `ci/drivers` runs this.

use std::mem::ManuallyDrop;

use leakgate_core::finding::{
    Cause, Culprit, Explanation, Finding, Holder, Kind, Resource, Root, RootKind,
};
use leakgate_fuzzer::program::{Dialect, Program};
use leakgate_fuzzer::run::Outcome;
use leakgate_fuzzer::run::{CheckLevel, Progress, Runner};
use leakgate_probe::private::{tracked, untracked};
use leakgate_report::Report;
use leakgate_track::Counters;

use super::setting;
use crate::gate::search::new_subject;
use crate::gate::tested::Tested;
use crate::gate::{DriverName, Sequence, bug_named};

/// `None` if it is skipped.
fn report(program: &Program, options: &Tested) -> Option<Report> {
    let run_on = |runner: &Runner, check_level| {
        let mut subject = new_subject(options).unwrap();
        let outcome =
            runner.run(program, &mut **subject, check_level, &Progress::default(), &|_| {});
        tracked(|| drop(ManuallyDrop::into_inner(subject)));
        if let Outcome::Judged(report) = outcome { Some(report) } else { None }
    };
    // On a new thread, as what earlier programs leave on a stack would end up looking like holders.
    let run = |check_level| {
        Runner::with_counters(Counters::beside_driver, |runner| run_on(runner, check_level))
            .unwrap()
    };
    run(CheckLevel::Screen)
        .filter(|report| report.undecided.is_none())
        .or_else(|| run(CheckLevel::BRIEF))
}

/// Its own fingerprint. Where the holder is a guess, also the one that each listed holder would give.
fn fingerprints(finding: &Finding) -> Vec<String> {
    let holders = finding.explanation.iter().flat_map(|it| &it.holders);
    let guessed = holders.filter(|holder| holder.guess.is_some()).map(|holder| {
        let mut variant = finding.clone();
        variant.attribute_to(Culprit::Holder(holder));
        variant.fingerprint
    });
    guessed.chain([finding.fingerprint.clone()]).collect()
}

fn agree(one: &Report, other: &Report) -> bool {
    let is_same = |(one, other): (&Finding, &Finding)| {
        (one.symptom(), one.line, one.made_line) == (other.symptom(), other.line, other.made_line)
            && fingerprints(one).iter().any(|it| fingerprints(other).contains(it))
    };
    one.undecided.is_some() == other.undecided.is_some()
        && one.findings.len() == other.findings.len()
        && one.findings.iter().zip(&other.findings).all(is_same)
}

#[test]
fn two_guesses_agree_only_if_they_share_a_holder() {
    let guessing = |names: &[&str]| {
        let holders = Vec::from_iter(names.iter().map(|&name| Holder {
            share: None,
            root: Root::new(RootKind::Static, Some(name.into())),
            hops: Vec::new(),
            guess: Some(String::new()),
        }));
        let mut finding = Finding::new(Kind::Growth, Resource::Device, Cause::Unknown, "".into());
        finding.attribute_to(Culprit::Holder(&holders[0]));
        finding.explanation = Some(Explanation { holders, ..Explanation::default() });
        Report { findings: vec![finding], ..Report::empty() }
    };
    assert!(agree(&guessing(&["A", "B"]), &guessing(&["B", "A"])));
    assert!(!agree(&guessing(&["A", "B"]), &guessing(&["C"])));
}

#[leakgate::test]
#[ignore = "needs a CUDA driver"]
fn both_drivers_give_the_same_findings() {
    let name = std::env::var("LEAKGATE_PLANT").ok().filter(|name| !name.is_empty());
    let planted = name.map(|name| bug_named(&name).unwrap().bug);
    let sequence = Sequence { seed: setting("LEAKGATE_SEED").unwrap_or(1).into(), theme: None };
    let cases = setting("LEAKGATE_CASES").unwrap_or(300);
    let compare = || {
        let options = [DriverName::Cuda, DriverName::Sim]
            .map(|driver| Tested::Engine(driver.open().unwrap().plant(planted)));
        let (mut skipped, mut red, mut differing) = (0, 0, 0);
        for (index, program) in (0..cases).zip(sequence.programs(Dialect::WHOLE)) {
            let Some(through_cudarc) = report(&program, &options[0]) else {
                skipped += 1;
                continue;
            };
            let direct = report(&program, &options[1]).unwrap();
            red += u32::from(!direct.findings.is_empty());
            if !agree(&through_cudarc, &direct) {
                differing += 1;
                println!(
                    "program {index}:\n{program}\nthrough cudarc:\n{through_cudarc}\ndirectly:\n{direct}"
                );
            }
        }
        println!(
            "compared: {cases} programs, {skipped} skipped, {red} with findings, {differing} differ"
        );
        assert!(differing == 0 && skipped < cases && (planted.is_some() || red == 0));
    };
    untracked(compare);
}
