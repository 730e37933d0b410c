//! Misuse of memory. `leakgate exec` reports each of these as a finding.

use cudarc::driver::sys::CUresult::*;

use crate::handles::{BYTES, Block, Context, LEGACY};
use crate::launches::{Module, fill};
use crate::process::in_fresh_process;

#[test]
fn an_illegal_address_is_sticky() {
    in_fresh_process(|| {
        let (context, module) = (Context::primary(), Module::load());
        let unmapped = 0x1000;
        // Any call may give the error of work that has already failed, even the launch.
        let launched = module.launch(&mut fill(unmapped, 1), LEGACY);
        assert!(matches!(launched, CUDA_SUCCESS | CUDA_ERROR_ILLEGAL_ADDRESS), "{launched:?}");
        assert_eq!(code!(cuCtxSynchronize()), CUDA_ERROR_ILLEGAL_ADDRESS);
        assert_eq!(code!(cuCtxSynchronize()), CUDA_ERROR_ILLEGAL_ADDRESS);
        assert_eq!(code!(cuMemAlloc_v2(&mut 0, BYTES)), CUDA_ERROR_ILLEGAL_ADDRESS);
        // Releasing them could fail too.
        std::mem::forget((module, context));
    });
}

#[test]
#[ignore = "the manual does not promise this"]
fn an_overrun_is_an_invalid_value() {
    in_fresh_process(|| {
        let _context = Context::primary();
        let (block, host) = (Block::filled(1), [0u8; BYTES]);
        assert_eq!(code!(cuMemsetD8_v2(block.0, 0, BYTES + 1)), CUDA_ERROR_INVALID_VALUE);
        let copied = code!(cuMemcpyHtoD_v2(block.0 + 1, host.as_ptr().cast(), BYTES));
        assert_eq!(copied, CUDA_ERROR_INVALID_VALUE);
        assert_eq!(block.read(), [1; BYTES]);
    });
}

#[test]
#[ignore = "the manual does not promise this"]
fn freed_memory_is_an_invalid_value() {
    in_fresh_process(|| {
        let _context = Context::primary();
        let kept = Block::filled(1);
        let freed = output!(cuMemAlloc_v2(_, BYTES));
        call!(cuMemFree_v2(freed));
        assert_eq!(code!(cuMemsetD8_v2(freed, 0, BYTES)), CUDA_ERROR_INVALID_VALUE);
        assert_eq!(code!(cuMemcpyDtoD_v2(kept.0, freed, BYTES)), CUDA_ERROR_INVALID_VALUE);
        assert_eq!(code!(cuMemFree_v2(freed)), CUDA_ERROR_INVALID_VALUE);
        assert_eq!(kept.read(), [1; BYTES]);
    });
}
