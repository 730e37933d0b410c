//! Walks the Python objects that the roots reach, the nearest first.

use std::ffi::{c_int, c_void};
use std::{mem, ptr, slice};

use leakgate_track::record::AllocationSite;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyModule, PyString, PyTuple, PyType};
use rustc_hash::FxHashSet;

use super::blocks::{Blocks, WORD};

/// An object's place in the order of the walk.
pub type Node = u32;

/// `Roots` of `_messages.py`.
#[derive(FromPyObject)]
pub struct Roots<'py> {
    /// What the body names, the modules, and the variables of running functions. Paths prefer them in this order.
    tiers: [Vec<Bound<'py, PyAny>>; 3],
    /// The addresses of the modules' dictionaries, through which everything can be reached.
    namespaces: Vec<usize>,
    /// The addresses of what is the package's own.
    skipped: Vec<usize>,
    pub types: Vec<Bound<'py, PyAny>>,
    /// The types whose objects have references that the collector does not see, and a function that gives those.
    types_with_edges: Vec<usize>,
    pub edges: Bound<'py, PyAny>,
}

#[derive(Clone, Copy)]
enum Parent {
    /// Its place among all the tiers.
    Root(u32),
    Node(Node),
}

pub struct Objects<'py> {
    objects: Vec<Bound<'py, PyAny>>,
    parents: Vec<Parent>,
    /// Whether each was made after the first pass.
    is_new: Vec<bool>,
    seen: FxHashSet<usize>,
}

/// It holds no reference and no pointer.
fn is_plain(object: &Bound<'_, PyAny>) -> bool {
    object.is_exact_instance_of::<PyString>()
        || object.is_exact_instance_of::<PyInt>()
        || object.is_exact_instance_of::<PyFloat>()
        || object.is_exact_instance_of::<PyBytes>()
}

fn traverse_of(object: &Bound<'_, PyAny>) -> Option<ffi::traverseproc> {
    // SAFETY: the object and its type are live, and the slot has this type.
    unsafe {
        let is_static_type = object.is_instance_of::<PyType>()
            && ffi::PyType_GetFlags(object.as_ptr().cast()) & ffi::Py_TPFLAGS_HEAPTYPE == 0;
        let kind = ffi::Py_TYPE(object.as_ptr());
        (ffi::PyType_IS_GC(kind) != 0 && !is_static_type).then_some(())?;
        mem::transmute::<*mut c_void, Option<ffi::traverseproc>>(ffi::PyType_GetSlot(
            kind,
            ffi::Py_tp_traverse,
        ))
    }
}

/// What the collector sees.
fn referents<'py>(object: &Bound<'py, PyAny>) -> Vec<Bound<'py, PyAny>> {
    unsafe extern "C" fn visit(child: *mut ffi::PyObject, found: *mut c_void) -> c_int {
        // SAFETY: `referents` gave the list.
        unsafe { &mut *found.cast::<Vec<*mut ffi::PyObject>>() }.push(child);
        0
    }
    let mut found: Vec<*mut ffi::PyObject> = Vec::new();
    // SAFETY: `visit` takes such a list, and the object keeps its referents alive.
    unsafe {
        traverse_of(object)
            .map(|traverse| traverse(object.as_ptr(), visit, ptr::from_mut(&mut found).cast()));
        let mut children = Vec::from_iter(
            found.into_iter().filter_map(|it| Bound::from_borrowed_ptr_or_opt(object.py(), it)),
        );
        // A dictionary shows the collector no keys if they are all strings.
        children.extend(
            object.cast::<PyDict>().into_iter().flat_map(|dict| dict.iter().map(|(key, _)| key)),
        );
        children
    }
}

/// The words of the object's own struct, after its count and its type.
fn fields<'a>(object: &'a Bound<'_, PyAny>) -> &'a [usize] {
    const BASIC_SIZE: usize = 4;
    const WORDS_MAX: usize = 64;
    // These may be shorter than their types say, and point only to what the collector sees.
    if object.is_instance_of::<PyString>()
        || object.is_instance_of::<PyType>()
        || object.is_instance_of::<PyTuple>()
    {
        return &[];
    }
    // SAFETY: every type has its objects' size there.
    unsafe {
        let words = *ffi::Py_TYPE(object.as_ptr()).cast::<usize>().add(BASIC_SIZE) / WORD;
        &slice::from_raw_parts(object.as_ptr().cast::<usize>(), words.clamp(2, WORDS_MAX))[2..]
    }
}

impl<'py> Objects<'py> {
    /// Each reached object owns its own block, and then those that its struct points to.
    pub fn walk(roots: &Roots<'py>, blocks: &mut Blocks) -> PyResult<Self> {
        let seen = FxHashSet::from_iter(roots.skipped.iter().copied());
        let mut all = Self { objects: Vec::new(), parents: Vec::new(), is_new: Vec::new(), seen };
        let [namespaces, with_edges] = [&roots.namespaces, &roots.types_with_edges]
            .map(|it| FxHashSet::from_iter(it.iter().copied()));
        let is_namespace = |object: &Bound<'_, PyAny>| {
            object.is_instance_of::<PyModule>()
                || object.is_instance_of::<PyType>()
                || namespaces.contains(&(object.as_ptr() as usize))
        };
        let (mut done, mut numbers, mut put_off) = (0, 0.., Vec::new());
        let mut put_off_seen = FxHashSet::default();
        for (tier, starts) in roots.tiers.iter().enumerate() {
            let starts = starts.iter().cloned().zip(numbers.by_ref().map(Parent::Root));
            for (start, parent) in mem::take(&mut put_off).into_iter().chain(starts) {
                all.add(start, parent, blocks);
            }
            while done < all.objects.len() && !(done % 4096 == 0 && blocks.is_out_of_time()) {
                let (object, parent) = (all.objects[done].clone(), Parent::Node(done as Node));
                let mut children = referents(&object);
                if with_edges.contains(&(object.get_type_ptr() as usize)) {
                    children
                        .extend(roots.edges.call1((object,))?.extract::<Vec<Bound<'py, PyAny>>>()?);
                }
                for child in children {
                    if tier > 0 || !is_namespace(&child) {
                        all.add(child, parent, blocks);
                    } else if put_off_seen.insert(child.as_ptr()) {
                        put_off.push((child, parent));
                    }
                }
                done += 1;
            }
        }
        all.seen = FxHashSet::default();
        for (node, object) in (0..).zip(&all.objects).filter(|(_, object)| !is_plain(object)) {
            for &word in fields(object) {
                blocks.at(word).into_iter().for_each(|block| blocks.claim(block, node));
            }
        }
        Ok(all)
    }

    fn add(&mut self, object: Bound<'py, PyAny>, parent: Parent, blocks: &mut Blocks) {
        let address = object.as_ptr() as usize;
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
        let is_native =
            |object: &Bound<'_, PyAny>| !is_plain(object) && traverse_of(object).is_none();
        for (node, object) in (0..).zip(&self.objects).filter(|(_, object)| is_native(object)) {
            for &word in fields(object).iter().take(4) {
                let older = blocks.at(word).is_none().then(|| blocks.chunk_bytes(word)).flatten();
                for pointer in older.map_or(Vec::new(), |bytes| blocks.words(word, bytes)) {
                    let table = blocks
                        .at(pointer)
                        .filter(|&it| blocks.all[it].is_table && blocks.all[it].start == pointer);
                    table.into_iter().for_each(|block| blocks.claim(block, node));
                }
            }
        }
    }

    pub fn len(&self) -> usize {
        self.objects.len()
    }

    pub fn get(&self, node: Node) -> Bound<'py, PyAny> {
        self.objects[node as usize].clone()
    }

    pub fn is_new(&self, node: Node) -> bool {
        self.is_new[node as usize]
    }

    pub fn parent(&self, node: Node) -> Option<Node> {
        if let Parent::Node(parent) = self.parents[node as usize] { Some(parent) } else { None }
    }

    /// With the place of its root.
    pub fn path_to(&self, mut node: Node) -> (usize, Vec<Bound<'py, PyAny>>) {
        let mut path = Vec::new();
        loop {
            path.push(self.get(node));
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
