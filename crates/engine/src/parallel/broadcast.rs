//! One tensor on every device.

use crate::autograd::GradientRule;
use crate::tensor::Data;
use crate::{Device, Result, Tensor};

/// `tensor` on each of `devices`: itself where it is, and a copy elsewhere. Gradients flow back.
pub fn broadcast(tensor: &Tensor, devices: &[Device]) -> Result<Vec<Tensor>> {
    let is_peer = |&device: &Device| device != tensor.device() && matches!(device, Device::Cuda(_));
    // With nothing to send, the tensor must not be read: another stream may be writing it.
    let (Device::Cuda(source), true) = (tensor.device(), devices.iter().any(is_peer)) else {
        return devices.iter().map(|&device| tensor.to(device)).collect();
    };
    let engine = tensor.data().engine();
    let (input, side_stream) = (tensor.data().contiguous()?, engine.gpu(source)?.side_stream);
    let send = |&device: &Device| {
        if !is_peer(&device) {
            return tensor.to(device);
        }
        let output = Data::allocate(engine, device, input.dtype, input.shape())?;
        input.copy_to_peer(&output, side_stream)?;
        input.storage.record_stream(side_stream)?;
        output.storage.record_stream(side_stream)?;
        Ok(Tensor::from_variable(tensor.variable().derive(output, GradientRule::transfer_from)))
    };
    devices.iter().map(send).collect()
}

/// For each of `devices`, the [`broadcast`] of every parameter to it.
pub fn replicate(parameters: &[Tensor], devices: &[Device]) -> Result<Vec<Vec<Tensor>>> {
    let mut replicas = vec![Vec::new(); devices.len()];
    for parameter in parameters {
        for (replica, copy) in replicas.iter_mut().zip(broadcast(parameter, devices)?) {
            replica.push(copy);
        }
    }
    Ok(replicas)
}
