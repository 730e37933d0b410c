//! The right values of small tensors, each with a bound on what rounding may have done to it.
//!
//! The bound is carried through every operation, so it is as wide as a cancellation or a narrow
//! dtype needs, and no wider. There is no tolerance to pick.

use std::sync::Arc;

use crate::program::DType;

#[derive(Clone, Copy, Debug)]
pub struct Approx {
    pub value: f64,
    pub error: f64,
}

/// In row-major order. `None` where the model does not compute them.
pub(super) type Values = Option<Arc<[Approx]>>;

impl Approx {
    /// It may have overflowed, or be no number.
    pub const UNKNOWN: Self = Self { value: 0.0, error: f64::INFINITY };

    pub fn exactly(value: f64) -> Self {
        if value.is_finite() { Self { value, error: 0.0 } } else { Self::UNKNOWN }
    }

    pub fn admits(self, value: f64) -> bool {
        self.error == f64::INFINITY || (value - self.value).abs() <= self.error
    }

    /// Wide enough for `other` too, which is the same number by another formula.
    pub fn or(self, other: Self) -> Self {
        Self { error: self.error.max(other.error + (other.value - self.value).abs()), ..self }
    }

    /// No longer exact.
    pub fn widened(self) -> Self {
        Self { error: self.error.max(f64::MIN_POSITIVE), ..self }
    }

    fn reach(self) -> f64 {
        self.value.abs() + self.error
    }
}

/// Arithmetic in one dtype.
#[derive(Clone, Copy)]
pub(super) struct Precision {
    /// Four units in the last place, which covers a library's `exp` and `tanh`.
    relative: f64,
    smallest_normal: f64,
    /// With room for the partial sums of a reduction.
    largest: f64,
}

impl Precision {
    pub fn of(dtype: DType) -> Self {
        let (epsilon, smallest_normal, largest) = match dtype {
            DType::F16 => (1.0 / 1024.0, 6.2e-5, 6e4),
            DType::BF16 => (1.0 / 128.0, 1.2e-38, 1e35),
            DType::F32 => (f32::EPSILON.into(), 1.2e-38, 1e35),
            _ => (f64::EPSILON, f64::MIN_POSITIVE, 1e305),
        };
        Self { relative: 4.0 * epsilon, smallest_normal, largest }
    }

    fn round(self, value: f64, error: f64) -> Approx {
        let error = error + self.relative * (value.abs() + error) + self.smallest_normal;
        if value.abs() + error < self.largest { Approx { value, error } } else { Approx::UNKNOWN }
    }

    /// A number from a program, which the subject may first convert.
    pub fn number(self, value: f64) -> Approx {
        self.round(value, 0.0)
    }

    pub fn mul(self, a: Approx, b: Approx) -> Approx {
        self.round(a.value * b.value, a.error * b.reach() + a.value.abs() * b.error)
    }

    pub fn div(self, a: Approx, b: Approx) -> Approx {
        let (value, least) = (a.value / b.value, b.value.abs() - b.error);
        if least > 0.0 {
            self.round(value, (a.error + value.abs() * b.error) / least)
        } else {
            Approx::UNKNOWN
        }
    }

    /// Directly, or through the reciprocal.
    pub fn div_either_way(self, a: Approx, b: Approx) -> Approx {
        self.div(a, b).or(self.mul(a, self.div(Approx::exactly(1.0), b)))
    }

    pub fn exp(self, a: Approx) -> Approx {
        self.round(a.value.exp(), (a.value + a.error).exp() - a.value.exp())
    }

    pub fn tanh(self, a: Approx) -> Approx {
        self.round(a.value.tanh(), a.error)
    }

    /// `a` where `sign` is positive, and zero elsewhere.
    pub fn gate(self, a: Approx, sign: Approx) -> Approx {
        if sign.value > sign.error {
            a
        } else if sign.value <= -sign.error && a.error.is_finite() {
            Approx::exactly(0.0)
        } else {
            Approx { value: 0.0, error: a.reach() }
        }
    }
}

/// A sum whose bound holds for any order of its terms.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum {
    value: f64,
    error: f64,
    reach: f64,
    terms: u32,
}

impl Sum {
    fn add(&mut self, term: Approx) {
        self.value += term.value;
        self.error += term.error;
        self.reach += term.reach();
        self.terms += u32::from(term.reach() > 0.0);
    }

    pub fn total(self, precision: Precision) -> Approx {
        if self.terms <= 1 {
            Approx { value: self.value, error: self.error }
        } else if self.reach < precision.largest {
            precision.round(
                self.value,
                self.error + f64::from(self.terms) * precision.relative * self.reach,
            )
        } else {
            Approx::UNKNOWN
        }
    }
}

/// A linear function of one tensor.
#[derive(Clone)]
pub(super) enum Map {
    Same,
    Scale(f64),
    /// Each element comes from this place of the input.
    Gather(Arc<[usize]>),
    /// Each element of the input is added to this place.
    Scatter(Arc<[usize]>),
    /// The input, with zeros at these places.
    Erase(Arc<[usize]>),
    Unknown,
}

impl Map {
    /// The function that takes a gradient back.
    pub fn transposed(&self) -> Self {
        match self {
            Self::Gather(places) => Self::Scatter(places.clone()),
            Self::Scatter(places) => Self::Gather(places.clone()),
            other => other.clone(),
        }
    }

    /// Adds this function of `input` to `sums`. `None` if it is not known.
    pub fn add_to(&self, sums: &mut [Sum], input: &[Approx], precision: Precision) -> Option<()> {
        let pairs = sums.iter_mut().zip(input);
        match self {
            Self::Same => pairs.for_each(|(sum, &term)| sum.add(term)),
            Self::Scale(factor) => {
                pairs.for_each(|(sum, &term)| {
                    sum.add(precision.mul(term, precision.number(*factor)))
                });
            }
            Self::Gather(places) => {
                sums.iter_mut().zip(&**places).for_each(|(sum, &place)| sum.add(input[place]));
            }
            Self::Scatter(places) => {
                input.iter().zip(&**places).for_each(|(&term, &place)| sums[place].add(term));
            }
            Self::Erase(places) => {
                let kept = pairs.enumerate().filter(|(place, _)| !places.contains(place));
                kept.for_each(|(_, (sum, &term))| sum.add(term));
            }
            Self::Unknown => return None,
        }
        Some(())
    }
}
