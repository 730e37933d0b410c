#![no_main]

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

libfuzzer_sys::fuzz_target!(|choices: &[u8]| leakgate::__private::fuzz_programs(
    "capsule", choices
));
