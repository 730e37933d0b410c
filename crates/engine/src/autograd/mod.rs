//! Reverse-mode differentiation, to any order.
//!
//! No cycle can form. A node owns the nodes before it, plain data and the user's closures, never a
//! tensor, and it has only a weak link to a leaf. Nothing recurses over a graph.

mod backward;
mod checkpoint;
mod custom;
mod hooks;
mod inputs;
mod leaf;
mod node;
mod rule;
mod saved;
mod variable;

use std::cell::Cell;

pub use backward::BackwardOptions;
pub(super) use backward::backward;
pub use checkpoint::checkpoint;
pub use custom::{FunctionContext, custom_function};
pub use hooks::HookHandle;
pub(super) use leaf::{Leaf, Reducer};
pub(super) use node::{Edge, History};
pub(super) use rule::{GradientRule, Window};
pub use saved::{Unpack, with_saved_tensor_hooks};
pub(super) use variable::Variable;

use super::sync::thread_local;

thread_local! {
    static RECORDING: Cell<bool> = const { Cell::new(true) };
}

pub(super) fn is_recording() -> bool {
    RECORDING.get()
}

/// Runs `work` with no graph being recorded on this thread.
pub fn no_grad<T>(work: impl FnOnce() -> T) -> T {
    with_recording(false, work)
}

fn with_recording<T>(recording: bool, work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            RECORDING.set(self.0);
        }
    }
    let _restore = Restore(RECORDING.replace(recording));
    work()
}
