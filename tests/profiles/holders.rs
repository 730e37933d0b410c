#[path = "../check/holders.rs"]
mod holders;

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();
