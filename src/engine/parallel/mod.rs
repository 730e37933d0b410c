//! Spreading tensors over devices, and bringing them back.

mod broadcast;
mod nested;

pub use broadcast::broadcast;
pub use nested::{Nested, gather, scatter};
