//! The time to build, differentiate and free a chain of scalar operations.

#![allow(missing_docs, reason = "criterion's macros write a public function")]

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use leakgate::engine::{Device, Engine, Tensor};

const NODES: u64 = 10_000;

fn chain(leaf: &Tensor) -> Tensor {
    (0..NODES).fold(leaf.clone(), |y, _| y.mul(1.0001).unwrap())
}

fn graph(criterion: &mut Criterion) {
    let leaf = Engine::new().ones(&[], Device::Cpu).unwrap().requiring_grad().unwrap();
    let mut group = criterion.benchmark_group("graph");
    group.throughput(Throughput::Elements(NODES));
    // One graph at a time: a batch of them would measure page faults and cache misses.
    let one = BatchSize::PerIteration;
    group.bench_function("build", |timer| timer.iter_batched(|| (), |()| chain(&leaf), one));
    group.bench_function("backward", |timer| {
        timer.iter_batched_ref(|| chain(&leaf), |y| y.backward().unwrap(), one);
    });
    group.bench_function("free", |timer| timer.iter_batched(|| chain(&leaf), drop, one));
    group.bench_function("build and free", |timer| timer.iter(|| chain(&leaf)));
    group.finish();
}

criterion_group!(benches, graph);
criterion_main!(benches);
