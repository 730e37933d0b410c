//! The kernels in `kernels/leakgate.ptx`, through the CUDA driver, against references in `f64`.
//!
//! These use device 0 of whichever driver is present. Without a GPU, run them under
//! `leakgate exec`.

mod elementwise;
mod float;
mod gpu;
mod random;
mod sums;
mod trial;
