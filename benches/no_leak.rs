//! `assert_no_leak` beside six bare calls of its body.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

fn no_leak(criterion: &mut Criterion) {
    let body = || black_box(String::from("a record"));
    criterion.bench_function("six calls", |it| it.iter(|| [(); 6].map(|()| body())));
    criterion.bench_function("assert_no_leak", |it| it.iter(|| leakgate::assert_no_leak(body)));
}

criterion_group!(benches, no_leak);
criterion_main!(benches);
