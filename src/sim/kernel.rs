//! The project's kernels, compiled for the host. The types mirror `kernels/launch.cuh`.

use std::ffi::CStr;
use std::ops::Range;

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

impl Launch {
    /// For the output and then each input, the addresses from its first element to the end of its
    /// last. No stride may be negative.
    pub fn accesses(&self) -> [Range<u64>; 3] {
        // In the order of `Element`.
        const ELEMENT_BYTES: [u64; 7] = [4, 8, 2, 2, 8, 1, 1];
        let element_bytes = ELEMENT_BYTES.get(self.element as usize).copied().unwrap_or(0);
        let shape = &self.plan.shape[..(self.plan.rank as usize).min(RANK_MAX)];
        [0, 1, 2].map(|operand| {
            let (start, mut elements) = (self.operands[operand], 1_u64);
            for (&size, stride) in shape.iter().zip(self.plan.strides[operand]) {
                if start == 0 || size == 0 && stride != 0 {
                    return 0..0;
                }
                let reach = (size as u64).saturating_sub(1).saturating_mul(stride as u64);
                elements = elements.saturating_add(reach);
            }
            let bytes = if start == 0 { 0 } else { elements.saturating_mul(element_bytes) };
            start..start.saturating_add(bytes)
        })
    }
}

/// The entries of `kernels/leakgate.ptx`: each kernel, and then the forms tuned for hardware.
pub(crate) const ENTRIES: [(&CStr, Kernel); 7] = [
    (c"leakgate_map", Kernel::Map),
    (c"leakgate_copy", Kernel::Copy),
    (c"leakgate_reduce", Kernel::Reduce),
    (c"leakgate_matmul", Kernel::Matmul),
    (c"leakgate_random", Kernel::Random),
    (c"leakgate_reduce_wide", Kernel::Reduce),
    (c"leakgate_matmul_tiled", Kernel::Matmul),
];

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
