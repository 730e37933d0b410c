//! A node's edges, and how a graph is dropped without recursion.

use std::ops::Deref;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Edge;
use super::node::Node;
use crate::planted::Bug;

/// One edge for each input of a node, if it wants a gradient.
pub(super) struct Inputs {
    edges: SmallVec<[Option<Edge>; 2]>,
    pub planted: Option<Bug>,
}

impl Inputs {
    pub fn new(edges: SmallVec<[Option<Edge>; 2]>, planted: Option<Bug>) -> Self {
        Self { edges, planted }
    }

    /// Gives one of the nodes that this owned, and adds the others to `pending`.
    #[inline(always)]
    fn let_go(&mut self, pending: &mut SmallVec<[Arc<Node>; 8]>) -> Option<Arc<Node>> {
        match (self.planted, &mut self.edges[..]) {
            (None, [only]) => match only.take() {
                Some(Edge::Node(next)) => Some(next),
                _ => None,
            },
            _ => self.let_several_go(pending),
        }
    }

    fn let_several_go(&mut self, pending: &mut SmallVec<[Arc<Node>; 8]>) -> Option<Arc<Node>> {
        let mut last = None;
        for edge in &mut self.edges {
            if let (Some(bug), Some(Edge::Node(next))) = (self.planted, &*edge) {
                match (bug, Arc::strong_count(next)) {
                    // This takes a second edge from the same node for a second owner.
                    (Bug::DeepDropMultiEdge, 2..) => continue,
                    (Bug::DropStripsLiveNode, 2..) => next.strip(),
                    _ => {}
                }
            }
            if let Some(Edge::Node(next)) = edge.take()
                && let Some(earlier) = last.replace(next)
            {
                // `y + y` needs no list.
                let is_repeated = last.as_ref().is_some_and(|last| Arc::ptr_eq(last, &earlier));
                pending.extend((!is_repeated).then_some(earlier));
            }
        }
        last
    }
}

impl Deref for Inputs {
    type Target = [Option<Edge>];

    fn deref(&self) -> &Self::Target {
        &self.edges
    }
}

impl Drop for Inputs {
    #[inline]
    fn drop(&mut self) {
        let has_node = self.edges.iter().any(|edge| matches!(edge, Some(Edge::Node(_))));
        if has_node && self.planted != Some(Bug::RecursiveDrop) {
            work_through(self);
        }
    }
}

#[inline(never)]
fn work_through(first: &mut Inputs) {
    let mut pending = SmallVec::new();
    let mut next = first.let_go(&mut pending);
    while let Some(node) = next.take().or_else(|| pending.pop()) {
        // The rest of the node dies while `next` and `pending` still own its inputs.
        if let Some(mut node) = Arc::into_inner(node) {
            next = node.edges.let_go(&mut pending);
        }
    }
}
