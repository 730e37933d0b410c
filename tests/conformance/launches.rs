//! Modules and kernel launches.

use std::ptr::null_mut;

use cudarc::driver::sys::{CUdeviceptr, CUfunction, CUmodule, CUresult, CUstream};
use leakgate_cudasim::kernel::{Launch, PTX};

use crate::handles::{BYTES, Block, Context, Stream, expect_released};
use crate::hold::Hold;

/// `U8` in `kernels/launch.cuh`.
const BYTE_ELEMENT: u32 = 5;

pub struct Module {
    raw: CUmodule,
    copy: CUfunction,
}

impl Module {
    pub fn load() -> Self {
        let raw = output!(cuModuleLoadData(_, PTX.as_ptr().cast()));
        Self { raw, copy: output!(cuModuleGetFunction(_, raw, c"leakgate_copy".as_ptr())) }
    }

    pub fn launch(&self, launch: &mut Launch, stream: CUstream) -> CUresult {
        let mut arguments = [std::ptr::from_mut(launch).cast()];
        let arguments = arguments.as_mut_ptr();
        code!(cuLaunchKernel(self.copy, 4, 1, 1, 64, 1, 1, 0, stream, arguments, null_mut()))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        expect_released(code!(cuModuleUnload(self.raw)));
    }
}

/// The argument that sets all of a block to `byte`.
pub fn fill(block: CUdeviceptr, byte: u8) -> Launch {
    let (operands, seed) = ([block, 0, 0], byte.into());
    let mut launch = Launch { operands, seed, element: BYTE_ELEMENT, ..Launch::default() };
    launch.plan.rank = 1;
    launch.plan.shape[0] = BYTES as i64;
    launch.plan.strides[0][0] = 1;
    launch
}

#[test]
fn a_kernel_sees_the_work_before_it() {
    let _context = Context::primary();
    let (module, stream) = (Module::load(), Stream::non_blocking());
    let (from, to) = (Block::filled(0), Block::filled(9));
    let mut every_other = fill(to.0, 0);
    every_other.operands[1] = from.0;
    every_other.plan.shape[0] = 3;
    every_other.plan.strides[0][0] = 2;
    every_other.plan.strides[1][0] = 1;
    call!(cuMemsetD8Async(from.0, 1, 2, stream.0));
    assert_eq!(module.launch(&mut every_other, stream.0), CUresult::CUDA_SUCCESS);
    assert_eq!(to.read()[..7], [1, 9, 1, 9, 0, 9, 9]);
}

#[test]
fn a_launch_copies_its_arguments() {
    let _context = Context::primary();
    let (module, stream, block) = (Module::load(), Stream::non_blocking(), Block::filled(0));
    // A kernel's first launch may load it, and wait for the device to do so.
    assert_eq!(module.launch(&mut fill(block.0, 1), stream.0), CUresult::CUDA_SUCCESS);
    assert_eq!(block.read(), [1; BYTES]);

    let hold = Hold::on(stream.0);
    let mut launch = fill(block.0, 2);
    assert_eq!(module.launch(&mut launch, stream.0), CUresult::CUDA_SUCCESS);
    launch.seed = 3;
    std::hint::black_box(&launch);
    hold.release();
    assert_eq!(block.read(), [2; BYTES]);
}

#[test]
fn an_unknown_kernel_is_not_found() {
    let _context = Context::primary();
    let module = Module::load();
    let code = code!(cuModuleGetFunction(&mut null_mut(), module.raw, c"leakgate_cop".as_ptr()));
    assert_eq!(code, CUresult::CUDA_ERROR_NOT_FOUND);
}
