//! leakgate's command, on candle.

mod spelling;

use candle_core::{CpuStorage, Storage, Tensor, Var};
use leakgate::subject::{Blank, Call, Code, DType, Description, Device, Error, Promise, Result};

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

const OPERATIONS: &str = "add sub mul div matmul exp tanh relu sum mean add_ mul_ exp_ relu_ \
    narrow reshape transpose split cat clone detach to backward";

struct Candle {
    /// There with the feature `cuda`.
    gpu: Option<candle_core::Device>,
}

impl Candle {
    fn device(&self, device: Device) -> &candle_core::Device {
        self.gpu.as_ref().filter(|_| device != Device::Cpu).unwrap_or(&candle_core::Device::Cpu)
    }
}

fn dtype(blank: Blank) -> candle_core::DType {
    match blank.dtype {
        DType::F64 => candle_core::DType::F64,
        DType::F16 => candle_core::DType::F16,
        DType::BF16 => candle_core::DType::BF16,
        _ => candle_core::DType::F32,
    }
}

impl leakgate::Subject for Candle {
    type Tensor = Tensor;

    fn describe(&self) -> Description {
        Description::new("candle-core 0.11.1", OPERATIONS)
            .dtypes(&[DType::F32, DType::F64, DType::F16, DType::BF16])
            .promises(&[Promise::ViewsShareMemory, Promise::RetainsGraph, Promise::NeverPanics])
            .gpus(self.gpu.iter().count())
    }

    fn apply(&self, call: Call<Tensor>) -> Result<Tensor> {
        Ok(match call {
            Call::Zeros(new) => Tensor::zeros(new.shape, dtype(new), self.device(new.device))?,
            Call::Ones(new) => Tensor::ones(new.shape, dtype(new), self.device(new.device))?,
            Call::Values(new, values) => {
                Tensor::from_slice(values, new.shape, self.device(new.device))?
                    .to_dtype(dtype(new))?
            }
            Call::Leaf(x) => Var::from_tensor(&x)?.into_inner(),
            Call::Detach(x) => x.detach(),
            Call::Add(a, b) => a.broadcast_add(&b)?,
            Call::Sub(a, b) => a.broadcast_sub(&b)?,
            Call::Mul(a, b) => a.broadcast_mul(&b)?,
            Call::Div(a, b) => a.broadcast_div(&b)?,
            Call::AddNumber(x, number) => (x + number)?,
            Call::MulNumber(x, number) => (x * number)?,
            Call::DivNumber(x, number) => (x / number)?,
            Call::Recip(x) => x.recip()?,
            Call::Matmul(a, _) if a.dtype() == candle_core::DType::BF16 && a.device().is_cpu() => {
                return Err(Error::unsupported("candle has no `matmul` of bf16 on the CPU"));
            }
            // cuBLAS takes few layouts, and candle says so.
            Call::Matmul(a, b) if self.gpu.is_some() => a.contiguous()?.matmul(&b.contiguous()?)?,
            Call::Matmul(a, b) => a.matmul(&b)?,
            Call::Exp(x) => x.exp()?,
            Call::Tanh(x) => x.tanh()?,
            Call::Relu(x) => x.relu()?,
            Call::Sum(x) => x.sum_all()?,
            Call::Mean(x) => x.mean_all()?,
            Call::Copy(x) => x.copy()?,
            Call::Narrow(x, dim, start, length) => x.narrow(dim.index(), start, length)?,
            Call::Reshape(x, shape) => x.reshape(shape)?,
            Call::Transpose(x, a, b) => x.transpose(a.index(), b.index())?,
            Call::Cat(parts, dim) => Tensor::cat(&parts, dim.index())?,
            Call::To(x, device) => x.to_device(self.device(device))?,
            Call::Assign { target, .. } if !target.is_contiguous() => {
                return Err(Error::unsupported("candle changes only contiguous tensors in place"));
            }
            // An empty result may be the operand itself, which candle will not write over.
            Call::Assign { target, .. } if target.elem_count() == 0 => target,
            Call::Assign { target, value, is_leaf: true, .. } => {
                Var::from_tensor(&target)?.set(&value)?;
                target
            }
            Call::Assign { target, value, .. } => {
                target.flatten_all()?.slice_set(&value.flatten_all()?, 0, 0)?;
                target
            }
            other => return Err(Error::unsupported(format!("{other:?}"))),
        })
    }

    fn values(&self, tensor: &Tensor) -> Result<Vec<f64>> {
        Ok(tensor.to_dtype(candle_core::DType::F64)?.flatten_all()?.to_vec1()?)
    }

    fn gradients(&self, root: &Tensor, leaves: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let mut gradients = root.backward()?;
        Ok(leaves.iter().map(|leaf| gradients.remove(leaf)).collect())
    }

    fn address(&self, tensor: &Tensor) -> Option<usize> {
        Some(match &*tensor.storage_and_layout().0 {
            Storage::Cpu(CpuStorage::F32(elements)) => elements.as_ptr().addr(),
            Storage::Cpu(CpuStorage::F64(elements)) => elements.as_ptr().addr(),
            Storage::Cpu(CpuStorage::F16(elements)) => elements.as_ptr().addr(),
            Storage::Cpu(CpuStorage::BF16(elements)) => elements.as_ptr().addr(),
            _ => return None,
        })
    }

    fn empty_cache(&self) -> Result<()> {
        Ok(self.gpu.iter().try_for_each(|gpu| gpu.synchronize())?)
    }

    fn spell(&self, code: Code) -> Option<String> {
        spelling::spell(code)
    }
}

fn main() -> std::process::ExitCode {
    match cfg!(feature = "cuda").then(|| candle_core::Device::new_cuda(0)).transpose() {
        Ok(gpu) => leakgate::main(Candle { gpu }),
        Err(error) => {
            eprintln!("error: cannot open the GPU: {error}; `leakgate exec` supplies one");
            3.into()
        }
    }
}
