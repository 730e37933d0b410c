//! The Rust heap as a profile for Valgrind's `dh_view.html`.

use std::collections::BTreeMap;

use leakgate_core::finding::profile::{HeapUse, Profile};
use serde_json::{Value, json};

use crate::diagnostic::Listing;

pub(super) fn render(profile: &Profile, command: &str, program: Option<Listing>) -> String {
    let mut table = vec!["[root]".to_owned()];
    let mut numbers = BTreeMap::new();
    let mut number_of = |text: String| {
        *numbers.entry(text).or_insert_with_key(|text| {
            table.push(text.clone());
            table.len() - 1
        })
    };
    // The viewer takes each stack only once.
    let mut sums: BTreeMap<Vec<usize>, [u64; 9]> = BTreeMap::new();
    for HeapUse { stack, made, most, at_peak, live, lifetimes } in &profile.heap {
        let (frames, statement) = &profile.stacks[*stack];
        let frames = frames.iter().map(|&place| &profile.frames[place]);
        let frames = frames.map(|frame| {
            format!(
                "{:#x}: {} ({})",
                frame.address,
                frame.function.as_deref().unwrap_or("???"),
                frame.location()
            )
        });
        let outermost = match program.zip(*statement) {
            Some((program, line)) => format!("0x0: statement ({}:{line})", program.name),
            None => "0x0: start".into(),
        };
        let sum = sums.entry(frames.chain([outermost]).map(&mut number_of).collect()).or_default();
        let amounts = [made, most, at_peak, live].into_iter().flatten().chain([lifetimes]);
        sum.iter_mut().zip(amounts).for_each(|(sum, more)| *sum = sum.saturating_add(*more));
    }
    let point = |(frames, [tb, tbk, mb, mbk, gb, gbk, eb, ebk, tl]): (Vec<usize>, [u64; 9])| json!({"tb": tb, "tbk": tbk, "tl": tl, "mb": mb, "mbk": mbk, "gb": gb, "gbk": gbk, "eb": eb, "ebk": ebk, "fs": frames});
    let whole = json!({
        "dhatFileVersion": 2,
        "mode": "rust-heap",
        "verb": "Allocated",
        "bklt": true,
        "bkacc": false,
        "tu": "allocations",
        "Mtu": "million allocations",
        "tuth": 10,
        "cmd": command,
        "pid": 0,
        "tg": profile.time_of_peak,
        "te": profile.time,
        "pps": sums.into_iter().map(point).collect::<Value>(),
        "ftbl": table,
    });
    format!("{whole}\n")
}
