//! The CPU. It runs the kernels' host build at once, and has a faster way to multiply matrices.

use leakgate_cudasim::kernel::{Kernel, Launch};

use crate::DType;

/// # Safety
/// Every element that the plan reaches from an operand is live, and no other thread uses the
/// output meanwhile.
pub(crate) unsafe fn run(kernel: Kernel, dtype: DType, launch: &Launch) {
    // SAFETY: the caller's promise.
    unsafe {
        match (kernel, dtype) {
            (Kernel::Matmul, DType::F32) => multiply(matrixmultiply::sgemm, launch),
            (Kernel::Matmul, DType::F64) => multiply(matrixmultiply::dgemm, launch),
            _ => kernel.run_on_host(launch),
        }
    }
}

/// `c = alpha · a · b + beta · c`: the sizes, then each matrix with its row and column strides.
#[rustfmt::skip]
type Gemm<T> = unsafe fn(
    usize, usize, usize,
    T, *const T, isize, isize,
    *const T, isize, isize,
    T, *mut T, isize, isize,
);

/// # Safety
/// As for [`run`], and `T` is the type of the elements.
#[rustfmt::skip]
unsafe fn multiply<T: From<u8>>(gemm: Gemm<T>, launch: &Launch) {
    let [rows, columns, terms] = [0, 1, 2].map(|dim| launch.plan.shape[dim] as usize);
    let [out, a, b] = launch.operands.map(|address| address as *mut T);
    let stride = |operand: usize, dim: usize| launch.plan.strides[operand][dim] as isize;
    // SAFETY: the promise of `run`'s caller. With a beta of zero the output is not read.
    unsafe {
        gemm(
            rows, terms, columns,
            1.into(), a, stride(1, 0), stride(1, 2),
            b, stride(2, 2), stride(2, 1),
            0.into(), out, stride(0, 0), stride(0, 1),
        );
    }
}
