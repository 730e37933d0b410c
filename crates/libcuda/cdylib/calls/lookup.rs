//! `cuGetProcAddress`, which must give our entry points or their calls would go untracked.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::mem::transmute;
use std::sync::LazyLock;

use leakgate_cudasim::DriverError;

use super::devices::VERSION;
use super::others::NAMES as PASSED_ON;
use crate::entry::{Result, put, text_at};
use crate::forward::Real;
use crate::machine::require;
use crate::system::{self, Library};

const PER_THREAD_STREAM: u64 = 2;
const FLAGS_MAX: u64 = 3;

/// `CUdriverProcAddressQueryResult`, but for success.
#[derive(Clone, Copy)]
enum Miss {
    NoSuchSymbol = 1,
    VersionTooOld = 2,
}

/// For each name with no suffix, its entry points with the versions that brought them, the oldest first.
static REVISIONS: LazyLock<BTreeMap<&str, Vec<(u32, &str)>>> = LazyLock::new(|| {
    let lines = include_str!("versions.txt").lines().filter(|line| !line.starts_with('#'));
    let (mut revisions, mut since) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for word in lines.flat_map(str::split_whitespace) {
        match (word.parse(), word.split('_').next()) {
            (Ok(version), _) => since = version,
            (_, stem) => revisions.entry(stem.unwrap_or(word)).or_default().push((since, word)),
        }
    }
    revisions
});

/// The entry point that a caller of this version means by `stem`.
fn meant(stem: &str, version: i32, flags: u64) -> std::result::Result<&'static str, Miss> {
    let revisions = REVISIONS.get(stem).ok_or(Miss::NoSuchSymbol)?;
    let is_per_thread = |name: &str| name.ends_with("_ptsz") || name.ends_with("_ptds");
    let wants_per_thread =
        flags & PER_THREAD_STREAM != 0 && revisions.iter().any(|(_, name)| is_per_thread(name));
    // To the driver, a negative version is later than any.
    let fits = |&&(since, name): &&(u32, &str)| {
        since <= version as u32 && is_per_thread(name) == wants_per_thread
    };
    revisions.iter().rfind(fits).map(|&(_, name)| name).ok_or(Miss::VersionTooOld)
}

fn ours(name: &str) -> Option<usize> {
    static OWN: LazyLock<Option<Library>> = LazyLock::new(|| Library::open(&system::own_path()?));
    OWN.as_ref()?.symbol(name)
}

/// What the simulator answers.
///
/// # Safety
/// `stem` is null or a C string.
unsafe fn look_up(
    stem: *const c_char,
    version: i32,
    flags: u64,
) -> Result<std::result::Result<usize, Miss>> {
    require(version <= VERSION && flags <= FLAGS_MAX)?;
    // SAFETY: the caller's promise.
    let name = meant(&unsafe { text_at(stem) }?, version, flags);
    Ok(name.and_then(|name| ours(name).ok_or(Miss::NoSuchSymbol)))
}

/// Puts our entry point in the place of the real driver's answer, if it is one that we watch.
///
/// # Safety
/// The real driver has accepted the arguments.
unsafe fn interpose(stem: *const c_char, address: *mut usize, version: i32, flags: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        let name = meant(&text_at(stem).unwrap_or_default(), version, flags).ok();
        // A later driver may have given a revision that we do not know, with other parameters.
        let is_known =
            |name| (0..=VERSION).contains(&version) || Real::new(name).address() == Some(*address);
        let watched =
            name.filter(|name| *address != 0 && !PASSED_ON.contains(name) && is_known(name));
        *address = watched.and_then(ours).unwrap_or(*address);
    }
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
        if let Some(real) = REAL.address() {
            let code = transmute::<usize, Signature>(real)(stem, address, version, flags, status);
            if code == 0 {
                interpose(stem, address, version, flags);
            }
            return code;
        }
        let answered = look_up(stem, version, flags).and_then(|found| {
            let _may_be_null = put(status, found.map_or_else(|miss| miss as u32, |_| 0));
            put(address, found.unwrap_or(0))
        });
        answered.map_or_else(|error| error.0, |()| 0)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetProcAddress(
    stem: *const c_char,
    address: *mut usize,
    version: i32,
    flags: u64,
) -> u32 {
    type Signature = unsafe extern "C" fn(*const c_char, *mut usize, i32, u64) -> u32;
    static REAL: Real = Real::new("cuGetProcAddress");
    // SAFETY: the caller keeps the driver's contract.
    unsafe {
        if let Some(real) = REAL.address() {
            let code = transmute::<usize, Signature>(real)(stem, address, version, flags);
            if code == 0 {
                interpose(stem, address, version, flags);
            }
            return code;
        }
        let found = look_up(stem, version, flags).and_then(|it| it.or(Err(DriverError::NOT_FOUND)));
        found.and_then(|found| put(address, found)).map_or_else(|error| error.0, |()| 0)
    }
}
