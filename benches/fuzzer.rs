//! What judging costs, and what a second job gives.

#![allow(missing_docs, reason = "criterion's macros write a public function")]

use std::process::{Command, Stdio};

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use leakgate::__private::bench_support::Screening;

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

fn judging(criterion: &mut Criterion) {
    let mut screening = Screening::of_graphs(200);
    criterion
        .benchmark_group("judging")
        .sampling_mode(SamplingMode::Flat)
        .sample_size(20)
        .bench_function("judged", |it| it.iter_custom(|n| (0..n).map(|_| screening.judged()).sum()))
        .bench_function("bare", |it| it.iter_custom(|n| (0..n).map(|_| screening.bare()).sum()));
}

fn jobs(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("jobs");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    for jobs in ["1", "2"] {
        let mut fuzz = Command::new(env!("CARGO_BIN_EXE_leakgate"));
        fuzz.args(["fuzz", "--seed=1", "--programs=4000", "--jobs", jobs]).stdout(Stdio::null());
        group
            .bench_function(jobs, |timer| timer.iter(|| assert!(fuzz.status().unwrap().success())));
    }
}

criterion_group!(benches, judging, jobs);
criterion_main!(benches);
