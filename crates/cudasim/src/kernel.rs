//! The project's kernels, compiled for the host. The types mirror `kernels/launch.cuh`.

use std::ffi::CStr;
use std::ops::Range;

/// The same kernels for a GPU, ending in a zero byte.
pub const PTX: &str = concat!(include_str!("../kernels/leakgate.ptx"), "\0");
pub const RANK_MAX: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Map,
    Copy,
    Reduce,
    Matmul,
    Random,
}

/// What [`Kernel::Map`] computes from `a` and `b`.
#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Function {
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
pub struct Plan {
    pub rank: i64,
    pub shape: [i64; RANK_MAX],
    pub strides: [[i64; RANK_MAX]; 3],
}

/// The one argument of every kernel.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Launch {
    /// The output, then the inputs. Zero for one that is absent.
    pub operands: [u64; 3],
    pub number: f64,
    pub seed: u64,
    pub function: Function,
    pub element: u32,
    pub plan: Plan,
}

impl Launch {
    /// Whether `kernel` touches no more than [`Self::accesses`] says.
    pub fn suits(&self, kernel: Kernel) -> bool {
        let Plan { rank, shape, strides } = &self.plan;
        let numbers = shape.iter().chain(strides.as_flattened());
        if !(0..=RANK_MAX as i64).contains(rank) || numbers.into_iter().any(|&number| number < 0) {
            return false;
        }
        let (shape, [output, first, second]) = (&shape[..*rank as usize], self.operands);
        let is_empty = shape.contains(&0);
        // These two kernels write row by row, whatever the strides say.
        let is_dense = |rank: usize| {
            let mut steps = shape[..rank].iter().zip(strides[0]).rev();
            let next = |step: i64, (&size, stride): (&i64, i64)| {
                (size == 1 || stride == step).then(|| step.saturating_mul(size))
            };
            shape[..rank].contains(&0) || steps.try_fold(1, next).is_some()
        };
        match kernel {
            Kernel::Copy => is_empty || output != 0,
            Kernel::Random => is_empty || output != 0 && is_dense(shape.len()),
            Kernel::Map | Kernel::Reduce => is_empty || output != 0 && first != 0,
            Kernel::Matmul => {
                *rank == 3 && is_dense(2) && output != 0 && (is_empty || first != 0 && second != 0)
            }
        }
    }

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
pub const ENTRIES: [(&CStr, Kernel); 7] = [
    (c"leakgate_map", Kernel::Map),
    (c"leakgate_copy", Kernel::Copy),
    (c"leakgate_reduce", Kernel::Reduce),
    (c"leakgate_matmul", Kernel::Matmul),
    (c"leakgate_random", Kernel::Random),
    (c"leakgate_reduce_wide", Kernel::Reduce),
    (c"leakgate_matmul_tiled", Kernel::Matmul),
];

unsafe extern "C" {
    fn leakgate_map_at(launch: &Launch);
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
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Map => leakgate_map_at(launch),
                Self::Copy => leakgate_copy(*launch),
                Self::Reduce => leakgate_reduce(*launch),
                Self::Matmul => leakgate_matmul(*launch),
                Self::Random => leakgate_random(*launch),
            }
        }
    }
}
