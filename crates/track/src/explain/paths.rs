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

    /// From `ancestor` to the block, with both.
    pub fn path_from(&self, ancestor: Node) -> Vec<Node> {
        std::iter::successors(Some(ancestor), |&node| {
            Some(self.next[node as usize]).filter(|&next| next != node)
        })
        .collect()
    }
}

/// A source is blocks that reach `block` and each other, and that no other block reaches. This gives
/// the first that is `wanted`, among the components that Tarjan's algorithm finds.
pub(super) fn source_of(
    block: Node,
    graph: &Graph,
    wanted: &mut dyn FnMut(&[Node]) -> bool,
) -> Option<Vec<Node>> {
    const DONE: Node = UNREACHED - 1;
    // The place of a node that is not done is its place in `waiting`.
    let (mut waiting, mut places) = (vec![block], vec![UNREACHED; graph.blocks.len()]);
    places[block as usize] = 0;
    // Each open node, with how many of its referrers it has tried and the lowest place that they reach.
    let mut open: Vec<(Node, u32, Node)> = vec![(block, 0, 0)];
    while let Some((node, tried, lowest)) = open.last_mut() {
        if let Some(&referrer) = graph.referrers(*node).get(*tried as usize) {
            *tried += 1;
            *lowest = places[referrer as usize].min(*lowest);
            if places[referrer as usize] == UNREACHED {
                places[referrer as usize] = waiting.len() as Node;
                open.push((referrer, 0, waiting.len() as Node));
                waiting.push(referrer);
            }
        } else if *lowest == places[*node as usize] {
            let component = waiting.split_off(*lowest as usize);
            let mut referrers = component.iter().flat_map(|&member| graph.referrers(member));
            if referrers.all(|&referrer| places[referrer as usize] != DONE) && wanted(&component) {
                return Some(component);
            }
            component.iter().for_each(|&member| places[member as usize] = DONE);
            open.pop();
        } else {
            let reached = *lowest;
            open.pop();
            open.last_mut().into_iter().for_each(|(.., lowest)| *lowest = reached.min(*lowest));
        }
    }
    None
}
