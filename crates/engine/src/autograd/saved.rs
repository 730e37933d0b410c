//! What a node keeps of a tensor for backward, and who decides that on each thread.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::Variable;
use super::checkpoint::{Placeholder, Recomputations, Run};
use super::node::Node;
use crate::flat::Flat;
use crate::sync::thread_local;
use crate::tensor::{Data, Description};
use crate::{Error, Result, Tensor};

/// Gives back a tensor that was packed, with the same shape, type and device.
pub type Unpack = Box<Unpacker>;
type Unpacker = dyn Fn() -> Result<Tensor> + Send + Sync;

#[derive(Clone)]
pub(super) enum Saver {
    Hooks(Rc<dyn Fn(Tensor) -> Result<Unpack>>),
    Checkpoint(Rc<Run>),
}

thread_local! {
    /// With none, tensors are kept as they are.
    static SAVER: RefCell<Option<Saver>> = const { RefCell::new(None) };
}

pub(super) fn with_saver<T>(saver: Option<Saver>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Saver>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SAVER.replace(self.0.take());
        }
    }
    let _restore = Restore(SAVER.replace(saver));
    work()
}

/// Whether this thread is in a recomputation that has all it needs.
pub(super) fn has_stopped_early() -> bool {
    SAVER.with_borrow(|saver| matches!(saver, Some(Saver::Checkpoint(run)) if run.is_complete()))
}

/// Runs `work` with each tensor that this thread saves for backward given to `pack`, detached.
///
/// The graph keeps only the [`Unpack`], and cannot tell if the tensor is later changed in place.
/// The innermost hooks win, and none apply inside `pack` or backward.
pub fn with_saved_tensor_hooks<T>(
    pack: impl Fn(Tensor) -> Result<Unpack> + 'static,
    work: impl FnOnce() -> T,
) -> T {
    with_saver(Some(Saver::Hooks(Rc::new(pack))), work)
}

/// Data, with the version that its storage had.
pub(super) struct Versioned {
    pub data: Data,
    version: u64,
}

impl Versioned {
    pub fn new(data: &Data) -> Self {
        Self { data: data.clone(), version: data.storage.version() }
    }

    pub fn check(&self) -> Result<&Data> {
        if self.data.storage.version() != self.version {
            let reason = "a tensor that a gradient needs has been changed in place";
            return Err(Error::invalid("backward", reason));
        }
        Ok(&self.data)
    }
}

/// One saved tensor.
pub(super) enum Entry {
    Plain(Versioned),
    Packed(Flat<Unpacker>, Description),
    Placeholder(Placeholder, Description),
    /// Planted: the tensor itself, with its history.
    Whole {
        _tensor: Tensor,
        saved: Versioned,
    },
}

impl Entry {
    pub fn new(data: &Data, node: &Arc<Node>) -> Result<Self> {
        Ok(match SAVER.with_borrow(Clone::clone) {
            None => Self::Plain(Versioned::new(data)),
            Some(Saver::Hooks(pack)) => {
                let detached = Tensor::from_variable(Variable { data: data.clone(), edge: None });
                Self::Packed(Flat::new(with_saver(None, || pack(detached))?), Description::of(data))
            }
            Some(Saver::Checkpoint(run)) => {
                Self::Placeholder(run.pack(data, node)?, Description::of(data))
            }
        })
    }

    /// Checks what can be checked before backward starts, and orders what must be recomputed.
    pub fn survey(&self, recomputations: &mut Recomputations) -> Result<()> {
        match self {
            Self::Plain(saved) | Self::Whole { saved, .. } => saved.check().map(drop),
            Self::Packed(..) => Ok(()),
            Self::Placeholder(placeholder, _) => recomputations.order(placeholder),
        }
    }

    pub fn unpack(&self, recomputations: &mut Recomputations) -> Result<Data> {
        // The kernels trust shapes and types, so what the user's code gives is checked.
        let (source, expected, data) = match self {
            Self::Plain(saved) | Self::Whole { saved, .. } => return saved.check().cloned(),
            Self::Packed(unpack, expected) => ("unpacking", expected, unpack()?.data().clone()),
            Self::Placeholder(placeholder, expected) => {
                ("a checkpoint's second run", expected, recomputations.take(placeholder)?)
            }
        };
        expected.check(source, &data).map(|()| data)
    }
}
