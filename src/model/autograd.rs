//! What each gradient needs, and what a backward pass releases and leaves behind.

use rustc_hash::{FxHashMap, FxHashSet};

use super::store::{Edge, History, NodeId, Object, Saved, StorageId, TensorId};
use super::{Model, Result, refuse};

/// Operations by what their gradients need.
#[derive(Clone, Copy)]
pub(super) enum Rule {
    /// Nothing.
    Linear,
    /// Each side needs the other: `mul` and `matmul`.
    Product,
    /// Both sides need the divisor, and the divisor needs the dividend.
    Quotient,
    /// A number over a tensor needs the tensor.
    Reciprocal,
    /// These three need their output.
    Exp,
    Tanh,
    Gate,
}

/// The input of an operation.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub storage: StorageId,
    pub edge: Option<Edge>,
}

/// The history of a gradient on its way back. It has one only under `create_graph`.
type Flow = Option<Edge>;

impl Model {
    /// Where a tensor's gradient goes, whatever the grad mode.
    pub(super) fn edge(&self, tensor: TensorId) -> Option<Edge> {
        match self.store.tensors[tensor].history {
            History::Constant => None,
            History::Leaf(_) => Some(Edge::Leaf(tensor)),
            History::Computed(edge) => Some(edge),
            History::ViewOf(base) => self.edge(base),
        }
    }

    pub(super) fn term(&self, tensor: TensorId) -> Term {
        let edge = if self.recording { self.edge(tensor) } else { None };
        Term { storage: self.data(tensor).storage, edge }
    }

    pub(super) fn linear(&mut self, inputs: &[Option<Edge>]) -> Option<Edge> {
        self.store.new_node(Rule::Linear, inputs, [None, None])
    }

    pub(super) fn product(&mut self, a: Term, b: Term) -> Option<Edge> {
        let needed = [b.edge.map(|_| a.storage), a.edge.map(|_| b.storage)];
        self.store.new_node(Rule::Product, &[a.edge, b.edge], needed)
    }

    pub(super) fn quotient(&mut self, a: Term, b: Term) -> Option<Edge> {
        let needed = [b.edge.map(|_| a.storage), Some(b.storage)];
        self.store.new_node(Rule::Quotient, &[a.edge, b.edge], needed)
    }

    /// Where a leaf keeps its gradient. `None` for any other tensor.
    pub(super) fn gradient(&mut self, tensor: TensorId) -> Option<&mut Option<TensorId>> {
        match &mut self.store.tensors.get_mut(tensor)?.history {
            History::Leaf(gradient) => Some(gradient),
            _ => None,
        }
    }

    pub(super) fn backward(&mut self, root: TensorId, retain: bool, create: bool) -> Result<()> {
        let Some(edge) = self.edge(root) else { return refuse("the tensor has no history") };
        if self.data(root).layout.elements() != 1 {
            return refuse(format!(
                "it takes one element, and the shape is {:?}",
                self.shape(root)
            ));
        }
        let reached_leaves = self.survey(edge)?;
        self.sweep_if_in_doubt(reached_leaves);
        let mut sums: FxHashMap<NodeId, Edge> = FxHashMap::default();
        let mut leaves: FxHashMap<TensorId, Flow> = FxHashMap::default();
        let mut sent = vec![(edge, None)];
        while let Some((edge, flow)) = sent.pop() {
            let id = match edge {
                Edge::Node(id) => id,
                Edge::Leaf(leaf) => {
                    let sum = leaves.entry(leaf).or_default();
                    *sum = self.linear(&[*sum, flow]);
                    continue;
                }
            };
            let sum = self.linear(&[sums.remove(&id), flow]);
            self.store.nodes[id].waiting -= 1;
            if self.store.nodes[id].waiting > 0 {
                sums.extend(sum.map(|sum| (id, sum)));
                continue;
            }
            for slot in 0..self.store.nodes[id].inputs.len() {
                if let Some(input) = self.store.nodes[id].inputs[slot] {
                    sent.push((
                        input,
                        if create { self.differentiate(id, slot, sum) } else { None },
                    ));
                }
            }
            let saved = &mut self.store.nodes[id].saved;
            if !retain && matches!(saved, Saved::Held(_)) {
                *saved = Saved::Released;
            }
        }
        leaves.into_iter().try_for_each(|(leaf, sum)| self.deposit(leaf, sum, create))
    }

    /// Counts the edges into each node, and checks that each still has what it saved. Gives the
    /// leaves.
    fn survey(&mut self, root: Edge) -> Result<FxHashSet<TensorId>> {
        let (mut pending, mut reached, mut fault) = (vec![root], Vec::new(), None);
        let mut leaves = FxHashSet::default();
        while let Some(edge) = pending.pop() {
            let id = match edge {
                Edge::Node(id) => id,
                Edge::Leaf(leaf) => {
                    leaves.insert(leaf);
                    continue;
                }
            };
            self.store.nodes[id].waiting += 1;
            let node = &self.store.nodes[id];
            if node.waiting > 1 {
                continue;
            }
            reached.push(id);
            pending.extend(node.inputs.iter().flatten());
            if matches!(node.saved, Saved::Released) {
                fault = Some(
                    "an earlier backward released the graph; give that one `retain_graph=true`",
                );
            } else if node.held().any(|(id, version)| self.store.storages[id].version != version) {
                fault = Some("a tensor that a gradient needs has been changed in place");
            }
        }
        let Some(fault) = fault else { return Ok(leaves) };
        reached.into_iter().for_each(|id| self.store.nodes[id].waiting = 0);
        refuse(fault)
    }

    /// The graph of the gradient that a node sends to its input `slot`.
    fn differentiate(&mut self, id: NodeId, slot: usize, flow: Flow) -> Flow {
        let node = &self.store.nodes[id];
        let Saved::Held(held) = &node.saved else { return flow };
        let (rule, held, inputs) = (node.rule, **held, node.inputs.clone());
        let saved = |slot: usize| held[slot].expect("a rule saves what its gradients need").0;
        let input = |slot: usize| Term { storage: saved(slot), edge: inputs[slot] };
        let output = || Term { storage: saved(0), edge: Some(Edge::Node(id)) };
        let scratch = self.store.new_scratch(saved(usize::from(held[0].is_none())));
        let value = |edge| Term { storage: scratch, edge };
        let gradient = value(flow);
        match (rule, slot) {
            (Rule::Linear, _) => flow,
            (Rule::Product, _) => self.product(gradient, input(1 - slot)),
            (Rule::Quotient, 0) => self.quotient(gradient, input(1)),
            (Rule::Quotient, _) => {
                let scaled = self.quotient(gradient, input(1));
                let ratio = self.quotient(input(0), input(1));
                self.product(value(scaled), value(ratio))
            }
            (Rule::Reciprocal, _) => {
                let once = self.quotient(gradient, input(0));
                self.quotient(value(once), input(0))
            }
            (Rule::Exp, _) => self.product(gradient, output()),
            (Rule::Tanh, _) => {
                let square = self.product(output(), output());
                self.product(gradient, value(square))
            }
            (Rule::Gate, _) => self.store.new_node(Rule::Gate, &[flow], [Some(saved(0)), None]),
        }
    }

    /// A dead leaf's gradient must not change, and one that no handle names may be dead.
    fn sweep_if_in_doubt(&mut self, leaves: FxHashSet<TensorId>) {
        let in_doubt = leaves.into_iter().any(|leaf| {
            let names_it =
                |(_, object): (_, &Object)| matches!(object, Object::Tensor(id) if *id == leaf);
            self.gradient(leaf).is_some_and(|gradient| gradient.is_some())
                && !self.store.objects.iter().any(names_it)
        });
        if in_doubt {
            self.store.sweep();
        }
    }

    fn deposit(&mut self, leaf: TensorId, sum: Flow, create: bool) -> Result<()> {
        let Some(&mut old) = self.gradient(leaf) else { return Ok(()) };
        let old_edge = old.and_then(|old| self.edge(old));
        if let (Some(old), None, false) = (old, old_edge, create) {
            let storage = self.data(old).storage;
            self.store.storages[storage].version += 1;
            return Ok(());
        }
        let (data, edge) = (self.new_like(leaf)?, self.linear(&[old_edge.filter(|_| create), sum]));
        let total = self.computed(data, edge);
        self.store.tensors[leaf].history = History::Leaf(Some(total));
        Ok(())
    }
}
