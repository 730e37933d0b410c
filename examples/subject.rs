//! Gives ndarray the whole command: `cargo run --release --example subject -- fuzz`.

use leakgate::subject::{Call, Description, Error, Result};
use ndarray::{ArcArray, Axis, IxDyn, arr0};

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

type Tensor = ArcArray<f32, IxDyn>;

struct Ndarray;

impl leakgate::Subject for Ndarray {
    type Tensor = Tensor;

    fn describe(&self) -> Description {
        Description::new("ndarray 0.17", "add mul exp sum add_ exp_ narrow transpose")
    }

    fn apply(&self, call: Call<Tensor>) -> Result<Tensor> {
        Ok(match call {
            Call::Zeros(new) => Tensor::zeros(new.shape),
            Call::Ones(new) => Tensor::ones(new.shape),
            Call::Values(new, values) => {
                Tensor::from_shape_vec(new.shape, values.iter().map(|&x| x as f32).collect())?
            }
            Call::Add(a, b) => a + b,
            Call::Mul(a, b) => a * b,
            Call::AddNumber(x, number) => x + number as f32,
            Call::MulNumber(x, number) => x * number as f32,
            Call::Exp(x) => x.mapv_into(f32::exp),
            Call::Sum(x) => arr0(x.sum()).into_dyn().into_shared(),
            Call::Narrow(x, dim, start, length) => {
                x.slice_axis_move(Axis(dim.index()), (start..start + length).into())
            }
            Call::Transpose(mut x, a, b) => {
                x.swap_axes(a.index(), b.index());
                x
            }
            other => return Err(Error::unsupported(format!("{other:?}"))),
        })
    }

    fn values(&self, tensor: &Tensor) -> Result<Vec<f64>> {
        Ok(tensor.iter().map(|&x| x.into()).collect())
    }
}

fn main() -> std::process::ExitCode {
    leakgate::main(Ndarray)
}

#[leakgate::test]
fn generated_programs_are_clean() {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() };
    let choices = prop::collection::vec(any::<u8>(), 512).no_shrink();
    proptest!(config, |(choices in choices)| leakgate::examine(&Ndarray, &choices));
}
