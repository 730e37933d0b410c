//! Scatter, gather and broadcast.

use leakgate::Check;
use leakgate::engine::{Device, Engine, Nested, Result, broadcast, gather, scatter};

const GPUS: [Device; 2] = [Device::Cuda(0), Device::Cuda(1)];

fn show(value: &Nested) -> String {
    match value {
        Nested::Tensor(tensor) => {
            format!("{:?}@{}", tensor.to_vec::<i64>().unwrap(), tensor.device())
        }
        Nested::Number(number) => number.to_string(),
        Nested::List(items) => format!("({})", Vec::from_iter(items.iter().map(show)).join(" ")),
        Nested::Map(entries) => {
            let entries = entries.iter().map(|(key, value)| format!("{key}={}", show(value)));
            format!("{{{}}}", Vec::from_iter(entries).join(" "))
        }
        other => panic!("{other:?} is new"),
    }
}

fn nested(engine: &Engine) -> Result<Nested> {
    let rows =
        |values: &[i64]| engine.tensor(values, &[values.len()], Device::Cpu).map(Nested::Tensor);
    let list = Nested::List(vec![rows(&[4])?, Nested::Number(0.5), Nested::List(Vec::new())]);
    Ok(Nested::Map(vec![("x".into(), rows(&[1, 2, 3])?), ("rest".into(), list)]))
}

#[test]
fn scatter_deals_out_rows_and_gather_undoes_it() -> Result<()> {
    let engine = Engine::new();
    let value = nested(&engine)?;
    let parts = scatter(&value, &GPUS)?;
    assert_eq!(
        Vec::from_iter(parts.iter().map(show)),
        ["{x=[1, 2]@cuda:0 rest=([4]@cuda:0 0.5 ())}", "{x=[3]@cuda:1 rest=([]@cuda:1 0.5 ())}"]
    );
    assert_eq!(show(&gather(&parts, Device::Cpu)?), show(&value));
    assert_eq!(engine.device_fault(), None);
    Ok(())
}

#[test]
fn gather_makes_a_row_of_each_scalar() -> Result<()> {
    let engine = Engine::new();
    let scalar = |value: i64, device| engine.tensor(&[value], &[], device).map(Nested::Tensor);
    let parts = [scalar(1, GPUS[0])?, scalar(2, GPUS[1])?];
    assert_eq!(show(&gather(&parts, Device::Pinned)?), "[1, 2]@pinned");
    Ok(())
}

#[test]
fn broadcast_copies_the_values_of_that_moment() -> Result<()> {
    let engine = Engine::new();
    let x = engine.tensor(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2], GPUS[0])?;
    let copies = broadcast(&x.transpose(0, 1)?, &[GPUS[1], Device::Cpu])?;
    x.mul_(0.0)?;
    for (copy, device) in copies.iter().zip([GPUS[1], Device::Cpu]) {
        assert_eq!((copy.device(), copy.to_vec::<f32>()?), (device, vec![1.0, 3.0, 2.0, 4.0]));
    }
    assert_eq!(broadcast(&engine.ones(&[0, 2], GPUS[0])?, &GPUS)?[1].shape(), [0, 2]);
    assert_eq!(engine.device_fault(), None);
    Ok(())
}

#[leakgate::test]
fn none_of_them_keeps_anything() -> Result<()> {
    let engine = Engine::new();
    let (value, shared) = (nested(&engine)?, engine.ones(&[4], GPUS[0])?);
    Check::new().passes(256).settle(|| engine.settle().unwrap()).assert_steady(|_| {
        gather(&scatter(&value, &GPUS).unwrap(), GPUS[1]).unwrap();
        broadcast(&shared, &GPUS).unwrap();
    });
    assert_eq!(engine.device_fault(), None);
    Ok(())
}
