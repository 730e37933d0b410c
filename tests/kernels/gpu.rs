//! Device 0 of whichever driver is present, with the kernels loaded. The benchmark uses it too.

use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaFunction, CudaModule, CudaSlice, CudaStream, DevicePtr, DevicePtrMut,
    DeviceRepr, LaunchConfig, PushKernelArg, sys,
};
use cudarc::nvrtc::Ptx;
use leakgate_cudasim::kernel::{Launch, Plan};

pub const BLOCK_THREADS: u32 = 256;

const ADVICE: &str = "without a GPU, run this under `leakgate exec`";

#[repr(transparent)]
struct Argument(Launch);

// SAFETY: `Launch` is `repr(C)`, with the layout that `kernels/launch.cuh` declares.
unsafe impl DeviceRepr for Argument {}

pub struct Gpu {
    /// All work goes to this one stream, which orders it.
    pub stream: Arc<CudaStream>,
    module: Arc<CudaModule>,
}

impl Gpu {
    pub fn open() -> Self {
        // SAFETY: loading a CUDA driver has no preconditions.
        assert!(unsafe { sys::is_culib_present() }, "no CUDA driver: {ADVICE}");
        let context = CudaContext::new(0)
            .unwrap_or_else(|error| panic!("cannot open CUDA device 0 ({error}): {ADVICE}"));
        let ptx = Ptx::from_src(include_str!("../../kernels/leakgate.ptx"));
        let module = context.load_module(ptx).expect("the PTX needs sm_80 and CUDA 12.8, or later");
        Self { stream: context.new_stream().unwrap(), module }
    }

    pub fn kernel(&self, name: &str) -> CudaFunction {
        let entry = format!("leakgate_{name}");
        self.module.load_function(&entry).unwrap_or_else(|error| panic!("`{entry}`: {error}"))
    }

    /// Queues `kernel`, with `out` and `inputs` as the operands of `launch`.
    ///
    /// # Safety
    /// The plan keeps within each operand.
    pub unsafe fn launch(
        &self,
        kernel: &CudaFunction,
        blocks: u32,
        launch: Launch,
        out: &mut CudaSlice<u8>,
        inputs: [Option<&CudaSlice<u8>>; 2],
    ) {
        let (out, _writing) = out.device_ptr_mut(&self.stream);
        let reading = inputs.map(|input| input.map(|input| input.device_ptr(&self.stream)));
        let [a, b] = reading.each_ref().map(|input| input.as_ref().map_or(0, |input| input.0));
        let launch = Argument(Launch { operands: [out, a, b], ..launch });
        let config = LaunchConfig {
            grid_dim: (blocks, 1, 1),
            block_dim: (BLOCK_THREADS, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: every kernel takes one `Launch`, and the caller vouches for its plan.
        unsafe { self.stream.launch_builder(kernel).arg(&launch).launch(config) }.unwrap();
    }
}

/// The strides are those of the output and then of the inputs.
pub fn plan(shape: &[i64], strides: [&[i64]; 3]) -> Plan {
    let padded = |dims: &[i64]| std::array::from_fn(|dim| dims.get(dim).copied().unwrap_or(0));
    Plan { rank: shape.len() as i64, shape: padded(shape), strides: strides.map(padded) }
}

/// The shape is rows, columns and terms. The strides of `a` and `b` are by row and then by column.
pub fn product_plan(shape: [i64; 3], a: [i64; 2], b: [i64; 2]) -> Plan {
    plan(&shape, [&[shape[1], 1, 0], &[a[0], 0, a[1]], &[0, b[1], b[0]]])
}
