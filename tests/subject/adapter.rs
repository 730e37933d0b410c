use leakgate::subject::{Call, Code, DType, Description, Error, Promise, Result};

use crate::toy::{Tensor, has_fault};

pub struct Toy;

fn check_alike(a: &Tensor, b: &Tensor) -> Result<()> {
    let fits = |(a, b): (&usize, &usize)| a == b || *a == 1 || *b == 1;
    match a.shape() != b.shape() && a.shape().iter().rev().zip(b.shape().iter().rev()).all(fits) {
        true => Err(Error::unsupported("it does not broadcast")),
        false => Ok(()),
    }
}

impl leakgate::Subject for Toy {
    type Tensor = Tensor;

    fn describe(&self) -> Description {
        let operations = if has_fault("typo") { "add mull" } else { "add mul exp detach backward" };
        let claims = [
            ("claims-lean", Promise::SavesOnlyWhatIsNeeded),
            ("claims-calm", Promise::NeverPanics),
        ];
        let claims =
            claims.into_iter().filter(|(name, _)| has_fault(name)).map(|(_, promise)| promise);
        let promises = Vec::from_iter(claims.chain([Promise::RetainsGraph]));
        Description::new("toy 1.0", operations)
            .dtypes(&[DType::F32, DType::F64])
            .promises(&promises)
    }

    fn apply(&self, call: Call<Tensor>) -> Result<Tensor> {
        Ok(match call {
            Call::Zeros(new) => Tensor::new(new.shape, &[0.0]),
            Call::Ones(new) => Tensor::new(new.shape, &[1.0]),
            Call::Values(..) if has_fault("hollow") => Tensor::new(&[], &[0.0]),
            Call::Values(new, values) => Tensor::new(new.shape, values),
            Call::Leaf(x) => x.copy(true),
            Call::Detach(x) => x.copy(false),
            Call::Add(a, b) => check_alike(&a, &b).map(|()| a.plus(&b))?,
            Call::Mul(a, b) => check_alike(&a, &b).map(|()| a.times(&b))?,
            Call::AddNumber(x, number) => x.plus(&x.filled(number)),
            Call::MulNumber(x, number) => x.times(&x.filled(number)),
            Call::Exp(_) if has_fault("lazy") => return Err(Error::unsupported("later")),
            Call::Exp(x) if has_fault("forgets") => Box::leak(Box::new(x)).exp(),
            Call::Exp(x) => x.exp(),
            _ => unreachable!(),
        })
    }

    fn values(&self, tensor: &Tensor) -> Result<Vec<f64>> {
        Ok(tensor.values().into())
    }

    fn gradients(&self, root: &Tensor, leaves: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let gradients = root.backward();
        Ok(leaves.iter().map(|leaf| leaf.gradient(&gradients)).collect())
    }

    fn address(&self, tensor: &Tensor) -> Option<usize> {
        Some(tensor.values().as_ptr().addr() + usize::from(has_fault("askew")))
    }

    fn spell(&self, code: Code) -> Option<String> {
        let toy = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/subject/toy.rs");
        Some(match code {
            Code::Imports => format!("mod toy {{ include!({toy:?}); }}\nuse toy::Tensor;"),
            Code::Call(Call::Zeros(new)) => format!("Tensor::new(&{:?}, &[0.0])", new.shape),
            Code::Call(Call::Ones(new)) => format!("Tensor::new(&{:?}, &[1.0])", new.shape),
            Code::Call(Call::Values(new, all)) => {
                format!("Tensor::new(&{:?}, &{all:?})", new.shape)
            }
            Code::Call(Call::Leaf(x)) => format!("{x}.copy(true)"),
            Code::Call(Call::Detach(x)) => format!("{x}.copy(false)"),
            Code::Call(Call::Add(a, b)) => format!("{a}.plus(&{b})"),
            Code::Call(Call::Mul(a, b)) => format!("{a}.times(&{b})"),
            Code::Call(Call::AddNumber(x, number)) => format!("{x}.plus(&{x}.filled({number:?}))"),
            Code::Call(Call::MulNumber(x, number)) => format!("{x}.times(&{x}.filled({number:?}))"),
            Code::Call(Call::Exp(x)) => format!("{x}.exp()"),
            Code::Values(x) => format!("{x}.values()"),
            Code::Backward(root) => format!("{root}.backward()"),
            Code::Gradient(leaf) => format!("{leaf}.gradient(&gradients)"),
            Code::Address(x) => format!("{x}.values().as_ptr().addr()"),
            _ => return None,
        })
    }
}
