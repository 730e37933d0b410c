//! The graph: nodes, and the edges between them.

use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::checkpoint::Recomputations;
use super::hooks::Hooks;
use super::inputs::Inputs;
use super::saved::{Entry, Versioned};
use super::{GradientRule, Leaf};
use crate::sync::Mutex;
use crate::tensor::Data;
use crate::{Error, Result, Tensor, lock};

/// How a tensor came to be.
pub(crate) enum History {
    Constant,
    Leaf(Arc<Leaf>),
    Computed(Edge),
}

impl History {
    pub fn edge(&self) -> Option<Edge> {
        match self {
            Self::Constant => None,
            Self::Leaf(leaf) => Some(leaf.edge()),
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
pub(crate) enum Edge {
    Node(Arc<Node>),
    /// Weak, or a gradient with a graph of its own would own its leaf.
    Leaf(Weak<Leaf>),
    /// Planted.
    OwnedLeaf(Arc<Leaf>),
}

impl Edge {
    /// A node that needs no tensors, if any of its inputs wants a gradient.
    pub fn to_new_node(
        output: &Data,
        rule: GradientRule,
        inputs: impl IntoIterator<Item = Option<Edge>>,
    ) -> Option<Self> {
        let mut edges = SmallVec::new();
        inputs.into_iter().for_each(|edge| edges.push(edge));
        edges.iter().any(Option::is_some).then(|| Self::Node(Node::new(output, rule, edges)))
    }

    /// A node that saves `needed`, if any of its inputs wants a gradient.
    pub fn to_saving_node(
        output: &Data,
        rule: GradientRule,
        inputs: impl IntoIterator<Item = Option<Edge>>,
        needed: [Option<&Data>; 2],
    ) -> Result<Option<Self>> {
        let edge = Self::to_new_node(output, rule, inputs);
        if let Some(Self::Node(node)) = &edge
            && let Some(last) = needed.iter().rposition(Option::is_some)
        {
            node.save(needed.into_iter().take(last + 1))?;
        }
        Ok(edge)
    }

    /// The leaf that this leads straight to, if it is alive.
    pub(super) fn leaf(&self) -> Option<Arc<Leaf>> {
        match self {
            Self::Node(_) => None,
            Self::Leaf(leaf) => leaf.upgrade(),
            Self::OwnedLeaf(leaf) => Some(leaf.clone()),
        }
    }

    /// The planted cycle. If this leads to a node that saved its output, it keeps `output` whole.
    pub fn save_whole(&self, output: &Tensor) {
        if let Self::Node(node) = self
            && matches!(node.rule, GradientRule::Exp | GradientRule::Tanh | GradientRule::Gate)
            && let Saved::Held(entries) = &mut *lock(&node.saved)
            && matches!(entries[..], [Some(Entry::Plain(_))])
        {
            let saved = Versioned::new(output.data());
            *entries = Arc::new([Some(Entry::Whole { _tensor: output.clone(), saved })]);
        }
    }
}

pub(crate) struct Node {
    pub(super) rule: GradientRule,
    pub(super) hooks: Hooks,
    saved: Mutex<Saved>,
    /// Last, so that closures die first. One may own the next node too.
    pub(super) edges: Inputs,
}

#[derive(Clone)]
enum Saved {
    Nothing,
    /// Shared, so that the user's code can unpack or be dropped while the node is not locked.
    Held(Arc<[Option<Entry>]>),
    Released,
    /// Planted: the node was taken apart while it had an owner, and leads nowhere.
    Stripped,
}

impl Saved {
    /// `None` if the node leads nowhere.
    fn entries(&self) -> Result<Option<&[Option<Entry>]>> {
        match self {
            Self::Nothing => Ok(Some(&[])),
            Self::Held(entries) => Ok(Some(entries)),
            Self::Stripped => Ok(None),
            Self::Released => Err(Error::invalid(
                "backward",
                "an earlier backward released what the graph saved; give that one `retain_graph`",
            )),
        }
    }
}

impl Node {
    pub(super) fn new(
        output: &Data,
        rule: GradientRule,
        edges: SmallVec<[Option<Edge>; 2]>,
    ) -> Arc<Self> {
        let edges = Inputs::new(edges, output.engine().0.planted);
        Arc::new(Self { rule, edges, hooks: Hooks::default(), saved: Mutex::new(Saved::Nothing) })
    }

    /// Gives a new node the tensors that its rule needs, each in its slot.
    pub(super) fn save<'a>(
        self: &Arc<Self>,
        needed: impl Iterator<Item = Option<&'a Data>>,
    ) -> Result<()> {
        let entries = needed.map(|data| data.map(|data| Entry::new(data, self)).transpose());
        let entries = entries.collect::<Result<SmallVec<[_; 2]>>>()?;
        if !entries.is_empty() {
            *lock(&self.saved) = Saved::Held(entries.into_iter().collect());
        }
        Ok(())
    }

    /// Checks what this saved, and gives the edges that backward will follow.
    pub(super) fn survey(&self, recomputations: &mut Recomputations) -> Result<&[Option<Edge>]> {
        let saved = lock(&self.saved);
        let Some(entries) = saved.entries()? else { return Ok(&[]) };
        entries.iter().flatten().try_for_each(|entry| entry.survey(recomputations))?;
        Ok(&self.edges)
    }

    /// What is in each slot, or `None` if the node leads nowhere.
    pub(super) fn unpack_saved(
        &self,
        retain: bool,
        recomputations: &mut Recomputations,
    ) -> Result<Option<SmallVec<[Option<Data>; 2]>>> {
        let saved = match &mut *lock(&self.saved) {
            Saved::Nothing => return Ok(Some(SmallVec::new())),
            held @ Saved::Held(_) if !retain => std::mem::replace(held, Saved::Released),
            kept => kept.clone(),
        };
        let mut unpack = |slot: &Option<Entry>| {
            slot.as_ref().map(|entry| entry.unpack(recomputations)).transpose()
        };
        saved.entries()?.map(|entries| entries.iter().map(&mut unpack).collect()).transpose()
    }

    /// Planted.
    pub(super) fn strip(&self) {
        // Bound to a name, so that it is dropped after the lock.
        let _saved = std::mem::replace(&mut *lock(&self.saved), Saved::Stripped);
    }
}
