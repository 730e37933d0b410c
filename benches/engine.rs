//! The engine beside the peers that need no build. `peers/` has candle and burn.

#![allow(missing_docs, reason = "criterion's macros write a public function")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use criterion::{BatchSize, Criterion, criterion_group, criterion_main};
use leakgate::__private::bench_support;
use leakgate::engine::{Device, Engine};
use leakgate::probe::{self, Memory};

const NODES: usize = 1000;
const BLOCK_BYTES: usize = 1024;

/// For each count that it reads, it prints the seconds that so many exports take.
const TORCH_EXPORTS: &str = "
import sys, timeit, torch.utils.dlpack
names = {'export': torch.utils.dlpack.to_dlpack, 'x': torch.ones(4, 4)}
for count in sys.stdin:
    print(timeit.timeit('export(x)', globals=names, number=int(count)), flush=True)
";

fn dropping(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("drop");
    for (side, engine) in
        [("work-list", Engine::new()), ("recursive", bench_support::engine_with("recursive-drop"))]
    {
        let leaf = engine.ones(&[], Device::Cpu).unwrap().requiring_grad().unwrap();
        let chain = || (0..NODES).fold(leaf.clone(), |y, _| y.mul(1.0001).unwrap());
        group
            .bench_function(side, |timer| timer.iter_batched(chain, drop, BatchSize::PerIteration));
    }
}

/// `LEAKGATE_PYTHON` names an interpreter that has PyTorch.
fn capsules(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("capsule");
    let x = Engine::new().ones(&[4, 4], Device::Cpu).unwrap();
    group.bench_function("leakgate", |timer| timer.iter(|| black_box(&x).to_dlpack()));

    let Some(python) = std::env::var_os("LEAKGATE_PYTHON") else { return };
    let mut python = Command::new(python);
    python.args(["-c", TORCH_EXPORTS]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut python = python.spawn().unwrap();
    let mut answers = BufReader::new(python.stdout.take().unwrap()).lines();
    let mut exports = |count| {
        writeln!(python.stdin.as_ref().unwrap(), "{count}").unwrap();
        Duration::from_secs_f64(answers.next().unwrap().unwrap().parse().unwrap())
    };
    exports(1);
    group.bench_function("torch", |timer| timer.iter_custom(&mut exports));
    assert!(python.wait().unwrap().success());
}

fn cache_hits(criterion: &mut Criterion) {
    let (mut group, engine) = (criterion.benchmark_group("cache-hit"), Engine::new());
    let _live: Vec<_> = (1..=32).map(|size| engine.ones(&[size * 256], Device::Cuda(0))).collect();
    group.bench_function("leakgate", |timer| {
        timer.iter(|| bench_support::cycle_block(&engine, black_box(BLOCK_BYTES)));
    });
    let layout = Layout::new::<[u8; BLOCK_BYTES]>();
    group.bench_function("malloc", |timer| {
        // SAFETY: the size is not zero, and the block goes back with its layout.
        timer.iter(|| unsafe { System.dealloc(black_box(System.alloc(layout)), layout) });
    });
    // The part of a hit that is the harness's audit.
    group.bench_function("announcing", |timer| {
        timer.iter(|| {
            probe::gave_out(Memory::Device, black_box(1), BLOCK_BYTES);
            probe::took_back(Memory::Device, 1);
        });
    });
}

criterion_group!(benches, dropping, capsules, cache_hits);
criterion_main!(benches);
