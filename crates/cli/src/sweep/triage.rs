//! Shrinks a suspect case, and confirms it. Each try has a fresh process.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use leakgate_core::finding::{Finding, Kind, Resource};
use leakgate_fuzzer::run::Outcome;
use leakgate_report::Report;
use leakgate_report::words::counted;

use super::protocol::{Attempting, Case, Reply, Request, Sort, Symptom, ask};
use super::{Failure, identity};
use crate::gate::{Ended, Ending, Supervisor};
use crate::report::search::{Found, Reproducer};

pub(super) struct Triage<'a> {
    pub supervisor: &'a Supervisor<'a>,
    /// The keys of earlier symptoms.
    pub seen: Vec<String>,
    pub should_continue: &'a dyn Fn() -> bool,
}

pub(super) struct Triaged {
    pub found: Found,
    /// Those of the shrunk case, which may have lost its call.
    pub keys: Vec<String>,
    pub name: String,
    pub family: String,
}

enum Fault {
    Leak(Symptom),
    Crash(Box<Finding>),
    Hang(Box<Finding>),
}

struct Tried {
    case: Case,
    texts: Attempting,
    fault: Fault,
}

/// Whether the sweep's limit on time or on a file's size has ended it, or the kernel's on memory.
pub(super) fn has_hit_limit(ended: &Ended) -> bool {
    let limits = [libc::SIGALRM, libc::SIGXFSZ, libc::SIGKILL];
    matches!(ended.ending, Ending::Exited(status) if status.signal().is_some_and(|it| limits.contains(&it)))
}

impl Triage<'_> {
    /// `None` if a fresh process does not have the fault.
    pub fn triage(&self, case: Case) -> Result<Option<Triaged>, Failure> {
        let Some(mut best) = self.attempt(case)? else { return Ok(None) };
        while let Some(smaller) = self.shrunk(&mut best)? {
            best = smaller;
        }
        let Tried { case, texts, fault } = best;
        let (mut report, script, symptom) = match fault {
            Fault::Crash(finding) | Fault::Hang(finding) => {
                (Report { findings: vec![*finding], ..Report::empty() }, texts.script, None)
            }
            Fault::Leak(symptom) => match self.confirm(case, &symptom)? {
                Some((report, script)) => (report, script, Some(symptom)),
                None => return Ok(None),
            },
        };
        let finding = &mut report.findings[0];
        identity::attribute(finding, symptom.as_ref(), &texts.family);
        if let Some(Symptom { sort, drifting: Some(object), .. }) = &symptom {
            let count = counted(finding.count_per_pass.unwrap_or(0.0), "reference");
            let object = if object.starts_with("arguments()") {
                "an argument".into()
            } else {
                format!("`{object}`")
            };
            finding.message = match sort {
                Sort::LostReferences => {
                    format!("each call drops {count} to {object} that it does not own")
                }
                _ => format!("each call keeps {count} to {object}"),
            };
        }
        finding.message = format!("`{}`: {}", texts.name, finding.message);
        let place =
            symptom.as_ref().and_then(|it| it.place.as_ref()).filter(|it| **it != texts.family);
        finding.notes.extend(place.map(|place| format!("it arises in `{place}`")));
        let found = Found {
            report,
            statements: texts.functions.lines().filter(|line| line.starts_with(' ')).count(),
            text: texts.functions,
            reproducer: Some(Ok(Reproducer { text: script, path: None })),
            path: None,
            seen_after: Duration::ZERO,
        };
        let keys = symptom.map(|it| it.keys).unwrap_or_default();
        Ok(Some(Triaged { found, keys, name: texts.name, family: texts.family }))
    }

    fn attempt(&self, case: Case) -> Result<Option<Tried>, Failure> {
        let request = Request::Attempt { case: case.clone(), seen: self.seen.clone() };
        let (replies, ended) = ask(self.supervisor, request, &mut |_| true)?;
        let mut replies = replies.into_iter();
        let Some(Reply::Attempting(texts)) = replies.next() else { return Ok(None) };
        let fault = match replies.next() {
            Some(Reply::Judged { symptom }) => symptom.map(Fault::Leak),
            _ if has_hit_limit(&ended) => None,
            _ => {
                let as_fault =
                    if let Ending::Hung(_) = ended.ending { Fault::Hang } else { Fault::Crash };
                report_of(ended).findings.pop().map(Box::new).map(as_fault)
            }
        };
        Ok(fault.map(|fault| Tried { case, texts, fault }))
    }

    /// Each try of a hang would take the whole time limit.
    fn shrunk(&self, tried: &mut Tried) -> Result<Option<Tried>, Failure> {
        for case in std::mem::take(&mut tried.texts.smaller) {
            if matches!(tried.fault, Fault::Hang(_)) || !(self.should_continue)() {
                break;
            }
            let is_alike = |smaller: &Tried| match (&tried.fault, &smaller.fault) {
                (Fault::Crash(_), Fault::Crash(_)) => true,
                (Fault::Leak(old), Fault::Leak(new)) => {
                    old.sort == new.sort && !new.keys.iter().any(|key| self.seen.contains(key))
                }
                _ => false,
            };
            if let Some(smaller) = self.attempt(case)?.filter(is_alike) {
                return Ok(Some(smaller));
            }
        }
        Ok(None)
    }

    /// The report has that symptom's finding alone. The text is its script.
    fn confirm(&self, case: Case, symptom: &Symptom) -> Result<Option<(Report, String)>, Failure> {
        // The search for holders calls nothing, and has a limit of its own.
        let step_timeout = self.supervisor.step_timeout.max(Duration::from_secs(60));
        let request = Request::Confirm { case, symptom: symptom.clone() };
        let (mut replies, ended) =
            ask(&Supervisor { step_timeout, ..*self.supervisor }, request, &mut |_| true)?;
        let Some(Reply::Confirmed { script }) = replies.pop() else { return Ok(None) };
        let mut report = report_of(ended);
        report.findings.retain(|finding| match symptom.sort {
            Sort::Survivors => finding.kind == Kind::Growth,
            Sort::Cycle => finding.kind == Kind::LateRelease,
            _ => matches!(finding.resource, Resource::Counter(_)),
        });
        report.findings.truncate(1);
        Ok((!report.findings.is_empty()).then_some((report, script)))
    }
}

fn report_of(mut ended: Ended) -> Report {
    let Outcome::Judged(report) = ended.outcome() else { unreachable!("no case is a program") };
    report
}
