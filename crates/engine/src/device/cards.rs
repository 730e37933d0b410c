//! The GPUs of this machine, each with its context and our kernels loaded.

use std::sync::OnceLock;

use cudarc::driver::{result, sys};
use leakgate_cudasim::DriverError;
use leakgate_cudasim::kernel::{ENTRIES, Kernel, PTX, Plan};
use leakgate_probe::private::untracked;

const DRIVER_NAMES: [&str; 3] = ["libcuda.so", "libcuda.so.1", "nvcuda.dll"];
/// Each context takes a good part of a second to start, and the simulator has no more either.
const CARDS_MAX: usize = 2;
/// The tuned kernels need exactly this many.
const BLOCK_THREADS: u32 = 256;
/// Every kernel strides over its work, so more blocks than fill a GPU gain nothing.
const BLOCKS_MAX: i64 = 8192;
const MATMUL_TILE: i64 = 64;

/// Why `--driver cuda` cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[doc(hidden)]
pub enum NoCuda {
    #[error(
        "no CUDA driver was found (libcuda.so); install NVIDIA's driver, or leave out \
         `--driver cuda`, or put `leakgate exec --` in front to use the simulated one"
    )]
    Library,
    #[error(
        "the CUDA driver has no GPU to offer ({0}); see `nvidia-smi`, or leave out `--driver cuda`"
    )]
    Gpu(String),
    #[error(
        "the GPU did not take our kernels ({0}); they need sm_80 and a driver for CUDA 11 or later"
    )]
    Kernels(String),
}

#[derive(Debug)]
pub struct Card {
    context: sys::CUcontext,
    /// In the order of [`ENTRIES`].
    functions: Vec<sys::CUfunction>,
}

// SAFETY: any thread may use the driver's handles.
unsafe impl Send for Card {}
// SAFETY: the same.
unsafe impl Sync for Card {}

pub(super) fn checked<T>(result: Result<T, result::DriverError>) -> Result<T, DriverError> {
    result.map_err(|error| DriverError(error.0 as u32))
}

fn no_gpu(error: result::DriverError) -> NoCuda {
    NoCuda::Gpu(format!("{:?}", error.0))
}

/// Started on first use, and kept for the life of the process.
pub fn cards() -> Result<&'static [Card], NoCuda> {
    static CARDS: OnceLock<Result<Vec<Card>, NoCuda>> = OnceLock::new();
    let open_all = || {
        // cudarc panics with no driver, and its own test for one is gone when another crate links it.
        // SAFETY: loading the driver runs only its own start-up.
        if !DRIVER_NAMES.iter().any(|&name| unsafe { libloading::Library::new(name) }.is_ok()) {
            return Err(NoCuda::Library);
        }
        match result::init().and_then(|()| result::device::get_count()).map_err(no_gpu)? {
            0 => Err(NoCuda::Gpu("it counts none".into())),
            count => (0..count).take(CARDS_MAX).map(Card::open).collect(),
        }
    };
    CARDS.get_or_init(|| untracked(open_all)).as_deref().map_err(NoCuda::clone)
}

impl Card {
    fn open(ordinal: i32) -> Result<Self, NoCuda> {
        // SAFETY: each handle comes from the call before, and the PTX ends in a zero byte.
        unsafe {
            let device = result::device::get(ordinal).map_err(no_gpu)?;
            let context = result::primary_ctx::retain(device).map_err(no_gpu)?;
            result::ctx::set_current(context).map_err(no_gpu)?;
            let functions = result::module::load_data(PTX.as_ptr().cast()).and_then(|module| {
                ENTRIES
                    .iter()
                    .map(|&(name, _)| result::module::get_function(module, name.into()))
                    .collect()
            });
            Ok(Self {
                context,
                functions: functions.map_err(|error| NoCuda::Kernels(format!("{:?}", error.0)))?,
            })
        }
    }

    pub(super) fn context(&self) -> sys::CUcontext {
        self.context
    }

    /// Makes this card's context current on this thread.
    pub(super) fn bind(&self) -> Result<&Self, DriverError> {
        // SAFETY: the context is never released.
        checked(unsafe { result::ctx::set_current(self.context) }).map(|()| self)
    }

    /// The form of `kernel` that suits `plan`, with its blocks and the threads of each.
    pub(super) fn geometry(&self, kernel: Kernel, plan: &Plan) -> (sys::CUfunction, u32, u32) {
        let dimensions = || plan.shape.iter().zip(plan.strides[0]).take(plan.rank as usize);
        let outputs: i64 =
            dimensions().filter(|(_, stride)| *stride != 0).map(|(size, _)| size).product();
        let terms: i64 =
            dimensions().filter(|(_, stride)| *stride == 0).map(|(size, _)| size).product();
        let share = |count: i64, each: i64| (count + each - 1) / each;
        let (is_tuned, blocks) = match kernel {
            Kernel::Matmul => {
                (true, share(plan.shape[0], MATMUL_TILE) * share(plan.shape[1], MATMUL_TILE))
            }
            Kernel::Reduce if terms >= BLOCK_THREADS.into() => (true, outputs),
            _ => (false, share(outputs, BLOCK_THREADS.into())),
        };
        let mut forms = ENTRIES.iter().zip(&self.functions).filter(|((_, of), _)| *of == kernel);
        let (_, &function) = forms.nth(is_tuned.into()).expect("the kernel has this form");
        (function, blocks.clamp(1, BLOCKS_MAX) as u32, BLOCK_THREADS)
    }
}
