//! What is refused, and the words that say why.

use std::fmt::Debug;

use leakgate::engine::{
    DType, Device, Engine, EngineOptions, Nested, Result, Tensor, gather, no_grad, scatter,
};

const CPU: Device = Device::Cpu;

#[track_caller]
fn refused<T: Debug>(result: Result<T>, message: &str) {
    assert_eq!(result.expect_err(message).to_string(), message);
}

#[test]
fn creating_and_reading() -> Result<()> {
    let engine = Engine::new();
    refused(engine.ones(&[1], Device::Cuda(2)), "there is no device cuda:2");
    refused(engine.ones(&[0], CPU)?.to(Device::Cuda(2)), "there is no device cuda:2");
    refused(engine.ones(&[1; 9], CPU), "`ones`: a tensor has at most 8 dimensions");
    let huge = [usize::MAX, 0];
    refused(engine.zeros(&huge, CPU), &format!("`zeros`: the shape {huge:?} is too large"));
    refused(engine.randn(&[1], (CPU, DType::I64)), "`randn`: it needs floats, and got i64");
    refused(
        engine.tensor(&[0_u8; 3], &[2, 2], CPU),
        "`tensor`: the shape [2, 2] takes 4 values, and got 3",
    );
    refused(engine.ones(&[1], CPU)?.to_vec::<f64>(), "`to_vec`: the tensor holds f32, not f64");
    Ok(())
}

#[test]
fn operands_that_do_not_go_together() -> Result<()> {
    let engine = Engine::new();
    let (x, pair) = (engine.ones(&[2, 3], CPU)?, engine.ones(&[2], CPU)?);
    refused(x.add(&pair), "`add` cannot combine the shapes [2, 3] and [2]");
    refused(x.matmul(&x), "`matmul` cannot combine the shapes [2, 3] and [2, 3]");
    refused(x.matmul(&x.sum()?), "`matmul` cannot combine the shapes [2, 3] and []");
    refused(x.narrow(0, 0, 1)?.add_(&x), "`add_` cannot combine the shapes [1, 3] and [2, 3]");
    refused(x.mul(&x.to(Device::Cuda(1))?), "`mul` got tensors on cpu and cuda:1");
    refused(x.div(&engine.ones(&[], (CPU, DType::BF16))?), "`div` got tensors of f32 and bf16");
    refused(
        x.sub(&Engine::new().ones(&[], CPU)?),
        "`sub`: the tensors belong to different engines",
    );
    refused(engine.ones(&[], (CPU, DType::Bool))?.exp(), "`exp`: it needs floats, and got bool");
    Ok(())
}

#[test]
fn views_that_do_not_fit() -> Result<()> {
    let x = Engine::new().ones(&[2, 3], CPU)?;
    refused(x.narrow(1, 2, 2), "`narrow`: 2 positions from 2 do not fit in 3");
    refused(x.narrow(1, 4, 0), "`narrow`: 0 positions from 4 do not fit in 3");
    refused(x.narrow(2, 0, 1), "`narrow`: the shape [2, 3] has no dimension 2");
    refused(x.transpose(0, -3), "`transpose`: the shape [2, 3] has no dimension -3");
    refused(x.reshape(&[4]), "`reshape` cannot combine the shapes [2, 3] and [4]");
    refused(x.split(0, 0), "`split`: the size of a piece must not be zero");
    refused(Tensor::cat(&[], 0), "`cat`: there are no tensors");
    let parts = [x.transpose(0, 1)?, x];
    refused(Tensor::cat(&parts, 0), "`cat` cannot combine the shapes [3, 2] and [2, 3]");
    Ok(())
}

#[test]
fn gradients_that_cannot_be_had() -> Result<()> {
    let engine = Engine::new();
    let x = engine.ones(&[2], CPU)?.requiring_grad()?;
    refused(x.detach().sum()?.backward(), "`backward`: the tensor has no history");
    refused(x.backward(), "`backward`: it takes one element, and the shape is [2]");
    let bytes = engine.ones(&[], (CPU, DType::U8))?;
    refused(bytes.requiring_grad(), "`requires_grad`: it needs floats, and got u8");
    let on_a_leaf = "`mul_`: a leaf that requires a gradient can change only under `no_grad`";
    refused(x.mul_(2.0), on_a_leaf);
    refused(x.narrow(0, 0, 1)?.mul_(2.0), on_a_leaf);

    let y = x.exp()?.sum()?;
    y.backward()?;
    refused(
        y.backward(),
        "`backward`: an earlier backward released what the graph saved; give that one `retain_graph`",
    );
    let y = x.mul(&x)?.sum()?;
    no_grad(|| x.narrow(0, 1, 1)?.add_(1.0))?;
    refused(y.backward(), "`backward`: a tensor that a gradient needs has been changed in place");
    Ok(())
}

#[test]
fn values_that_cannot_be_spread_or_joined() -> Result<()> {
    let scalar = Nested::Tensor(Engine::new().ones(&[], CPU)?);
    refused(scatter(&scalar, &[]), "`scatter`: there are no devices");
    refused(scatter(&scalar, &[CPU]), "`scatter`: a tensor with no dimensions has no rows");
    refused(gather(&[], CPU), "`gather`: there are no parts");
    refused(
        gather(&[scalar, Nested::Number(1.0)], CPU),
        "`gather`: the parts are not nested alike",
    );
    Ok(())
}

#[test]
fn streams_that_cannot_use_the_tensor() -> Result<()> {
    let engine = Engine::new();
    refused(engine.stream(2), "there is no device cuda:2");
    let stream = engine.stream(0)?;
    refused(
        engine.ones(&[1], CPU)?.record_stream(&stream),
        "`record_stream`: no stream uses a tensor on cpu",
    );
    refused(
        Engine::new().ones(&[1], Device::Cuda(0))?.record_stream(&stream),
        "`record_stream`: the stream belongs to another engine",
    );
    Ok(())
}

#[test]
fn running_out_of_memory_holds_no_operand_and_can_be_retried() -> Result<()> {
    let engine = Engine::with_options(&EngineOptions::default().capacity(16 << 20));
    let large = || engine.ones(&[3 << 20], Device::Cuda(0));
    let failure = large()?.exp();
    assert_eq!(large()?.shape(), [3 << 20]);
    refused(failure, "cuda:0 is out of memory: 12582912 bytes were asked for");
    assert_eq!(engine.device_fault(), None);
    Ok(())
}
