//! What the library needs from the C library and the unwinder.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{ptr, slice};

use libc::{dl_iterate_phdr, dl_phdr_info, dlopen, dlsym};

/// An address, and then the file that holds it and the address in that file's terms.
type Search = (u64, Option<(PathBuf, u64)>);

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> u64;
}

/// A library that stays loaded.
#[derive(Clone, Copy)]
pub struct Library(usize);

impl Library {
    pub fn open(path: &Path) -> Option<Self> {
        let path = CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: the path is a C string.
        let handle = unsafe { dlopen(path.as_ptr(), libc::RTLD_LAZY) };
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
    unsafe extern "C" fn visit(file: *mut dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader describes a file, and `locate` gave the search.
        unsafe {
            let (file, (address, found)) = (&*file, &mut *search.cast::<Search>());
            let address = address.wrapping_sub(file.dlpi_addr);
            let holds = |segment: &libc::Elf64_Phdr| {
                segment.p_type == libc::PT_LOAD
                    && address.wrapping_sub(segment.p_vaddr) < segment.p_memsz
            };
            if slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into()).iter().any(holds) {
                *found = Some((
                    OsStr::from_bytes(CStr::from_ptr(file.dlpi_name).to_bytes()).into(),
                    address,
                ));
            }
            found.is_some().into()
        }
    }
    let mut search: Search = (address, None);
    // SAFETY: `visit` takes a search.
    unsafe { dl_iterate_phdr(Some(visit), ptr::from_mut(&mut search).cast()) };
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
    let (bytes, access) = (size_of::<T>(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the caller's promise.
    unsafe {
        let address =
            libc::mmap(ptr::null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
        (address != libc::MAP_FAILED).then(|| &*(address as *const T))
    }
}
