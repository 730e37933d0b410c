//! The fuzzer's score on the planted bugs, as text and as JSON.

use std::collections::BTreeSet;
use std::time::Duration;

use leakgate_report::json::{FORMAT, seconds};
use leakgate_report::run_summary::Exit;
use serde_json::{Value, json};

use super::search::Found;

pub(crate) struct Row {
    pub bug: &'static str,
    pub attempts: Vec<Attempt>,
    /// On any of the programs that were found. `None` if it could not be asked.
    pub sanitizer_sees_it: Option<bool>,
}

pub(crate) struct Attempt {
    pub seed: u64,
    /// `None` for a miss.
    pub found: Option<Found>,
    /// With shrinking and confirming.
    pub took: Duration,
}

pub(crate) const HEADING: &str = "bug                           found   median    worst  confirmed  statements  LSan  fingerprints  kinds";

/// The median and the largest. A miss is larger than anything, and is `None`.
fn spread<T: Ord + Copy>(
    attempts: &[&Attempt],
    measure: impl Fn(&Attempt, &Found) -> T,
) -> [Option<T>; 2] {
    let mut hits: Vec<_> = attempts
        .iter()
        .filter_map(|attempt| Some(measure(attempt, attempt.found.as_ref()?)))
        .collect();
    hits.sort_unstable();
    [attempts.len() / 2, attempts.len().saturating_sub(1)].map(|place| hits.get(place).copied())
}

fn line(name: &str, attempts: &[&Attempt], sanitizer: &str, kinds: &str) -> String {
    let time = |time: Option<Duration>| {
        time.map_or("miss".into(), |time| format!("{:.2} s", time.as_secs_f64()))
    };
    let [median, worst] = spread(attempts, |_, found| found.seen_after).map(time);
    let [confirmed, _] = spread(attempts, |attempt, _| attempt.took).map(time);
    let hits: Vec<_> = attempts.iter().copied().filter(|attempt| attempt.found.is_some()).collect();
    let lengths = match spread(&hits, |_, found| found.statements) {
        [Some(median), Some(longest)] => format!("{median}, {longest}"),
        _ => String::new(),
    };
    let found = format!("{}/{}", hits.len(), attempts.len());
    format!("{name:27} {found:>7} {median:>8} {worst:>8} {confirmed:>10} {lengths:>11} {sanitizer:>5}  {kinds}").trim_end().into()
}

impl Row {
    pub fn line(&self) -> String {
        let mut kinds: Vec<_> =
            self.attempts.iter().filter_map(|it| Some(it.found.as_ref()?.finding().kind)).collect();
        kinds.sort_unstable();
        kinds.dedup();
        let kinds: Vec<_> = kinds.into_iter().map(|kind| kind.name()).collect();
        let sanitizer =
            self.sanitizer_sees_it.map_or("?", |sees_it| if sees_it { "yes" } else { "no" });
        let found = self.attempts.iter().filter_map(|attempt| attempt.found.as_ref());
        let fingerprints =
            BTreeSet::from_iter(found.map(|found| &found.finding().fingerprint)).len();
        line(
            self.bug,
            &Vec::from_iter(&self.attempts),
            sanitizer,
            &format!("{fingerprints:12}  {}", kinds.join(", ")),
        )
    }
}

pub(crate) fn conclusion(rows: &[Row]) -> (Exit, String) {
    match rows.iter().find(|row| row.attempts.iter().any(|attempt| attempt.found.is_none())) {
        Some(row) => {
            (Exit::NotJudged, format!("could not judge: the planted bug `{}` went unseen", row.bug))
        }
        None if rows.is_empty() => (Exit::NotJudged, "could not judge: no bug was tried".into()),
        None => (Exit::Clean, "passed".into()),
    }
}

pub(crate) fn summary(rows: &[Row]) -> String {
    let Some(first) = rows.first().and_then(|row| row.attempts.first()) else {
        return conclusion(rows).1;
    };
    let attempts: Vec<_> = rows.iter().flat_map(|row| &row.attempts).collect();
    let asked = || rows.iter().filter_map(|row| row.sanitizer_sees_it);
    let sanitizer = format!("{}/{}", asked().filter(|&sees_it| sees_it).count(), asked().count());
    format!(
        "{}\nseeds from {}\n{}",
        line("all", &attempts, &sanitizer, ""),
        first.seed,
        conclusion(rows).1
    )
}

pub(crate) fn json(rows: &[Row]) -> Value {
    let attempt = |attempt: &Attempt| {
        json!({
            "seed": attempt.seed,
            "seconds_to_find": attempt.found.as_ref().map(|found| seconds(found.seen_after)),
            "seconds": seconds(attempt.took),
            "finding": attempt.found.as_ref().map(Found::json),
        })
    };
    let row = |row: &Row| {
        let attempts: Value = row.attempts.iter().map(attempt).collect();
        json!({"name": row.bug, "leak_sanitizer": row.sanitizer_sees_it, "attempts": attempts})
    };
    let (exit, conclusion) = conclusion(rows);
    json!({"format": FORMAT, "bugs": rows.iter().map(row).collect::<Value>(), "conclusion": conclusion, "exit_code": exit as u8})
}
