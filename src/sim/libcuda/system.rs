//! What the library needs from the C library and the unwinder.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{ptr, slice};

/// The start of `dl_phdr_info`.
#[repr(C)]
struct LoadedFile {
    bias: u64,
    path: *const c_char,
    segments: *const Segment,
    segment_count: u16,
}

/// `Elf64_Phdr`.
#[repr(C)]
struct Segment {
    kind: u32,
    _flags: u32,
    _offset: u64,
    address: u64,
    _physical_address: u64,
    _file_bytes: u64,
    bytes: u64,
    _alignment: u64,
}

type Visit<T> = unsafe extern "C" fn(*const LoadedFile, usize, *mut T) -> c_int;
/// An address, and then the file that holds it and the address in that file's terms.
type Search = (u64, Option<(PathBuf, u64)>);

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dl_iterate_phdr(visit: Visit<c_void>, data: *mut c_void) -> c_int;
    fn mmap(at: u64, bytes: usize, protection: i32, flags: i32, file: i32, offset: i64) -> i64;
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> u64;
    pub safe fn pthread_atfork(
        before: Option<extern "C" fn()>,
        in_parent: Option<extern "C" fn()>,
        in_child: Option<extern "C" fn()>,
    ) -> c_int;
    pub safe fn pthread_key_create(key: &mut u32, at_thread_exit: extern "C" fn(u64)) -> c_int;
    pub fn pthread_setspecific(key: u32, value: u64) -> c_int;
}

/// A library that stays loaded.
#[derive(Clone, Copy)]
pub struct Library(usize);

impl Library {
    pub fn open(path: &Path) -> Option<Self> {
        const LAZY: c_int = 1;
        let path = CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: the path is a C string.
        let handle = unsafe { dlopen(path.as_ptr(), LAZY) };
        (!handle.is_null()).then_some(Self(handle as usize))
    }

    pub fn symbol(self, name: &str) -> Option<usize> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is open, and the name is a C string.
        Some(unsafe { dlsym(self.0 as *mut c_void, name.as_ptr()) } as usize).filter(|&at| at != 0)
    }
}

pub fn own_path() -> Option<PathBuf> {
    Some(locate(own_path as fn() -> _ as usize as u64)?.0)
}

/// The loaded file that holds `address`, and the address in that file's terms.
pub fn locate(address: u64) -> Option<(PathBuf, u64)> {
    unsafe extern "C" fn visit(file: *const LoadedFile, _: usize, search: *mut c_void) -> c_int {
        const LOADED: u32 = 1;
        // SAFETY: the loader describes a file, and `locate` gave the search.
        unsafe {
            let (file, (address, found)) = (&*file, &mut *search.cast::<Search>());
            let address = address.wrapping_sub(file.bias);
            let holds = |segment: &Segment| {
                segment.kind == LOADED && address.wrapping_sub(segment.address) < segment.bytes
            };
            if slice::from_raw_parts(file.segments, file.segment_count.into()).iter().any(holds) {
                *found =
                    Some((OsStr::from_bytes(CStr::from_ptr(file.path).to_bytes()).into(), address));
            }
            found.is_some().into()
        }
    }
    let mut search: Search = (address, None);
    // SAFETY: `visit` takes a search.
    unsafe { dl_iterate_phdr(visit, ptr::from_mut(&mut search).cast()) };
    let (path, address) = search.1?;
    // The program itself has no name there.
    let path = if path.as_os_str().is_empty() {
        fs::read_link("/proc/self/exe")
    } else {
        std::path::absolute(path)
    };
    Some((path.ok()?, address))
}

/// The return addresses on this thread's stack, the innermost first.
pub fn return_addresses() -> Vec<u64> {
    const DEPTH_MAX: usize = 64;
    unsafe extern "C" fn visit(frame: *mut c_void, addresses: *mut c_void) -> c_int {
        // SAFETY: the unwinder gives a frame, and `return_addresses` gave the list.
        let (addresses, address) =
            unsafe { (&mut *addresses.cast::<Vec<u64>>(), _Unwind_GetIP(frame)) };
        addresses.push(address);
        (addresses.len() == DEPTH_MAX).into()
    }
    let mut addresses = Vec::with_capacity(DEPTH_MAX);
    // SAFETY: `visit` takes such a list.
    unsafe { _Unwind_Backtrace(visit, ptr::from_mut(&mut addresses).cast()) };
    addresses
}

/// Maps a file for good.
///
/// # Safety
/// The file is as long as a `T`, which takes any bytes and may be changed from outside.
pub unsafe fn map_shared<T>(file: &File) -> Option<&'static T> {
    const READ_WRITE: i32 = 3;
    const SHARED: i32 = 1;
    // SAFETY: the caller's promise.
    unsafe {
        let address = mmap(0, size_of::<T>(), READ_WRITE, SHARED, file.as_raw_fd(), 0);
        (address != -1).then(|| &*(address as *const T))
    }
}
