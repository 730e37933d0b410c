//! The adapter's calls as source code, for reproducers.

use leakgate::subject::{Blank, Call, Code, Name};

use crate::{RANK, padded};

pub fn spell(code: Code) -> Option<String> {
    Some(match code {
        Code::Imports => "use burn_tensor::{DType, Device, Tensor, TensorData, activation};".into(),
        Code::Call(call) => spell_call(call)?,
        Code::Values(x) => format!("{x}.to_data().iter().collect::<Vec<f64>>()"),
        Code::Backward(root) => format!("{root}.backward()"),
        Code::Gradient(leaf) => format!("{leaf}.grad_remove(&mut gradients)"),
        Code::EmptyCache => {
            "Tensor::<1>::zeros([1], &Device::flex().autodiff()).require_grad().backward()".into()
        }
        _ => return None,
    })
}

fn spell_call(call: Call<Name>) -> Option<String> {
    let new_tensor = |maker: &str, contents: String, new: Blank| {
        format!("Tensor::<{RANK}>::{maker}({contents}, (&Device::flex(), DType::{:?}))", new.dtype)
    };
    let shape = |sizes| format!("{:?}", padded(sizes));
    let method = |x: Name, call: &str| format!("{}.{call}", x.owned());
    let binary = |a: Name, name: &str, b: Name| format!("{}.{name}({})", a.owned(), b.owned());
    Some(match call {
        Call::Zeros(new) => new_tensor("zeros", shape(new.shape), new),
        Call::Ones(new) => new_tensor("ones", shape(new.shape), new),
        Call::Values(new, values) => {
            let data =
                format!("TensorData::new(Vec::<f64>::from({values:?}), {})", shape(new.shape));
            new_tensor("from_data", data, new)
        }
        Call::Leaf(x) => method(x, "autodiff().require_grad()"),
        Call::Detach(x) => method(x, "set_require_grad(false)"),
        Call::Add(a, b) => binary(a, "add", b),
        Call::Sub(a, b) => binary(a, "sub", b),
        Call::Mul(a, b) => binary(a, "mul", b),
        Call::Div(a, b) => binary(a, "div", b),
        Call::AddNumber(x, number) => method(x, &format!("add_scalar({number:?})")),
        Call::MulNumber(x, number) => method(x, &format!("mul_scalar({number:?})")),
        Call::DivNumber(x, number) => method(x, &format!("div_scalar({number:?})")),
        Call::Recip(x) => method(x, "recip()"),
        Call::Matmul(a, b) => binary(a, "matmul", b),
        Call::Exp(x) => method(x, "exp()"),
        Call::Tanh(x) => method(x, "tanh()"),
        Call::Relu(x) => format!("activation::relu({})", x.owned()),
        Call::Sum(x) => method(x, &format!("sum().unsqueeze::<{RANK}>()")),
        Call::Mean(x) => method(x, &format!("mean().unsqueeze::<{RANK}>()")),
        Call::Copy(x) => x.owned(),
        Call::Narrow(x, dim, start, length) => {
            method(x, &format!("narrow({}, {start}, {length})", dim.negative()))
        }
        Call::Reshape(x, sizes) => {
            method(x, &format!("reshape::<{RANK}, [usize; {RANK}]>({})", shape(sizes)))
        }
        Call::Transpose(x, a, b) => {
            method(x, &format!("swap_dims({}, {})", a.negative(), b.negative()))
        }
        Call::Cat(parts, dim) => {
            let parts = Vec::from_iter(parts.into_iter().map(Name::owned));
            format!("Tensor::cat(vec![{}], {})", parts.join(", "), dim.negative())
        }
        _ => return None,
    })
}
