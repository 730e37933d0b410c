//! How much memory a backward pass may take, in whatever order a subject goes through the graph.

use super::store::{Node, Saved};

/// The gradients that one node's formulas, hooks and sums may have in use at once.
const GRADIENTS_AT_WORK: u64 = 7;
/// On the host, a subject also keeps tables of the graph, and a header for each tensor.
const TABLES_BYTES: u64 = 12 << 10;
const NODE_BYTES: u64 = 128;
const TENSOR_BYTES: u64 = 1536;

/// The most that one step may add to the bytes in use.
#[derive(Clone, Copy)]
pub struct PeakBound {
    pub device: u64,
    pub host: u64,
}

/// What a graph needs. A frozen operand adds nothing, unless backward has to restore it.
#[derive(Default)]
pub(super) struct Demand {
    nodes: u64,
    /// Each lets one more gradient wait for its turn.
    branches: u64,
    leaves: u64,
    leaf_bytes: u64,
    largest_gradient: u64,
    /// For a node whose saved tensors are copied back or computed again.
    restoring_nodes: u64,
    most_restored: u64,
    largest_restored: u64,
    workspace: u64,
}

impl Demand {
    pub fn add_root(&mut self, bytes: u64) {
        self.largest_gradient = self.largest_gradient.max(bytes);
    }

    pub fn add_leaf(&mut self, bytes: u64) {
        self.leaves += 1;
        self.leaf_bytes += bytes;
    }

    pub fn add_node(&mut self, node: &Node) {
        self.nodes += 1;
        self.branches += node.earlier_nodes().count().saturating_sub(1) as u64;
        self.largest_gradient = self.largest_gradient.max(node.room.gradient_bytes);
        self.workspace = self.workspace.max(node.room.workspace);
        if let Saved::Held(saving) = &node.saved
            && saving.restored.blocks > 0
        {
            self.restoring_nodes += 1;
            self.most_restored = self.most_restored.max(saving.restored.blocks);
            self.largest_restored = self.largest_restored.max(saving.restored.largest);
        }
    }

    /// A leaf has a sum, which may be a view of a larger gradient, and a new total.
    pub fn bound(&self) -> PeakBound {
        let gradients = 1 + self.branches + self.leaves + GRADIENTS_AT_WORK;
        let restored = (1 + self.branches) * self.most_restored;
        let device = gradients
            .saturating_mul(self.largest_gradient)
            .saturating_add(restored.saturating_mul(self.largest_restored))
            .saturating_add(self.leaf_bytes);
        let tensors = self.branches + self.leaves + restored + 2 * self.restoring_nodes;
        let bookkeeping = TABLES_BYTES + NODE_BYTES * self.nodes + TENSOR_BYTES * tensors;
        PeakBound { device, host: device.saturating_add(self.workspace + bookkeeping) }
    }
}

/// Blocks that backward makes to get back what a node has saved.
#[derive(Clone, Copy, Default)]
pub(super) struct Restored {
    pub blocks: u64,
    pub largest: u64,
}

/// The room that a product of matrices with these sizes, or either of its gradients, may take on the
/// CPU. Fast kernels pack both operands, and pad them to whole vectors.
pub(super) fn matmul_workspace([m, k, n]: [usize; 3], element_bytes: u64) -> u64 {
    const PADDING: usize = 16;
    let packed = |inner: usize, rows, columns| inner.saturating_mul(rows + columns + 2 * PADDING);
    (packed(k, m, n).max(packed(n, m, k)).max(packed(m, k, n)) as u64).saturating_mul(element_bytes)
}
