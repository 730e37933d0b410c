//! Injected faults and stalls, which only the harness can ask for.

use std::slice;
use std::time::{Duration, Instant};

use super::*;

const GPUS: [Device; 2] = [Device::Cuda(0), Device::Cuda(1)];
const MIB: usize = 1 << 20;

/// Two replicas, of which the first has a gradient, and results of them.
struct Scene {
    engine: Engine,
    leaves: [Tensor; 2],
    hidden: Tensor,
    loss: Tensor,
    foreign: Capsule,
    _wrapper: DataParallel,
}

fn squared(inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let forward = |context: &FunctionContext, inputs: &[Tensor]| {
        context.save(&inputs[0]);
        inputs[0].mul(&inputs[0])
    };
    let backward = |g: &Tensor, saved: &[Tensor]| Ok(vec![Some(g.mul(&saved[0])?.mul(2.0)?)]);
    Ok(vec![custom_function(&[inputs[0].tanh()?], forward, backward)?])
}

impl Scene {
    fn new() -> Result<Self> {
        let engine = Engine::new();
        let leaf = |gpu| engine.randn(&[2, 2], (gpu, DType::F64))?.requiring_grad();
        let leaves = [leaf(GPUS[0])?, leaf(GPUS[1])?];
        leaves[0].sum()?.backward()?;
        leaves[1].register_hook(|g| g.mul(3.0))?;
        let product = leaves[0].matmul(&leaves[1].to(GPUS[0])?)?;
        Ok(Self {
            hidden: leaves[0].add(1.0)?,
            loss: checkpoint(&[product], squared)?[0].mean()?,
            foreign: Engine::new().ones(&[2], (Device::Cpu, DType::F64))?.to_dlpack(),
            _wrapper: DataParallel::new(&leaves)?,
            leaves,
            engine,
        })
    }

    fn visible(&self) -> Result<impl PartialEq + std::fmt::Debug + use<>> {
        let gradients = self.leaves.iter().filter_map(Tensor::grad);
        let tensors = self.leaves.iter().chain([&self.hidden]).cloned().chain(gradients);
        let read = |tensor: Tensor| Ok((tensor.to_vec::<f64>()?, tensor.data().storage.version()));
        let values = tensors.map(read).collect::<Result<Vec<_>>>()?;
        let blocks =
            [0, 1].map(|gpu| self.engine.memory_stats(gpu).unwrap().all.allocation.current);
        Ok((values, blocks, self.foreign.name(), self.engine.device_fault()))
    }

    fn backward(&self, create_graph: bool) -> Result<Tensor> {
        let options = BackwardOptions::default().retain_graph(true).create_graph(create_graph);
        self.loss.backward_with(options).map(|()| self.loss.clone())
    }
}

#[test]
fn a_step_that_fails_at_any_allocation_changes_nothing_and_can_be_retried() -> Result<()> {
    type Step = fn(&Scene) -> Result<Tensor>;
    let steps: [(&str, Step); 10] = [
        ("randn", |scene| scene.engine.randn(&[3], (Device::Pinned, DType::F64))),
        ("empty", |scene| scene.engine.ones(&[0], (GPUS[1], DType::F64))),
        ("to", |scene| scene.hidden.transpose(0, 1)?.to(GPUS[1])),
        ("mul_", |scene| scene.hidden.mul_(&scene.hidden).map(|()| scene.hidden.clone())),
        ("checkpoint", |scene| Ok(checkpoint(slice::from_ref(&scene.hidden), squared)?.remove(0))),
        ("from_dlpack", |scene| scene.engine.from_dlpack(&scene.foreign)),
        ("all_reduce", |scene| {
            no_grad(|| all_reduce(&scene.leaves))?.wait().map(|()| scene.leaves[1].clone())
        }),
        ("wrap", |scene| DataParallel::new(&scene.leaves).map(|_| scene.loss.clone())),
        ("backward", |scene| scene.backward(false)),
        ("create_graph", |scene| scene.backward(true)),
    ];
    for (name, step) in steps {
        let undisturbed = Scene::new()?;
        let expected = (step(&undisturbed)?.to_vec::<f64>()?, undisturbed.visible()?);
        for successes in 0.. {
            let scene = Scene::new()?;
            let before = scene.visible()?;
            scene.engine.fail_allocation(Some(successes));
            let Err(error) = step(&scene) else {
                assert!(successes > 0, "{name} allocates");
                break;
            };
            assert!(matches!(error, Error::OutOfMemory { .. }), "{name}: {error}");
            assert_eq!(scene.visible()?, before, "{name}, after {successes}");
            let retried = (step(&scene)?.to_vec::<f64>()?, scene.visible()?);
            assert_eq!(retried, expected, "{name}, after {successes}");
        }
    }
    Ok(())
}

#[test]
fn an_injected_failure_comes_once_and_can_be_disarmed() {
    let engine = Engine::new();
    let outcomes = || [(); 3].map(|()| engine.ones(&[1], Device::Cpu).is_ok());
    engine.fail_allocation(Some(1));
    assert_eq!(outcomes(), [true, false, true]);
    engine.fail_allocation(Some(0));
    engine.fail_allocation(None);
    assert_eq!(outcomes(), [true; 3]);
}

#[test]
fn a_limit_counts_from_what_is_reserved() -> Result<()> {
    let engine = Engine::new();
    let large = |gpu| engine.zeros(&[10 * MIB], (gpu, DType::U8));
    let first = large(GPUS[0])?;
    engine.limit_memory(Some(10 * MIB));
    let _spare = [large(GPUS[0])?, large(GPUS[1])?];
    for gpu in GPUS {
        assert_eq!(large(gpu).unwrap_err(), Error::out_of_memory(gpu, 10 * MIB));
    }
    drop(first);
    let _reused = large(GPUS[0])?;
    engine.limit_memory(None);
    large(GPUS[0]).map(drop)
}

/// Frees a block that waits for the current stream, which `stream` has just been ordered before.
fn free_behind(engine: &Engine, stream: &Stream) -> Result<()> {
    stream.make_current_wait()?;
    // SAFETY: the source is dropped at once.
    unsafe { engine.ones(&[1], Device::Pinned)?.to_non_blocking(GPUS[0]) }.map(drop)
}

#[test]
fn only_a_wait_by_the_host_ends_a_stall() -> Result<()> {
    type Wait = fn(&Engine, &Stream) -> Result<()>;
    let waits: [Wait; 5] = [
        |engine, _| engine.synchronize(),
        |_, stream| stream.synchronize(),
        |engine, _| engine.ones(&[1], GPUS[0])?.to_vec::<f32>().map(drop),
        |engine, _| engine.empty_cache(),
        |engine, _| (0..2000).try_for_each(|_| engine.ones(&[1], GPUS[0]).map(drop)),
    ];
    for wait in waits {
        let engine = Engine::new();
        let stream = engine.stream(0)?;
        stream.stall()?;
        free_behind(&engine, &stream)?;
        (0..20).try_for_each(|_| engine.settle())?;
        assert_eq!(engine.pinned_stats().active_requests.current, 1);
        wait(&engine, &stream)?;
        engine.settle()?;
        assert_eq!(
            (engine.pinned_stats().active_requests.current, engine.device_fault()),
            (0, None)
        );
    }
    Ok(())
}

#[test]
fn a_stalled_stream_cannot_collect_events_without_bound() -> Result<()> {
    let engine = Engine::new();
    let stream = engine.stream(0)?;
    stream.stall()?;
    for _ in 0..3000 {
        engine.ones(&[1], GPUS[0])?.record_stream(&stream)?;
    }
    let peak = engine.memory_stats(0)?.all.active.peak;
    assert!((1000..1100).contains(&peak), "{peak} blocks waited");
    Ok(())
}

#[test]
fn the_watchdog_fails_only_a_collective_that_is_late() -> Result<()> {
    let engine = Engine::new();
    let start = || all_reduce(&[engine.ones(&[1], GPUS[0])?, engine.ones(&[1], GPUS[1])?]);
    let (finished, stream) = (start()?, engine.stream(0)?);
    stream.stall()?;
    stream.make_current_wait()?;
    let stuck = start()?;
    engine.settle()?;
    stuck.wait()?;
    engine.0.watchdog.check(Instant::now() + Duration::from_secs(601))?;
    finished.wait()?;
    assert!(stuck.wait().unwrap_err().to_string().contains("ten minutes"));
    Ok(())
}

#[leakgate::test]
fn the_first_fault_reaches_the_statistics() -> Result<()> {
    let engine = Engine::new();
    let take = || leakgate_probe::with_pool_statistics(|statistics| statistics.device.fault.take());
    let x = engine.ones(&[1], GPUS[0])?;
    assert_eq!(take(), None);
    engine.stream(0)?.run(|| x.add_(1.0))?;
    assert_eq!(take(), Some(leakgate_probe::Fault::Race));
    Ok(())
}
