//! Device memory as a snapshot for PyTorch's memory viewer: a pickle of plain dicts and lists.
//!
//! A pool announces only what was asked for, so a block's rounding shows as free, and all is on
//! stream 0.

use std::collections::BTreeSet;

use leakgate_core::finding::profile::{Change, Extent, Profile, Segment};

use crate::diagnostic::Listing;

const SMALL_SEGMENT_BYTES: u64 = 2 << 20;
/// The web viewer passes the items of one batch as the arguments of a call.
const BATCH: usize = 1000;

enum Item<'a> {
    Number(u64),
    Text(&'a str),
    False,
    ZeroPair,
    List(Vec<Self>),
    Dict(Vec<(&'static str, Self)>),
    /// The frames of this stack. Each is written once, and then referred to.
    Stack(usize),
}

use Item::{Dict, List, Number, Stack, Text};

pub(super) fn render(profile: &Profile, program: Option<Listing>) -> Vec<u8> {
    let extents = profile
        .segments
        .iter()
        .map(|segment| &segment.whole)
        .chain(profile.trace.iter().map(|(_, extent)| extent));
    let devices = 0..=extents.map(|extent| extent.device).max().unwrap_or(0);
    let trace_of = |device| {
        List(
            profile
                .trace
                .iter()
                .filter(|(_, extent)| extent.device == device)
                .flat_map(entries)
                .collect(),
        )
    };
    let whole = Dict(vec![
        ("segments", List(profile.segments.iter().map(segment).collect())),
        ("device_traces", List(devices.map(trace_of).collect())),
    ]);
    let mut pickler = Pickler { profile, program, bytes: vec![0x80, 2], written: BTreeSet::new() };
    pickler.write(&whole);
    pickler.bytes.push(b'.');
    pickler.bytes
}

fn segment(Segment { whole, blocks }: &Segment) -> Item<'static> {
    let block = |address, bytes, stack: Option<usize>| {
        Dict(vec![
            ("address", Number(address)),
            ("size", Number(bytes)),
            ("requested_size", Number(stack.map_or(0, |_| bytes))),
            ("state", Text(stack.map_or("inactive", |_| "active_allocated"))),
            ("frames", stack.map_or(List(Vec::new()), Stack)),
        ])
    };
    // The blocks must tile their segment.
    let (mut tiles, mut reached, mut used, end) =
        (Vec::new(), whole.address, 0, whole.address + whole.bytes);
    for &Extent { address, bytes, stack, .. } in blocks {
        if address >= reached && address + bytes <= end {
            tiles.extend((address > reached).then(|| block(reached, address - reached, None)));
            tiles.push(block(address, bytes, Some(stack)));
            (reached, used) = (address + bytes, used + bytes);
        }
    }
    tiles.extend((end > reached).then(|| block(reached, end - reached, None)));
    Dict(vec![
        ("device", Number(whole.device.into())),
        ("address", Number(whole.address)),
        ("total_size", Number(whole.bytes)),
        ("allocated_size", Number(used)),
        ("active_size", Number(used)),
        ("requested_size", Number(used)),
        ("stream", Number(0)),
        ("segment_type", Text(if whole.bytes <= SMALL_SEGMENT_BYTES { "small" } else { "large" })),
        ("segment_pool_id", Item::ZeroPair),
        ("is_expandable", Item::False),
        ("frames", Stack(whole.stack)),
        ("blocks", List(tiles)),
    ])
}

fn entries(&(change, extent): &(Change, Extent)) -> impl Iterator<Item = Item<'static>> + use<> {
    let actions: &[_] = match change {
        Change::Reserved => &["segment_alloc"],
        Change::Unreserved => &["segment_free"],
        Change::GivenOut => &["alloc"],
        Change::TakenBack => &["free_requested", "free_completed"],
    };
    actions.iter().map(move |action| {
        Dict(vec![
            ("action", Text(action)),
            ("addr", Number(extent.address)),
            ("size", Number(extent.bytes)),
            ("stream", Number(0)),
            ("time_us", Number(extent.time)),
            ("frames", Stack(extent.stack)),
        ])
    })
}

/// Protocol 2, in the opcodes that the web viewer knows.
struct Pickler<'a> {
    profile: &'a Profile,
    program: Option<Listing<'a>>,
    bytes: Vec<u8>,
    written: BTreeSet<usize>,
}

impl Pickler<'_> {
    fn operation(&mut self, code: u8, number: usize) {
        self.bytes.push(code);
        self.bytes.extend((number as u32).to_le_bytes());
    }

    fn write(&mut self, item: &Item) {
        match item {
            &Number(number) if number <= i32::MAX as u64 => self.operation(b'J', number as usize),
            Number(number) => self.bytes.extend([0x8a, 8].into_iter().chain(number.to_le_bytes())),
            Text(text) => {
                self.operation(b'X', text.len());
                self.bytes.extend(text.bytes());
            }
            Item::False => self.bytes.push(0x89),
            Item::ZeroPair => self.bytes.extend(b"K\0K\0\x86"),
            List(items) => {
                self.bytes.push(b']');
                for batch in items.chunks(BATCH) {
                    self.bytes.push(b'(');
                    batch.iter().for_each(|item| self.write(item));
                    self.bytes.push(b'e');
                }
            }
            Dict(entries) => {
                self.bytes.extend(b"}(");
                entries.iter().for_each(|(key, value)| {
                    [&Text(key), value].into_iter().for_each(|item| self.write(item))
                });
                self.bytes.push(b'u');
            }
            &Stack(stack) if self.written.insert(stack) => {
                self.write_frames(stack);
                self.operation(b'r', stack);
            }
            &Stack(stack) => self.operation(b'j', stack),
        }
    }

    fn write_frames(&mut self, stack: usize) {
        let (profile, (places, statement)) = (self.profile, &self.profile.stacks[stack]);
        let frames = places.iter().map(|&place| &profile.frames[place]);
        let frames = frames.map(|frame| {
            (
                frame.short_file().unwrap_or("??".into()),
                frame.line.unwrap_or(0),
                frame.function.as_deref().unwrap_or("??"),
            )
        });
        let statement = self
            .program
            .zip(*statement)
            .map(|(program, line)| (program.name.into(), line, "statement"));
        // The viewer puts these into its page as they are.
        let inert = |text: &str| text.replace('<', "‹").replace('>', "›");
        let frames: Vec<_> = frames
            .chain(statement)
            .map(|(file, line, name)| (inert(&file), line, inert(name)))
            .collect();
        let frames = frames.iter().map(|(file, line, name)| {
            Dict(vec![
                ("filename", Text(file)),
                ("line", Number((*line).into())),
                ("name", Text(name)),
            ])
        });
        self.write(&List(frames.collect()));
    }
}
