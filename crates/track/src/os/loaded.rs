//! Linux: the files that the process has loaded, and the frames of a stack.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::{ptr, slice};

use super::LoadedFile;

pub fn loaded_files() -> Vec<LoadedFile> {
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        files: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a file, and `loaded_files` gave the list.
        let (info, files, path, headers) = unsafe {
            let info = &*info;
            let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (info, &mut *files.cast::<Vec<LoadedFile>>(), CStr::from_ptr(info.dlpi_name), headers)
        };
        let bias = info.dlpi_addr as usize;
        let ranges = |kind, flags| {
            let chosen = headers
                .iter()
                .filter(move |header| header.p_type == kind && header.p_flags & flags == flags);
            chosen.map(move |header| {
                bias + header.p_vaddr as usize..bias + (header.p_vaddr + header.p_memsz) as usize
            })
        };
        let locals = info.dlpi_tls_data as usize;
        files.push(LoadedFile {
            // The program itself has no name there.
            path: if path.is_empty() {
                "/proc/self/exe".into()
            } else {
                OsStr::from_bytes(path.to_bytes()).into()
            },
            bias,
            segments: ranges(libc::PT_LOAD, 0).collect(),
            writable: ranges(libc::PT_LOAD, libc::PF_W).collect(),
            unwind_index: ranges(libc::PT_GNU_EH_FRAME, 0).next().map(|range| range.start),
            thread_locals: ranges(libc::PT_TLS, 0)
                .next()
                .filter(|_| locals != 0)
                .map(|range| locals..locals + range.len()),
        });
        0
    }
    let mut files = Vec::new();
    // SAFETY: `visit` takes such a list.
    unsafe { libc::dl_iterate_phdr(Some(visit), ptr::from_mut(&mut files).cast()) };
    files
}

/// Gives `visit` an address within each call and the bottom of its frame, from the innermost, for as
/// long as it says yes. It allocates nothing, and gets past a signal handler.
#[inline(never)]
pub fn walk_stack(mut visit: &mut dyn FnMut(usize, usize) -> bool) {
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            step: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
            data: *mut c_void,
        ) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
        fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
    }
    unsafe extern "C" fn step(frame: *mut c_void, visit: *mut c_void) -> c_int {
        // SAFETY: the unwinder gives a frame, and `walk_stack` gave the visitor.
        unsafe {
            let visit = &mut *visit.cast::<&mut dyn FnMut(usize, usize) -> bool>();
            (!visit(_Unwind_GetIP(frame).saturating_sub(1), _Unwind_GetCFA(frame))).into()
        }
    }
    // SAFETY: `step` takes such a visitor.
    unsafe { _Unwind_Backtrace(step, ptr::from_mut(&mut visit).cast()) };
}

/// Whether the environment has `name=1`. It allocates nothing, so the allocator may ask.
pub fn is_switched_on(name: &CStr) -> bool {
    // SAFETY: the name is a C string, and so is a value that is not null.
    unsafe {
        let value = libc::getenv(name.as_ptr());
        !value.is_null() && CStr::from_ptr(value) == c"1"
    }
}

/// The file that holds the code at `address`, and the function if that file exports it.
pub fn exported_symbol(address: usize) -> Option<(String, Option<String>)> {
    // SAFETY: `dladdr` fills the struct with C strings or null pointers.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address as *const c_void, &mut found);
        let text = |text: *const libc::c_char| {
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        Some((text(found.dli_fname)?, text(found.dli_sname)))
    }
}
