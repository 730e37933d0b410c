//! The embedded tensor engine: the subject that the gate replays programs on, and that real bugs
//! can be planted in.
//!
//! Names follow PyTorch's. Devices are simulated.
//!
//! ```
//! # mod leakgate { pub use leakgate_engine as engine; }
//! use leakgate::engine::{Device, Engine, no_grad};
//!
//! let engine = Engine::new();
//! let x = engine.randn(&[8, 4], Device::Cuda(0))?;
//! let weights = engine.randn(&[4, 1], Device::Cuda(0))?.requiring_grad()?;
//!
//! let y = x.matmul(&weights)?;
//! y.mul(&y)?.mean()?.backward()?;
//! let gradient = weights.grad().expect("the loss depends on the weights");
//! no_grad(|| weights.add_(&gradient.mul(-0.1)?))?;
//! weights.zero_grad();
//! # Ok::<(), leakgate::engine::Error>(())
//! ```

#![warn(missing_docs)]

mod alloc;
mod autograd;
mod device;
mod dlpack;
mod error;
mod flat;
#[cfg(all(test, leakgate_shuttle))]
mod interleavings;
mod loader;
mod parallel;
#[doc(hidden)]
pub mod planted;
mod runtime;
mod sync;
mod tensor;
#[cfg(test)]
mod tests;

pub use alloc::{MemoryStats, PinnedStats, PoolStats, Stat};
use std::sync::PoisonError;

pub use autograd::{
    BackwardOptions, FunctionContext, HookHandle, Unpack, checkpoint, custom_function, no_grad,
    with_saved_tensor_hooks,
};
pub use device::{Device, Stream};
#[doc(hidden)]
pub use device::{NoCuda, cards};
pub use dlpack::{Capsule, Managed};
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use loader::{Batches, Loader, LoaderOptions};
pub use parallel::{
    DataParallel, Nested, Work, all_reduce, all_reduce_into, broadcast, gather, replicate, scatter,
};
pub use runtime::{Engine, EngineOptions};
use sync::{Mutex, MutexGuard};
pub use tensor::{DType, Element, Operand, Tensor, TensorOptions};

/// A panic elsewhere must not turn every later drop into a second one.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();
