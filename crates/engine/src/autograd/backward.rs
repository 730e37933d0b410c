//! The backward pass.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::checkpoint::Recomputations;
use super::leaf::deposit;
use super::node::Node;
use super::rule::{accumulate, differentiate};
use super::saved::with_saver;
use super::{Edge, GradientRule, Leaf, Variable, with_recording};
use crate::planted::Bug;
use crate::{Error, Result, Tensor};

/// The options of [`Tensor::backward_with`].
#[derive(Clone, Copy, Debug, Default)]
pub struct BackwardOptions {
    retain_graph: Option<bool>,
    create_graph: bool,
}

impl BackwardOptions {
    /// Keeps what the graph saved, for another backward. It defaults to `create_graph`.
    pub fn retain_graph(self, retain: bool) -> Self {
        Self { retain_graph: Some(retain), ..self }
    }

    /// Gives the gradients a graph of their own, so that they can be differentiated.
    pub fn create_graph(self, create_graph: bool) -> Self {
        Self { create_graph, ..self }
    }

    pub(super) fn retains_graph(self) -> bool {
        self.retain_graph.unwrap_or(self.create_graph)
    }

    pub(super) fn creates_graph(self) -> bool {
        self.create_graph
    }
}

/// A node that several edges may lead to.
struct Junction {
    edges_left: usize,
    sum: Option<Box<Variable>>,
}

#[derive(Default)]
struct Pass<'graph> {
    junctions: FxHashMap<*const Node, Junction>,
    ready: Vec<(&'graph Arc<Node>, Variable)>,
    /// In the order reached, so that each run does the same.
    leaves: Vec<(Arc<Leaf>, Option<Variable>)>,
    leaf_places: FxHashMap<*const Leaf, usize>,
    recomputations: Recomputations,
}

pub(crate) fn backward(root: &Tensor, options: BackwardOptions) -> Result<()> {
    let edge =
        root.edge().ok_or_else(|| Error::invalid("backward", "the tensor has no history"))?;
    if root.data().layout.count() != 1 {
        let reason = format!("it takes one element, and the shape is {:?}", root.shape());
        return Err(Error::invalid("backward", reason));
    }
    // The modes are for the user's code: hooks, and the backward of custom functions.
    with_recording(options.create_graph, || with_saver(None, || run(root, &edge, options)))
}

fn run(root: &Tensor, edge: &Edge, options: BackwardOptions) -> Result<()> {
    let mut pass = Pass::default();
    pass.survey(edge)?;
    let one = root.data().allocate_result(root.shape())?;
    one.fill(1.0)?;
    pass.send(edge, Variable { data: one, edge: None })?;
    let mut used_gradients = Vec::new();
    while let Some((node, gradient)) = pass.ready.pop() {
        let gradient = node.hooks.run(gradient)?;
        if node.edges.planted == Some(Bug::TempGradsKept) {
            used_gradients.push(gradient.data.clone());
        }
        // The commonest node saves nothing, and needs no lists.
        if let (GradientRule::Scale(factor), [Some(edge)], None) =
            (&node.rule, &node.edges[..], node.edges.planted)
        {
            pass.send(edge, gradient.scale(*factor)?)?;
            continue;
        }
        let gradients = differentiate(node, gradient, options, &mut pass.recomputations)?;
        for (edge, gradient) in node.edges.iter().zip(gradients) {
            if let (Some(edge), Some(gradient)) = (edge, gradient) {
                pass.send(edge, gradient)?;
            }
        }
    }
    // Leaves come last, as the graph may have saved a gradient that is about to change.
    let sums = pass.leaves.into_iter().filter_map(|(leaf, sum)| Some((leaf, sum?)));
    let sums = sums.map(|(leaf, sum)| leaf.hooks.run(sum).map(|sum| (leaf, sum)));
    let (leaves, sums): (Vec<_>, Vec<_>) = sums.collect::<Result<_>>()?;
    deposit(&leaves, sums, options.create_graph)
}

impl<'graph> Pass<'graph> {
    /// Counts the edges into each junction. It also checks every node, so that a backward which
    /// cannot finish changes nothing.
    fn survey(&mut self, root: &Edge) -> Result<()> {
        let mut edges = vec![root];
        while let Some(edge) = edges.pop() {
            let Edge::Node(node) = edge else { continue };
            // A node with one owner has one edge into it, so a plain chain needs no table.
            if Arc::strong_count(node) > 1 {
                match self.junctions.entry(Arc::as_ptr(node)) {
                    Entry::Occupied(mut seen) => {
                        seen.get_mut().edges_left += 1;
                        continue;
                    }
                    Entry::Vacant(new) => new.insert(Junction { edges_left: 1, sum: None }),
                };
            }
            edges.extend(node.survey(&mut self.recomputations)?.iter().flatten());
        }
        Ok(())
    }

    fn send(&mut self, edge: &'graph Edge, gradient: Variable) -> Result<()> {
        match edge {
            Edge::Node(node) => {
                let Entry::Occupied(mut entry) = self.junctions.entry(Arc::as_ptr(node)) else {
                    self.ready.push((node, gradient));
                    return Ok(());
                };
                let junction = entry.get_mut();
                let sum = accumulate(junction.sum.take().map(|sum| *sum), gradient)?;
                junction.edges_left -= 1;
                if junction.edges_left > 0 {
                    junction.sum = Some(Box::new(sum));
                } else {
                    entry.remove();
                    self.ready.push((node, sum));
                }
            }
            to_leaf => {
                let Some(leaf) = to_leaf.leaf() else { return Ok(()) };
                let place = *self.leaf_places.entry(Arc::as_ptr(&leaf)).or_insert_with(|| {
                    self.leaves.push((leaf, None));
                    self.leaves.len() - 1
                });
                let sum = &mut self.leaves[place].1;
                *sum = Some(accumulate(sum.take(), gradient)?);
            }
        }
        Ok(())
    }
}
