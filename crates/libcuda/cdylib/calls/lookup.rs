//! `cuGetProcAddress`, which must give our entry points or their calls would go untracked.

use std::ffi::c_char;
use std::mem::transmute;
use std::sync::LazyLock;

use super::others::NAMES as PASSED_ON;
use crate::entry::{put, text_at};
use crate::forward::Real;
use crate::system::{self, Library};

const PER_THREAD_STREAM: u64 = 2;
const SYMBOL_NOT_FOUND: u32 = 1;

/// The revisions that we export and that came after `cuGetProcAddress` did, each with the version
/// that brought it. Any other `_v2` is older than every caller.
const LATE_REVISIONS: [(&str, i32); 11] = [
    ("cuCtxCreate_v3", 11_040),
    ("cuCtxCreate_v4", 12_050),
    ("cuCtxGetDevice_v2", 13_000),
    ("cuCtxSynchronize_v2", 13_000),
    ("cuDeviceGetUuid_v2", 11_040),
    ("cuEventElapsedTime_v2", 12_080),
    ("cuGetProcAddress_v2", 12_000),
    ("cuLaunchHostFunc_v2", 13_020),
    ("cuMemAdvise_v2", 12_020),
    ("cuMemPrefetchAsync_v2", 12_020),
    ("cuStreamGetCtx_v2", 12_050),
];

/// The name and the address of our entry point that a caller of this version means by `stem`.
fn ours(stem: &str, version: i32, flags: u64) -> Option<(String, usize)> {
    static OWN: LazyLock<Option<Library>> = LazyLock::new(|| Library::open(&system::own_path()?));
    let is_too_new =
        |name: &String| LATE_REVISIONS.iter().any(|&(late, since)| late == name && version < since);
    let revisions = ["_v4", "_v3", "_v2", ""].map(|revision| format!("{stem}{revision}"));
    let endings = if flags & PER_THREAD_STREAM == 0 { &[""][..] } else { &["_ptsz", "_ptds", ""] };
    let names = revisions.iter().filter(|name| stem.starts_with("cu") && !is_too_new(name));
    let mut names =
        names.flat_map(|name| endings.iter().map(move |ending| format!("{name}{ending}")));
    names.find_map(|name| Some((name.clone(), OWN.as_ref()?.symbol(&name)?)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetProcAddress_v2(
    stem: *const c_char,
    address: *mut usize,
    version: i32,
    flags: u64,
    status: *mut u32,
) -> u32 {
    type Signature = unsafe extern "C" fn(*const c_char, *mut usize, i32, u64, *mut u32) -> u32;
    static REAL: Real = Real::new("cuGetProcAddress_v2");
    // SAFETY: the caller keeps the driver's contract.
    unsafe {
        let name = text_at(stem).unwrap_or_default();
        let found = ours(&name, version, flags);
        if let Some(real) = REAL.address() {
            let code = transmute::<usize, Signature>(real)(stem, address, version, flags, status);
            let watched = found.filter(|(name, _)| !PASSED_ON.contains(&name.as_str()));
            if let Some((_, ours)) = watched.filter(|_| code == 0 && *address != 0) {
                *address = ours;
            }
            return code;
        }
        let _may_be_null = put(status, if found.is_some() { 0 } else { SYMBOL_NOT_FOUND });
        put(address, found.map_or(0, |(_, ours)| ours)).map_or_else(|error| error.0, |()| 0)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetProcAddress(
    stem: *const c_char,
    address: *mut usize,
    version: i32,
    flags: u64,
) -> u32 {
    const NOT_FOUND: u32 = 500;
    let mut status = 0;
    // SAFETY: the caller keeps the driver's contract.
    let code = unsafe { cuGetProcAddress_v2(stem, address, version, flags, &mut status) };
    if code == 0 && status != 0 { NOT_FOUND } else { code }
}
