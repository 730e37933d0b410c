//! The graph: nodes, the edges between them, and what a node saves.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use smallvec::SmallVec;

use super::Rule;
use crate::engine::planted::Bug;
use crate::engine::tensor::Data;
use crate::engine::{Error, Result, Tensor, lock};

/// Where a leaf collects its gradient.
pub(in crate::engine) type Gradient = Mutex<Option<Tensor>>;

/// How a tensor came to be.
pub(in crate::engine) enum History {
    Constant,
    Leaf(Arc<Gradient>),
    Computed(Edge),
}

impl History {
    pub fn edge(&self) -> Option<Edge> {
        match self {
            Self::Constant => None,
            Self::Leaf(gradient) => Some(Edge::Leaf(Arc::downgrade(gradient))),
            Self::Computed(edge) => Some(edge.clone()),
        }
    }
}

impl From<Option<Edge>> for History {
    fn from(edge: Option<Edge>) -> Self {
        edge.map_or(Self::Constant, Self::Computed)
    }
}

/// Where a gradient goes next.
#[derive(Clone)]
pub(in crate::engine) enum Edge {
    Node(Arc<Node>),
    /// Weak, or a gradient with a graph of its own would own its leaf.
    Leaf(Weak<Gradient>),
}

impl Edge {
    /// A node that needs no tensors, if any of its inputs wants a gradient.
    pub fn to_new_node(
        output: &Data,
        rule: Rule,
        inputs: impl IntoIterator<Item = Option<Edge>>,
    ) -> Option<Self> {
        Self::to_saving_node(output, rule, inputs, [None, None])
    }

    /// A node that saves `needed`, if any of its inputs wants a gradient.
    pub fn to_saving_node(
        output: &Data,
        rule: Rule,
        inputs: impl IntoIterator<Item = Option<Edge>>,
        needed: [Option<&Data>; 2],
    ) -> Option<Self> {
        let edges: SmallVec<_> = inputs.into_iter().collect();
        if edges.iter().all(Option::is_none) {
            return None;
        }
        let with_version = |data: &Data| (data.clone(), data.storage.version());
        let saved = match needed {
            [None, None] => Saved::Nothing,
            _ => Saved::Held(Box::new(needed.map(|data| data.map(with_version)))),
        };
        let planted = output.engine().0.planted;
        Some(Self::Node(Arc::new(Node { rule, edges, saved: Mutex::new(saved), planted })))
    }
}

pub(in crate::engine) struct Node {
    pub(super) rule: Rule,
    /// One for each input.
    pub(super) edges: SmallVec<[Option<Edge>; 2]>,
    saved: Mutex<Saved>,
    planted: Option<Bug>,
}

enum Saved {
    Nothing,
    /// Each with the version that its storage had.
    Held(Box<[Option<(Data, u64)>; 2]>),
    Released,
}

impl Saved {
    fn check(&self) -> Result<()> {
        let is_stale = |(data, version): &(Data, u64)| data.storage.version() != *version;
        let reason = match self {
            Self::Released => {
                "an earlier backward released what the graph saved; give that one `retain_graph`"
            }
            Self::Held(held) if held.iter().flatten().any(is_stale) => {
                "a tensor that a gradient needs has been changed in place"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid("backward", reason))
    }
}

impl Node {
    pub(super) fn check_saved(&self) -> Result<()> {
        lock(&self.saved).check()
    }

    pub(super) fn unpack_saved(&self, retain: bool) -> Result<[Option<Data>; 2]> {
        let mut saved = lock(&self.saved);
        saved.check()?;
        let Saved::Held(held) = &*saved else { return Ok([None, None]) };
        let unpacked = held.each_ref().map(|entry| entry.as_ref().map(|(data, _)| data.clone()));
        if !retain {
            *saved = Saved::Released;
        }
        Ok(unpacked)
    }

    /// Lets go of what this owns, and moves the nodes that die with it to `dying`.
    fn dismantle(&mut self, dying: &mut SmallVec<[Node; 2]>) {
        *self.saved.get_mut().unwrap_or_else(PoisonError::into_inner) = Saved::Nothing;
        for edge in &mut self.edges {
            if self.planted == Some(Bug::DeepDropMultiEdge)
                && matches!(edge, Some(Edge::Node(next)) if Arc::strong_count(next) > 1)
            {
                // This takes a second edge from the same node for a second owner.
                continue;
            }
            if let Some(Edge::Node(next)) = edge.take() {
                dying.extend(Arc::into_inner(next));
            }
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.planted == Some(Bug::RecursiveDrop) {
            return;
        }
        let mut dying = SmallVec::new();
        self.dismantle(&mut dying);
        while let Some(mut node) = dying.pop() {
            node.dismantle(&mut dying);
        }
    }
}
