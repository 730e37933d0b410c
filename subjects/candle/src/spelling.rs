//! The adapter's calls as source code, for reproducers.

use leakgate::subject::{Blank, Call, Code, Device, Name};

const IMPORTS: &str = "use candle_core::{CpuStorage, DType, Device, Storage, Tensor, Var};\n";
const GPU: &str = "use std::sync::LazyLock;\n
static GPU: LazyLock<Device> = LazyLock::new(|| Device::new_cuda(0).unwrap());";

pub fn spell(code: Code) -> Option<String> {
    Some(match code {
        Code::Imports => [IMPORTS, if cfg!(feature = "cuda") { GPU } else { "" }].concat(),
        Code::Call(call) => spell_call(call)?,
        Code::Values(x) => format!("{x}.to_dtype(DType::F64)?.flatten_all()?.to_vec1::<f64>()?"),
        Code::Backward(root) => format!("{root}.backward()?"),
        Code::Gradient(leaf) => format!("gradients.remove(&{leaf})"),
        Code::Address(x) => {
            let arm =
                |dtype| format!("    Storage::Cpu(CpuStorage::{dtype}(v)) => v.as_ptr().addr(),\n");
            let arms = ["F32", "F64", "F16", "BF16"].map(arm).concat();
            format!("match &*{x}.storage_and_layout().0 {{\n{arms}    _ => unreachable!(),\n}}")
        }
        _ => return None,
    })
}

fn shape(sizes: &[usize]) -> String {
    if sizes.is_empty() { "()".into() } else { format!("&{sizes:?}") }
}

fn spell_call(call: Call<Name>) -> Option<String> {
    let device = |device| match device {
        Device::Cpu => "&Device::Cpu",
        _ => "&GPU",
    };
    let blank = |new: Blank| {
        format!("{}, DType::{:?}, {}", shape(new.shape), new.dtype, device(new.device))
    };
    Some(match call {
        Call::Zeros(new) => format!("Tensor::zeros({})?", blank(new)),
        Call::Ones(new) => format!("Tensor::ones({})?", blank(new)),
        Call::Values(new, values) => format!(
            "Tensor::from_slice::<_, f64>(&{values:?}, {}, {})?.to_dtype(DType::{:?})?",
            shape(new.shape),
            device(new.device),
            new.dtype,
        ),
        Call::Leaf(x) => format!("Var::from_tensor(&{x})?.into_inner()"),
        Call::Detach(x) => format!("{x}.detach()"),
        Call::Add(a, b) => format!("{a}.broadcast_add(&{b})?"),
        Call::Sub(a, b) => format!("{a}.broadcast_sub(&{b})?"),
        Call::Mul(a, b) => format!("{a}.broadcast_mul(&{b})?"),
        Call::Div(a, b) => format!("{a}.broadcast_div(&{b})?"),
        Call::AddNumber(x, number) => format!("(&{x} + {number:?})?"),
        Call::MulNumber(x, number) => format!("(&{x} * {number:?})?"),
        Call::DivNumber(x, number) => format!("(&{x} / {number:?})?"),
        Call::Recip(x) => format!("{x}.recip()?"),
        Call::Matmul(a, b) if cfg!(feature = "cuda") => {
            format!("{a}.contiguous()?.matmul(&{b}.contiguous()?)?")
        }
        Call::Matmul(a, b) => format!("{a}.matmul(&{b})?"),
        Call::Exp(x) => format!("{x}.exp()?"),
        Call::Tanh(x) => format!("{x}.tanh()?"),
        Call::Relu(x) => format!("{x}.relu()?"),
        Call::Sum(x) => format!("{x}.sum_all()?"),
        Call::Mean(x) => format!("{x}.mean_all()?"),
        Call::Copy(x) => format!("{x}.copy()?"),
        Call::Narrow(x, dim, start, length) => {
            format!("{x}.narrow({}, {start}, {length})?", dim.index())
        }
        Call::Reshape(x, sizes) => format!("{x}.reshape({})?", shape(sizes)),
        Call::Transpose(x, a, b) => format!("{x}.transpose({}, {})?", a.index(), b.index()),
        Call::Cat(parts, dim) => {
            let parts = Vec::from_iter(parts.iter().map(|part| format!("&{part}")));
            format!("Tensor::cat(&[{}], {})?", parts.join(", "), dim.index())
        }
        Call::To(x, place) => format!("{x}.to_device({})?", device(place)),
        Call::Assign { target, value, is_leaf, .. } => {
            let write = match is_leaf {
                true => format!("Var::from_tensor(&{target})?.set(&{value})?"),
                false => {
                    format!("{target}.flatten_all()?.slice_set(&{value}.flatten_all()?, 0, 0)?")
                }
            };
            format!("{{ if {target}.elem_count() > 0 {{ {write}; }} {} }}", target.clone().owned())
        }
        _ => return None,
    })
}
