//! Explains the memory of another process, of which only a sample of the blocks is known.
//!
//! The process runs on while it is read. Pointers are followed through the known blocks, and through
//! whatever looks like one of glibc's chunks.

use std::collections::VecDeque;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use leakgate_core::finding::{Allocation, AllocationKind, Code, Frame, Root, RootKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{allocations, with_allocations};
use crate::ProcessMemory;
use crate::record::Space;

const WORD: usize = size_of::<usize>();
const SCANNED_BYTES_MAX: usize = 16 << 20;
const TIME_MAX: Duration = Duration::from_secs(2);
/// `malloc` points to its free chunks, and a driver to every device address.
const NOT_SCANNED: [&str; 4] = ["/libc.so", "/libc-2", "/libcuda.so", "/memfd:"];

/// The functions and lines at an address in a file's own terms.
pub fn frames_at(file: &Path, address: u64) -> Vec<Frame> {
    with_allocations(|allocations| allocations.symbols.frames_at(file, address))
}

/// A stack of a process that runs `program`.
pub fn describe(
    space: Space,
    mut native: Vec<Frame>,
    python: Vec<Frame>,
    program: &Path,
) -> Allocation {
    native.iter_mut().filter(|it| is_cpp_standard(it)).for_each(|it| it.code = Code::Standard);
    let mut allocation = with_allocations(|it| it.of_frames(space, native, python, program));
    // A Rust program's heap is `malloc` too.
    let container = allocations::container_of(&allocation.frames);
    if space == Space::Malloc && container != AllocationKind::Raw {
        allocation.kind = container;
    }
    allocation
}

/// Its templates are compiled into the program.
fn is_cpp_standard(frame: &Frame) -> bool {
    let name = frame.function.as_deref().and_then(|name| name.split(['<', '(']).next());
    match &frame.file {
        Some(file) => file.contains("/include/c++/"),
        None => name.is_some_and(|name| name.contains("std::") || name.contains("__gnu_cxx::")),
    }
}

pub struct KnownBlock {
    pub range: Range<usize>,
    pub site: usize,
    /// Its part of the leak.
    pub weight: f64,
}

/// A root, and the part of the leak that it reaches.
pub struct Reach {
    pub root: Root,
    pub share: f64,
    /// The sites of the known blocks on one path from it.
    pub sites: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Source {
    /// The place of the region that has the pointer, and the pointer's address.
    Root(usize, usize),
    Node(usize),
}

struct Search<'a> {
    memory: ProcessMemory,
    /// In the order of their addresses.
    known: &'a [KnownBlock],
    /// Each with its place among the known blocks, if it is one.
    nodes: Vec<(Source, Option<usize>)>,
    seen: FxHashSet<usize>,
    pending: VecDeque<(usize, Range<usize>)>,
    missing: usize,
    deadline: Instant,
}

/// The largest first. `tracker` is the tracker's own memory. Blocks that nothing in the
/// process points to have a root of the kind [`RootKind::Lost`].
pub fn holders(process: u32, tracker: Range<usize>, known: &mut [KnownBlock]) -> Vec<Reach> {
    known.sort_by_key(|block| block.range.start);
    let mut search = Search {
        memory: ProcessMemory::of(process, tracker),
        known,
        nodes: Vec::new(),
        seen: FxHashSet::default(),
        pending: VecDeque::new(),
        missing: known.iter().filter(|block| block.weight > 0.0).count(),
        deadline: Instant::now() + TIME_MAX,
    };
    let stacks = stacks_of(process, &search.memory);
    let statics = statics_of(&search.memory);
    let stack_ranges = Vec::from_iter(stacks.iter().map(|it| (it.0, it.1.clone())));
    for roots in [statics, stack_ranges] {
        for (region, range) in roots {
            search.scan(range, |place| Source::Root(region, place));
        }
        while let Some((node, range)) = search.pending.pop_front().filter(|_| search.goes_on()) {
            search.scan(range, |_| Source::Node(node));
        }
    }
    let total: f64 = known.iter().map(|block| block.weight).sum();
    let (mut reaches, mut roots) = (Vec::<Reach>::new(), FxHashMap::default());
    let leaked = (0..).zip(&search.nodes).filter_map(|(node, it)| Some((node, &known[it.1?])));
    for (node, block) in leaked.filter(|(_, block)| block.weight > 0.0) {
        let (region, place, sites) = search.path_to(node);
        let root = roots.entry(place).or_insert_with(|| {
            match stacks.iter().find(|stack| stack.0 == region) {
                Some((.., name)) => {
                    Root { thread: name.clone(), ..Root::new(RootKind::Stack, None) }
                }
                None => static_at(&search.memory, region, place),
            }
        });
        match reaches.iter_mut().find(|reach| reach.root == *root) {
            Some(reach) => reach.share += block.weight / total,
            None => reaches.push(Reach { root: root.clone(), share: block.weight / total, sites }),
        }
    }
    reaches.extend(search.lost(total));
    reaches.sort_by(|a, b| b.share.total_cmp(&a.share));
    reaches
}

/// The writable data of each file, with the place of its region.
fn statics_of(memory: &ProcessMemory) -> Vec<(usize, Range<usize>)> {
    let regions = memory.regions();
    let is_code = |name: &str| regions.iter().any(|it| it.name == name && it.rights == "r-xp");
    let data = (0..).zip(regions).filter(|(_, it)| {
        it.rights == "rw-p"
            && it.name.starts_with('/')
            && !NOT_SCANNED.iter().any(|name| it.name.contains(name))
            && is_code(&it.name)
    });
    let with_bss = data.map(|(place, region)| {
        let next = regions.get(place + 1);
        let bss = next.filter(|it| it.range.start == region.range.end && it.name.is_empty());
        let bss = bss.filter(|it| it.rights == "rw-p");
        (place, region.range.start..bss.unwrap_or(region).range.end)
    });
    with_bss.collect()
}

/// The part in use of each thread's stack, with the place of its region and the thread's name.
fn stacks_of(process: u32, memory: &ProcessMemory) -> Vec<(usize, Range<usize>, Option<String>)> {
    const GUARD_BYTES_MAX: usize = 64 << 10;
    const DEPTH_MAX: usize = 256 << 10;
    let tasks = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    // The kernel gives the stack pointer only of a thread that is waiting.
    let waiting = Vec::from_iter(tasks.filter_map(|task| {
        let read = |name| fs::read_to_string(task.path().join(name)).ok();
        let call = read("syscall")?;
        let pointer = call.split_whitespace().nth_back(1)?.strip_prefix("0x")?;
        Some((usize::from_str_radix(pointer, 16).ok()?, read("comm")?.trim_end().to_owned()))
    }));
    let regions = memory.regions();
    let stacks = (1..regions.len()).filter_map(|place| {
        let (below, region) = (&regions[place - 1], &regions[place]);
        let has_guard = below.rights == "---p"
            && below.range.end == region.range.start
            && below.range.len() <= GUARD_BYTES_MAX;
        let is_main = region.name == "[stack]";
        (is_main || has_guard && region.rights == "rw-p" && region.name.is_empty()).then_some(())?;
        let thread = waiting.iter().find(|it| region.range.contains(&it.0));
        let deepest = region.range.start.max(region.range.end - DEPTH_MAX);
        let name = if is_main { Some("main".into()) } else { thread.map(|it| it.1.clone()) };
        Some((place, thread.map_or(deepest, |it| it.0 / WORD * WORD)..region.range.end, name))
    });
    // The main stack lies highest, and makes the best root.
    stacks.rev().collect()
}

fn static_at(memory: &ProcessMemory, region: usize, place: usize) -> Root {
    const ET_EXEC: u16 = 2;
    let file = &memory.regions()[region].name;
    let start = memory.regions().iter().find(|it| it.name == *file).map_or(0, |it| it.range.start);
    let mut header = [0; 3];
    let is_fixed = memory.read(start, &mut header) && header[2] as u16 == ET_EXEC;
    let address = (if is_fixed { place } else { place - start }) as u64;
    let name = with_allocations(|it| it.symbols.variable_at(Path::new(file), false, address));
    Root::new(RootKind::Static, name.map(|it| it.replace("[abi:cxx11]", "")))
}

impl Search<'_> {
    fn goes_on(&self) -> bool {
        self.missing > 0 && Instant::now() < self.deadline
    }

    fn known_at(&self, pointer: usize) -> Option<usize> {
        let place = self.known.partition_point(|it| it.range.start <= pointer).checked_sub(1)?;
        self.known[place].range.contains(&pointer).then_some(place)
    }

    fn scan(&mut self, range: Range<usize>, source: impl Fn(usize) -> Source) {
        let mut words = vec![0; range.len().min(SCANNED_BYTES_MAX) / WORD];
        if !self.memory.read(range.start, &mut words) {
            return;
        }
        for (place, word) in range.step_by(WORD).zip(words).filter(|(_, word)| *word >= 1 << 16) {
            let known = self.known_at(word);
            let start = known.map_or(word, |known| self.known[known].range.start);
            if self.seen.contains(&start) {
                continue;
            }
            let bytes = known.map(|known| self.known[known].range.len());
            if let Some(bytes) = bytes.or_else(|| self.memory.chunk_bytes(word, usize::MAX >> 24)) {
                self.seen.insert(start);
                self.missing -= usize::from(known.is_some_and(|it| self.known[it].weight > 0.0));
                self.pending.push_back((self.nodes.len(), start..start + bytes));
                self.nodes.push((source(place), known));
            }
        }
    }

    /// The region and the address of its root, and the sites on the way.
    fn path_to(&self, mut node: usize) -> (usize, usize, Vec<usize>) {
        let mut sites = Vec::new();
        loop {
            let (source, known) = self.nodes[node];
            sites.extend(known.map(|it| self.known[it].site).filter(|it| !sites.contains(it)));
            match source {
                Source::Node(parent) => node = parent,
                Source::Root(region, place) => {
                    sites.reverse();
                    return (region, place, sites);
                }
            }
        }
    }

    fn lost(&self, total: f64) -> Option<Reach> {
        const LOSSES_MIN: usize = 4;
        let is_open = |it: &KnownBlock| it.weight > 0.0 && !self.seen.contains(&it.range.start);
        let mut open =
            FxHashSet::from_iter((0..self.known.len()).filter(|&it| is_open(&self.known[it])));
        let span = self.known.first()?.range.start..self.known.last()?.range.end;
        let deadline = Instant::now() + TIME_MAX;
        let is_whole = self.memory.scan(|words| {
            for &word in words.iter().filter(|word| span.contains(word)) {
                // `malloc` points to the header of the next chunk, which overlaps a block's last word.
                let known =
                    self.known_at(word).filter(|&it| word + WORD < self.known[it].range.end);
                known.map(|known| open.remove(&known));
            }
            open.len() >= LOSSES_MIN && Instant::now() < deadline
        });
        let share = open.iter().map(|&it| self.known[it].weight / total).sum();
        let site = self.known[*open.iter().min()?].site;
        let root = Root::new(RootKind::Lost, None);
        (is_whole && open.len() >= LOSSES_MIN).then_some(Reach { root, share, sites: vec![site] })
    }
}
