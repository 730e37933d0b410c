//! The model's storages, tensors and nodes, and which of them can be reached.

use slab::Slab;
use slotmap::{DenseSlotMap, new_key_type};
use smallvec::SmallVec;

use super::Result;
use super::autograd::Rule;
use super::layout::Layout;
use super::loader::Loader;
use crate::program::{Class, DType, Device};

new_key_type! {
    pub(crate) struct StorageId;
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
    /// It stands for the values inside a gradient's formula, and its size is a guess.
    is_scratch: bool,
    mark: Mark,
}

#[derive(Clone)]
pub(super) struct Data {
    pub storage: StorageId,
    pub layout: Layout,
    pub dtype: DType,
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

#[derive(Clone, Copy)]
pub(super) enum Edge {
    Node(NodeId),
    /// It does not keep the leaf alive.
    Leaf(TensorId),
}

pub(super) struct Node {
    pub rule: Rule,
    pub inputs: SmallVec<[Option<Edge>; 2]>,
    pub saved: Saved,
    /// During a backward, the edges into it that have not delivered.
    pub waiting: u32,
    mark: Mark,
}

pub(super) enum Saved {
    Nothing,
    /// Each with the version that it had.
    Held(Box<[Option<(StorageId, u64)>; 2]>),
    Released,
}

/// What a handle stands for.
pub(super) enum Object {
    Tensor(TensorId),
    /// Empty once it is consumed.
    Capsule(Option<Data>),
    Stream,
    Loader(Loader),
    /// A loader whose `batches` counts down.
    Iterator(Loader),
}

impl Object {
    pub fn class(&self) -> Class {
        match self {
            Self::Tensor(_) => Class::Tensor,
            Self::Capsule(_) => Class::Capsule,
            Self::Stream => Class::Stream,
            Self::Loader(_) => Class::Loader,
            Self::Iterator(_) => Class::Iterator,
        }
    }
}

/// How much is held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Weight {
    pub bytes: u64,
    pub storages: u64,
    pub nodes: u64,
    pub handles: u64,
}

#[derive(Default)]
pub(super) struct Store {
    pub storages: DenseSlotMap<StorageId, Storage>,
    pub tensors: DenseSlotMap<TensorId, Tensor>,
    pub nodes: DenseSlotMap<NodeId, Node>,
    /// By the numbers of their handles. These are the roots.
    pub objects: Slab<Object>,
    /// Of the storages, and of the batches that iterators may hold.
    pub bytes: u64,
    search: Mark,
}

enum Reached {
    Storage(StorageId),
    Tensor(TensorId),
    Node(NodeId),
}

impl Store {
    pub fn new_data(&mut self, shape: &[usize], device: Device, dtype: DType) -> Result<Data> {
        let layout = Layout::dense(shape, dtype)?;
        let storage = self.new_storage(device, layout.elements() as u64 * dtype.bytes(), false);
        Ok(Data { storage, layout, dtype })
    }

    pub fn new_scratch(&mut self, like: StorageId) -> StorageId {
        let Storage { device, bytes, .. } = self.storages[like];
        self.new_storage(super::compute::computes_on(device), bytes, true)
    }

    fn new_storage(&mut self, device: Device, bytes: u64, is_scratch: bool) -> StorageId {
        self.bytes += bytes;
        self.storages.insert(Storage { device, bytes, version: 0, is_scratch, mark: self.search })
    }

    pub fn new_tensor(&mut self, data: Data, history: History) -> TensorId {
        self.tensors.insert(Tensor { data, history, mark: self.search })
    }

    /// A node that saves `needed`, if any of its inputs wants a gradient.
    pub fn new_node(
        &mut self,
        rule: Rule,
        inputs: &[Option<Edge>],
        needed: [Option<StorageId>; 2],
    ) -> Option<Edge> {
        inputs.iter().flatten().next()?;
        let with_version = |id: StorageId| (id, self.storages[id].version);
        let saved = match needed {
            [None, None] => Saved::Nothing,
            _ => Saved::Held(Box::new(needed.map(|id| id.map(with_version)))),
        };
        let node = Node { rule, inputs: inputs.into(), saved, waiting: 0, mark: self.search };
        Some(Edge::Node(self.nodes.insert(node)))
    }

    pub fn len(&self) -> usize {
        self.storages.len() + self.tensors.len() + self.nodes.len() + self.objects.capacity()
    }

    pub fn weight(&self) -> Weight {
        Weight {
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

    pub fn sweep(&mut self) {
        let roots: SmallVec<[usize; 32]> = self.objects.iter().map(|(id, _)| id).collect();
        self.bytes = self.reach(&roots).bytes;
        let search = self.search;
        self.storages.retain(|_, storage| storage.mark == search);
        self.tensors.retain(|_, tensor| tensor.mark == search);
        self.nodes.retain(|_, node| node.mark == search);
    }

    /// Marks and weighs all that the handles with these numbers reach.
    pub fn reach(&mut self, handles: &[usize]) -> Weight {
        self.search = self.search.wrapping_add(1);
        let is_new = |mark: &mut Mark| std::mem::replace(mark, self.search) != self.search;
        let mut weight = Weight { handles: handles.len() as u64, ..Weight::default() };
        let mut pending = SmallVec::<[Reached; 64]>::new();
        for &handle in handles {
            match &self.objects[handle] {
                Object::Tensor(id) => pending.push(Reached::Tensor(*id)),
                Object::Capsule(Some(data)) => pending.push(Reached::Storage(data.storage)),
                Object::Iterator(epoch) => weight.bytes += epoch.prefetched_bytes(),
                Object::Capsule(None) | Object::Stream | Object::Loader(_) => {}
            }
        }
        while let Some(reached) = pending.pop() {
            match reached {
                Reached::Storage(id) if is_new(&mut self.storages[id].mark) => {
                    weight.storages += 1;
                    weight.bytes += self.storages[id].bytes;
                }
                Reached::Tensor(id) if is_new(&mut self.tensors[id].mark) => {
                    let tensor = &self.tensors[id];
                    pending.push(Reached::Storage(tensor.data.storage));
                    pending.extend(match tensor.history {
                        History::Leaf(Some(id)) | History::ViewOf(id) => Some(Reached::Tensor(id)),
                        History::Computed(Edge::Node(id)) => Some(Reached::Node(id)),
                        _ => None,
                    });
                }
                Reached::Node(id) if is_new(&mut self.nodes[id].mark) => {
                    let node = &self.nodes[id];
                    weight.nodes += 1;
                    pending.extend(node.earlier_nodes().map(Reached::Node));
                    pending.extend(node.held().map(|(id, _)| Reached::Storage(id)));
                }
                _ => {}
            }
        }
        weight
    }
}

impl Node {
    fn earlier_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.inputs.iter().filter_map(|input| match input {
            Some(Edge::Node(id)) => Some(*id),
            _ => None,
        })
    }

    pub fn held(&self) -> impl Iterator<Item = (StorageId, u64)> {
        let held = if let Saved::Held(held) = &self.saved { **held } else { [None, None] };
        held.into_iter().flatten()
    }
}
