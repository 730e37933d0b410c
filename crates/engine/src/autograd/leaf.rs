//! Leaves, and how the totals of a backward get into them: all of them, or none.

use std::sync::{Arc, Weak};

use leakgate_cudasim::kernel::Function;
use rustc_hash::FxHashSet;

use super::hooks::Hooks;
use super::{Edge, Variable};
use crate::planted::Bug;
use crate::sync::{Mutex, MutexGuard};
use crate::tensor::{Data, Second};
use crate::{Device, Engine, Result, Tensor, lock};

/// Where a leaf collects its gradient.
pub(crate) struct Leaf {
    pub gradient: Mutex<Option<Tensor>>,
    /// The hooks that run after a deposit.
    pub reducers: Mutex<Vec<Arc<Reducer>>>,
    pub(super) hooks: Hooks,
    is_owned_by_edges: bool,
}

/// Changes the gradients of some leaves in place, when one backward has deposited into them all and
/// none has a history.
pub(crate) struct Reducer {
    /// Reducers run in this order.
    pub serial: u64,
    /// Weak, as each leaf owns the reducer.
    pub leaves: Vec<Weak<Leaf>>,
    pub reduce: Box<Reduce>,
}

/// It must allocate nothing, as the deposit can no longer be undone.
type Reduce = dyn Fn(&[Data]) -> Result<()> + Send + Sync;

impl Leaf {
    pub fn new(engine: &Engine) -> Arc<Self> {
        let (gradient, reducers, hooks) = Default::default();
        let is_owned_by_edges = engine.has(Bug::LeafGradGraphCycle);
        Arc::new(Self { gradient, reducers, hooks, is_owned_by_edges })
    }

    pub(super) fn edge(self: &Arc<Self>) -> Edge {
        match self.is_owned_by_edges {
            true => Edge::OwnedLeaf(self.clone()),
            false => Edge::Leaf(Arc::downgrade(self)),
        }
    }
}

/// What is left to do to a gradient, once everything that can fail has been done.
enum Change {
    AddInPlace(Data),
    Replace(Tensor),
}

/// The leaves' gradients, locked against a backward on another thread.
struct Locked<'a>(Vec<(*const Leaf, MutexGuard<'a, Option<Tensor>>)>);

impl<'a> Locked<'a> {
    /// Locks in the order of addresses, so that two threads cannot wait for each other.
    fn new(leaves: &'a [Arc<Leaf>]) -> Self {
        let mut leaves: Vec<_> = leaves.iter().collect();
        leaves.sort_unstable_by_key(|leaf| Arc::as_ptr(leaf));
        Self(leaves.into_iter().map(|leaf| (Arc::as_ptr(leaf), lock(&leaf.gradient))).collect())
    }

    fn find(&mut self, leaf: *const Leaf) -> Option<&mut Option<Tensor>> {
        let place = self.0.binary_search_by_key(&leaf, |(leaf, _)| *leaf).ok()?;
        Some(&mut self.0[place].1)
    }

    fn of(&mut self, leaf: &Arc<Leaf>) -> &mut Option<Tensor> {
        self.find(Arc::as_ptr(leaf)).expect("every leaf was locked")
    }
}

/// Adds each sum to its leaf's gradient. If memory runs out, no gradient has changed.
pub(super) fn deposit(leaves: &[Arc<Leaf>], sums: Vec<Variable>, create_graph: bool) -> Result<()> {
    // Declared first to be dropped last: an old gradient may own the user's closures.
    let mut replaced = Vec::new();
    let mut locked = Locked::new(leaves);
    let olds = locked.0.iter().filter_map(|(_, old)| old.as_ref());
    let changing: FxHashSet<_> = olds.map(|old| Arc::as_ptr(&old.data().storage)).collect();
    let mut changes = Vec::with_capacity(leaves.len());
    for (leaf, sum) in leaves.iter().zip(sums) {
        // A hook may have returned a gradient that is about to change.
        let is_changing = changing.contains(&Arc::as_ptr(&sum.data.storage));
        let sum = if is_changing { sum.duplicate()? } else { sum };
        changes.push(prepare(locked.of(leaf).as_ref(), sum, create_graph)?);
    }
    for (leaf, change) in leaves.iter().zip(changes) {
        match (locked.of(leaf), change) {
            (gradient, Change::Replace(total)) => replaced.extend(gradient.replace(total)),
            (gradient, Change::AddInPlace(sum)) => {
                let old = gradient.as_ref().expect("it has been locked since").data();
                old.map_from(Function::Add, old, Second::Data(&sum))?;
                old.storage.bump_version();
            }
        }
    }
    reduce(leaves, &mut locked)
}

/// A sum is added in place, unless it or the old gradient has a graph to keep.
fn prepare(old: Option<&Tensor>, sum: Variable, create_graph: bool) -> Result<Change> {
    let total = match old {
        Some(old) if !create_graph && !old.requires_grad() => {
            return Ok(Change::AddInPlace(sum.data));
        }
        Some(old) => {
            let edge = old.edge().filter(|_| create_graph);
            Variable { data: old.data().clone(), edge }.combine(Function::Add, sum)?
        }
        None if !create_graph && can_be_a_gradient(&sum.data) => sum,
        None => sum.duplicate()?,
    };
    Ok(Change::Replace(Tensor::from_variable(total)))
}

/// Whether this alone fills memory like that of any result.
fn can_be_a_gradient(data: &Data) -> bool {
    Arc::strong_count(&data.storage) == 1
        && data.storage.foreign.is_none()
        && data.device() != Device::Pinned
        && data.layout.is_contiguous()
        && data.layout.count() * data.dtype.size() == data.storage.bytes
}

fn reduce(leaves: &[Arc<Leaf>], locked: &mut Locked) -> Result<()> {
    let mut reducers = Vec::new();
    for leaf in leaves {
        reducers.extend(lock(&leaf.reducers).iter().cloned());
    }
    reducers.sort_by_key(|reducer| reducer.serial);
    reducers.dedup_by_key(|reducer| reducer.serial);
    for reducer in reducers {
        let plain_gradient = |leaf: &Weak<Leaf>| {
            let gradient = locked.find(leaf.as_ptr())?.as_ref()?;
            (!gradient.requires_grad()).then(|| gradient.data().clone())
        };
        let gradients: Option<Vec<_>> = reducer.leaves.iter().map(plain_gradient).collect();
        gradients.map_or(Ok(()), |gradients| (reducer.reduce)(&gradients))?;
    }
    Ok(())
}
