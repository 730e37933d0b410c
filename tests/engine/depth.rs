//! Nothing recurses over a graph, a chain of views or a chain of DLPack owners.
//!
//! A failure here is a stack overflow, which ends the whole test binary and names the thread.

use std::thread;

use leakgate::engine::{BackwardOptions, Device, Engine, Result, Tensor, checkpoint};

const STACK_BYTES: usize = 256 << 10;
/// Even the smallest frame, of 16 bytes, would overflow the stack six times over.
const LONG: usize = 100_000;

fn on_a_small_stack(body: fn(&Engine) -> Result<()>) -> Result<()> {
    let name = thread::current().name().unwrap_or("a small stack").to_owned();
    let thread = thread::Builder::new().name(name).stack_size(STACK_BYTES).spawn(move || {
        let engine = Engine::new();
        body(&engine)?;
        assert_eq!(engine.device_fault(), None);
        assert_eq!(engine.memory_stats(0)?.all.allocation.current, 0);
        Ok(())
    });
    thread.unwrap().join().unwrap()
}

fn repeated(
    start: &Tensor,
    times: usize,
    op: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    (0..times).try_fold(start.clone(), |tensor, _| op(&tensor))
}

fn leaf(engine: &Engine, device: Device) -> Result<Tensor> {
    engine.tensor(&[1.0_f64], &[], device)?.requiring_grad()
}

fn gradient(leaf: &Tensor) -> Result<Vec<f64>> {
    leaf.grad().expect("backward reached the leaf").to_vec()
}

#[test]
fn ten_million_nodes_are_built_differentiated_and_dropped() -> Result<()> {
    on_a_small_stack(|engine| {
        let x = leaf(engine, Device::Cpu)?;
        let y = repeated(&x, 10_000_000, |y| y.add(&x))?;
        y.backward()?;
        // Each node adds one to both, so none was skipped.
        assert_eq!(y.to_vec::<f64>()?, [10_000_001.0]);
        assert_eq!(gradient(&x)?, [10_000_001.0]);
        assert_eq!(format!("{y:?}"), "Tensor([], f64, cpu, requires_grad)");
        Ok(())
    })
}

#[test]
fn a_graph_with_two_edges_between_neighbours() -> Result<()> {
    on_a_small_stack(|engine| {
        let x = leaf(engine, Device::Cpu)?;
        repeated(&x, LONG, |y| y.add(y)?.mul(0.5))?.backward()?;
        assert_eq!(gradient(&x)?, [1.0]);
        drop(repeated(&x, LONG, |y| y.add(y))?);
        Ok(())
    })
}

#[test]
fn a_graph_that_still_holds_what_it_saved_on_a_device() -> Result<()> {
    on_a_small_stack(|engine| {
        let y = repeated(&leaf(engine, Device::Cuda(0))?, LONG, Tensor::relu)?;
        assert_eq!(engine.memory_stats(0)?.all.allocation.current, LONG);
        drop(y);
        Ok(())
    })
}

#[test]
fn the_graph_of_a_gradient() -> Result<()> {
    on_a_small_stack(|engine| {
        let (x, n) = (leaf(engine, Device::Cpu)?, LONG as f64);
        let power = repeated(&x, LONG - 1, |y| y.mul(&x))?;
        power.backward_with(BackwardOptions::default().create_graph(true))?;
        let slope = x.grad().unwrap();
        x.zero_grad();
        slope.backward()?;
        assert_eq!((slope.to_vec()?, gradient(&x)?), (vec![n], vec![n * (n - 1.0)]));
        Ok(())
    })
}

#[test]
fn dropping_one_branch_leaves_the_shared_trunk_whole() -> Result<()> {
    on_a_small_stack(|engine| {
        let x = leaf(engine, Device::Cpu)?;
        let trunk = repeated(&x, LONG, |y| y.add(&x))?;
        let (kept, dropped) = (trunk.mul(2.0)?, trunk.mul(3.0)?);
        drop((trunk, dropped));
        kept.backward()?;
        assert_eq!(gradient(&x)?, [2.0 * (LONG + 1) as f64]);
        Ok(())
    })
}

#[test]
fn a_chain_of_views() -> Result<()> {
    on_a_small_stack(|engine| {
        let x = engine.tensor(&[1.0_f64, 2.0], &[2, 1], Device::Cuda(0))?.requiring_grad()?;
        let view = repeated(&x, LONG, |y| y.transpose(0, 1)?.narrow(0, 0, 1)?.reshape(&[2, 1]))?;
        assert_eq!(format!("{view:?}"), "Tensor([2, 1], f64, cuda:0, requires_grad)");
        view.mul(&view)?.sum()?.backward()?;
        assert_eq!(gradient(&x)?, [2.0, 4.0]);
        Ok(())
    })
}

#[test]
fn a_chain_of_changes_through_views() -> Result<()> {
    on_a_small_stack(|engine| {
        let (x, base) = (leaf(engine, Device::Cpu)?, engine.tensor(&[0.0; 2], &[2], Device::Cpu)?);
        (0..LONG).try_for_each(|index| base.narrow(0, index % 2, 1)?.add_(&x))?;
        base.sum()?.backward()?;
        assert_eq!(gradient(&x)?, [LONG as f64]);
        Ok(())
    })
}

#[test]
fn a_chain_of_exports_and_imports() -> Result<()> {
    on_a_small_stack(|engine| {
        let x = engine.tensor(&[7.0_f64], &[], Device::Cuda(0))?;
        let y = repeated(&x, LONG, |y| engine.from_dlpack(&y.to_dlpack()))?;
        assert_eq!(format!("{y:?}"), "Tensor([], f64, cuda:0)");
        assert_eq!(y.to_vec::<f64>()?, [7.0]);
        Ok(())
    })
}

#[test]
fn a_chain_of_owners_that_alternates_between_two_engines() -> Result<()> {
    on_a_small_stack(|engine| {
        // Each engine is foreign to the other, so every import owns the one before it.
        let other = Engine::new();
        let last = repeated(&engine.tensor(&[7.0_f64], &[], Device::Pinned)?, LONG, |y| {
            engine.from_dlpack(&other.from_dlpack(&y.to_dlpack())?.to_dlpack_legacy()?)
        })?;
        assert_eq!(format!("{last:?}"), "Tensor([], f64, cpu)");
        assert_eq!(last.to_vec::<f64>()?, [7.0]);

        let capsule = last.to_dlpack();
        drop(last);
        assert!(format!("{capsule:?}").starts_with("Capsule"));
        assert_eq!(engine.pinned_stats().active_requests.current, 1);
        drop(capsule);
        assert_eq!(engine.pinned_stats().active_requests.current, 0);
        Ok(())
    })
}

#[test]
fn a_chain_of_graphs_that_only_hooks_hold_together() -> Result<()> {
    on_a_small_stack(|engine| {
        let x = leaf(engine, Device::Cuda(0))?;
        let last = repeated(&x, LONG, |previous| {
            let (next, previous) = (x.add(1.0)?, previous.clone());
            next.register_hook(move |g| g.mul(&previous))?;
            Ok(next)
        })?;
        last.backward()?;
        assert_eq!(gradient(&x)?, [2.0]);
        Ok(())
    })
}

#[test]
fn a_chain_of_checkpoints_that_capture_their_inputs() -> Result<()> {
    on_a_small_stack(|engine| {
        let x = leaf(engine, Device::Cpu)?;
        let segment = |y: Tensor| move |_: &[Tensor]| Ok(vec![y.relu()?]);
        let chain = || repeated(&x, LONG, |y| Ok(checkpoint(&[], segment(y.clone()))?.remove(0)));
        drop(chain()?);
        chain()?.backward()?;
        assert_eq!(gradient(&x)?, [1.0]);
        Ok(())
    })
}
