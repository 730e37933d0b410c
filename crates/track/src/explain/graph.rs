//! Which blocks point to which. Any aligned word that lies within a block counts as a pointer to it.

use std::ops::Range;

use super::GivenRoot;
use super::roots::{self, Slot};
use crate::record::{self, RecordedBlock, Space};
use crate::{Others, loaded_files};

/// A block's place in [`Graph::blocks`].
pub(super) type Node = u32;

const WORD: usize = size_of::<usize>();
const NODES_PER_SIGNPOST: usize = 64;

pub(super) struct Graph {
    /// In the order of their addresses.
    pub blocks: Vec<RecordedBlock>,
    /// The blocks that point to node `n` are `referrers[spans[n].0..spans[n].1]`.
    referrers: Vec<Node>,
    spans: Vec<(usize, usize)>,
    /// The pointers from outside the heap, by their nodes.
    pub rooted: Vec<(Node, Slot)>,
    /// The threads whose stacks are unknown: they would not pause, or could not be unwound.
    pub unsearched_threads: Vec<String>,
    /// Device blocks to which only their pool points.
    pub ownerless: Vec<Node>,
}

/// Finds the block of an address. The sampled starts fit the processor's cache, however many blocks there are.
pub(super) struct Index {
    starts: Vec<usize>,
    ends: Vec<usize>,
    sampled_starts: Vec<usize>,
    highest: usize,
}

impl Index {
    fn new(blocks: &[RecordedBlock]) -> Self {
        let (starts, ends): (Vec<_>, Vec<_>) =
            blocks.iter().map(|block| (block.start, block.end())).unzip();
        let sampled_starts = starts.iter().copied().step_by(NODES_PER_SIGNPOST).collect();
        Self { highest: ends.last().copied().unwrap_or(0), starts, ends, sampled_starts }
    }

    /// Calls `found` with the place of each word of `range` that points into a block, and that block.
    ///
    /// # Safety
    /// `range` can be read.
    pub unsafe fn scan(&self, range: Range<usize>, found: &mut dyn FnMut(usize, Node)) {
        let Some(&lowest) = self.starts.first() else { return };
        let (mut place, mut previous) = (range.start.next_multiple_of(WORD), 0);
        while place + WORD <= range.end {
            // SAFETY: the caller's promise.
            let word = unsafe { word_at(place) };
            if word >= lowest && word < self.highest && word != previous {
                let first = last_at_or_below(&self.sampled_starts, word) * NODES_PER_SIGNPOST;
                let last = self.starts.len().min(first + NODES_PER_SIGNPOST);
                let node = first + last_at_or_below(&self.starts[first..last], word);
                if word < self.ends[node] {
                    found(place, node as Node);
                }
            }
            (place, previous) = (place + WORD, word);
        }
    }
}

/// The bytes may be padding, in use, or a sanitizer's guard, so the compiler must not see the read.
///
/// # Safety
/// `place` is aligned and mapped.
#[inline(always)]
unsafe fn word_at(place: usize) -> usize {
    let word;
    // SAFETY: the caller's promise.
    unsafe {
        cfg_select! {
            target_arch = "x86_64" => {
                std::arch::asm!("mov {}, [{}]", out(reg) word, in(reg) place, options(nostack, readonly));
            }
            _ => { word = (place as *const usize).read_volatile(); }
        }
    }
    word
}

/// `partition_point`, less the calls that make it ten times slower in a debug build.
fn last_at_or_below(sorted: &[usize], value: usize) -> usize {
    let (mut low, mut count) = (0, sorted.len());
    while count > 1 {
        let half = count / 2;
        low += if sorted[low + half] <= value { half } else { 0 };
        count -= half;
    }
    low
}

impl Graph {
    /// The heap, with the blocks of `space` among it. Their contents are not read.
    pub fn scan(space: Space, given: &[GivenRoot]) -> Self {
        let (files, others) = (loaded_files(), Others::list());
        let own_name = std::thread::current().name().unwrap_or("unnamed").to_owned();
        let pooled = record::with_ranges(|ranges| ranges.blocks_in(space));
        let (blocks, pointers, mut rooted, unsearched_threads) =
            record::with_blocks_frozen(|mut blocks| {
                blocks.retain(|block| [Space::Heap, space].contains(&block.site.space));
                blocks.extend(pooled);
                blocks.sort_unstable_by_key(|block| block.start);
                let index = Index::new(&blocks);
                others.pause_for(own_name, &files, |threads, unsearched_threads| {
                    let pointers = pointers_among(&blocks, &index);
                    // SAFETY: no other thread runs, and the caller keeps its own roots alive.
                    let rooted = unsafe { roots::scan(&index, &files, threads, given) };
                    (blocks, pointers, rooted, unsearched_threads)
                })
            });
        rooted.sort_by_key(|&(node, _)| node);
        let mut spans = vec![(0, 0); blocks.len()];
        pointers.iter().for_each(|&(_, to)| spans[to as usize].1 += 1);
        let mut total = 0;
        for span in &mut spans {
            (*span, total) = ((total, total), total + span.1);
        }
        let mut referrers = vec![0; total];
        for (from, to) in pointers {
            referrers[spans[to as usize].1] = from;
            spans[to as usize].1 += 1;
        }
        Self { blocks, referrers, spans, rooted, unsearched_threads, ownerless: Vec::new() }
    }

    pub fn block(&self, node: Node) -> &RecordedBlock {
        &self.blocks[node as usize]
    }

    pub fn referrers(&self, node: Node) -> &[Node] {
        let (start, end) = self.spans[node as usize];
        &self.referrers[start..end]
    }

    pub fn retain_referrers(
        &mut self,
        node: Node,
        mut keeps: impl FnMut(Node, &RecordedBlock) -> bool,
    ) {
        let (start, end) = &mut self.spans[node as usize];
        let places = *start..std::mem::replace(end, *start);
        for place in places {
            let referrer = self.referrers[place];
            if keeps(referrer, &self.blocks[referrer as usize]) {
                self.referrers[*end] = referrer;
                *end += 1;
            }
        }
    }
}

/// Each as its source and its target.
fn pointers_among(blocks: &[RecordedBlock], index: &Index) -> Vec<(Node, Node)> {
    let mut pointers = Vec::new();
    // A large block of the C heap may have been unmapped by a call that no hook saw.
    let is_readable = |block: &RecordedBlock| {
        block.site.space == Space::Heap
            || block.site.space == Space::Malloc && block.bytes < 64 << 10
    };
    for (from, block) in (0..).zip(blocks).filter(|(_, block)| is_readable(block)) {
        let note = &mut |place: usize, to| {
            // SAFETY: the scan has just read it.
            let is_to_start = || unsafe { (place as *const usize).read_volatile() } == block.start;
            // A pointer into a block's own middle is a cursor, and one to its start may be a cycle.
            if (to != from || is_to_start()) && pointers.last() != Some(&(from, to)) {
                pointers.push((from, to));
            }
        };
        // SAFETY: the blocks are frozen.
        unsafe { index.scan(block.start..block.end(), note) };
    }
    pointers
}
