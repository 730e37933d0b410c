//! A campaign as JSON. `docs/command.md` gives the format, and users store it, so it is spelled out
//! here and not derived from types that may change.

use serde_json::{Value, json};

use super::campaign::{Campaign, Outcome, Trial};
use super::{Amount, Level};
use crate::finding::{Finding, Frame, Stack};

pub(crate) const FORMAT: u32 = 1;

pub(crate) fn render(campaign: &Campaign) -> String {
    let findings = campaign.trials.iter().flat_map(|trial| {
        trial.findings().map(move |found| {
            let mut finding = finding(found);
            finding["path"] = json!(trial.source.name);
            finding["program"] = json!(trial.source.text);
            finding
        })
    });
    let (exit, conclusion) = campaign.conclusion();
    let report = json!({
        "format": FORMAT,
        "programs": campaign.programs_run(),
        "findings": findings.collect::<Value>(),
        "runs": campaign.trials.iter().map(run).collect::<Value>(),
        "conclusion": conclusion,
        "exit_code": exit as u8,
    });
    format!("{report:#}")
}

pub(super) fn seconds(time: std::time::Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

pub(super) fn finding(finding: &Finding) -> Value {
    json!({
        "kind": finding.kind.name(),
        "resource": finding.resource.name(),
        "message": finding.message,
        "fingerprint": finding.fingerprint,
        "line": finding.line,
        "holder": finding.holder,
        "bytes_per_pass": finding.bytes_per_pass,
        "count_per_pass": finding.count_per_pass,
        "notes": finding.notes,
        "stacks": finding.stacks.iter().map(stack).collect::<Value>(),
    })
}

fn stack(stack: &Stack) -> Value {
    let frame = |Frame { function, file, line, binary, address }: &Frame| json!({"function": function, "file": file, "line": line, "binary": binary, "address": address});
    json!({"role": stack.role, "frames": stack.frames.iter().map(frame).collect::<Value>()})
}

fn run(trial: &Trial) -> Value {
    let reason = match &trial.outcome {
        Outcome::Judged(report) => report.undecided(),
        Outcome::Skipped(reason) => Some(reason.as_str()),
        Outcome::Mistaken(mistake) => Some(mistake.message.as_str()),
    };
    let report = trial.report().cloned().unwrap_or_default();
    json!({
        "path": trial.source.name,
        "planted": trial.planted,
        "status": trial.status(),
        "reason": reason,
        "must_give": trial.owed().iter().map(|kind| kind.name()).collect::<Value>(),
        "gave": report.findings.iter().map(finding).collect::<Value>(),
        "passes": report.passes,
        "levels": report.levels.iter().map(level).collect::<Value>(),
        "unwatched": report.unwatched,
        "seconds": seconds(trial.took),
    })
}

fn level(level: &Level) -> Value {
    let settled = |amount: Option<Amount>| amount.map(|amount| amount.settled);
    json!({
        "resource": level.resource.name(),
        "bytes": settled(level.bytes),
        "count": settled(level.count),
    })
}
