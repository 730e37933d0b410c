//! The entry points. `cuda.h` documents each; handles and device addresses are `u64` here.

#![allow(non_snake_case, clippy::too_many_arguments)]

mod contexts;
mod devices;
mod kernels;
mod lookup;
mod memory;
mod others;
mod pools;
mod streams;
mod virtual_memory;
