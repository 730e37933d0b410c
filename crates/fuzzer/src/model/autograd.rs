//! The backward pass: what it releases, what it leaves behind, and how much it may take meanwhile.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::compute::Operand;
use super::graph::{GradientNeeds, Keeping, Term};
use super::peak::Demand;
use super::store::{Data, Edge, History, NodeId, Object, Saved, StorageId, TensorId};
use super::values::Map;
use super::{Model, Result, refuse};
use crate::program::{Conventions, Dims, Handle, Promise, Value};

/// It multiplies a gradient.
#[derive(Clone)]
pub(super) struct Hook {
    number: u64,
    factor: Factor,
    shape: Dims,
}

#[derive(Clone)]
enum Factor {
    Tensor(Data),
    Number(f64),
}

impl Hook {
    pub fn captured(&self) -> Option<StorageId> {
        if let Factor::Tensor(data) = &self.factor { Some(data.storage) } else { None }
    }
}

/// What a backward pass will go through.
#[derive(Default)]
struct BackwardPlan {
    leaves: FxHashSet<TensorId>,
    demand: Demand,
}

impl Model {
    /// Where a leaf keeps its gradient. `None` for any other tensor.
    pub(super) fn gradient(&mut self, tensor: TensorId) -> Option<&mut Option<TensorId>> {
        match &mut self.store.tensors.get_mut(tensor)?.history {
            History::Leaf(gradient) => Some(gradient),
            _ => None,
        }
    }

    pub(super) fn register_hook(&mut self, tensor: TensorId, factor: Operand) -> Result<Value> {
        if self.base(tensor) != tensor {
            return refuse("a view takes no hook");
        }
        let Some(edge) = self.edge(tensor) else { return refuse("the tensor has no history") };
        let factor = match factor {
            Operand::Tensor(other) => {
                self.check_fits_into(tensor, other)?;
                Factor::Tensor(self.data(other).clone())
            }
            Operand::Number(number) => Factor::Number(number),
        };
        self.hooks_made += 1;
        let hook = Hook { number: self.hooks_made, factor, shape: self.shape(tensor).into() };
        self.store.hooks.entry(edge).or_default().push(hook);
        Ok(self.new_handle_for(Object::Hook(edge, self.hooks_made)))
    }

    pub(super) fn remove_hook(&mut self, hook: Handle) {
        if let Object::Hook(edge, number) = self.store.objects[hook.id]
            && let Some(hooks) = self.store.hooks.get_mut(&edge)
        {
            hooks.retain(|hook| hook.number != number);
        }
    }

    pub(super) fn backward(&mut self, root: TensorId, retain: bool, create: bool) -> Result<()> {
        if !self.requires_grad(root) {
            return refuse("the tensor has no history");
        }
        if self.data(root).layout.elements() != 1 {
            return refuse(format!(
                "it takes one element, and the shape is {:?}",
                self.shape(root)
            ));
        }
        let edge = self.edge(root).expect("it requires a gradient");
        let one = Term { storage: None, values: self.filled(1, 1.0), ..self.look(self.data(root)) };
        let mut plan = self.plan(edge)?;
        if self.has_doubtful_leaf(&plan.leaves) {
            // A view's edge is new, so it needs a root of its own to outlive the sweep.
            let data = self.data(root).clone();
            let kept = self.store.new_tensor(data, History::Computed(edge));
            let kept = self.store.objects.insert(Object::Tensor(kept));
            self.store.sweep(false);
            self.store.objects.remove(kept);
        }
        plan.demand.add_root(one.room.bytes);
        self.peak_allowed = (!create).then(|| plan.demand.bound());
        self.keeping = Keeping::InPlace;

        let mut arrived: FxHashMap<Edge, SmallVec<[Term; 1]>> = FxHashMap::default();
        let mut sent = vec![(edge, one)];
        while let Some((edge, gradient)) = sent.pop() {
            arrived.entry(edge).or_default().push(gradient);
            let Edge::Node(id) = edge else { continue };
            self.store.nodes[id].waiting -= 1;
            if self.store.nodes[id].waiting == 0 {
                let total = self.total(edge, &arrived.remove(&edge).expect("one has just arrived"));
                self.pass_through(id, &total, create, &mut sent);
                self.spend(id, retain, create);
            }
        }
        // All hooks come first, as one may have captured a gradient that is about to change.
        let totals = arrived.into_iter().filter_map(|(edge, gradients)| match edge {
            Edge::Leaf(leaf) if self.gradient(leaf).is_some() => {
                Some((leaf, self.total(edge, &gradients)))
            }
            _ => None,
        });
        let totals: FxHashMap<_, _> = totals.collect();
        self.leaves_reached = totals.keys().copied().collect();
        totals.iter().try_for_each(|(&leaf, total)| self.deposit(leaf, total, create))?;
        self.average_gradients(&totals);
        if self.dialect.conventions == Conventions::Torch {
            totals.keys().for_each(|&leaf| self.allow_for_gradient(leaf, create.then_some(edge)));
        }
        Ok(())
    }

    /// A backward pass has gone through the node.
    fn spend(&mut self, id: NodeId, retain: bool, create: bool) {
        let saved = &mut self.store.nodes[id].saved;
        let is_spent = match self.dialect.conventions {
            Conventions::Exact => !retain && matches!(saved, Saved::Held(_)),
            Conventions::Torch => !retain,
            Conventions::Common => !self.dialect.promises(Promise::RetainsGraph),
        };
        if is_spent {
            *saved = Saved::Released;
        }
        if self.dialect.conventions == Conventions::Torch
            && let Some(pins) = self.store.pins.get_mut(&id)
        {
            pins.outlast_backward |= create;
            if is_spent && !pins.outlast_backward {
                self.store.pins.remove(&id);
            }
        }
    }

    /// A dead leaf's gradient must not change, so the model must know which of these are dead.
    fn has_doubtful_leaf(&mut self, leaves: &FxHashSet<TensorId>) -> bool {
        self.statements_since_sweep > 0
            && leaves.iter().any(|&leaf| {
                !self.leaf_handles.contains_key(&leaf)
                    && matches!(self.gradient(leaf), Some(Some(_)))
            })
    }

    /// Counts the edges into each node, and checks that each still has what it saved.
    fn plan(&mut self, root: Edge) -> Result<BackwardPlan> {
        let (mut pending, mut reached, mut fault) = (vec![root], Vec::new(), None);
        let mut plan = BackwardPlan::default();
        while let Some(edge) = pending.pop() {
            let id = match edge {
                Edge::Node(id) => id,
                Edge::Leaf(leaf) => {
                    if plan.leaves.insert(leaf) && self.store.tensors.contains_key(leaf) {
                        plan.demand.add_leaf(self.store.storages[self.data(leaf).storage].bytes);
                    }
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
            plan.demand.add_node(node);
            if let Saved::Released = node.saved {
                fault = Some(
                    "an earlier backward released the graph; `detach` a value that outlives its step, or give that backward `retain_graph=true`",
                );
            }
            let pins = self.store.pins.get(&id).into_iter().flat_map(|pins| &pins.storages);
            let mut needed = node.kept().iter().chain(pins);
            let has_changed = |&(id, version): &(StorageId, u64)| {
                self.store.storages.get(id).is_some_and(|storage| storage.version != version)
            };
            if needed.any(has_changed) {
                fault = Some("a tensor that a gradient needs has been changed in place");
            }
        }
        let Some(fault) = fault else { return Ok(plan) };
        reached.into_iter().for_each(|id| self.store.nodes[id].waiting = 0);
        refuse(fault)
    }

    /// The sum of the gradients that have arrived at a node or a leaf, after its hooks.
    fn total(&mut self, edge: Edge, gradients: &[Term]) -> Term {
        let parts: SmallVec<[_; 2]> =
            gradients.iter().map(|gradient| (gradient, Map::Same)).collect();
        let mut total = match gradients {
            [only] => only.clone(),
            _ => self.linear(&parts, gradients[0].elements),
        };
        // It has been moved to where its node or its leaf works.
        total.room = match edge {
            Edge::Node(id) => self.store.nodes[id].room,
            Edge::Leaf(leaf) => self.look(self.data(leaf)).room,
        };
        for hook in self.store.hooks.get(&edge).cloned().unwrap_or_default() {
            total = match &hook.factor {
                Factor::Tensor(data) => {
                    self.touch(data.storage, false);
                    let factor = self.expand(self.look(data), &data.layout.shape, &hook.shape);
                    self.product(&total, &factor)
                }
                Factor::Number(number) => self.scale(&total, *number),
            };
        }
        total
    }

    /// Sends each input of a node its gradient.
    fn pass_through(
        &mut self,
        id: NodeId,
        gradient: &Term,
        create: bool,
        sent: &mut Vec<(Edge, Term)>,
    ) {
        for index in 0..self.store.nodes[id].kept().len() {
            self.touch(self.store.nodes[id].kept()[index].0, false);
        }
        for slot in 0..self.store.nodes[id].inputs.len() {
            if let Some(input) = self.store.nodes[id].inputs[slot] {
                sent.push((input, self.differentiate(id, slot, gradient, create)));
            }
        }
    }

    fn differentiate(&mut self, id: NodeId, slot: usize, g: &Term, create: bool) -> Term {
        let node = &self.store.nodes[id];
        let Saved::Held(saving) = &node.saved else {
            let way_back = node.ways_back.as_ref().map(|ways| ways[slot].clone());
            let (map, elements) = way_back.unwrap_or((Map::Unknown, 0));
            return self.linear(&[(g, map)], elements);
        };
        let (rule, entries, inputs) = (node.rule, saving.entries.clone(), node.inputs.clone());
        let unpack = |slot: usize, edge: Option<Edge>| {
            let entry = entries[slot].clone().expect("a rule saves what its gradients need");
            Term {
                storage: entry.storage,
                edge: edge.filter(|_| create),
                values: entry.values,
                ..*g
            }
        };
        let input = |slot: usize| unpack(slot, inputs[slot]);
        let output = || unpack(0, Some(Edge::Node(id)));
        match (rule, slot) {
            (GradientNeeds::Linear, _) => unreachable!("it saves nothing"),
            (GradientNeeds::Product, _) => self.product(g, &input(1 - slot)),
            (GradientNeeds::Quotient, 0) => self.quotient(g, &input(1)),
            (GradientNeeds::Quotient, _) => {
                let (scaled, ratio) =
                    (self.quotient(g, &input(1)), self.quotient(&input(0), &input(1)));
                let product = self.product(&scaled, &ratio);
                let product = self.allowing_a_square(product, [g, &input(0), &input(1)]);
                self.scale(&product, -1.0)
            }
            (GradientNeeds::Reciprocal(number), _) => {
                let once = self.quotient(g, &input(0));
                let twice = self.quotient(&once, &input(0));
                let slope = self.scale(&twice, -number);
                let numbers = Term { edge: None, values: self.filled(g.elements, -number), ..*g };
                self.allowing_a_square(slope, [g, &numbers, &input(0)])
            }
            (GradientNeeds::Exp, _) => self.product(g, &output()),
            (GradientNeeds::ExpOnce, _) => self.product(g, &unpack(0, None)),
            (GradientNeeds::Tanh, _) => {
                let square = self.product(&output(), &output());
                let slope = self.affine(&square, -1.0, 1.0);
                self.product(g, &slope)
            }
            (GradientNeeds::Gate, _) => self.gate(g, &unpack(0, None)),
        }
    }

    /// Adds to a leaf's gradient: in place, unless either has a graph to keep.
    fn deposit(&mut self, leaf: TensorId, sum: &Term, create: bool) -> Result<()> {
        let old = *self.gradient(leaf).expect("the leaf is alive");
        self.recording = create;
        let before = old.map(|old| self.read(old));
        let parts: SmallVec<[_; 2]> =
            before.iter().chain([sum]).map(|term| (term, Map::Same)).collect();
        let total = self.linear(&parts, self.data(leaf).layout.elements());
        let adds_in_place = |&old: &TensorId| match self.dialect.conventions {
            Conventions::Exact => !create && !self.requires_grad(old),
            Conventions::Torch => !create,
            Conventions::Common => false,
        };
        if let Some(old) = old.filter(adds_in_place) {
            let data = self.data(old).clone();
            self.touch(data.storage, true);
            self.overwrite(&data, &total.values);
            return Ok(());
        }
        let data = self.new_like(leaf)?;
        let new = self.computed(data, &total);
        self.store.tensors[leaf].history = History::Leaf(Some(new));
        Ok(())
    }
}
