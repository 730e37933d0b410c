//! leakgate's command, on burn with its `flex` back end.

mod spelling;

use burn_tensor::{Device, TensorData, activation};
use leakgate::subject::{Blank, Call, Code, DType, Description, Error, Result};

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

const OPERATIONS: &str = "add sub mul div matmul exp tanh relu sum mean add_ mul_ exp_ relu_ \
    narrow reshape transpose split cat clone detach backward";

/// burn's ranks are types, so every shape is padded to this one with leading ones.
const RANK: usize = 3;

type Tensor = burn_tensor::Tensor<RANK>;

struct Burn;

fn padded(shape: &[usize]) -> [usize; RANK] {
    let mut sizes = [1; RANK];
    sizes[RANK - shape.len()..].copy_from_slice(shape);
    sizes
}

fn dtype(blank: Blank) -> burn_tensor::DType {
    match blank.dtype {
        DType::F64 => burn_tensor::DType::F64,
        DType::F16 => burn_tensor::DType::F16,
        DType::BF16 => burn_tensor::DType::BF16,
        _ => burn_tensor::DType::F32,
    }
}

impl leakgate::Subject for Burn {
    type Tensor = Tensor;

    fn describe(&self) -> Description {
        Description::new("burn 0.22.1", OPERATIONS)
            .dtypes(&[DType::F32, DType::F64, DType::F16, DType::BF16])
            .max_rank(RANK)
    }

    fn apply(&self, call: Call<Tensor>) -> Result<Tensor> {
        let device = &Device::flex();
        Ok(match call {
            Call::Zeros(new) => Tensor::zeros(padded(new.shape), (device, dtype(new))),
            Call::Ones(new) => Tensor::ones(padded(new.shape), (device, dtype(new))),
            Call::Values(new, values) => {
                let data = TensorData::new(values.to_vec(), padded(new.shape));
                Tensor::from_data(data, (device, dtype(new)))
            }
            Call::Leaf(x) => x.autodiff().require_grad(),
            // `detach` would leave a leaf a leaf.
            Call::Detach(x) => x.set_require_grad(false),
            Call::Add(a, b) => a.add(b),
            Call::Sub(a, b) => a.sub(b),
            Call::Mul(a, b) => a.mul(b),
            Call::Div(a, b) => a.div(b),
            Call::AddNumber(x, number) => x.add_scalar(number),
            Call::MulNumber(x, number) => x.mul_scalar(number),
            Call::DivNumber(x, number) => x.div_scalar(number),
            Call::Recip(x) => x.recip(),
            Call::Matmul(a, b) => a.matmul(b),
            Call::Exp(x) => x.exp(),
            Call::Tanh(x) => x.tanh(),
            Call::Relu(x) => activation::relu(x),
            Call::Sum(x) => x.sum().unsqueeze(),
            Call::Mean(x) => x.mean().unsqueeze(),
            // Its tensors are values, which copy themselves when they change.
            Call::Copy(x) => x,
            Call::Narrow(_, _, _, 0) => {
                return Err(Error::unsupported("burn narrows only to a length above zero"));
            }
            Call::Narrow(x, dim, start, length) => x.narrow(dim.negative(), start, length),
            Call::Reshape(_, shape) if shape.contains(&0) => {
                return Err(Error::unsupported(
                    "to burn's `reshape`, a size of 0 means the old size",
                ));
            }
            Call::Reshape(x, shape) => x.reshape(padded(shape)),
            Call::Transpose(x, a, b) => x.swap_dims(a.negative(), b.negative()),
            Call::Cat(parts, dim) => Tensor::cat(parts, dim.negative()),
            other => return Err(Error::unsupported(format!("{other:?}"))),
        })
    }

    fn values(&self, tensor: &Tensor) -> Result<Vec<f64>> {
        Ok(tensor.to_data().iter().collect())
    }

    fn gradients(&self, root: &Tensor, leaves: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        if root.is_require_grad() {
            return Err(Error::unsupported("burn's `backward` uses up its root, even a leaf"));
        }
        let mut gradients = root.backward();
        Ok(leaves.iter().map(|leaf| leaf.grad_remove(&mut gradients)).collect())
    }

    /// burn collects dead graphs at the end of any backward pass, and has no other call for that.
    fn empty_cache(&self) -> Result<()> {
        Tensor::zeros([1; RANK], &Device::flex().autodiff()).require_grad().backward();
        Ok(())
    }

    fn spell(&self, code: Code) -> Option<String> {
        spelling::spell(code)
    }
}

fn main() -> std::process::ExitCode {
    leakgate::main(Burn)
}
