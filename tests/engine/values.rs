//! Forward values, against ndarray.

use leakgate::engine::{DType, Device, Element, Engine, Result, Tensor};
use ndarray::{Array2, ArrayD, Axis, Slice, arr0};
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use crate::inputs::{self, DEVICES, for_all, input, number, stretch};

const CASES: u32 = 128;

fn same(actual: Result<Tensor>, expected: ArrayD<f64>) -> TestCaseResult {
    within(0.0, actual, expected)
}

/// For sums, whose order is free, and for functions of the C library.
fn close(actual: Result<Tensor>, expected: ArrayD<f64>) -> TestCaseResult {
    within(1e-13, actual, expected)
}

fn within(error: f64, actual: Result<Tensor>, expected: ArrayD<f64>) -> TestCaseResult {
    let actual = actual?;
    prop_assert_eq!(actual.shape(), expected.shape());
    let values = actual.to_vec::<f64>()?;
    prop_assert_eq!(values.len(), expected.len());
    let is_close = values.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= error);
    prop_assert!(is_close, "{values:?} should be {expected:?}");
    Ok(())
}

#[test]
fn arithmetic_broadcasts() {
    for_all(CASES, inputs::broadcasting_pair(), |engine, device, [left, right]| {
        let (x, y) = (left.tensor(engine, device)?, right.tensor(engine, device)?);
        let (a, b) = (&left.array(), &right.array());
        same(x.add(&y), a + b)?;
        same(x.sub(&y), a - b)?;
        same(x.mul(&y), a * b)?;
        same(x.div(&y), a / b)
    });
}

#[test]
fn arithmetic_takes_a_number_on_either_side() {
    for_all(CASES, (input(0), number()), |engine, device, (input, number)| {
        let (x, a) = (input.tensor(engine, device)?, &input.array());
        same(x.add(number), a + number)?;
        same(x.sub(number), a - number)?;
        same(x.mul(number), a * number)?;
        same(x.div(number), a / number)?;
        same(x.rsub(number), number - a)?;
        same(x.rdiv(number), number / a)
    });
}

#[test]
fn functions_and_reductions() {
    for_all(CASES, input(0), |engine, device, input| {
        let (x, a) = (input.tensor(engine, device)?, input.array());
        close(x.exp(), a.mapv(f64::exp))?;
        close(x.tanh(), a.mapv(f64::tanh))?;
        same(x.relu(), a.mapv(|a| a.max(0.0)))?;
        close(x.sum(), arr0(a.sum()).into_dyn())?;
        match a.mean() {
            Some(mean) => close(x.mean(), arr0(mean).into_dyn())?,
            None => prop_assert!(x.mean()?.to_vec::<f64>()?[0].is_nan()),
        }
        Ok(())
    });
}

#[test]
fn matmul_of_matrices_and_vectors() {
    for_all(2 * CASES, inputs::factors(), |engine, device, [left, right]| {
        let (rows, columns) = (&left.shape[..left.shape.len() - 1], &right.shape[1..]);
        let terms = right.shape[0];
        let a = Array2::from_shape_vec((rows.iter().product(), terms), left.values())?;
        let b = Array2::from_shape_vec((terms, columns.iter().product()), right.values())?;
        // ndarray's own product comes from the library that the engine uses.
        let product = Array2::from_shape_fn((a.nrows(), b.ncols()), |(row, column)| {
            (&a.row(row) * &b.column(column)).sum()
        });
        close(
            left.tensor(engine, device)?.matmul(&right.tensor(engine, device)?),
            product.into_shape_with_order([rows, columns].concat())?,
        )
    });
}

#[test]
fn views_and_copies() {
    for_all(CASES, (input(1), stretch(), 1..4_usize), |engine, device, (input, stretch, size)| {
        let (x, a) = (input.tensor(engine, device)?, input.array());
        let (dim, start, length) = stretch.within(a.shape());
        let part = a.slice_axis(Axis(dim), Slice::from(start..start + length));
        same(stretch.of(&x), part.to_owned())?;

        let mut swapped = a.clone();
        swapped.swap_axes(dim, a.ndim() - 1);
        same(x.transpose(dim as isize, -1), swapped.clone())?;
        same(x.reshape(swapped.shape()), ArrayD::from_shape_vec(swapped.shape(), input.values())?)?;
        same(x.duplicate(), a.clone())?;

        let total = a.shape()[dim];
        let pieces = x.split(size, dim as isize)?;
        prop_assert_eq!(pieces.len(), total.div_ceil(size).max(1));
        pieces.into_iter().enumerate().try_for_each(|(index, piece)| {
            let positions = index * size..total.min((index + 1) * size);
            same(Ok(piece), a.slice_axis(Axis(dim), positions.into()).to_owned())
        })
    });
}

#[test]
fn cat() {
    for_all(CASES, inputs::parts(), |engine, device, (parts, dim)| {
        let tensors = parts.iter().map(|part| part.tensor(engine, device));
        let arrays: Vec<_> = parts.iter().map(|part| part.array()).collect();
        let views: Vec<_> = arrays.iter().map(|array| array.view()).collect();
        same(
            Tensor::cat(&tensors.collect::<Result<Vec<_>>>()?, dim as isize),
            ndarray::concatenate(Axis(dim), &views)?,
        )
    });
}

#[test]
fn a_change_to_a_view_reaches_its_base_and_nothing_else() {
    let pair = inputs::shape(1)
        .prop_flat_map(|shape| [inputs::shaped(shape.clone()), inputs::shaped(shape)]);
    for_all(CASES, (pair, stretch()), |engine, device, ([base, other], stretch)| {
        let (x, y) = (base.tensor(engine, device)?, other.tensor(engine, device)?);
        let (view, operand) = (stretch.of(&x)?, stretch.of(&y)?);
        view.mul_(&operand)?;
        view.add_(0.25)?;
        view.relu_()?;
        view.add_(&operand)?;
        view.mul_(-0.5)?;
        view.exp_()?;

        let (mut a, b) = (base.array(), other.array());
        let (dim, start, length) = stretch.within(a.shape());
        let positions = Slice::from(start..start + length);
        a.slice_axis_mut(Axis(dim), positions)
            .zip_mut_with(&b.slice_axis(Axis(dim), positions), |a, b| {
                *a = (((*a * b + 0.25).max(0.0) + b) * -0.5).exp()
            });
        close(Ok(x), a)?;
        same(Ok(y), b)
    });
}

#[test]
fn an_operand_that_overlaps_the_change_is_read_first() -> Result<()> {
    let engine = Engine::new();
    for device in DEVICES {
        let x = engine.tensor(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2], device)?;
        x.add_(&x.transpose(0, 1)?)?;
        assert_eq!(x.to_vec::<f32>()?, [2.0, 5.0, 5.0, 8.0], "on {device}");
    }
    assert_eq!(engine.device_fault(), None);
    Ok(())
}

#[test]
fn every_route_between_devices_keeps_the_values() {
    let route = prop::collection::vec((inputs::device(), any::<bool>()), 1..=4);
    for_all(CASES, (input(0), route), |engine, device, (input, route)| {
        let mut x = input.tensor(engine, device)?;
        for (device, non_blocking) in route {
            // SAFETY: no source is changed, and a pinned result is waited for below.
            x = if non_blocking { unsafe { x.to_non_blocking(device) }? } else { x.to(device)? };
            prop_assert_eq!(x.device(), device);
            if non_blocking && device == Device::Pinned {
                engine.synchronize()?;
            }
        }
        same(Ok(x), input.array())
    });
}

#[test]
fn f32_has_its_own_arithmetic() -> Result<()> {
    let engine = Engine::new();
    let values: Vec<f32> = inputs::numbers(0, 6).iter().map(|&value| value as f32).collect();
    let expected: Vec<f32> = values.iter().map(|x| (x * x + 0.1) / x).collect();
    for device in DEVICES {
        let x = engine.tensor(&values, &[2, 3], device)?;
        assert_eq!(x.mul(&x)?.add(0.1)?.div(&x)?.to_vec::<f32>()?, expected);
        let m = engine.tensor(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3], device)?;
        assert_eq!(m.matmul(&m.transpose(0, 1)?)?.to_vec::<f32>()?, [14.0, 32.0, 32.0, 77.0]);
        assert_eq!(m.mean()?.to_vec::<f32>()?, [3.5]);
    }
    assert_eq!(engine.device_fault(), None);
    Ok(())
}

#[test]
fn every_type_is_filled_and_copied() -> Result<()> {
    fn check<T: Element + PartialEq + std::fmt::Debug>(zero: T, one: T) -> Result<()> {
        let engine = Engine::new();
        for device in DEVICES {
            let options: (Device, DType) = (device, T::DTYPE);
            let rows = [engine.zeros(&[1, 2], options)?, engine.ones(&[1, 2], options)?];
            let columns = Tensor::cat(&rows, 0)?.transpose(0, 1)?;
            assert_eq!(columns.to_vec::<T>()?, [zero, one, zero, one], "on {device}");
        }
        assert_eq!(engine.device_fault(), None);
        Ok(())
    }
    check(0.0_f32, 1.0)?;
    check(0.0_f64, 1.0)?;
    check(half::f16::ZERO, half::f16::ONE)?;
    check(half::bf16::ZERO, half::bf16::ONE)?;
    check(0_i64, 1)?;
    check(0_u8, 1)?;
    check(false, true)
}
