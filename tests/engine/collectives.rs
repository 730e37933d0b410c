//! All-reduce, replicas and the data-parallel wrapper.

use leakgate::Check;
use leakgate::engine::{
    BackwardOptions, DType, DataParallel, Device, Engine, EngineOptions, Result, Tensor,
    all_reduce, no_grad, replicate,
};

use crate::extensions::{GPU, blocks, gradient, leaf, refused};

const GPUS: [Device; 2] = [GPU, Device::Cuda(1)];

fn leaves(engine: &Engine) -> Result<[Tensor; 2]> {
    Ok([leaf(engine, GPUS[0])?, leaf(engine, GPUS[1])?])
}

/// Its gradients are 1 for the first replica, and 3 for the second.
fn loss([a, b]: &[Tensor; 2]) -> Result<Tensor> {
    a.sum()?.add(&b.mul(3.0)?.sum()?.to(GPU)?)
}

#[test]
fn all_reduce_leaves_the_sum_everywhere() -> Result<()> {
    let engine = Engine::with_options(&EngineOptions::default().devices(3));
    for (gpus, size, sum) in [(&[2, 0, 1][..], 5, 6.0), (&[1], 5, 2.0), (&[0, 1], 0, 0.0)] {
        let part = |&gpu: &usize| engine.ones(&[size], Device::Cuda(gpu))?.mul(gpu as f64 + 1.0);
        let parts = gpus.iter().map(part).collect::<Result<Vec<_>>>()?;
        let work = all_reduce(&parts)?;
        work.wait()?;
        work.wait()?;
        for part in parts {
            assert_eq!(part.to_vec::<f32>()?, vec![sum; size]);
        }
    }
    assert_eq!(engine.device_fault(), None);
    Ok(())
}

#[test]
fn a_use_before_the_wait_is_a_race() -> Result<()> {
    let engine = Engine::new();
    let parts = [engine.ones(&[4], GPUS[0])?, engine.ones(&[4], GPUS[1])?];
    let _work = all_reduce(&parts)?;
    engine.settle()?;
    parts[1].add(1.0)?;
    assert!(engine.device_fault().is_some());
    Ok(())
}

#[test]
fn a_work_keeps_its_tensors_until_it_is_waited_for_or_dropped() -> Result<()> {
    let engine = Engine::new();
    let start = || all_reduce(&[engine.ones(&[4], GPUS[0])?, engine.ones(&[4], GPUS[1])?]);
    let (waited, dropped) = (start()?, start()?);
    assert_eq!(blocks(&engine), 2);
    drop(dropped);
    assert_eq!(blocks(&engine), 1);
    // These would race with the sum, had they been given its blocks.
    GPUS.iter().try_for_each(|&gpu| engine.zeros(&[4], gpu).map(drop))?;
    waited.wait()?;
    assert_eq!((blocks(&engine), engine.device_fault()), (0, None));
    Ok(())
}

#[test]
fn tensors_that_cannot_be_reduced() -> Result<()> {
    let engine = Engine::new();
    let [a, b] = leaves(&engine)?;
    let beside = |other: Tensor| all_reduce(&[a.detach(), other]);
    refused(all_reduce(&[]), "no tensors");
    refused(all_reduce(&[engine.ones(&[1], (GPU, DType::I64))?]), "needs floats");
    refused(beside(a.detach()), "a GPU of its own");
    refused(beside(b.detach().to(Device::Cpu)?), "a GPU of its own");
    refused(beside(b.detach().sum()?), "shapes");
    refused(beside(engine.ones(&[2, 2], GPUS[1])?), "f64 and f32");
    refused(beside(b.detach().transpose(0, 1)?), "contiguous");
    refused(beside(leaf(&Engine::new(), GPUS[1])?), "different engines");
    refused(beside(b.clone()), "only under `no_grad`");
    let y = b.mul(&b)?.sum()?;
    no_grad(|| beside(b.clone()))?.wait()?;
    refused(y.backward(), "changed in place");

    refused(DataParallel::new(&[]), "no tensors");
    refused(DataParallel::new(&[a.clone(), a.clone()]), "a GPU of its own");
    for other in [b.detach(), b.add(1.0)?, b.transpose(0, 1)?] {
        refused(DataParallel::new(&[a.clone(), other]), "must be a leaf");
    }
    Ok(())
}

#[test]
fn gradients_flow_back_from_every_replica() -> Result<()> {
    let engine = Engine::new();
    let parameters = leaves(&engine)?;
    let replicas = replicate(&parameters, &GPUS)?;
    for (replica, gpu) in replicas.iter().zip(GPUS) {
        assert_eq!(replica.iter().map(Tensor::device).collect::<Vec<_>>(), [gpu; 2]);
        replica[0].add(&replica[1].mul(2.0)?)?.sum()?.backward()?;
    }
    assert_eq!([gradient(&parameters[0])?, gradient(&parameters[1])?], [[2.0; 4], [4.0; 4]]);
    assert_eq!(engine.device_fault(), None);
    Ok(())
}

#[test]
fn a_wrapper_averages_only_a_backward_that_reaches_all_its_replicas() -> Result<()> {
    let engine = Engine::new();
    let replicas = leaves(&engine)?;
    let firsts = || Result::Ok([gradient(&replicas[0])?[0], gradient(&replicas[1])?[0]]);
    let [wrapper, second] = [DataParallel::new(&replicas)?, DataParallel::new(&replicas)?];
    drop(second);
    assert_eq!(blocks(&engine), 2);
    loss(&replicas)?.backward()?;
    assert_eq!(firsts()?, [2.0, 2.0]);
    replicas[0].sum()?.backward()?;
    assert_eq!(firsts()?, [3.0, 2.0]);
    loss(&replicas)?.backward()?;
    assert_eq!(firsts()?, [4.5, 4.5]);
    drop(wrapper);
    loss(&replicas)?.backward()?;
    assert_eq!(firsts()?, [5.5, 7.5]);
    assert_eq!((blocks(&engine), engine.device_fault()), (2, None));
    Ok(())
}

#[test]
fn a_gradient_with_a_history_is_not_averaged() -> Result<()> {
    let replicas = leaves(&Engine::new())?;
    let _wrapper = DataParallel::new(&replicas)?;
    let y = loss(&replicas)?.add(&replicas[0].mul(&replicas[0])?.sum()?)?;
    y.backward_with(BackwardOptions::default().create_graph(true))?;
    assert_eq!(gradient(&replicas[1])?, [3.0; 4]);
    Ok(())
}

#[test]
fn the_bucket_is_safe_from_any_stream() -> Result<()> {
    let engine = Engine::new();
    let replicas = leaves(&engine)?;
    let wrapper = DataParallel::new(&replicas)?;
    let streams = [[0, 1]; 2].map(|gpus| gpus.map(|gpu| engine.stream(gpu).unwrap()));
    engine.synchronize()?;
    for [first, second] in &streams {
        replicas.iter().for_each(Tensor::zero_grad);
        first.run(|| second.run(|| loss(&replicas)?.backward()))?;
    }
    drop(wrapper);
    engine.zeros(&[4], GPU)?;
    assert_eq!(streams[1][1].run(|| gradient(&replicas[1]))?, [2.0; 4]);
    assert_eq!(engine.device_fault(), None);
    Ok(())
}

#[leakgate::test]
fn collectives_and_wrappers_leave_nothing_behind() -> Result<()> {
    let engine = Engine::new();
    let replicas = leaves(&engine)?;
    Check::new().passes(256).settle(|| engine.settle().unwrap()).assert_steady(|_| {
        let _wrapper = DataParallel::new(&replicas).unwrap();
        loss(&replicas).unwrap().backward().unwrap();
        all_reduce(&GPUS.map(|gpu| engine.ones(&[4], gpu).unwrap())).unwrap();
    });
    assert_eq!(engine.device_fault(), None);
    Ok(())
}
