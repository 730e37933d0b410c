//! Generated tensors, and the seeded runner of the properties that take them.

use leakgate::engine::{Device, Engine, Result, Tensor};
use ndarray::ArrayD;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestCaseResult, TestRunner};

pub const DEVICES: [Device; 4] = [Device::Cpu, Device::Pinned, Device::Cuda(0), Device::Cuda(1)];

/// Holds `property` to `cases` generated values on the CPU, and to as many on a simulated device.
pub fn for_all<S: Strategy>(
    cases: u32,
    strategy: S,
    property: impl Fn(&Engine, Device, S::Value) -> TestCaseResult,
) {
    for (seed, device) in [(1, Device::Cpu), (2, Device::Cuda(0))] {
        let mut runner = TestRunner::new(ProptestConfig {
            cases,
            // A property that rejects most of its cases shows little.
            max_global_rejects: cases,
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            ..ProptestConfig::default()
        });
        let outcome = runner.run(&strategy, |value| {
            let engine = Engine::new();
            let outcome = property(&engine, device, value);
            prop_assert_eq!(engine.device_fault(), None);
            outcome
        });
        if let Err(failure) = outcome {
            panic!("on {device}: {failure}");
        }
    }
}

/// A tensor of `f64`, and how it lies in memory.
#[derive(Clone, Debug)]
pub struct Input {
    pub shape: Vec<usize>,
    pub wants_gradient: bool,
    seed: u64,
    /// With an offset, and gaps between its rows.
    padded: bool,
    transposed: bool,
}

impl Input {
    pub fn values(&self) -> Vec<f64> {
        numbers(self.seed, self.shape.iter().product())
    }

    pub fn array(&self) -> ArrayD<f64> {
        ArrayD::from_shape_vec(self.shape.clone(), self.values()).unwrap()
    }

    pub fn tensor(&self, engine: &Engine, device: Device) -> Result<Tensor> {
        self.holding(&self.values(), engine, device)
    }

    /// The layout is made by ndarray, so that a fault in the engine's views cannot cancel itself.
    pub fn holding(&self, values: &[f64], engine: &Engine, device: Device) -> Result<Tensor> {
        let mut array = ArrayD::from_shape_vec(self.shape.clone(), values.to_vec()).unwrap();
        let transposed = self.transposed && array.ndim() > 1;
        if transposed {
            array.swap_axes(0, array.ndim() - 1);
        }
        let margin = usize::from(self.padded);
        let outer: Vec<_> = array.shape().iter().map(|size| size + 2 * margin).collect();
        // A read outside the tensor spoils the result.
        let mut memory = ArrayD::from_elem(outer.clone(), f64::NAN);
        memory.slice_each_axis_mut(|axis| (margin..axis.len - margin).into()).assign(&array);
        let mut tensor = engine.tensor(memory.as_slice().unwrap(), &outer, device)?;
        for (dim, &size) in array.shape().iter().enumerate() {
            tensor = tensor.narrow(dim as isize, margin, size)?;
        }
        Ok(if transposed { tensor.transpose(0, -1)? } else { tensor }.detach())
    }
}

/// Of either sign, and well away from zero, where `div` has its pole and `relu` its kink.
pub fn numbers(seed: u64, count: usize) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| (0.5 + random.f64()) * if random.bool() { 1.0 } else { -1.0 }).collect()
}

pub fn number() -> impl Strategy<Value = f64> {
    any::<u64>().prop_map(|seed| numbers(seed, 1)[0])
}

pub fn size() -> impl Strategy<Value = usize> {
    prop_oneof![1 => Just(0), 15 => 1..=3_usize]
}

pub fn shape(rank_min: usize) -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(size(), rank_min..=3)
}

pub fn shaped(shape: Vec<usize>) -> impl Strategy<Value = Input> {
    (prop::bool::weighted(0.8), any::<(u64, bool, bool)>()).prop_map(
        move |(wants_gradient, (seed, padded, transposed))| Input {
            shape: shape.clone(),
            wants_gradient,
            seed,
            padded,
            transposed,
        },
    )
}

pub fn input(rank_min: usize) -> impl Strategy<Value = Input> {
    shape(rank_min).prop_flat_map(shaped)
}

/// An input that broadcasts to `shape`.
pub fn broadcasting_to(shape: Vec<usize>) -> impl Strategy<Value = Input> {
    let repeats = prop::collection::vec(prop::bool::weighted(0.25), shape.len());
    (prop_oneof![Just(0), 0..=shape.len()], repeats).prop_flat_map(move |(missing, repeats)| {
        let sizes =
            shape.iter().zip(repeats).map(|(&size, repeats)| if repeats { 1 } else { size });
        shaped(sizes.skip(missing).collect())
    })
}

pub fn broadcasting_pair() -> impl Strategy<Value = [Input; 2]> {
    shape(0).prop_flat_map(|shape| [broadcasting_to(shape.clone()), broadcasting_to(shape)])
}

/// Two matrices or vectors that can be multiplied.
pub fn factors() -> impl Strategy<Value = [Input; 2]> {
    let outer = || prop::option::weighted(0.7, size());
    (outer(), size(), outer()).prop_flat_map(|(rows, terms, columns)| {
        [[rows, Some(terms)], [Some(terms), columns]]
            .map(|sizes| shaped(sizes.into_iter().flatten().collect()))
    })
}

/// Inputs that can be joined along the dimension that comes with them.
pub fn parts() -> impl Strategy<Value = (Vec<Input>, usize)> {
    (shape(1), 0..6_usize, prop::collection::vec(size(), 1..=4)).prop_flat_map(
        |(mut shape, dim, sizes)| {
            let dim = dim % shape.len();
            let part = |size| {
                shape[dim] = size;
                shaped(shape.clone())
            };
            (sizes.into_iter().map(part).collect::<Vec<_>>(), Just(dim))
        },
    )
}

/// Choices that name a stretch of one dimension of any tensor.
#[derive(Clone, Copy, Debug)]
pub struct Stretch([usize; 3]);

impl Stretch {
    /// The dimension, the start and the length. It is empty only now and then.
    pub fn within(self, shape: &[usize]) -> (usize, usize, usize) {
        let [dim, start, length] = self.0;
        let size = shape[dim % shape.len()];
        if size == 0 || length == 11 {
            return (dim % shape.len(), start % (size + 1), 0);
        }
        (dim % shape.len(), start % size, 1 + length % (size - start % size))
    }

    pub fn of(self, tensor: &Tensor) -> Result<Tensor> {
        let (dim, start, length) = self.within(tensor.shape());
        tensor.narrow(dim as isize, start, length)
    }
}

pub fn stretch() -> impl Strategy<Value = Stretch> {
    [0..12_usize, 0..12, 0..12].prop_map(Stretch)
}

pub fn device() -> impl Strategy<Value = Device> {
    prop::sample::select(&DEVICES[..])
}
