//! The tracked blocks, the Python objects in them, and the pointers among them.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use leakgate_probe::arena;
use rustc_hash::{FxHashMap, FxHashSet};

use super::objects::{HAVE_GC, Node, flags_of};
use crate::ProcessMemory;
use crate::python::api::{Gil, Object};
use crate::record::{self, AllocationSite, SiteRise, Space, sampling};

pub const WORD: usize = size_of::<usize>();
/// Past this it is a tensor's data, or a table whose start says enough.
const SCANNED_BYTES_MAX: usize = 1 << 20;
/// The search gives up after this, which leaves time to read symbols within 20 s.
const TIME_MAX: Duration = Duration::from_secs(12);

pub struct Block {
    pub start: usize,
    pub bytes: usize,
    pub site: &'static AllocationSite,
    made_at: u64,
    /// Its part of the bytes that its site gains in a pass.
    pub weight: f32,
    /// Its site grows by enlarging its blocks.
    pub is_table: bool,
    /// How far into it a Python object starts.
    object: Option<u8>,
    pub owner: Option<Node>,
}

/// An owner, and how far its claim may go on through chunks that are not tracked.
#[derive(Clone, Copy)]
pub struct Claim {
    pub owner: Node,
    steps_left: u32,
    chunk_bytes_max: usize,
}

impl Claim {
    /// An older chunk may have stale pointers, so it goes only as far as the items of a C++ container.
    pub fn of(owner: Node) -> Self {
        Self { owner, steps_left: 3, chunk_bytes_max: SCANNED_BYTES_MAX }
    }

    /// An array's graph may be of any length, but its nodes are small.
    pub fn of_array(owner: Node) -> Self {
        Self { owner, steps_left: u32::MAX, chunk_bytes_max: 2048 }
    }
}

pub struct Blocks {
    /// In the order of their addresses.
    pub all: Vec<Block>,
    /// The bytes a pass of each suspect site.
    pub rates: FxHashMap<usize, f64>,
    since: u64,
    /// Those that have an owner, and have yet to be scanned.
    pending: VecDeque<(Range<usize>, Claim)>,
    /// Where only a sample is tracked, pointers are followed through `malloc`'s other chunks too.
    /// These have been tried.
    chunks: Option<FxHashSet<usize>>,
    settled_sites: FxHashSet<usize>,
    pub memory: ProcessMemory,
    deadline: Instant,
}

/// From Python 3.14, a dead object on a free list keeps its type, and has the next one's address in
/// place of its count. A live one has flags in the top two bytes.
fn is_reference_count(word: usize) -> bool {
    let count = word & 0xffff_ffff_ffff;
    (1..1 << 30).contains(&count) && !(count >= 1 << 20 && count.is_multiple_of(16))
}

/// Where the object of a block starts: after the collector's header and the pointers to a managed
/// `__dict__`, if its type has them.
///
/// # Safety
/// The block is live, and `types` has only live types.
unsafe fn object_offset(start: usize, bytes: usize, types: &FxHashSet<usize>) -> Option<u8> {
    const MANAGED_WEAKREF_OR_DICT: std::ffi::c_ulong = 3 << 3;
    [0_u8, 16, 32].into_iter().filter(|&offset| usize::from(offset) + 2 * WORD <= bytes).find(
        |&offset| {
            // SAFETY: the two words are in the block, and the second is asked only if it is a type.
            unsafe {
                let [references, kind] =
                    ((start + usize::from(offset)) as *const [usize; 2]).read();
                is_reference_count(references) && types.contains(&kind) && {
                    let flags = flags_of(kind);
                    let headers = [HAVE_GC, MANAGED_WEAKREF_OR_DICT];
                    usize::from(offset)
                        == 16 * headers.iter().filter(|&&flag| flags & flag != 0).count()
                }
            }
        },
    )
}

impl Blocks {
    /// The caller holds the GIL. A block from before the time `since` is no part of a leak.
    pub fn take(since: u64, suspects: &[SiteRise], types: &[Object]) -> Self {
        let types = FxHashSet::from_iter(types.iter().map(Object::address));
        let rates = FxHashMap::from_iter(
            suspects.iter().map(|rise| (rise.site.number, rise.bytes.max(1e-6))),
        );
        let tables = FxHashSet::from_iter(
            suspects.iter().filter(|it| it.blocks == 0.0).map(|it| it.site.number),
        );
        let (mut all, mut totals) = (Vec::new(), FxHashMap::<usize, f64>::default());
        let is_leaked =
            |site: &AllocationSite, made_at| made_at >= since && rates.contains_key(&site.number);
        record::for_each_block(|record::RecordedBlock { start, bytes, site, made_at }| {
            if site.space.heap().is_some() && !site.is_own {
                let may_be_object = site.space == Space::Python { is_object: true };
                // SAFETY: Python's blocks are freed under the GIL.
                let object =
                    may_be_object.then(|| unsafe { object_offset(start, bytes, &types) }).flatten();
                all.push(Block {
                    start,
                    bytes,
                    site,
                    made_at,
                    weight: 0.0,
                    is_table: tables.contains(&site.number),
                    object,
                    owner: None,
                });
                if is_leaked(site, made_at) {
                    *totals.entry(site.number).or_default() += bytes.max(1) as f64;
                }
            }
        });
        for block in all.iter_mut().filter(|block| is_leaked(block.site, block.made_at)) {
            let site = &block.site.number;
            block.weight = (rates[site] * block.bytes.max(1) as f64 / totals[site]) as f32;
        }
        all.sort_unstable_by_key(|block| block.start);
        let (memory, deadline) = (ProcessMemory::own(), Instant::now() + TIME_MAX);
        let chunks = sampling::is_on().then(FxHashSet::default);
        Self {
            all,
            rates,
            since,
            pending: VecDeque::new(),
            chunks,
            settled_sites: FxHashSet::default(),
            memory,
            deadline,
        }
    }

    pub fn is_out_of_time(&self) -> bool {
        const ROOM_MIN: usize = 1 << 20;
        // Each table doubles, and they must all fit once more.
        let room_needed = ROOM_MIN + 2 * arena::used_range().len();
        Instant::now() > self.deadline || arena::room() < room_needed
    }

    pub fn are_a_sample(&self) -> bool {
        self.chunks.is_some()
    }

    fn object_in(gil: &Gil, block: &Block) -> Option<Object> {
        // SAFETY: it has a type and references, and no Python code has run since that was seen.
        Some(unsafe { gil.borrowed((block.start + usize::from(block.object?)) as _) })
    }

    /// For each site, one of its leaked objects, or else one that points to a block of it, and the site
    /// of that object. Call it before any Python code runs.
    pub fn samples(&self, gil: &Gil) -> FxHashMap<usize, (Object, usize)> {
        const FIELD_BYTES: usize = 64;
        let mut objects = FxHashMap::<usize, &Block>::default();
        for block in self.all.iter().filter(|block| block.weight > 0.0 && block.object.is_some()) {
            objects.entry(block.site.number).or_insert(block);
        }
        let mut owners = Vec::from_iter(objects.values().copied());
        if self.are_a_sample() {
            // One line may make a few small objects beside the buffers that weigh.
            let mut lead = FxHashMap::<usize, i64>::default();
            for block in self.all.iter().filter(|block| block.weight > 0.0) {
                *lead.entry(block.site.number).or_default() +=
                    if block.object.is_some() { 1 } else { -1 };
            }
            objects.retain(|site, _| lead[site] >= 0);
        }
        owners.sort_by_key(|block| block.site.number);
        for owner in owners {
            let header = owner.object.map_or(0, usize::from);
            for target in self.targets(owner.start + header, FIELD_BYTES.min(owner.bytes - header))
            {
                objects.entry(self.all[target].site.number).or_insert(owner);
            }
        }
        let samples = objects.into_iter();
        samples
            .filter_map(|(site, block)| {
                Some((site, (Self::object_in(gil, block)?, block.site.number)))
            })
            .collect()
    }

    /// About `count` of them, each with its block. Call it before any Python code runs.
    pub fn leaked_objects(&self, gil: &Gil, count: usize) -> Vec<(usize, Object)> {
        let leaked =
            || self.all.iter().enumerate().filter(|(_, it)| it.weight > 0.0 && it.object.is_some());
        let spaced = leaked().step_by((leaked().count() / count) | 1);
        spaced.filter_map(|(place, block)| Some((place, Self::object_in(gil, block)?))).collect()
    }

    /// The block that a pointer is to. The collector's own links, to an object's header, are none.
    pub fn at(&self, pointer: usize) -> Option<usize> {
        (pointer >= self.all.first()?.start && pointer < 1 << 56).then_some(())?;
        let place = self.all.partition_point(|block| block.start <= pointer) - 1;
        let (block, offset) = (&self.all[place], pointer - self.all[place].start);
        block
            .object
            .map_or(offset < block.bytes, |object| offset == usize::from(object))
            .then_some(place)
    }

    pub fn is_new(&self, block: usize) -> bool {
        self.all[block].made_at >= self.since
    }

    pub fn is_object(&self, block: usize) -> bool {
        self.all[block].object.is_some()
    }

    /// The first owner of a block keeps it.
    pub fn claim(&mut self, block: usize, claim: Claim) {
        if self.all[block].owner.is_none() {
            self.all[block].owner = Some(claim.owner);
            let Block { start, bytes, object, .. } = self.all[block];
            if !self.are_a_sample() || bytes <= claim.chunk_bytes_max {
                self.pending
                    .push_back((start + object.map_or(0, usize::from)..start + bytes, claim));
            }
        }
    }

    /// From now on, no chunk leads to the other native blocks of the sites that arrays hold.
    pub fn settle_owned_sites(&mut self) {
        self.settled_sites = self
            .owned()
            .filter(|(block, _)| block.site.space == Space::Malloc)
            .map(|(block, _)| block.site.number)
            .collect();
    }

    /// Claims what `word` points to, if that is a block or a chunk.
    pub fn claim_target(&mut self, word: usize, claim: Claim) {
        if let Some(block) = self.at(word) {
            // Many a stale pointer leads into the middle of a large block.
            let Block { start, object, site, .. } = self.all[block];
            let is_likely = object.is_some()
                || word - start <= WORD && !self.settled_sites.contains(&site.number);
            if !self.are_a_sample() || is_likely {
                self.claim(block, claim);
            }
        } else if let Some(steps_left) = claim.steps_left.checked_sub(1)
            && let Some(chunks) = self.chunks.as_mut().filter(|it| !it.contains(&word))
            && let Some(bytes) = self.memory.chunk_bytes(word, claim.chunk_bytes_max)
        {
            chunks.insert(word);
            self.pending.push_back((word..word + bytes, Claim { steps_left, ..claim }));
        }
    }

    /// None, if the range is not mapped.
    pub fn words(&self, start: usize, bytes: usize) -> Vec<usize> {
        let mut words = vec![0; bytes.min(SCANNED_BYTES_MAX) / WORD];
        if self.memory.read(start, &mut words) { words } else { Vec::new() }
    }

    /// The blocks that the words of this range point to.
    fn targets(&self, start: usize, bytes: usize) -> Vec<usize> {
        self.words(start, bytes).into_iter().filter_map(|word| self.at(word)).collect()
    }

    fn targets_of(&self, block: &Block) -> Vec<usize> {
        let header = block.object.map_or(0, usize::from);
        self.targets(block.start + header, block.bytes - header)
    }

    /// Gives each block the owner of the nearest one that leads to it.
    pub fn follow_pointers(&mut self) {
        let is_open = |block: &Block| block.weight > 0.0 && block.owner.is_none();
        for scanned in 0_usize.. {
            let Some((range, claim)) = self.pending.pop_front() else { break };
            let is_all_found =
                || self.are_a_sample() && scanned % 1024 == 0 && !self.all.iter().any(is_open);
            if self.is_out_of_time() || is_all_found() {
                break;
            }
            for word in self.words(range.start, range.len()) {
                self.claim_target(word, claim);
            }
        }
    }

    pub fn owned(&self) -> impl Iterator<Item = (&Block, Node)> {
        self.all.iter().filter_map(|block| Some((block, block.owner?)))
    }

    /// For each block, whether one that has no owner points to it.
    pub fn pointed_to(&self) -> Vec<bool> {
        let mut is_pointed_to = vec![false; self.all.len()];
        let unowned = || self.all.iter().enumerate().filter(|(_, block)| block.owner.is_none());
        for (place, block) in unowned().take_while(|_| !self.is_out_of_time()) {
            self.targets_of(block)
                .into_iter()
                .filter(|&it| it != place)
                .for_each(|it| is_pointed_to[it] = true);
        }
        is_pointed_to
    }

    /// A native container has one block that nothing tracked points to. Lost memory has one for each
    /// loss, and no older memory points to those either.
    pub fn has_lost(&self, is_pointed_to: &[bool]) -> bool {
        const LOSSES_MIN: usize = 4;
        const SAMPLES: usize = 16;
        let mut by_site = FxHashMap::<usize, [Vec<usize>; 2]>::default();
        for (place, block) in
            self.all.iter().enumerate().filter(|(_, it)| it.owner.is_none() && it.weight > 0.0)
        {
            by_site.entry(block.site.number).or_default()[usize::from(is_pointed_to[place])]
                .push(place);
        }
        let losing = by_site
            .into_values()
            .filter(|[sources, others]| sources.len() >= LOSSES_MIN.max(others.len()));
        let Some([sources, _]) = losing.max_by_key(|[sources, _]| (sources.len(), sources[0]))
        else {
            return false;
        };
        let samples =
            Vec::from_iter(sources.iter().copied().step_by(sources.len().div_ceil(SAMPLES)));
        let span = self.all[samples[0]].start
            ..self.all[samples[samples.len() - 1]].start + SCANNED_BYTES_MAX;
        let mut seen = FxHashSet::default();
        let is_whole = self.memory.scan(|words| {
            let pointed =
                words.iter().filter(|word| span.contains(word)).filter_map(|&word| self.at(word));
            seen.extend(pointed.filter(|block| samples.contains(block)));
            !self.is_out_of_time()
        });
        // Free memory has stale pointers to a few.
        is_whole && 4 * seen.len() < 3 * samples.len()
    }
}

#[cfg(test)]
mod tests {
    use super::is_reference_count;

    #[test]
    fn the_link_of_a_free_list_is_no_count() {
        assert!([1, 70_000, 5 << 48 | 3].into_iter().all(is_reference_count));
        assert!(![0, 0x7f9a_36f2_6220, 0x0213_4560, 3 << 30].into_iter().any(is_reference_count));
    }
}
