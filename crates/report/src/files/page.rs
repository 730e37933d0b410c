//! One HTML page that needs no network. Its script draws it from the JSON.

use serde_json::Value;

const PAGE: &str = include_str!("../page/page.html");
const STYLE: &str = include_str!("../page/page.css");
const SCRIPTS: [&str; 14] = [
    include_str!("../page/data.js"),
    include_str!("../page/words.js"),
    include_str!("../page/dom.js"),
    include_str!("../page/frames.js"),
    include_str!("../page/source.js"),
    include_str!("../page/holders.js"),
    include_str!("../page/finding.js"),
    include_str!("../page/chart.js"),
    include_str!("../page/counters.js"),
    include_str!("../page/segments.js"),
    include_str!("../page/timeline.js"),
    include_str!("../page/flame.js"),
    include_str!("../page/run.js"),
    include_str!("../page/main.js"),
];

const DATA_BYTES_MAX: usize = 4_500_000;

/// What is left out of a page that is too large, in turn: how many of a key's items are kept.
const CUTS: [(&str, usize); 11] = [
    ("origins", 8),
    ("frames", 24),
    ("segments", 0),
    ("series", 0),
    ("timeline", 0),
    ("hops", 12),
    ("frames", 6),
    ("origins", 2),
    ("holders", 1),
    ("program", 0),
    ("levels", 0),
];

pub(super) fn render(mut report: Value) -> String {
    // The runs have them too.
    report.as_object_mut().map(|keys| keys.remove("findings"));
    let mut data = inert(&report);
    // Runs that went as they should give way first.
    let mut cuts =
        [true, false].into_iter().flat_map(|only_passing| CUTS.map(|cut| (only_passing, cut)));
    while data.len() > DATA_BYTES_MAX {
        report["abridged"] = true.into();
        let Some(runs) = report["runs"].as_array_mut() else { break };
        match cuts.next() {
            Some((only_passing, (key, kept))) => {
                runs.iter_mut()
                    .filter(|run| !only_passing || has_passed(run))
                    .for_each(|run| cut(run, key, kept));
            }
            None if runs.is_empty() => break,
            None => {
                runs.sort_by_key(has_passed);
                runs.truncate(runs.len() / 2);
            }
        }
        data = inert(&report);
    }
    // The data goes in last, so that nothing in it is taken for a marker.
    PAGE.replacen("/*STYLE*/", STYLE, 1)
        .replacen("/*SCRIPT*/", &SCRIPTS.join("\n"), 1)
        .replacen("/*DATA*/", &data, 1)
}

fn has_passed(run: &Value) -> bool {
    ["clean", "caught", "skipped"].iter().any(|status| run["status"] == *status)
}

fn cut(value: &mut Value, key: &str, kept: usize) {
    match value.get_mut(key) {
        Some(Value::Array(items)) => items.truncate(kept),
        Some(text) => *text = Value::Null,
        None => {}
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| cut(item, key, kept)),
        Value::Object(keys) => keys.values_mut().for_each(|item| cut(item, key, kept)),
        _ => {}
    }
}

/// JSON that cannot end the element that it stands in.
fn inert(report: &Value) -> String {
    report.to_string().replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026")
}
