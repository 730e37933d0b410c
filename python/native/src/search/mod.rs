//! Finds who holds the blocks of the sites that grow, with no further pass.
//!
//! A breadth-first walk of the Python objects gives each its shortest path from a root. Pointers
//! then lead from those objects into native memory. The Python package puts the paths into words.

mod blocks;
mod objects;

use blocks::Blocks;
use leakgate_track::record::{SiteHistory, SiteRise};
pub use objects::Roots;
use objects::{Node, Objects};
use pyo3::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

const GROUPS_MAX: usize = 512;
const UNREACHED_MAX: usize = 2000;
const STEPS_PAST_CONTAINER: usize = 6;

/// `Search` of `_messages.py`, as the next two are its `Site` and `Group`.
#[derive(IntoPyObject)]
pub struct Search<'py> {
    sites: Vec<Site<'py>>,
    groups: Vec<Group<'py>>,
    /// Some objects of those sites that no root reaches. Those that nothing points to come first.
    unreached: Vec<Bound<'py, PyAny>>,
    /// Nothing points to several of the blocks that no root reaches.
    has_lost: bool,
    is_complete: bool,
}

#[derive(IntoPyObject)]
struct Site<'py> {
    number: usize,
    bytes: f64,
    blocks: f64,
    stack: Vec<(&'static str, u32)>,
    /// One of its objects, or else an object that has one of its blocks for a buffer, with that one's site.
    sample: Option<Bound<'py, PyAny>>,
    buffer_of: Option<usize>,
}

/// What one long-lived object has gained.
#[derive(IntoPyObject)]
struct Group<'py> {
    root: usize,
    path: Vec<Bound<'py, PyAny>>,
    /// The place of that object in the path.
    container: usize,
    bytes: f64,
    /// For each site, the part of its bytes that this holds.
    sites: FxHashMap<usize, f64>,
    /// Its blocks from sites that have stopped growing.
    settled_blocks: usize,
    /// Where the container was last enlarged.
    buffer: Option<Site<'py>>,
}

fn site_of<'py>(rise: SiteRise, sample: Option<Bound<'py, PyAny>>) -> Site<'py> {
    let stack = rise.site.python.iter().map(|frame| (frame.file.as_str(), frame.line)).collect();
    Site {
        number: rise.site.number,
        bytes: rise.bytes,
        blocks: rise.blocks,
        stack,
        sample,
        buffer_of: None,
    }
}

pub fn search<'py>(
    history: &SiteHistory,
    suspects: &[SiteRise],
    roots: Roots<'py>,
) -> PyResult<Search<'py>> {
    let py = roots.edges.py();
    let mut blocks = Blocks::take(history.end_of_first_pass(), suspects, &roots.types);
    // Any Python code that runs from here on may free an object, so these are taken first.
    let mut samples = blocks.samples(py);
    let sites = Vec::from_iter(suspects.iter().map(|&rise| {
        let (sample, site) = samples.remove(&rise.site.number).unzip();
        Site { buffer_of: site.filter(|&site| site != rise.site.number), ..site_of(rise, sample) }
    }));
    let mut candidates = blocks.leaked_objects(py, UNREACHED_MAX);
    let objects = Objects::walk(&roots, &mut blocks)?;
    objects.claim_tables_of_older_native_objects(&mut blocks);
    blocks.follow_pointers();
    let is_pointed_to = blocks.pointed_to();
    candidates.sort_by_key(|&(block, _)| is_pointed_to[block]);
    let unreached = candidates.into_iter().filter(|&(block, _)| blocks.all[block].owner.is_none());
    Ok(Search {
        sites,
        groups: groups(&objects, &blocks, history),
        unreached: unreached.map(|(_, object)| object).collect(),
        has_lost: blocks.has_lost(&is_pointed_to),
        is_complete: !blocks.is_out_of_time(),
    })
}

/// The heaviest first.
fn groups<'py>(objects: &Objects<'py>, blocks: &Blocks, history: &SiteHistory) -> Vec<Group<'py>> {
    // A parent comes before its children, so the weights add up in one sweep from the end.
    let mut weights = vec![0_f32; objects.len()];
    for (block, owner) in blocks.owned() {
        weights[owner as usize] += block.weight;
    }
    let mut heaviest = FxHashMap::<Node, Node>::default();
    for node in (0..objects.len() as Node).rev().filter(|&node| objects.is_new(node)) {
        let (Some(parent), weight @ f32::MIN_POSITIVE..) =
            (objects.parent(node), weights[node as usize])
        else {
            continue;
        };
        weights[parent as usize] += weight;
        let child = heaviest.entry(parent).or_insert(node);
        *child = if weight > weights[*child as usize] { node } else { *child };
    }
    // Each node's group is named by its container, and by the child of that which it lies under.
    // Attributes or globals that are rebound to ever more memory so get a group each.
    let mut keys: Vec<(Node, Option<Node>)> = Vec::with_capacity(objects.len());
    for node in 0..objects.len() as Node {
        let main_child = |container| heaviest.get(&container).copied();
        keys.push(match objects.parent(node).filter(|_| objects.is_new(node)) {
            None => (node, main_child(node)),
            Some(parent)
                if keys[parent as usize].0 == parent
                    && 10.0 * weights[node as usize] >= weights[parent as usize] =>
            {
                (parent, Some(node))
            }
            Some(parent) => keys[parent as usize],
        });
    }
    let kept = history.kept(|space| space.heap().is_some());
    let settled =
        FxHashSet::from_iter(kept.iter().filter(|it| it.blocks >= 64.0).map(|it| it.site.number));
    let mut sums = FxHashMap::<_, (f64, FxHashMap<usize, f64>)>::default();
    let mut settled_blocks = FxHashMap::<Node, usize>::default();
    for (block, owner) in blocks.owned() {
        let (key, site) = (keys[owner as usize], block.site.number);
        if block.weight > 0.0 {
            let (bytes, sites) = sums.entry(key).or_default();
            *bytes += f64::from(block.weight);
            *sites.entry(site).or_default() += f64::from(block.weight) / blocks.rates[&site];
        } else if settled.contains(&site) {
            *settled_blocks.entry(key.0).or_default() += 1;
        }
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|a, b| b.1.0.total_cmp(&a.1.0).then(a.0.cmp(&b.0)));
    let group = |((container, child), (bytes, sites)): ((Node, Option<Node>), _)| {
        let (root, mut path) = objects.path_to(container);
        let place = path.len() - 1;
        let below = std::iter::successors(child, |node| heaviest.get(node).copied());
        path.extend(below.take(STEPS_PAST_CONTAINER).map(|node| objects.get(node)));
        let buffer = objects.buffer_of(container, blocks);
        let buffer = buffer.map(|site| site_of(SiteRise { site, bytes: 0.0, blocks: 0.0 }, None));
        let settled_blocks = settled_blocks.get(&container).copied().unwrap_or(0);
        Group { root, path, container: place, bytes, sites, settled_blocks, buffer }
    };
    sums.into_iter().take(GROUPS_MAX).map(group).collect()
}
