//! The capsule protocol: whoever owns the managed tensor last calls its deleter, once.

use std::ptr::NonNull;
use std::sync::PoisonError;

use leakgate_core::dlpack_abi::{DLManagedTensor, DLManagedTensorVersioned};

use crate::planted::Bug;
use crate::sync::Mutex;
use crate::{Error, Result, lock};

/// A pointer to either of DLPack's managed tensors.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Managed {
    /// The struct from before DLPack 1.0.
    Legacy(NonNull<DLManagedTensor>),
    /// The struct with a version and flags.
    Versioned(NonNull<DLManagedTensorVersioned>),
}

// SAFETY: DLPack lets any thread read a managed tensor and call its deleter.
unsafe impl Send for Managed {}
// SAFETY: as above.
unsafe impl Sync for Managed {}

impl Managed {
    /// Says whether it had a deleter.
    ///
    /// # Safety
    /// The caller owns the managed tensor, and nothing uses it or its data afterwards.
    pub(super) unsafe fn delete(self) -> bool {
        // SAFETY: the caller's promise. The deleter has the same place in every version.
        unsafe {
            match self {
                Self::Legacy(raw) => (*raw.as_ptr()).deleter.map(|deleter| deleter(raw.as_ptr())),
                Self::Versioned(raw) => {
                    (*raw.as_ptr()).deleter.map(|deleter| deleter(raw.as_ptr()))
                }
            }
            .is_some()
        }
    }
}

/// Carries a managed tensor to at most one consumer, as a `PyCapsule` does. If none takes it,
/// dropping the capsule calls the deleter.
#[derive(Debug)]
pub struct Capsule {
    managed: Managed,
    state: Mutex<State>,
    pub(super) destructor: Option<unsafe fn(Managed) -> bool>,
    pub(super) is_foreign: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Fresh,
    Consumed,
    /// Planted: a consumer has the tensor, and the destructor does not know.
    ConsumedAndOwned,
}

impl Capsule {
    /// Wraps a tensor from another library.
    ///
    /// # Safety
    /// The caller owns `managed` and gives it up. Until its deleter is called, it truly describes
    /// live memory, which nothing else changes while the engine works on it.
    pub unsafe fn from_raw(managed: Managed) -> Self {
        let state = Mutex::new(State::Fresh);
        Self { managed, state, destructor: Some(Managed::delete), is_foreign: true }
    }

    /// Takes the tensor for another library, which must call its deleter.
    pub fn consume(&self) -> Result<Managed> {
        self.consume_if(None, |_| Ok(())).map(|(managed, ())| managed)
    }

    /// Takes the tensor if `accept` does. A refusal leaves it with the capsule.
    pub(super) fn consume_if<T>(
        &self,
        planted: Option<Bug>,
        accept: impl FnOnce(Managed) -> Result<T>,
    ) -> Result<(Managed, T)> {
        let mut state = lock(&self.state);
        if *state != State::Fresh && planted != Some(Bug::DoubleConsume) {
            return Err(Error::invalid("from_dlpack", "the capsule has already been consumed"));
        }
        let accepted = accept(self.managed)?;
        *state = match planted {
            Some(Bug::CapsuleFreesAfterConsume) => State::ConsumedAndOwned,
            _ => State::Consumed,
        };
        Ok((self.managed, accepted))
    }

    /// The name that the protocol gives a capsule in this state.
    pub fn name(&self) -> &'static str {
        match (self.managed, *lock(&self.state) != State::Fresh) {
            (Managed::Legacy(_), false) => "dltensor",
            (Managed::Legacy(_), true) => "used_dltensor",
            (Managed::Versioned(_), false) => "dltensor_versioned",
            (Managed::Versioned(_), true) => "used_dltensor_versioned",
        }
    }
}

impl Drop for Capsule {
    #[inline]
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor
            && *self.state.get_mut().unwrap_or_else(PoisonError::into_inner) != State::Consumed
        {
            // SAFETY: no consumer took the tensor, so the capsule still owns it.
            unsafe { destructor(self.managed) };
        }
    }
}
