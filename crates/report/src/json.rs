//! Reports as JSON. `docs/formats.md` gives the format, and users store it, so it is spelled out
//! here and not derived from types that may change.

use leakgate_core::finding::{
    Allocation, Code, Finding, Frame, Holder, Hop, Origin, RootKind, Stack,
};
use leakgate_core::known::Unmatched;
use leakgate_track::record::Usage;
use serde_json::{Value, json};

use super::charts::{Chart, Segments};
use super::run_summary::{Run, RunSummary};
use super::{Amount, Level, Moment, Report};

pub const FORMAT: u32 = 1;

fn list<'a, T: 'a>(
    items: impl IntoIterator<Item = &'a T>,
    render: impl Fn(&'a T) -> Value,
) -> Value {
    items.into_iter().map(render).collect()
}

fn with(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}

impl RunSummary<'_> {
    pub fn json(&self) -> Value {
        let findings = self.runs.iter().flat_map(|run| {
            run.findings.iter().map(|found| {
                with(finding(found), json!({"path": run.path, "program": run.program}))
            })
        });
        json!({
            "format": FORMAT,
            "programs": self.programs,
            "findings": findings.collect::<Value>(),
            "runs": list(&self.runs, run),
            "unmatched_known": unmatched(self.unmatched),
            "conclusion": self.conclusion,
            "exit_code": self.exit as u8,
        })
    }

    /// With what the page draws. `files` has the names of each run's own.
    pub(super) fn full_json(&self, files: &[Vec<String>]) -> Value {
        let mut whole = self.json();
        for (place, (run, files)) in self.runs.iter().zip(files).enumerate() {
            let more = json!({
                "program": run.program,
                "series": list(run.report.into_iter().flat_map(|report| &report.charts), chart),
                "segments": list(run.report.into_iter().flat_map(|report| &report.segments), segments),
                "timeline": list(run.report.into_iter().flat_map(|report| &report.timeline), moment),
                "files": files,
            });
            whole["runs"][place] = with(whole["runs"][place].take(), more);
        }
        whole
    }
}

pub fn seconds(time: std::time::Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

pub fn unmatched(entries: &[Unmatched]) -> Value {
    list(
        entries,
        |Unmatched { entry, .. }| json!({"fingerprint": entry.fingerprint, "reason": entry.suppression.reason, "line": entry.line}),
    )
}

pub fn finding(finding: &Finding) -> Value {
    let explanation = finding.explanation.clone().unwrap_or_default();
    let origin = |Origin { allocation: made, bytes, blocks }: &Origin| {
        with(
            json!({"bytes": bytes, "blocks": blocks, "per_pass": explanation.is_rate}),
            allocation(made),
        )
    };
    let watched = finding.watched.as_ref().map_or(Value::Null, |watched| {
        json!({
            "pids": watched.processes,
            "bytes_per_second": watched.bytes_per_second,
            "bytes_per_step": watched.bytes_per_step,
            "seconds_left": watched.seconds_left,
        })
    });
    let object = json!({
        "kind": finding.kind.name(),
        "resource": finding.resource.name(),
        "message": finding.message,
        "fingerprint": finding.fingerprint,
        "known": finding.is_known(),
        "known_reason": finding.suppression.as_ref().map(|suppression| &suppression.reason),
        "known_link": finding.suppression.as_ref().map(|suppression| &suppression.link),
        "line": finding.line,
        "made_line": finding.made_line,
        "due_line": finding.due_line,
        "cause": finding.growth_cause().map(|cause| cause.name()),
        "holder": finding.holder,
        "bytes_per_pass": finding.bytes_per_pass,
        "count_per_pass": finding.count_per_pass,
        "notes": finding.notes,
        "origins": list(&explanation.origins, origin),
        "holders": list(&explanation.holders, holder),
        "help": explanation.help,
        "stacks": list(&finding.stacks, |Stack { role, frames }| json!({"role": role, "frames": list(frames, frame)})),
    });
    with(object, watched)
}

fn holder(Holder { root, hops, guess, share }: &Holder) -> Value {
    let kind = match root.kind {
        RootKind::Static => "static",
        RootKind::ThreadLocal => "thread-local",
        RootKind::Variable => "variable",
        RootKind::Global => "global",
        RootKind::Subject => "subject",
        RootKind::Stack => "stack",
        RootKind::Cycle => "cycle",
        RootKind::Lost => "lost",
    };
    let hop = |hop: &Hop| {
        with(
            json!({"blocks": hop.blocks, "in_cycle": hop.is_in_cycle}),
            allocation(&hop.allocation),
        )
    };
    json!({
        "root": {"kind": kind, "name": root.name, "thread": root.thread, "description": root.description()},
        "hops": list(hops, hop),
        "guess": guess,
        "share": share,
    })
}

fn allocation(Allocation { kind, statement, frames, .. }: &Allocation) -> Value {
    json!({"what": kind.name(), "statement": statement, "frames": list(frames, frame)})
}

fn frame(frame: &Frame) -> Value {
    let code = match frame.code {
        Code::User => "user",
        Code::Library | Code::Harness => "library",
        Code::Standard => "standard",
    };
    json!({
        "function": frame.function,
        "file": frame.short_file(),
        "line": frame.line,
        "column": frame.column,
        "text": frame.text,
        "binary": frame.binary,
        "address": frame.address,
        "code": code,
    })
}

fn run(run: &Run) -> Value {
    let none = Report::empty();
    let report = run.report.unwrap_or(&none);
    json!({
        "path": run.path,
        "planted": run.planted,
        "status": run.status.name(),
        "reason": run.reason,
        "must_give": list(run.expectation.kinds(), |kind| kind.name().into()),
        "gave": list(&report.findings, finding),
        "passes": report.passes,
        "levels": list(&report.levels, level),
        "unwatched": list(&report.unwatched, |what| what.to_string().into()),
        "warnings": report.warnings(),
        "caches": report.caches,
        "seconds": seconds(run.took),
        "replay": report.replay,
    })
}

fn level(level: &Level) -> Value {
    let settled = |amount: Option<Amount>| amount.map(|amount| amount.settled);
    json!({"resource": level.resource.name(), "bytes": settled(level.bytes), "count": settled(level.count)})
}

fn chart(Chart { resource, is_bytes, passes_per_point, lows, highs }: &Chart) -> Value {
    let unit = if *is_bytes { "bytes" } else { "count" };
    json!({"resource": resource.name(), "unit": unit, "passes_per_point": passes_per_point, "lows": lows, "highs": highs})
}

fn moment(moment: &Moment) -> Value {
    let Moment { seconds, live, free, copied, untracked, shared, device } = moment;
    json!({"seconds": seconds, "live": live, "free": free, "copied": copied, "untracked": untracked, "shared": shared, "device": device})
}

fn segments(Segments { pass, first, others: [count, bytes, used] }: &Segments) -> Value {
    let one = |Usage { address, bytes, used, is_pinned }: &Usage| json!({"address": address, "bytes": bytes, "used": used, "pinned": is_pinned});
    json!({"pass": pass, "segments": list(first, one), "others": {"count": count, "bytes": bytes, "used": used}})
}
