//! Finds who holds the blocks of the sites that grow, with no further pass.
//!
//! A breadth-first walk of the Python objects gives each its shortest path from a root. Pointers
//! then lead from those objects into native memory. The Python package puts the paths into words.

mod blocks;
mod garbage;
mod objects;

use blocks::Blocks;
pub use garbage::garbage_among;
use objects::{Node, Objects, Roots};
use rustc_hash::{FxHashMap, FxHashSet};

use super::api::{Gil, Object};
use crate::record::SiteRise;

const GROUPS_MAX: usize = 512;
const UNREACHED_MAX: usize = 2000;
const STEPS_PAST_CONTAINER: usize = 6;

pub struct Query<'a> {
    pub suspects: &'a [SiteRise],
    /// A block from before this time is no part of a leak.
    pub since: u64,
    /// The numbers of the sites that gained many blocks and then stopped.
    pub settled: Vec<usize>,
}

/// `Site` of `_messages.py`. `sample` comes with the number of its own site.
fn site_of(gil: &Gil, rise: SiteRise, sample: Option<(Object, usize)>) -> Object {
    let frames = rise.site.python.iter();
    let stack = frames.map(|it| gil.list([gil.text(&it.file), gil.int(it.line.into())]));
    let (sample, its_site) = sample.unzip();
    let buffer_of = its_site.filter(|&site| site != rise.site.number);
    gil.dict([
        ("number", gil.int(rise.site.number as i64)),
        ("bytes", gil.float(rise.bytes)),
        ("blocks", gil.float(rise.blocks)),
        ("stack", gil.list(stack)),
        ("sample", sample.unwrap_or(gil.none())),
        ("buffer_of", buffer_of.map_or(gil.none(), |site| gil.int(site as i64))),
    ])
}

/// Takes `Roots` of `_messages.py`, and gives its `Search` or an exception.
pub fn search(gil: &Gil, query: &Query, roots: &Object) -> Result<Object, Object> {
    let roots = Roots::read(gil, roots)?;
    let mut blocks = Blocks::take(query.since, query.suspects, &roots.types);
    // Any Python code that runs from here on may free an object, so these are taken first.
    let mut samples = blocks.samples(gil);
    let mut candidates = blocks.leaked_objects(gil, UNREACHED_MAX);
    let sites = query.suspects.iter();
    let sites = gil.list(sites.map(|&rise| site_of(gil, rise, samples.remove(&rise.site.number))));
    let mut objects = Objects::walk(gil, &roots, &mut blocks)?;
    objects.claim_tables_of_older_native_objects(&mut blocks);
    blocks.follow_pointers();
    if blocks.are_a_sample() {
        objects.infer_ages(&blocks);
    }
    let is_pointed_to = blocks.pointed_to();
    candidates.sort_by_key(|&(block, _)| is_pointed_to[block]);
    let unreached = candidates.into_iter().filter(|&(block, _)| blocks.all[block].owner.is_none());
    Ok(gil.dict([
        ("sites", sites),
        ("groups", groups(gil, &objects, &blocks, &query.settled)),
        ("unreached", gil.list(unreached.map(|(_, object)| object))),
        ("has_lost", gil.flag(blocks.has_lost(&is_pointed_to))),
        ("is_complete", gil.flag(!blocks.is_out_of_time())),
    ]))
}

/// The heaviest first.
fn groups(gil: &Gil, objects: &Objects, blocks: &Blocks, settled: &[usize]) -> Object {
    // A parent comes before its children, so the weights add up in one sweep from the end.
    let mut weights = vec![0_f32; objects.len()];
    for (block, owner) in blocks.owned() {
        weights[owner as usize] += block.weight;
    }
    let mut heaviest = FxHashMap::<Node, Node>::default();
    for node in (0..objects.len() as Node).rev().filter(|&node| objects.is_new[node as usize]) {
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
        keys.push(match objects.parent(node).filter(|_| objects.is_new[node as usize]) {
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
    let settled = FxHashSet::from_iter(settled);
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
    let group =
        |((container, child), (bytes, sites)): ((Node, Option<Node>), (_, FxHashMap<_, _>))| {
            let (root, mut path) = objects.path_to(gil, container);
            let place = path.len() - 1;
            let below = std::iter::successors(child, |node| heaviest.get(node).copied());
            path.extend(below.take(STEPS_PAST_CONTAINER).map(|node| objects.get(gil, node)));
            let buffer = objects.buffer_of(container, blocks);
            let buffer =
                buffer.map(|site| site_of(gil, SiteRise { site, bytes: 0.0, blocks: 0.0 }, None));
            let settled_blocks = settled_blocks.get(&container).copied().unwrap_or(0);
            let parts =
                sites.into_iter().map(|(site, part)| (gil.int(site as i64), gil.float(part)));
            gil.dict([
                ("root", gil.int(root as i64)),
                ("path", gil.list(path)),
                ("container", gil.int(place as i64)),
                ("bytes", gil.float(bytes)),
                ("sites", gil.mapping(parts)),
                ("settled_blocks", gil.int(settled_blocks as i64)),
                ("buffer", buffer.unwrap_or(gil.none())),
            ])
        };
    gil.list(sums.into_iter().take(GROUPS_MAX).map(group))
}
