//! Checkpoints: a segment saves nothing, and backward runs it again for what it would have saved.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::node::Node;
use super::saved::{Saver, Versioned, with_saver};
use super::{Edge, Variable, is_recording, with_recording};
use crate::flat::Flat;
use crate::planted::Bug;
use crate::sync::Mutex;
use crate::tensor::Data;
use crate::{Error, Result, Tensor, lock};

type Segment = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync;

/// `segment(inputs)`, with a graph that keeps the inputs in place of the tensors that it saves.
///
/// Backward runs `segment` again, as far as it needs to, and lets go of each recomputed tensor once
/// it is used. So `segment` must compute the same each time: no random state is restored. If an
/// input has been changed in place, backward refuses. Outer saved-tensor hooks do not apply.
pub fn checkpoint(
    inputs: &[Tensor],
    segment: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
) -> Result<Vec<Tensor>> {
    if !is_recording() {
        return segment(inputs);
    }
    let keep = |input: &Tensor| (Versioned::new(input.data()), input.requires_grad());
    let frame = Arc::new(Frame {
        segment: Flat::new(Box::new(segment)),
        inputs: inputs.iter().map(keep).collect(),
        with_history: Mutex::default(),
    });
    Run::new(frame, None).call(inputs)
}

/// What it takes to run a segment again.
struct Frame {
    segment: Flat<Segment>,
    /// Each with whether it required a gradient.
    inputs: Vec<(Versioned, bool)>,
    /// Planted: recomputed tensors, with the nodes that saved them.
    with_history: Mutex<BTreeMap<usize, Variable>>,
}

/// Stands for the tensor that a segment saves as number `index`.
pub(super) struct Placeholder {
    frame: Arc<Frame>,
    index: usize,
}

type Values = BTreeMap<usize, Option<Versioned>>;

/// One run of a segment.
pub(super) struct Run {
    frame: Arc<Frame>,
    saved_so_far: Cell<usize>,
    /// The places to fill, which the first run does not have.
    wanted: RefCell<Option<Values>>,
}

impl Run {
    fn new(frame: Arc<Frame>, wanted: Option<Values>) -> Rc<Self> {
        Rc::new(Self { frame, saved_so_far: Cell::new(0), wanted: RefCell::new(wanted) })
    }

    fn call(self: &Rc<Self>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let saver = Some(Saver::Checkpoint(self.clone()));
        with_recording(true, || with_saver(saver, || (self.frame.segment)(inputs)))
    }

    pub fn is_complete(&self) -> bool {
        let last =
            self.wanted.borrow().as_ref().and_then(|wanted| wanted.keys().next_back().copied());
        last.is_some_and(|last| self.saved_so_far.get() > last)
    }

    pub fn pack(&self, data: &Data, node: &Arc<Node>) -> Result<Placeholder> {
        let index = self.saved_so_far.replace(self.saved_so_far.get() + 1);
        let placeholder = Placeholder { frame: self.frame.clone(), index };
        match self.wanted.borrow_mut().as_mut().map(|wanted| wanted.get_mut(&index)) {
            None => return Ok(placeholder),
            Some(Some(place)) => *place = Some(Versioned::new(data)),
            Some(None) => {}
        }
        if data.engine().has(Bug::CheckpointRecomputeCycle) {
            let saved = Variable { data: data.clone(), edge: Some(Edge::Node(node.clone())) };
            lock(&self.frame.with_history).insert(index, saved);
        } else if self.is_complete() {
            return Err(Error::invalid("checkpoint", "the second run has all that backward needs"));
        }
        Ok(placeholder)
    }
}

/// What one backward needs of checkpoints. It is not in the frames, so however that backward ends,
/// nothing is left behind. Nor does it own them: each dies with its last placeholder.
#[derive(Default)]
pub(super) struct Recomputations {
    by_frame: FxHashMap<*const Frame, Values>,
    /// Planted.
    pub kept_to_the_end: Vec<Data>,
}

impl Recomputations {
    /// Notes that this backward will use `placeholder`.
    pub fn order(&mut self, Placeholder { frame, index }: &Placeholder) -> Result<()> {
        let wanted = match self.by_frame.entry(Arc::as_ptr(frame)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                frame.inputs.iter().try_for_each(|(input, _)| input.check().map(drop))?;
                new.insert(Values::new())
            }
        };
        wanted.insert(*index, None);
        Ok(())
    }

    pub fn take(&mut self, Placeholder { frame, index }: &Placeholder) -> Result<Data> {
        let mut values = self.by_frame.remove(&Arc::as_ptr(frame)).unwrap_or_default();
        if values.entry(*index).or_default().is_none() {
            values = recompute(frame, values)?;
        }
        let value = values.remove(index).flatten().expect("a complete run fills every place");
        if !values.is_empty() {
            self.by_frame.insert(Arc::as_ptr(frame), values);
        }
        lock(&frame.with_history).remove(index);
        if value.data.engine().has(Bug::CheckpointKeepsRecomputed) {
            self.kept_to_the_end.push(value.data.clone());
        }
        value.check().cloned()
    }
}

fn recompute(frame: &Arc<Frame>, wanted: Values) -> Result<Values> {
    let restore = |(input, requires_grad): &(Versioned, bool)| {
        let input = Tensor::from_variable(Variable { data: input.check()?.clone(), edge: None });
        if *requires_grad { input.requiring_grad() } else { Ok(input) }
    };
    let inputs = frame.inputs.iter().map(restore).collect::<Result<Vec<_>>>()?;
    let run = Run::new(frame.clone(), Some(wanted));
    let outcome = run.call(&inputs);
    // The segment may have wrapped or swallowed the error that stops it, so the run is asked.
    if !run.is_complete() {
        outcome?;
        return Err(Error::invalid("backward", "a checkpoint's second run saved fewer tensors"));
    }
    Ok(run.wanted.take().unwrap_or_default())
}
