//! Linux: the files that the process has loaded, and the frames of a stack.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{ptr, slice};

use super::{LoadedFile, Symbol};

static ITERATING: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// As for `dl_iterate_phdr`.
unsafe fn iterate(
    visit: unsafe extern "C" fn(*mut libc::dl_phdr_info, usize, *mut c_void) -> c_int,
    data: *mut c_void,
) {
    ITERATING.fetch_add(1, SeqCst);
    // SAFETY: the caller's promise.
    unsafe { libc::dl_iterate_phdr(Some(visit), data) };
    ITERATING.fetch_sub(1, SeqCst);
}

/// Whether one of our calls may hold the lock of the loader's list, which `fork` does not reset.
pub fn is_loader_locked() -> bool {
    ITERATING.load(SeqCst) > 0
}

pub fn loaded_files() -> Vec<LoadedFile> {
    files_with(None)
}

pub fn file_at(address: usize) -> Option<LoadedFile> {
    files_with(Some(address)).pop()
}

/// How many files the loader has ever loaded, and unloaded.
pub fn loads_and_unloads() -> (u64, u64) {
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        counts: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a file, and `loads_and_unloads` gave the pair.
        unsafe { *counts.cast() = ((*info).dlpi_adds, (*info).dlpi_subs) };
        1
    }
    let mut counts: (u64, u64) = (0, 0);
    // SAFETY: `visit` takes such a pair.
    unsafe { iterate(visit, ptr::from_mut(&mut counts).cast()) };
    counts
}

fn files_with(address: Option<usize>) -> Vec<LoadedFile> {
    type Search = (Option<usize>, Vec<LoadedFile>);
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        files: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a file, and `files_with` gave the search.
        let (info, (address, files), path, headers) = unsafe {
            let info = &*info;
            let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (info, &mut *files.cast::<Search>(), CStr::from_ptr(info.dlpi_name), headers)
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
        if address.is_some_and(|at| !ranges(libc::PT_LOAD, 0).any(|range| range.contains(&at))) {
            return 0;
        }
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
        address.is_some().into()
    }
    let mut search: Search = (address, Vec::new());
    // SAFETY: `visit` takes such a search.
    unsafe { iterate(visit, ptr::from_mut(&mut search).cast()) };
    search.1
}

/// Gives `visit` an address within each call and the bottom of its frame, from the innermost, for as
/// long as it says yes.
#[cfg(not(target_arch = "x86_64"))]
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

/// As [`global_symbol`], with no search of a symbol table for its size.
pub fn global_address(name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize).filter(|&at| at != 0)
}

/// The first definition in the process's global scope.
pub fn global_symbol(name: &CStr) -> Option<Symbol> {
    // SAFETY: the name is a C string, and `dladdr1` gives null or an entry of a loaded symbol table.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        let mut entry: *const libc::Elf64_Sym = ptr::null();
        #[cfg(target_env = "gnu")]
        {
            const RTLD_DL_SYMENT: c_int = 1;
            let entry = ptr::from_mut(&mut entry).cast();
            libc::dladdr1(address, &mut std::mem::zeroed(), entry, RTLD_DL_SYMENT);
        }
        (!address.is_null()).then(|| Symbol {
            address: address as usize,
            bytes: entry.as_ref().map_or(0, |entry| entry.st_size as usize),
            is_defined_there: entry.as_ref().is_none_or(|entry| entry.st_shndx != 0),
        })
    }
}

pub(super) fn library_symbol_if_loaded(library: &Path, name: &CStr) -> Option<usize> {
    let library = CString::new(library.as_os_str().as_bytes()).ok()?;
    // SAFETY: both are C strings, and a handle that is not null is valid until it is closed.
    unsafe {
        let handle =
            ptr::NonNull::new(libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD))?;
        let address = libc::dlsym(handle.as_ptr(), name.as_ptr());
        libc::dlclose(handle.as_ptr());
        (!address.is_null()).then_some(address as usize)
    }
}
