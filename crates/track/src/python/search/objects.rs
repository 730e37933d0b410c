//! Walks the Python objects that the roots reach, the nearest first.

use std::ffi::{c_int, c_ulong, c_void};
use std::{mem, ptr, slice};

use rustc_hash::FxHashSet;

use super::blocks::{Blocks, Claim, WORD};
use crate::python::api::{Gil, Object, Raw, api};
use crate::record::AllocationSite;

// The flags of a type.
const HEAP_TYPE: c_ulong = 1 << 9;
pub const HAVE_GC: c_ulong = 1 << 14;
const LIST: c_ulong = 1 << 25;
const TUPLE: c_ulong = 1 << 26;
const STRING: c_ulong = 1 << 28;
const DICT: c_ulong = 1 << 29;
const TYPE: c_ulong = 1 << 31;

/// An object's place in the order of the walk.
pub type Node = u32;

/// `Roots` of `_messages.py`.
pub struct Roots {
    /// What the body names, the modules, and the variables of running functions. Paths prefer them in this order.
    tiers: Vec<Vec<Object>>,
    /// The addresses of the modules' dictionaries, through which everything can be reached.
    namespaces: FxHashSet<usize>,
    /// The addresses of what is the package's own.
    skipped: FxHashSet<usize>,
    pub types: Vec<Object>,
    /// The types whose objects have references that the collector does not see, and a function that gives those.
    types_with_edges: FxHashSet<usize>,
    edges: Object,
    /// For such an object, 0 if it has no autograd graph, 1 if it has one, and 2 if that is long.
    graph_rank: Object,
}

impl Roots {
    pub fn read(gil: &Gil, roots: &Object) -> Result<Self, Object> {
        let list = |name| Ok::<_, Object>(roots.get(gil, name)?.items(gil));
        let addresses =
            |name| Ok::<_, Object>(list(name)?.iter().map(|it| it.number(gil) as usize).collect());
        Ok(Self {
            tiers: list("tiers")?.iter().map(|tier| tier.items(gil)).collect(),
            namespaces: addresses("namespaces")?,
            skipped: addresses("skipped")?,
            types: list("types")?,
            types_with_edges: addresses("types_with_edges")?,
            edges: roots.get(gil, "edges")?,
            graph_rank: roots.get(gil, "graph_rank")?,
        })
    }
}

#[derive(Clone, Copy)]
enum Parent {
    /// Its place among all the tiers.
    Root(u32),
    Node(Node),
}

pub struct Objects {
    objects: Vec<Object>,
    parents: Vec<Parent>,
    /// Whether each was made after the first pass.
    pub is_new: Vec<bool>,
    seen: FxHashSet<usize>,
}

pub fn flags_of(kind: usize) -> c_ulong {
    // SAFETY: the callers have it from a live object, or from the list of live types.
    unsafe { (api().PyType_GetFlags)(kind) }
}

fn is_any_of(object: &Object, kinds: c_ulong) -> bool {
    flags_of(object.type_address()) & kinds != 0
}

/// It holds no reference and no pointer.
fn is_plain(object: &Object) -> bool {
    let api = api();
    [api.PyUnicode_Type, api.PyLong_Type, api.PyFloat_Type, api.PyBytes_Type]
        .contains(&object.type_address())
}

type Traverse = unsafe extern "C" fn(
    Raw,
    unsafe extern "C" fn(Raw, *mut c_void) -> c_int,
    *mut c_void,
) -> c_int;

fn traverse_of(object: &Object) -> Option<Traverse> {
    const TP_TRAVERSE: c_int = 71;
    let is_static_type = is_any_of(object, TYPE) && flags_of(object.address()) & HEAP_TYPE == 0;
    (is_any_of(object, HAVE_GC) && !is_static_type).then_some(())?;
    // SAFETY: the object's type is live, and the slot has this type.
    unsafe {
        let slot = (api().PyType_GetSlot)(object.type_address(), TP_TRAVERSE);
        mem::transmute::<Raw, Option<Traverse>>(slot)
    }
}

/// What the collector sees. They are good until Python code runs.
pub fn referents(_: &Gil, object: &Object) -> Vec<Raw> {
    unsafe extern "C" fn visit(child: Raw, found: *mut c_void) -> c_int {
        // SAFETY: `referents` gave the list.
        unsafe { &mut *found.cast::<Vec<Raw>>() }.extend((!child.is_null()).then_some(child));
        0
    }
    let mut found: Vec<Raw> = Vec::new();
    if let Some(traverse) = traverse_of(object) {
        // SAFETY: `visit` takes such a list.
        unsafe { traverse(object.raw(), visit, ptr::from_mut(&mut found).cast()) };
    }
    found
}

fn children(gil: &Gil, object: &Object) -> Vec<Object> {
    let mut found = referents(gil, object);
    let (mut place, mut key) = (0, ptr::null_mut());
    // SAFETY: the object keeps its referents and its keys alive.
    unsafe {
        // A dictionary shows the collector no keys if they are all strings.
        while is_any_of(object, DICT)
            && (api().PyDict_Next)(object.raw(), &mut place, &mut key, ptr::null_mut()) != 0
        {
            found.push(key);
        }
        found.into_iter().map(|raw| gil.borrowed(raw)).collect()
    }
}

/// The words of the object's own struct, after its count and its type.
fn fields(object: &Object) -> &[usize] {
    const BASIC_SIZE: usize = 4;
    const WORDS_MAX: usize = 64;
    // These may be shorter than their types say, and point only to what the collector sees.
    if is_any_of(object, STRING | TYPE | TUPLE) {
        return &[];
    }
    // SAFETY: every type has its objects' size there.
    unsafe {
        let words = *(object.type_address() as *const usize).add(BASIC_SIZE) / WORD;
        &slice::from_raw_parts(object.raw().cast::<usize>(), words.clamp(2, WORDS_MAX))[2..]
    }
}

impl Objects {
    /// Each reached object owns its own block, and then those that its struct points to.
    pub fn walk(gil: &Gil, roots: &Roots, blocks: &mut Blocks) -> Result<Self, Object> {
        let seen = roots.skipped.clone();
        let mut all = Self { objects: Vec::new(), parents: Vec::new(), is_new: Vec::new(), seen };
        let is_namespace = |object: &Object| {
            // SAFETY: both are types.
            (unsafe { (api().PyType_IsSubtype)(object.type_address(), api().PyModule_Type) }) != 0
                || is_any_of(object, TYPE)
                || roots.namespaces.contains(&object.address())
        };
        let (mut done, mut numbers, mut put_off) = (0, 0.., Vec::new());
        let mut put_off_seen = FxHashSet::default();
        for (tier, starts) in roots.tiers.iter().enumerate() {
            let starts = starts.iter().map(|it| it.share(gil));
            let starts = starts.zip(numbers.by_ref().map(Parent::Root));
            for (start, parent) in mem::take(&mut put_off).into_iter().chain(starts) {
                all.add(start, parent, blocks);
            }
            while done < all.objects.len() && !(done % 4096 == 0 && blocks.is_out_of_time()) {
                let (object, parent) = (&all.objects[done], Parent::Node(done as Node));
                let mut children = children(gil, object);
                if roots.types_with_edges.contains(&object.type_address()) {
                    children.extend(roots.edges.call(gil, [object.share(gil)])?.items(gil));
                }
                for child in children {
                    if tier > 0 || !is_namespace(&child) {
                        all.add(child, parent, blocks);
                    } else if put_off_seen.insert(child.address()) {
                        put_off.push((child, parent));
                    }
                }
                done += 1;
            }
        }
        let seen = mem::take(&mut all.seen);
        if blocks.are_a_sample() {
            all.claim_for_arrays(gil, roots, &seen, blocks)?;
            blocks.settle_owned_sites();
        }
        for (node, object) in (0..).zip(&all.objects).filter(|(_, object)| !is_plain(object)) {
            let may_own_chunks = blocks.are_a_sample() && !is_any_of(object, LIST | DICT);
            for &word in fields(object) {
                if may_own_chunks && !seen.contains(&word) {
                    blocks.claim_target(word, Claim::of(node));
                } else if let Some(block) = blocks.at(word) {
                    blocks.claim(block, Claim::of(node));
                }
            }
        }
        Ok(all)
    }

    /// A chunk that was not tracked has not been cleared, and a stale pointer in it may lead into the
    /// middle of another tensor's graph. So the longest graphs are claimed first.
    fn claim_for_arrays(
        &self,
        gil: &Gil,
        roots: &Roots,
        objects: &FxHashSet<usize>,
        blocks: &mut Blocks,
    ) -> Result<(), Object> {
        let mut by_rank: [Vec<(Node, &Object)>; 3] = Default::default();
        for (node, object) in (0..).zip(&self.objects) {
            if roots.types_with_edges.contains(&object.type_address()) {
                let rank = roots.graph_rank.call(gil, [object.share(gil)])?.number(gil);
                by_rank[(rank as usize).min(2)].push((node, object));
            }
        }
        for arrays in by_rank.into_iter().rev() {
            for (node, array) in arrays {
                let pointers = fields(array).iter().filter(|word| !objects.contains(word));
                pointers.for_each(|&word| blocks.claim_target(word, Claim::of_array(node)));
            }
            blocks.follow_pointers();
        }
        Ok(())
    }

    fn add(&mut self, object: Object, parent: Parent, blocks: &mut Blocks) {
        let address = object.address();
        let block = blocks.at(address).filter(|&block| blocks.is_object(block));
        if (block.is_some() || !is_plain(&object)) && self.seen.insert(address) {
            if let Some(block) = block {
                blocks.all[block].owner = Some(self.objects.len() as Node);
            }
            self.is_new.push(block.is_some_and(|block| blocks.is_new(block)));
            self.objects.push(object);
            self.parents.push(parent);
        }
    }

    /// An extension's object may point to a C++ object from before the check, which has no record and
    /// holds a table that grows.
    pub fn claim_tables_of_older_native_objects(&self, blocks: &mut Blocks) {
        if !blocks.all.iter().any(|block| block.is_table && block.owner.is_none()) {
            return;
        }
        let is_native = |object: &Object| !is_plain(object) && traverse_of(object).is_none();
        for (node, object) in (0..).zip(&self.objects).filter(|(_, object)| is_native(object)) {
            for &word in fields(object).iter().take(4) {
                let older =
                    blocks.memory.chunk_bytes(word, 4096).filter(|_| blocks.at(word).is_none());
                for pointer in older.map_or(Vec::new(), |bytes| blocks.words(word, bytes)) {
                    let table = blocks
                        .at(pointer)
                        .filter(|&it| blocks.all[it].is_table && blocks.all[it].start == pointer);
                    table.into_iter().for_each(|block| blocks.claim(block, Claim::of(node)));
                }
            }
        }
    }

    pub fn len(&self) -> usize {
        self.objects.len()
    }

    pub fn get(&self, gil: &Gil, node: Node) -> Object {
        self.objects[node as usize].share(gil)
    }

    /// For a sample, in which most objects have no age. Those count as new that lead to leaked blocks
    /// from the object at which the most paths to such blocks part.
    pub fn infer_ages(&mut self, blocks: &Blocks) {
        let mut branches = vec![0_u32; self.len()];
        for (_, owner) in blocks.owned().filter(|(block, _)| block.weight > 0.0) {
            branches[owner as usize] += 1;
        }
        let mut most_below = branches.clone();
        for node in (0..self.len()).rev() {
            most_below[node] = most_below[node].max(branches[node]);
            if let Some(parent) = self.parent(node as Node).filter(|_| most_below[node] > 0) {
                branches[parent as usize] += 1;
                most_below[parent as usize] = most_below[parent as usize].max(most_below[node]);
            }
        }
        for (node, &most) in most_below.iter().enumerate() {
            self.is_new[node] = self.parent(node as Node).is_some_and(|parent| {
                let is_item = branches[parent as usize] >= most.max(2);
                most > 0 && (self.is_new[parent as usize] || is_item)
            });
        }
    }

    pub fn parent(&self, node: Node) -> Option<Node> {
        if let Parent::Node(parent) = self.parents[node as usize] { Some(parent) } else { None }
    }

    /// With the place of its root.
    pub fn path_to(&self, gil: &Gil, mut node: Node) -> (usize, Vec<Object>) {
        let mut path = Vec::new();
        loop {
            path.push(self.get(gil, node));
            match self.parents[node as usize] {
                Parent::Node(parent) => node = parent,
                Parent::Root(root) => return (root as usize, path.into_iter().rev().collect()),
            }
        }
    }

    /// The site of the largest block that the container's struct points to, and that is no object.
    pub fn buffer_of(&self, container: Node, blocks: &Blocks) -> Option<&'static AllocationSite> {
        let pointed =
            fields(&self.objects[container as usize]).iter().filter_map(|&word| blocks.at(word));
        let buffers = pointed.filter(|&block| !blocks.is_object(block) && blocks.is_new(block));
        buffers
            .map(|block| &blocks.all[block])
            .max_by_key(|block| block.bytes)
            .map(|block| block.site)
    }
}
