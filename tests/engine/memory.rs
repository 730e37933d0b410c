//! What a graph costs, and that it gives everything back.

use leakgate::engine::{BackwardOptions, Device, Engine, Result, Tensor};
use leakgate::{Check, Resource};

/// What candle takes for a node of a chain of scalar operations.
const CANDLE_NODE_BYTES: i64 = 252;

fn bytes_per_node(op: impl Fn(&Tensor) -> Result<Tensor>) -> Result<i64> {
    const NODES_PER_PASS: i64 = 1000;
    let mut y = Engine::new().ones(&[], Device::Cpu)?.requiring_grad()?;
    let readings = Check::new().passes(8).measure(|_| {
        for _ in 0..NODES_PER_PASS {
            y = op(&y).unwrap();
        }
    });
    let readings = readings.unwrap();
    let bytes = readings.bytes(Resource::RustHeap).unwrap();
    Ok((bytes[bytes.len() - 1] - bytes[0]) / (NODES_PER_PASS * (bytes.len() as i64 - 1)))
}

#[leakgate::test]
fn a_node_of_a_scalar_chain_is_smaller_than_candles() -> Result<()> {
    for (name, bytes) in [
        ("y + 1", bytes_per_node(|y| y.add(1.0))?),
        ("y * 1.5", bytes_per_node(|y| y.mul(1.5))?),
        ("y + y", bytes_per_node(|y| y.add(y))?),
    ] {
        println!("{name}: {bytes} bytes a node");
        assert!((1..CANDLE_NODE_BYTES).contains(&bytes), "{name} takes {bytes} bytes a node");
    }
    Ok(())
}

/// Gives `body` a new leaf on each pass, and holds the heap and the device to a constant level.
fn assert_steady(body: impl Fn(&Tensor) -> Result<()>) {
    for device in [Device::Cpu, Device::Cuda(0)] {
        let engine = Engine::new();
        let check = Check::new().passes(256).settle(|| engine.settle().unwrap());
        check.assert_steady(|_| {
            body(&engine.randn(&[2, 2], device).unwrap().requiring_grad().unwrap()).unwrap();
        });
        assert_eq!(engine.memory_stats(0).unwrap().all.allocation.current, 0);
        assert_eq!(engine.device_fault(), None);
    }
}

#[leakgate::test]
fn a_gradient_with_a_graph_does_not_own_its_leaf() {
    let with_graph = BackwardOptions::default().create_graph(true);
    assert_steady(|x| {
        x.tanh()?.matmul(x)?.exp()?.sum()?.backward_with(with_graph)?;
        let gradient = x.grad().unwrap();
        assert!(gradient.requires_grad());
        // The second gradient's graph is made from the first, and both stay on the leaf.
        gradient.mul(&gradient)?.sum()?.backward_with(with_graph)
    });
}

#[leakgate::test]
fn a_gradient_changed_by_its_own_leaf_does_not_own_it() {
    assert_steady(|x| {
        x.sum()?.backward()?;
        x.grad().unwrap().mul_(x)
    });
}

#[leakgate::test]
fn a_node_that_saves_its_output_is_freed_with_no_backward() {
    assert_steady(|x| x.exp()?.tanh()?.relu().map(drop));
}

#[leakgate::test]
fn a_view_changed_in_place_does_not_own_itself() {
    assert_steady(|x| {
        let base = x.mul(2.0)?;
        base.narrow(0, 1, 1)?.exp_()?;
        base.mul_(&base.transpose(0, 1)?)
    });
}

#[leakgate::test]
fn capsules_are_freed_whether_or_not_they_are_consumed() {
    let other = Engine::new();
    assert_steady(|x| {
        drop((x.to_dlpack(), x.to_dlpack_legacy()?));
        other.from_dlpack(&x.to(Device::Cpu)?.to_dlpack()).map(drop)
    });
}

#[leakgate::test]
fn a_running_total_that_keeps_its_graph_grows() -> Result<()> {
    let engine = Engine::new();
    let x = engine.ones(&[], Device::Cpu)?.requiring_grad()?;
    let mut total = x.clone();
    Check::new().passes(256).assert_grows(|_| total = total.add(&x).unwrap());
    Ok(())
}
