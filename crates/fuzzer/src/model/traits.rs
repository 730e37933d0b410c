//! The model's state in a few bits: what kind of thing a step is given, and under what conditions.

use super::Model;
use super::graph::GradientNeeds;
use super::order::Order;
use super::store::{Edge, History, Node, Object, Saved, Storage, TensorId};
use crate::program::{Device, Faults, Handle, Step, StepLocation, Value};

/// A bit for each [`Trait`].
pub(super) type Traits = u64;

#[derive(Clone, Copy)]
enum Trait {
    // Of memory.
    OnCpu,
    Pinned,
    OnGpu,
    Empty,
    Large,
    Changed,
    ReadOnly,
    InFlight,
    Recorded,
    // Of a tensor.
    View,
    AtOffset,
    Strided,
    Leaf,
    HasGradient,
    GradientHasGraph,
    // Of its graph.
    Computed,
    Hooked,
    Saves,
    SavesOutput,
    HasFrozenOperand,
    Restores,
    Branches,
    Long,
    HasDeadLeaf,
    // Of anything else: a capsule, an iterator or a collective, a stream, and a loader.
    Spent,
    Stalled,
    HasWorkers,
    Persistent,
    // Of the storages that died last.
    DiedPinned,
    DiedInFlight,
    DiedRecorded,
    DiedAtOffset,
    // Of the step.
    NoGrad,
    SaveOnCpu,
    OnStream,
    OnThread,
    InRepeat,
    OnLaterPass,
    FailsAllocation,
    LimitsMemory,
    BehindStall,
    /// From here on, a bit for each parameter that is not at its default.
    FirstArgument,
}

/// A graph is called long from so many nodes, and is not looked at further.
const NODES_SEEN: usize = 32;
const LARGE_BYTES: u64 = 4096;

fn set<const N: usize>(traits: [(Trait, bool); N]) -> Traits {
    traits.into_iter().fold(0, |set, (name, holds)| set | u64::from(holds) << name as u32)
}

fn of_device(device: Device) -> Traits {
    set([
        (Trait::OnCpu, device == Device::Cpu),
        (Trait::Pinned, device == Device::Pinned),
        (Trait::OnGpu, matches!(device, Device::Cuda(_))),
    ])
}

fn of_storage(storage: &Storage, order: &Order) -> Traits {
    of_device(storage.device)
        | set([
            (Trait::Empty, storage.bytes == 0),
            (Trait::Large, storage.bytes >= LARGE_BYTES),
            (Trait::Changed, storage.version > 0),
            (Trait::ReadOnly, storage.is_read_only),
            (Trait::InFlight, order.is_in_flight(&storage.uses)),
            (Trait::Recorded, storage.uses.is_recorded()),
        ])
}

/// Only a death in flight leaves anything for a later step to meet.
pub(super) fn of_death(storage: &Storage, order: &Order) -> Traits {
    let is_in_flight = order.is_in_flight(&storage.uses);
    set([
        (Trait::DiedInFlight, is_in_flight),
        (Trait::DiedPinned, is_in_flight && storage.device == Device::Pinned),
        (Trait::DiedAtOffset, is_in_flight && storage.was_named_at_offset),
        (Trait::DiedRecorded, storage.uses.is_recorded()),
    ])
}

fn of_node(node: &Node) -> Traits {
    let saving = if let Saved::Held(saving) = &node.saved { Some(saving) } else { None };
    let saves_output = matches!(
        node.rule,
        GradientNeeds::Exp | GradientNeeds::ExpOnce | GradientNeeds::Tanh | GradientNeeds::Gate
    );
    set([
        (Trait::Computed, true),
        (Trait::Saves, saving.is_some()),
        (Trait::SavesOutput, saving.is_some() && saves_output),
        (Trait::HasFrozenOperand, saving.is_some() && node.inputs.contains(&None)),
        (Trait::Restores, saving.is_some_and(|it| it.restored.blocks > 0)),
        (Trait::Branches, node.earlier_nodes().count() > 1),
        (Trait::Spent, matches!(node.saved, Saved::Released)),
    ])
}

impl Model {
    pub(super) fn traits_of(&self, handle: Handle) -> Traits {
        let Self { store, .. } = self;
        match &store.objects[handle.id] {
            Object::Tensor(tensor) => self.traits_of_tensor(*tensor),
            Object::Capsule(Some(data)) => of_storage(&store.storages[data.storage], &store.order),
            Object::Capsule(None) => set([(Trait::Spent, true)]),
            Object::Stream(lane, _) => set([(Trait::Stalled, store.order.is_stalled(*lane))]),
            Object::Loader(loader) | Object::Iterator(loader) => {
                of_device(loader.device)
                    | set([
                        (Trait::Spent, loader.batches == 0),
                        (Trait::Large, loader.prefetched_bytes() >= LARGE_BYTES),
                        (Trait::HasWorkers, loader.workers > 0),
                        (Trait::Persistent, loader.is_persistent),
                    ])
            }
            Object::Work(work) => set([(Trait::Spent, work.held.is_empty())]),
            Object::Hook(..) | Object::Wrapper(..) => 0,
        }
    }

    fn traits_of_tensor(&self, tensor: TensorId) -> Traits {
        let (data, base) = (self.data(tensor), self.base(tensor));
        let (root, gradient) = match self.store.tensors[base].history {
            History::Leaf(gradient) => (Some(Edge::Leaf(base)), gradient),
            History::Computed(edge) => (Some(edge), None),
            _ => (None, None),
        };
        of_storage(&self.store.storages[data.storage], &self.store.order)
            | root.map_or(0, |root| self.traits_of_graph(root))
            | set([
                (Trait::View, base != tensor),
                (Trait::AtOffset, data.layout.offset > 0),
                (Trait::Strided, !data.layout.is_dense()),
                (Trait::Leaf, matches!(root, Some(Edge::Leaf(_)))),
                (Trait::HasGradient, gradient.is_some()),
                (Trait::GradientHasGraph, gradient.is_some_and(|it| self.requires_grad(it))),
            ])
    }

    fn traits_of_graph(&self, root: Edge) -> Traits {
        let (mut edges, mut traits) = (smallvec::SmallVec::<[Edge; 64]>::from_elem(root, 1), 0);
        for next in 0..NODES_SEEN {
            let Some(&edge) = edges.get(next) else { return traits };
            traits |= set([(Trait::Hooked, self.store.hooks.contains_key(&edge))]);
            traits |= match edge {
                Edge::Leaf(leaf) => {
                    set([(Trait::HasDeadLeaf, !self.store.tensors.contains_key(leaf))])
                }
                Edge::Node(node) => {
                    edges.extend(self.store.nodes[node].inputs.iter().flatten().copied().take(2));
                    of_node(&self.store.nodes[node])
                }
            };
        }
        traits | set([(Trait::Long, true)])
    }

    pub(super) fn traits_of_site(&self, site: StepLocation) -> Traits {
        let Faults { successes, spare_bytes } = site.faults;
        self.store.latest_deaths
            | set([
                (Trait::OnThread, site.in_thread),
                (Trait::InRepeat, site.in_repeat),
                (Trait::OnLaterPass, site.pass > 0),
                (Trait::FailsAllocation, successes.is_some()),
                (Trait::LimitsMemory, spare_bytes.is_some()),
                (Trait::BehindStall, self.store.order.has_stall()),
            ])
    }

    /// Remembers how a step has named a tensor, for the traits of its death.
    pub(super) fn note_naming(&mut self, handle: Handle) {
        if let Some(tensor) = self.tensor_if_any(&Value::Handle(handle)) {
            let (storage, offset) = (self.data(tensor).storage, self.data(tensor).layout.offset);
            self.store.storages[storage].was_named_at_offset = offset > 0;
        }
    }
}

pub(super) fn of_step(Step { op, arguments, context }: &Step) -> Traits {
    let mut traits = set([
        (Trait::NoGrad, context.no_grad),
        (Trait::SaveOnCpu, context.save_on_cpu),
        (Trait::OnStream, !context.streams.is_empty()),
    ]);
    for (place, (parameter, argument)) in op.parameters().iter().zip(arguments).enumerate() {
        let is_given = parameter.default.is_some_and(|default| default() != *argument);
        traits |= match argument {
            Value::Device(device) => of_device(*device),
            _ => u64::from(is_given) << (Trait::FirstArgument as usize + place),
        };
    }
    traits
}
