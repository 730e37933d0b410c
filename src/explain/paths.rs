//! Searches the graph backwards from a block. Nothing here recurses.

use super::graph::{Graph, Node};

const UNREACHED: Node = Node::MAX;

/// All that reaches one block.
pub(super) struct Ancestry {
    /// The nearest first.
    pub nodes: Vec<Node>,
    /// For each of them, the next on a shortest way to the block.
    next: Vec<Node>,
}

impl Ancestry {
    pub fn of(block: Node, graph: &Graph) -> Self {
        let (mut nodes, mut next) = (vec![block], vec![UNREACHED; graph.blocks.len()]);
        next[block as usize] = block;
        let mut done = 0;
        while let Some(&node) = nodes.get(done) {
            for &referrer in graph.referrers(node) {
                if next[referrer as usize] == UNREACHED {
                    next[referrer as usize] = node;
                    nodes.push(referrer);
                }
            }
            done += 1;
        }
        Self { nodes, next }
    }

    pub fn has(&self, node: Node) -> bool {
        self.next[node as usize] != UNREACHED
    }

    /// From `ancestor` to the block, with both.
    pub fn path_from(&self, ancestor: Node) -> Vec<Node> {
        std::iter::successors(Some(ancestor), |&node| {
            Some(self.next[node as usize]).filter(|&next| next != node)
        })
        .collect()
    }
}

/// Blocks that reach `block` and each other, and that no other block reaches: the first component
/// that Tarjan's algorithm completes. Until then it pops nothing, so its stack is all that it has seen.
pub(super) fn source_of(block: Node, graph: &Graph) -> Vec<Node> {
    let (mut seen, mut places) = (vec![block], vec![UNREACHED; graph.blocks.len()]);
    places[block as usize] = 0;
    // Each open node, with how many of its referrers are done and the lowest place that they reach.
    let mut open = vec![(block, 0, 0)];
    loop {
        let (node, done, lowest) = open.last_mut().expect("the first node completes a component");
        if let Some(&referrer) = graph.referrers(*node).get(*done) {
            *done += 1;
            if places[referrer as usize] == UNREACHED {
                places[referrer as usize] = seen.len() as Node;
                open.push((referrer, 0, seen.len() as Node));
                seen.push(referrer);
            } else {
                *lowest = places[referrer as usize].min(*lowest);
            }
        } else if *lowest == places[*node as usize] {
            return seen.split_off(*lowest as usize);
        } else {
            let reached = *lowest;
            open.pop();
            open.last_mut().into_iter().for_each(|(.., lowest)| *lowest = reached.min(*lowest));
        }
    }
}

/// The shortest cycle through one of `members`, in the direction of its pointers. Empty if there is none.
pub(super) fn cycle_through(member: Node, graph: &Graph) -> Vec<Node> {
    let ancestry = Ancestry::of(member, graph);
    let pointed_to = ancestry.nodes.iter().find(|&&node| graph.referrers(node).contains(&member));
    let mut cycle = pointed_to.map_or(Vec::new(), |&node| ancestry.path_from(node));
    cycle.rotate_right(usize::from(pointed_to.is_some()));
    cycle
}
