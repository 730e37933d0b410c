//! The model's storages, tensors and nodes, and which of them can be reached.

use rustc_hash::FxHashMap;
use slab::Slab;
use slotmap::{DenseSlotMap, new_key_type};
use smallvec::SmallVec;

use super::autograd::Hook;
use super::collective::Work;
use super::graph::{GradientNeeds, Room};
use super::layout::Layout;
use super::loader::Loader;
use super::order::{Lane, Order, Uses};
use super::peak::Restored;
use super::traits::{self, Traits};
use super::values::{Approx, Map, Values};
use crate::program::{Class, DType, Device};

new_key_type! {
    pub struct StorageId;
    pub(super) struct TensorId;
    pub(super) struct NodeId;
}

/// The number of the last search that reached something.
type Mark = u32;

pub(super) struct Storage {
    pub device: Device,
    pub bytes: u64,
    /// Counts the changes made in place.
    pub version: u64,
    pub is_read_only: bool,
    /// It is in a capsule that no consumer may take.
    pub has_other_abi: bool,
    /// It stands for values that the subject keeps as it likes, and its size is a guess.
    pub is_scratch: bool,
    /// Whether another tensor sees a change to it is up to the library.
    pub may_be_shared: bool,
    /// The library may have made it a view of these.
    pub may_keep: Box<[StorageId]>,
    /// It comes from gradients whose graphs may keep all of these.
    pub may_keep_graphs: Box<[Edge]>,
    pub may_be_part: bool,
    /// Empty unless they are computed.
    pub values: Vec<Approx>,
    pub uses: Uses,
    /// Whether the latest step that named it did so by a view of a later part.
    pub was_named_at_offset: bool,
    mark: Mark,
}

#[derive(Clone)]
pub(super) struct Data {
    pub storage: StorageId,
    pub layout: Layout,
    pub dtype: DType,
    /// The exports that it has been through. Outside the engine, each keeps the one before.
    pub loans: u64,
}

pub(super) struct Tensor {
    pub data: Data,
    pub history: History,
    mark: Mark,
}

#[derive(Clone, Copy)]
pub(super) enum History {
    Constant,
    /// With its gradient.
    Leaf(Option<TensorId>),
    Computed(Edge),
    /// A view keeps its base alive, and has whatever history the base has. A base is no view.
    ViewOf(TensorId),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Edge {
    Node(NodeId),
    /// It keeps the leaf alive only where graphs keep their leaves.
    Leaf(TensorId),
}

pub(super) struct Node {
    pub rule: GradientNeeds,
    pub inputs: SmallVec<[Option<Edge>; 2]>,
    pub saved: Saved,
    pub room: Room,
    /// For a linear rule, when values are computed: each input's map and its elements.
    pub ways_back: Option<Box<[(Map, usize)]>>,
    /// During a backward, the edges into it that have not delivered.
    pub waiting: u32,
    mark: Mark,
}

pub(super) enum Saved {
    Nothing,
    Held(Box<Saving>),
    Released,
}

pub(super) struct Saving {
    pub entries: [Option<Entry>; 2],
    /// What must stay alive and unchanged, each with the version that it had.
    pub kept: SmallVec<[(StorageId, u64); 2]>,
    pub restored: Restored,
}

/// A tensor that a gradient needs.
#[derive(Clone)]
pub(super) struct Entry {
    /// `None` if backward gets a new copy.
    pub storage: Option<StorageId>,
    pub values: Values,
}

/// What a library's node may keep, beyond what its gradients need.
#[derive(Default)]
pub(super) struct Pins {
    /// What it was made from and gave, with the versions then.
    pub storages: SmallVec<[(StorageId, u64); 3]>,
    /// With whatever history and gradient they come to have.
    pub tensors: SmallVec<[TensorId; 2]>,
    pub outlast_backward: bool,
}

/// What a handle stands for.
pub(super) enum Object {
    Tensor(TensorId),
    /// Empty once it is consumed.
    Capsule(Option<Data>),
    /// With its GPU.
    Stream(Lane, usize),
    Loader(Loader),
    /// A loader whose `batches` counts down.
    Iterator(Loader),
    /// Where the hook is, and its number.
    Hook(Edge, u64),
    Work(Work),
    /// The replicas, and the bucket that their gradients are summed in.
    Wrapper(Vec<TensorId>, StorageId),
}

impl Object {
    pub fn class(&self) -> Class {
        match self {
            Self::Tensor(_) => Class::Tensor,
            Self::Capsule(_) => Class::Capsule,
            Self::Stream(..) => Class::Stream,
            Self::Loader(_) => Class::Loader,
            Self::Iterator(_) => Class::Iterator,
            Self::Hook(..) => Class::Hook,
            Self::Work(_) => Class::Work,
            Self::Wrapper(..) => Class::Wrapper,
        }
    }
}

/// How much is held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub bytes: u64,
    pub storages: u64,
    pub nodes: u64,
    /// Hooks count too.
    pub handles: u64,
}

#[derive(Default)]
pub(super) struct Store {
    pub storages: DenseSlotMap<StorageId, Storage>,
    pub tensors: DenseSlotMap<TensorId, Tensor>,
    pub nodes: DenseSlotMap<NodeId, Node>,
    /// They live as long as their leaf or their node.
    pub hooks: FxHashMap<Edge, Vec<Hook>>,
    /// The engine has none.
    pub pins: FxHashMap<NodeId, Pins>,
    pub pins_keep: bool,
    pub graphs_keep_leaves: bool,
    /// Where each view has a node of its own: the view that it was taken of.
    pub outer_views: FxHashMap<TensorId, TensorId>,
    /// By the numbers of their handles. These are the roots.
    pub objects: Slab<Object>,
    pub order: Order,
    /// Of the storages, and of the batches that iterators may hold.
    pub bytes: u64,
    pub computes_values: bool,
    /// What was so of the storages that the latest deaths took.
    pub latest_deaths: Traits,
    search: Mark,
}

enum Reached {
    Storage(StorageId),
    Tensor(TensorId),
    Node(NodeId),
}

impl From<Edge> for Reached {
    fn from(edge: Edge) -> Self {
        match edge {
            Edge::Node(id) => Self::Node(id),
            Edge::Leaf(id) => Self::Tensor(id),
        }
    }
}

impl Store {
    pub fn new_storage(&mut self, device: Device, bytes: u64, home: Lane) -> StorageId {
        self.bytes += bytes;
        self.storages.insert(Storage {
            device,
            bytes,
            version: 0,
            is_read_only: false,
            has_other_abi: false,
            is_scratch: false,
            may_be_shared: false,
            may_keep: Box::default(),
            may_keep_graphs: Box::default(),
            may_be_part: false,
            values: Vec::new(),
            uses: Uses::new(home),
            was_named_at_offset: false,
            mark: self.search,
        })
    }

    pub fn new_tensor(&mut self, data: Data, history: History) -> TensorId {
        self.tensors.insert(Tensor { data, history, mark: self.search })
    }

    pub fn insert_node(&mut self, node: Node) -> NodeId {
        self.nodes.insert(Node { mark: self.search, ..node })
    }

    pub fn len(&self) -> usize {
        self.storages.len() + self.tensors.len() + self.nodes.len() + self.objects.capacity()
    }

    pub fn footprint(&self) -> Footprint {
        Footprint {
            bytes: self.bytes,
            storages: self.storages.len() as u64,
            nodes: self.nodes.len() as u64,
            handles: self.objects.len() as u64,
        }
    }

    pub fn bytes_allowed(&self, counts: impl Fn(Device) -> bool) -> Option<u64> {
        let storages = self.storages.values().filter(|storage| counts(storage.device));
        let prefetched = self.objects.iter().map(|(_, object)| match object {
            Object::Iterator(epoch) if counts(epoch.device) => Some(epoch.prefetched_bytes()),
            _ => Some(0),
        });
        storages
            .map(|storage| (!storage.is_scratch).then_some(storage.bytes))
            .chain(prefetched)
            .sum()
    }

    /// Forgets what no handle reaches, and weighs the rest. `is_fresh` says that nothing has been
    /// dead for longer than the statement in hand.
    pub fn sweep(&mut self, is_fresh: bool) -> Footprint {
        let roots: SmallVec<[usize; 32]> = self.objects.iter().map(|(id, _)| id).collect();
        let (footprint, search) = (self.reach(&roots), self.search);
        self.bytes = footprint.bytes;
        let mut deaths = None::<Traits>;
        self.storages.retain(|_, storage| {
            if storage.mark != search {
                *deaths.get_or_insert_default() |= traits::of_death(storage, &self.order);
                self.order.free(&storage.uses, is_fresh);
            }
            storage.mark == search
        });
        self.latest_deaths = deaths.unwrap_or(self.latest_deaths);
        self.tensors.retain(|_, tensor| tensor.mark == search);
        self.nodes.retain(|_, node| node.mark == search);
        self.pins.retain(|node, _| self.nodes.contains_key(*node));
        self.outer_views.retain(|view, _| self.tensors.contains_key(*view));
        self.hooks.retain(|edge, _| match *edge {
            Edge::Node(node) => self.nodes.contains_key(node),
            Edge::Leaf(leaf) => self.tensors.contains_key(leaf),
        });
        footprint
    }

    /// Marks and weighs all that the handles with these numbers reach.
    pub fn reach(&mut self, handles: &[usize]) -> Footprint {
        self.search = self.search.wrapping_add(1);
        let is_new = |mark: &mut Mark| std::mem::replace(mark, self.search) != self.search;
        let mut footprint = Footprint { handles: handles.len() as u64, ..Footprint::default() };
        let mut pending = SmallVec::<[Reached; 64]>::new();
        for &handle in handles {
            match &self.objects[handle] {
                Object::Tensor(id) => pending.push(Reached::Tensor(*id)),
                Object::Capsule(Some(data)) => {
                    footprint.nodes += data.loans;
                    pending.push(Reached::Storage(data.storage));
                }
                Object::Iterator(epoch) => footprint.bytes += epoch.prefetched_bytes(),
                Object::Work(work) => {
                    pending.extend(work.held.iter().copied().map(Reached::Storage))
                }
                Object::Wrapper(replicas, bucket) => {
                    pending.extend(replicas.iter().copied().map(Reached::Tensor));
                    pending.push(Reached::Storage(*bucket));
                }
                Object::Capsule(None)
                | Object::Stream(..)
                | Object::Loader(_)
                | Object::Hook(..) => {}
            }
        }
        while let Some(reached) = pending.pop() {
            let owner = match reached {
                Reached::Storage(id) if is_new(&mut self.storages[id].mark) => {
                    let storage = &self.storages[id];
                    footprint.storages += 1;
                    footprint.bytes += storage.bytes;
                    pending.extend(storage.may_keep.iter().copied().map(Reached::Storage));
                    pending.extend(storage.may_keep_graphs.iter().copied().map(Reached::from));
                    continue;
                }
                Reached::Tensor(id) if is_new(&mut self.tensors[id].mark) => {
                    let tensor = &self.tensors[id];
                    footprint.nodes += tensor.data.loans;
                    pending.push(Reached::Storage(tensor.data.storage));
                    pending.extend(match tensor.history {
                        History::Leaf(Some(id)) | History::ViewOf(id) => Some(Reached::Tensor(id)),
                        History::Computed(Edge::Node(id)) => Some(Reached::Node(id)),
                        _ => None,
                    });
                    if let Some(&outer) = self.outer_views.get(&id) {
                        footprint.nodes += 1;
                        pending.push(Reached::Tensor(outer));
                    }
                    Edge::Leaf(id)
                }
                Reached::Node(id) if is_new(&mut self.nodes[id].mark) => {
                    let node = &self.nodes[id];
                    footprint.nodes += 1;
                    if self.graphs_keep_leaves {
                        pending.extend(node.inputs.iter().flatten().copied().map(Reached::from));
                    } else {
                        pending.extend(node.earlier_nodes().map(Reached::Node));
                    }
                    pending.extend(node.kept().iter().map(|&(id, _)| Reached::Storage(id)));
                    if let Some(pins) = self.pins.get(&id).filter(|_| self.pins_keep) {
                        pending.extend(pins.storages.iter().map(|&(id, _)| Reached::Storage(id)));
                        pending.extend(pins.tensors.iter().copied().map(Reached::Tensor));
                    }
                    Edge::Node(id)
                }
                _ => continue,
            };
            for hook in self.hooks.get(&owner).into_iter().flatten() {
                footprint.handles += 1;
                pending.extend(hook.captured().map(Reached::Storage));
            }
        }
        footprint
    }
}

impl Node {
    pub fn new(
        rule: GradientNeeds,
        inputs: SmallVec<[Option<Edge>; 2]>,
        saved: Saved,
        room: Room,
    ) -> Self {
        Self { rule, inputs, saved, room, ways_back: None, waiting: 0, mark: 0 }
    }

    pub fn earlier_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.inputs.iter().filter_map(|input| match input {
            Some(Edge::Node(id)) => Some(*id),
            _ => None,
        })
    }

    pub fn kept(&self) -> &[(StorageId, u64)] {
        if let Saved::Held(saving) = &self.saved { &saving.kept } else { &[] }
    }
}
