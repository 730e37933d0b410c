//! Reads from PTX the names of its kernels, and which of their parameters may be pointers.

use std::collections::BTreeMap;

#[derive(Clone, Default)]
pub struct Entry {
    /// The places of the 64-bit parameters that the kernel reads.
    pub words_read: Vec<usize>,
    /// The size of the only parameter, if there is just one and it is a struct.
    pub sole_struct_bytes: Option<usize>,
}

pub fn entries_in(ptx: &str) -> BTreeMap<String, Entry> {
    ptx.split(".entry").skip(1).filter_map(entry).collect()
}

fn entry(text: &str) -> Option<(String, Entry)> {
    let (head, body) = text.split_once('{')?;
    let name = head.split(|c: char| c == '(' || c.is_whitespace()).find(|word| !word.is_empty())?;
    let list = head
        .split_once('(')
        .and_then(|(_, rest)| rest.split_once(')'))
        .map_or("", |(list, _)| list);
    let parameters: Vec<Vec<_>> =
        list.split(',').map(|one| one.split_whitespace().collect()).collect();
    let is_word_read = |words: &[&str]| {
        words.iter().any(|word| [".u64", ".b64", ".s64"].iter().any(|width| word.ends_with(width)))
            && words.last().is_some_and(|name| body.contains(&format!("[{name}]")))
    };
    let struct_bytes =
        |words: &[&str]| words.last()?.strip_suffix(']')?.split_once('[')?.1.parse().ok();
    let entry = Entry {
        words_read: (0..parameters.len())
            .filter(|&place| is_word_read(&parameters[place]))
            .collect(),
        sole_struct_bytes: if let [only] = &parameters[..] { struct_bytes(only) } else { None },
    };
    Some((name.into(), entry))
}
