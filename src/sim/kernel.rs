//! The project's kernels, compiled for the host. The types mirror `kernels/launch.cuh`.

pub(crate) const RANK_MAX: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kernel {
    Map,
    Copy,
    Reduce,
    Matmul,
    Random,
}

/// What [`Kernel::Map`] computes from `a` and `b`.
#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Function {
    #[default]
    Add,
    Sub,
    Mul,
    Div,
    /// `b - a`
    SubFrom,
    /// `b / a`
    DivInto,
    Exp,
    Tanh,
    Relu,
    /// `a` where `b` is positive, and zero elsewhere.
    Gate,
}

/// An index space, and the step in elements that each operand takes along each dimension.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Plan {
    pub rank: i64,
    pub shape: [i64; RANK_MAX],
    pub strides: [[i64; RANK_MAX]; 3],
}

/// The one argument of every kernel.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Launch {
    /// The output, then the inputs. Zero for one that is absent.
    pub operands: [u64; 3],
    pub number: f64,
    pub seed: u64,
    pub function: Function,
    pub element: u32,
    pub plan: Plan,
}

unsafe extern "C" {
    fn leakgate_map(launch: Launch);
    fn leakgate_copy(launch: Launch);
    fn leakgate_reduce(launch: Launch);
    fn leakgate_matmul(launch: Launch);
    fn leakgate_random(launch: Launch);
}

impl Kernel {
    /// # Safety
    /// Every element that the plan reaches from an operand is live, and no other thread uses the
    /// output meanwhile.
    pub unsafe fn run_on_host(self, launch: &Launch) {
        let kernel = match self {
            Self::Map => leakgate_map,
            Self::Copy => leakgate_copy,
            Self::Reduce => leakgate_reduce,
            Self::Matmul => leakgate_matmul,
            Self::Random => leakgate_random,
        };
        // SAFETY: the caller's promise.
        unsafe { kernel(*launch) }
    }
}
