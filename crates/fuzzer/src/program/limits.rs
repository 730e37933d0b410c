//! What a program may ask for. `docs/language.md` states each.

pub const FILE_BYTES: usize = 1 << 20;
/// Of blocks, brackets and calls in the text, and of lists and maps in a value.
pub const NESTING: usize = 32;
/// How often one statement runs, within a pass or outside the loop.
pub const REPEATS: u64 = 100_000_000;
/// In one value, at every depth.
pub const ITEMS: usize = 4096;
pub const RANK: usize = 8;
pub const TENSOR_BYTES: u64 = 1 << 30;
pub const LIVE_BYTES: u64 = 4 << 30;
pub const LIVE_NODES: usize = 1 << 24;
/// The multiplications of one `matmul`.
pub const MATMUL_TERMS: u64 = 1 << 34;
pub const WORKERS: usize = 64;
pub const PREFETCH: usize = 64;
