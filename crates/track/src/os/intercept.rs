//! Linux: hooks other libraries' calls to `malloc`, in a process that is already running.
//!
//! A library calls `malloc` through a slot that the loader fills. Each such slot is pointed at a
//! function here, and later back. Our own slots are left alone, so those functions reach the real one.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};
use std::{ptr, slice};

use super::MallocListener;

static LISTENER: AtomicPtr<MallocListener> = AtomicPtr::new(ptr::null_mut());

/// # Safety
/// `block` is null, or live and from `malloc`.
unsafe fn notify(
    block: *mut c_void,
    event: fn(&MallocListener) -> fn(usize, usize),
) -> *mut c_void {
    // SAFETY: a listener is static, and the caller vouches for the block.
    unsafe {
        if let Some(listener) = LISTENER.load(Relaxed).as_ref().filter(|_| !block.is_null()) {
            let error = *libc::__errno_location();
            event(listener)(block as usize, libc::malloc_usable_size(block));
            *libc::__errno_location() = error;
        }
    }
    block
}

unsafe extern "C" fn malloc(bytes: usize) -> *mut c_void {
    // SAFETY: each of these functions has the contract of the one that it calls.
    unsafe { notify(libc::malloc(bytes), |it| it.starts) }
}

unsafe extern "C" fn calloc(count: usize, bytes: usize) -> *mut c_void {
    // SAFETY: as for `malloc`.
    unsafe { notify(libc::calloc(count, bytes), |it| it.starts) }
}

unsafe extern "C" fn aligned_alloc(alignment: usize, bytes: usize) -> *mut c_void {
    // SAFETY: as for `malloc`.
    unsafe { notify(libc::aligned_alloc(alignment, bytes), |it| it.starts) }
}

unsafe extern "C" fn posix_memalign(
    out: *mut *mut c_void,
    alignment: usize,
    bytes: usize,
) -> c_int {
    // SAFETY: as for `malloc`. `out` has been written if there is no error.
    unsafe {
        let error = libc::posix_memalign(out, alignment, bytes);
        if error == 0 {
            notify(*out, |it| it.starts);
        }
        error
    }
}

unsafe extern "C" fn realloc(block: *mut c_void, bytes: usize) -> *mut c_void {
    // SAFETY: as for `malloc`. The old block stays live if there is no room for the new.
    unsafe {
        let moved = libc::realloc(notify(block, |it| it.ends), bytes);
        notify(if moved.is_null() && bytes > 0 { block } else { moved }, |it| it.starts);
        moved
    }
}

unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: as for `malloc`.
    unsafe { libc::free(notify(block, |it| it.ends)) }
}

/// Each name, with our function and the real one.
fn functions() -> [(&'static CStr, [*const (); 2]); 6] {
    [
        (c"malloc", [malloc as _, libc::malloc as _]),
        (c"calloc", [calloc as _, libc::calloc as _]),
        (c"aligned_alloc", [aligned_alloc as _, libc::aligned_alloc as _]),
        (c"posix_memalign", [posix_memalign as _, libc::posix_memalign as _]),
        (c"realloc", [realloc as _, libc::realloc as _]),
        (c"free", [free as _, libc::free as _]),
    ]
}

/// The relocations that fill a slot with a function: `GLOB_DAT` and `JUMP_SLOT`.
const SLOT_KINDS: &[u64] = cfg_select! {
    target_arch = "x86_64" => { &[6, 7] }
    target_arch = "aarch64" => { &[1025, 1026] }
    _ => { &[] }
};

// Tags of the dynamic section. Each table of relocations has one for its place and one for its size.
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const RELOCATION_TABLES: [(usize, usize); 2] = [(7, 8), (23, 2)];

/// Starts telling `listener`, or stops. Says whether this system allows it. A library that is loaded
/// later is hooked only after another call.
pub fn intercept_malloc(listener: Option<&'static MallocListener>) -> bool {
    unsafe extern "C" fn visit(file: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader describes a file, which it keeps loaded meanwhile.
        unsafe { repoint_slots(&*file, !LISTENER.load(Relaxed).is_null()) };
        0
    }
    if SLOT_KINDS.is_empty() || !cfg!(target_env = "gnu") {
        return false;
    }
    LISTENER.store(listener.map_or(ptr::null_mut(), |it| ptr::from_ref(it).cast_mut()), Relaxed);
    // SAFETY: `visit` reads no data.
    unsafe { libc::dl_iterate_phdr(Some(visit), ptr::null_mut()) };
    true
}

/// # Safety
/// `file` describes a loaded file of a 64-bit system.
unsafe fn repoint_slots(file: &libc::dl_phdr_info, at_ours: bool) -> Option<()> {
    let bias = file.dlpi_addr as usize;
    // SAFETY: the loader gives this many headers.
    let headers = unsafe { slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into()) };
    let ranges = |kind| {
        let chosen = headers.iter().filter(move |header| header.p_type == kind);
        chosen.map(|it| bias + it.p_vaddr as usize..bias + (it.p_vaddr + it.p_memsz) as usize)
    };
    // A file with one of these functions may get to the real one through its own slots.
    let is_here =
        |function: *const ()| ranges(libc::PT_LOAD).any(|range| range.contains(&function.addr()));
    if functions().into_iter().flat_map(|(_, pair)| pair).any(is_here) {
        return None;
    }
    let dynamic = ranges(libc::PT_DYNAMIC).next()?;
    // SAFETY: the dynamic section is loaded, and is pairs of words.
    let tags =
        unsafe { slice::from_raw_parts(dynamic.start as *const [usize; 2], dynamic.len() / 16) };
    let tag =
        |wanted| tags.iter().take_while(|it| it[0] != 0).find(|it| it[0] == wanted).map(|it| it[1]);
    // The loader has added the bias already, unless the section is read-only.
    let place = |wanted| tag(wanted).map(|value| if value < bias { value + bias } else { value });
    let (names, symbols) = (place(DT_STRTAB)?, place(DT_SYMTAB)? as *const libc::Elf64_Sym);
    let sealed = ranges(libc::PT_GNU_RELRO).next().unwrap_or(0..0);
    for (table, size) in RELOCATION_TABLES {
        let Some((start, bytes)) = place(table).zip(tag(size)) else { continue };
        // SAFETY: the table is loaded, and each entry is an offset, a symbol with a kind, and an addend.
        let entries = unsafe { slice::from_raw_parts(start as *const [u64; 3], bytes / 24) };
        for &[offset, info, _] in
            entries.iter().filter(|it| SLOT_KINDS.contains(&(it[1] & 0xffff_ffff)))
        {
            // SAFETY: a relocation names a symbol of its file, and that a C string.
            let name = unsafe {
                let symbol = &*symbols.add((info >> 32) as usize);
                CStr::from_ptr((names + symbol.st_name as usize) as *const c_char)
            };
            if let Some((_, [ours, real])) = functions().into_iter().find(|it| it.0 == name) {
                // SAFETY: both functions do what the slot is for.
                unsafe { fill(bias + offset as usize, if at_ours { ours } else { real }, &sealed) };
            }
        }
    }
    Some(())
}

/// # Safety
/// `slot` is one that may hold `function`. The loader has made the whole pages of `sealed` read-only.
unsafe fn fill(slot: usize, function: *const (), sealed: &Range<usize>) {
    let bytes = super::linux::page_bytes() as usize;
    let page = slot / bytes * bytes;
    let is_sealed = sealed.contains(&slot) && page + bytes <= sealed.end;
    // SAFETY: the page is mapped, and is writable while the slot is written.
    unsafe {
        let protect =
            |rights| !is_sealed || libc::mprotect(page as *mut c_void, bytes, rights) == 0;
        if protect(libc::PROT_READ | libc::PROT_WRITE) {
            AtomicUsize::from_ptr(slot as *mut usize).store(function.expose_provenance(), Relaxed);
            protect(libc::PROT_READ);
        }
    }
}
