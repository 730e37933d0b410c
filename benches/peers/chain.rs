//! Building, differentiating and freeing a chain of operations on a scalar, beside candle.

use std::hint::black_box;
use std::sync::{Arc, Mutex, RwLock};

use criterion::{BatchSize, Criterion, criterion_group, criterion_main};
use leakgate::engine::{Device, Engine};

const NODES: usize = 1000;
const FACTOR: f64 = 1.0001;

/// `backward` gives what must be dropped outside the measurement.
fn measure<T: Clone, G>(
    criterion: &mut Criterion,
    side: &str,
    leaf: &T,
    step: impl Fn(&T) -> T,
    backward: impl Fn(&T) -> G,
) {
    let chain = || (0..NODES).fold(leaf.clone(), |y, _| step(&y));
    // One graph at a time: a batch of them would measure page faults and cache misses.
    let one = BatchSize::PerIteration;
    criterion
        .benchmark_group("build")
        .bench_function(side, |timer| timer.iter_batched(|| (), |()| chain(), one));
    criterion
        .benchmark_group("free")
        .bench_function(side, |timer| timer.iter_batched(chain, drop, one));
    criterion
        .benchmark_group("backward")
        .bench_function(side, |timer| timer.iter_batched_ref(chain, |y| backward(y), one));
}

/// Only the blocks, counts and locks of a leakgate tensor: no shape, no checks and no kernel.
struct BareTensor {
    storage: Arc<(Arc<()>, RwLock<Box<f32>>)>,
    history: Mutex<Arc<BareNode>>,
}

struct BareNode {
    _input: Option<Arc<BareNode>>,
}

impl BareTensor {
    fn new(engine: Arc<()>, value: f32, _input: Option<Arc<BareNode>>) -> Arc<Self> {
        let storage = Arc::new((engine, RwLock::new(Box::new(value))));
        Arc::new(Self { storage, history: Mutex::new(Arc::new(BareNode { _input })) })
    }

    fn step(&self) -> Arc<Self> {
        let (engine, value) = &*self.storage;
        let input = self.history.lock().unwrap().clone();
        black_box(Self::new(engine.clone(), **value.read().unwrap() * FACTOR as f32, Some(input)))
    }
}

fn chain(criterion: &mut Criterion) {
    let leaf = Engine::new().ones(&[], Device::Cpu).unwrap().requiring_grad().unwrap();
    measure(criterion, "leakgate", &leaf, |y| y.mul(FACTOR).unwrap(), |y| y.backward().unwrap());

    let leaf = BareTensor::new(Arc::default(), 1.0, None);
    let chain = |()| (0..NODES).fold(leaf.clone(), |y, _| y.step());
    criterion
        .benchmark_group("build")
        .bench_function("bare", |timer| timer.iter_batched(|| (), chain, BatchSize::PerIteration));

    let leaf = candle_core::Var::new(1_f32, &candle_core::Device::Cpu).unwrap().into_inner();
    measure(criterion, "candle", &leaf, |y| (y * FACTOR).unwrap(), |y| y.backward().unwrap());
}

criterion_group!(benches, chain);
criterion_main!(benches);
