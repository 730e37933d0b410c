//! The libraries that programs run on, and the adapters that drive them.

mod adapter;
mod call;
mod call_recorder;
mod description;
mod error;
mod library;
mod panics;
pub mod python;
mod rust;

pub use adapter::{Adapter, Failure, Measure, Statistic, StorageBlock, bytes_of};
pub use call::{Blank, Call, Code, Dim};
pub use call_recorder::CallRecorder;
pub use call_recorder::Name;
pub use description::Description;
pub use error::{Error, Result};
pub use library::Library;
pub use panics::Panic;
pub use rust::RustAdapter;

pub use crate::program::{DType, Device, Promise};

/// A tensor library under test.
///
/// leakgate owns the tensors, and drops each when the program does. So an adapter needs no state, and
/// it must keep no tensor. It may be called from any thread, though from only one at a time.
pub trait Subject: Sync + 'static {
    /// The library's tensor. A clone must be a second handle, as cheap as an `Arc`'s.
    type Tensor: Clone + Send;

    /// What the library has, and what it promises. Programs use nothing else.
    fn describe(&self) -> Description;

    /// Makes one call, as the library's users would.
    ///
    /// Shapes that do not fit are passed on purpose, and the library must refuse them. Give
    /// [`Error::unsupported`] for a limit that the library documents.
    fn apply(&self, call: Call<Self::Tensor>) -> Result<Self::Tensor>;

    /// The elements, in row-major order.
    fn values(&self, tensor: &Self::Tensor) -> Result<Vec<f64>>;

    /// Differentiates `root`, which has one element, and gives the gradient of each of `leaves`.
    /// `None` stands for zeros. It is needed only with the operation `backward`.
    fn gradients(
        &self,
        root: &Self::Tensor,
        leaves: &[Self::Tensor],
    ) -> Result<Vec<Option<Self::Tensor>>> {
        let _ = (root, leaves);
        Err(Error::new("the adapter has `backward` among its operations, and no `gradients`"))
    }

    /// The start of the block of the Rust heap that holds the elements, and not of a view into it.
    /// With it, a block that outlives its last owner is found even if nothing grows.
    fn address(&self, tensor: &Self::Tensor) -> Option<usize> {
        let _ = tensor;
        None
    }

    /// Waits for all work, and gives back whatever the library keeps by design. It is called after
    /// each program, when no tensor is left.
    fn empty_cache(&self) -> Result<()> {
        Ok(())
    }

    /// What the other methods do, as Rust source that needs only the library. With it, each finding
    /// also comes as a program for the library's issue tracker.
    fn spell(&self, code: Code) -> Option<String> {
        let _ = code;
        None
    }
}
