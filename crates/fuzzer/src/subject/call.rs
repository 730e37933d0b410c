//! What an adapter is asked to do, and to spell.

use super::Name;
use crate::program::{DType, Device};

/// One call of a library, on tensors of the type `T`.
///
/// The operands are of one dtype, on one device. Each variant says which operations of a program
/// lead to it.
#[derive(Debug)]
#[non_exhaustive]
pub enum Call<'a, T> {
    /// `zeros`. Every subject has the first three.
    Zeros(Blank<'a>),
    /// `ones`.
    Ones(Blank<'a>),
    /// `randn`: a tensor of these elements, in row-major order. Every float type holds them exactly.
    Values(Blank<'a>, &'a [f64]),
    /// `backward`: a tensor with the same elements, whose gradient will be asked for.
    Leaf(T),
    /// `detach` and `backward`: the same memory, with no history and no need of a gradient.
    Detach(T),
    /// `add`, `add_` and `backward`. These four broadcast as NumPy does.
    Add(T, T),
    /// `sub`.
    Sub(T, T),
    /// `mul` and `mul_`.
    Mul(T, T),
    /// `div`.
    Div(T, T),
    /// `add`, `add_` and `sub`.
    AddNumber(T, f64),
    /// `mul`, `mul_`, `sub` and `div`.
    MulNumber(T, f64),
    /// `div`.
    DivNumber(T, f64),
    /// `div`: one over each element.
    Recip(T),
    /// `matmul`, always on two matrices.
    Matmul(T, T),
    /// `exp` and `exp_`.
    Exp(T),
    /// `tanh`.
    Tanh(T),
    /// `relu` and `relu_`.
    Relu(T),
    /// `sum`, of all elements, with no dimension left.
    Sum(T),
    /// `mean`, likewise.
    Mean(T),
    /// `clone` and `cat`: a tensor that a change to this one does not reach.
    Copy(T),
    /// `narrow` and `split`: from a start, for a length.
    Narrow(T, Dim, usize, usize),
    /// `reshape` and `matmul`.
    Reshape(T, &'a [usize]),
    /// `transpose`: swaps two dimensions.
    Transpose(T, Dim, Dim),
    /// `cat`, of two tensors or more.
    Cat(Vec<T>, Dim),
    /// `to`, on another device.
    To(T, Device),
    /// The operations in place, with [`Promise::ViewsShareMemory`](super::Promise): writes `value`
    /// over the elements of `target`, and gives `target`. Without that promise an operation in place
    /// is the plain one, on the only handle to its first operand.
    #[non_exhaustive]
    Assign {
        /// It has no history.
        target: T,
        /// It has the same shape, and other memory.
        value: T,
        /// Whether `target` came from [`Call::Leaf`].
        is_leaf: bool,
    },
}

/// A tensor that is yet to be made.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Blank<'a> {
    /// It may be empty, or hold a zero.
    pub shape: &'a [usize],
    /// One of those that the description lists.
    pub dtype: DType,
    /// The CPU, or one of the GPUs that the description counts.
    pub device: Device,
}

/// One of a tensor's dimensions.
#[derive(Clone, Copy, Debug)]
pub struct Dim {
    index: usize,
    rank: usize,
}

impl Dim {
    /// The model has checked that `number` is in range.
    pub(super) fn new(number: i64, rank: usize) -> Self {
        Self { index: number.rem_euclid(rank as i64) as usize, rank }
    }

    /// Counted from the first, which is 0.
    pub fn index(self) -> usize {
        self.index
    }

    /// Counted from the last, which is -1. It suits an adapter that pads all shapes to one rank.
    pub fn negative(self) -> isize {
        self.index as isize - self.rank as isize
    }
}

/// A piece of a reproducer. All but the first are expressions, and may use `?`.
#[derive(Debug)]
#[non_exhaustive]
pub enum Code<'a> {
    /// The `use` lines.
    Imports,
    /// What [`apply`](super::Subject::apply) does.
    Call(Call<'a, Name>),
    /// What [`values`](super::Subject::values) gives.
    Values(&'a Name),
    /// The backward pass from this root. Its result gets the name `gradients`.
    Backward(&'a Name),
    /// The gradient of this leaf, from `gradients`, as an `Option`.
    Gradient(&'a Name),
    /// What [`address`](super::Subject::address) gives, as a `usize`.
    Address(&'a Name),
    /// What [`empty_cache`](super::Subject::empty_cache) does.
    EmptyCache,
}
