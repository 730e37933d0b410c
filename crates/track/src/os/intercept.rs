//! Linux: redirects the calls that loaded files make through their GOT, and puts them back.
//!
//! Each slot gets a hook that calls whatever the slot was bound to.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{ptr, slice};

use leakgate_probe::lock;

use super::hooks::{self, Call};
use super::{file_at, global_symbol, library_symbol_if_loaded, loaded_files, loads_and_unloads};

/// The relocations that fill a word with a function's address: in data, `GLOB_DAT` and `JUMP_SLOT`.
const SLOT_KINDS: Option<[u64; 3]> = cfg_select! {
    all(target_env = "gnu", target_arch = "x86_64") => { Some([1, 6, 7]) }
    all(target_env = "gnu", target_arch = "aarch64") => { Some([257, 1025, 1026]) }
    _ => { None }
};

// Tags of the dynamic section. Each table of relocations has one for its place and one for its size.
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const RELOCATION_TABLES: [(usize, usize); 2] = [(7, 8), (23, 2)];

struct Patches {
    /// For each slot, what it held and the hook that it was given.
    slots: BTreeMap<usize, (usize, usize)>,
    /// The functions to hook, each with the definition that the loader would bind.
    functions: BTreeMap<&'static CStr, (Call, Option<usize>)>,
    /// The files that have been patched, by their load address, and the loader's counts at that time.
    files: Vec<usize>,
    counts: Option<(u64, u64)>,
    /// A part of its name.
    only_file: Option<&'static [u8]>,
}

static PATCHES: Mutex<Patches> = Mutex::new(Patches {
    slots: BTreeMap::new(),
    functions: BTreeMap::new(),
    files: Vec::new(),
    counts: None,
    only_file: None,
});

/// Hooks the files that are not hooked yet, and says whether this system allows it.
pub fn intercept() -> bool {
    if SLOT_KINDS.is_none() || cfg!(leakgate_sanitized) {
        return false;
    }
    let (patches, counts) = (&mut *lock(&PATCHES), loads_and_unloads());
    let earlier = patches.counts.replace(counts);
    if earlier == Some(counts) {
        return true;
    }
    if earlier.is_none_or(|(_, unloads)| unloads != counts.1) {
        patches.files.clear();
    }
    if patches.functions.is_empty() {
        patches.functions = named(&hooks::FUNCTIONS);
        patches.functions.extend(named(operators_beside(definition_of(c"malloc"))));
    }
    for_each_file(&mut |file| {
        if !patches.files.contains(&file.bias)
            && patches.only_file.is_none_or(|it| file.is_named(it))
        {
            patches.files.push(file.bias);
            file.for_each_slot(|slot| patches.hook(file, slot));
        }
    });
    true
}

/// For a preloaded library, whose exports some calls pass by. ctypes takes `malloc` from libc itself,
/// and the C++ operators of jemalloc and tcmalloc call no other function. `malloc` is the real one.
pub fn intercept_past_exports(malloc: usize) {
    let mut patches = lock(&PATCHES);
    if patches.functions.is_empty() {
        patches.functions = named(operators_beside(Some(malloc)));
        patches.only_file = patches.functions.is_empty().then_some(b"/_ctypes");
        patches.functions.insert(c"ffi_call", (Call::Libffi, None));
    }
    drop(patches);
    intercept();
}

/// A slot that somebody else has changed since is left to them.
pub fn restore() {
    let patches = &mut *lock(&PATCHES);
    for_each_file(&mut |file| {
        for range in file.writable() {
            for (&slot, &(original, hook)) in patches.slots.range(range) {
                // SAFETY: the slot lies in a loaded file, and gets back what it had.
                unsafe { file.replace(slot, hook, original) };
            }
        }
    });
    patches.slots.clear();
    patches.counts = None;
}

type Table = [(Call, &'static [&'static CStr])];

/// libstdc++'s operators call `malloc`. Those of tcmalloc and jemalloc do not.
fn operators_beside(malloc: Option<usize>) -> &'static Table {
    let file_of = |function: Option<usize>| Some(file_at(function?)?.bias);
    let are_its_own =
        file_of(definition_of(c"_Znwm")).is_some_and(|it| Some(it) == file_of(malloc));
    if are_its_own { &hooks::OPERATORS } else { &[] }
}

fn named(table: &'static Table) -> BTreeMap<&'static CStr, (Call, Option<usize>)> {
    let all = table.iter().flat_map(|&(call, names)| names.iter().map(move |&name| (name, call)));
    all.map(|(name, call)| {
        let definition = definition_of(name);
        // ctypes calls a function by its address, and is then given this hook.
        definition.map(|function| hooks::hook_for(call, function, true));
        (name, (call, definition))
    })
    .collect()
}

/// A program that is not position-independent lends its own PLT entry as a function's address.
fn definition_of(name: &CStr) -> Option<usize> {
    let found = global_symbol(name)?;
    if found.is_defined_there {
        return Some(found.address);
    }
    loaded_files().iter().skip(1).find_map(|file| {
        library_symbol_if_loaded(&file.path, name).filter(|&at| file.segment_of(at).is_some())
    })
}

impl Patches {
    fn hook(&mut self, file: &File, Slot { address, name, kind }: Slot) {
        let Some(&(call, definition)) = self.functions.get(name) else { return };
        // Our own driver counts what it maps by itself.
        if file.is_named(b"/leakgate-exec-") && file.is_named(b"/libcuda.so") && call != Call::Free
        {
            return;
        }
        // SAFETY: a relocation's target is a word of its file.
        let held = unsafe { AtomicUsize::from_ptr(address as *mut usize) }.load(Relaxed);
        let is_own = |address| file.ranges(libc::PT_LOAD, 0).any(|it| it.contains(&address));
        // The allocator makes its system calls under its locks, and a hook may need `malloc`.
        let malloc = self.functions.get(c"malloc").and_then(|it| it.1);
        if !call.is_of_malloc() && malloc.is_some_and(is_own) {
            return;
        }
        let function = match kind {
            _ if Some(held) == definition => definition,
            // The program may have put anything in a variable.
            SlotKind::Data => None,
            SlotKind::Jump if is_own(held) => definition,
            // It is null, or leads to the program's own slot, which is hooked.
            _ if held == 0 || is_in_fixed_program(held) => None,
            _ => Some(held),
        };
        let hook = function.filter(|&function| !hooks::is_hook(function));
        if let Some(hook) = hook.and_then(|it| hooks::hook_for(call, it, Some(it) == definition)) {
            // SAFETY: the hook calls the function that the slot stands for.
            unsafe { file.replace(address, held, hook) };
            self.slots.insert(address, (held, hook));
        }
    }
}

fn is_in_fixed_program(address: usize) -> bool {
    file_at(address).is_some_and(|file| file.bias == 0)
}

enum SlotKind {
    Data,
    Address,
    /// It points into its file's PLT until its first call.
    Jump,
}

struct Slot<'a> {
    address: usize,
    name: &'a CStr,
    kind: SlotKind,
}

/// A file that the loader keeps loaded for as long as this lives.
struct File<'a> {
    bias: usize,
    path: &'a CStr,
    headers: &'a [libc::Elf64_Phdr],
}

fn for_each_file(mut visit: &mut dyn FnMut(&File)) {
    unsafe extern "C" fn step(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a file, and `for_each_file` gave the visitor.
        unsafe {
            let info = &*info;
            let file = File {
                bias: info.dlpi_addr as usize,
                path: CStr::from_ptr(info.dlpi_name),
                headers: slice::from_raw_parts(info.dlpi_phdr.cast(), info.dlpi_phnum.into()),
            };
            // The loader allocates thread-locals, and so is called by the hooks.
            if !file.is_named(b"/ld-linux") {
                (*visit.cast::<&mut dyn FnMut(&File)>())(&file);
            }
        }
        0
    }
    // `dlopen` lists a file before it has relocated it, and `dladdr` waits for `dlopen` to end.
    // SAFETY: `dladdr` only fills the struct, and `step` takes such a visitor.
    unsafe {
        libc::dladdr(step as *const c_void, &mut std::mem::zeroed());
        libc::dl_iterate_phdr(Some(step), ptr::from_mut(&mut visit).cast());
    }
}

impl File<'_> {
    fn is_named(&self, part: &[u8]) -> bool {
        self.path.to_bytes().windows(part.len()).any(|window| window == part)
    }

    fn ranges(&self, kind: u32, flags: u32) -> impl Iterator<Item = Range<usize>> {
        let chosen = self.headers.iter();
        let chosen = chosen.filter(move |it| it.p_type == kind && it.p_flags & flags == flags);
        chosen.map(|it| {
            self.bias + it.p_vaddr as usize..self.bias + (it.p_vaddr + it.p_memsz) as usize
        })
    }

    fn writable(&self) -> impl Iterator<Item = Range<usize>> {
        self.ranges(libc::PT_LOAD, libc::PF_W)
    }

    fn for_each_slot(&self, mut visit: impl FnMut(Slot)) -> Option<()> {
        let (dynamic, [data, address, jump]) =
            (self.ranges(libc::PT_DYNAMIC, 0).next()?, SLOT_KINDS?);
        // SAFETY: the dynamic section is loaded, and is pairs of words.
        let tags = unsafe {
            slice::from_raw_parts(dynamic.start as *const [usize; 2], dynamic.len() / 16)
        };
        let tag =
            |wanted| Some(tags.iter().take_while(|it| it[0] != 0).find(|it| it[0] == wanted)?[1]);
        // The loader has added the bias already, unless the section is read-only.
        let place = |wanted| tag(wanted).map(|at| if at < self.bias { at + self.bias } else { at });
        let (names, symbols) = (place(DT_STRTAB)?, place(DT_SYMTAB)? as *const libc::Elf64_Sym);
        for (table, size) in RELOCATION_TABLES {
            let Some((start, bytes)) = place(table).zip(tag(size)) else { continue };
            // SAFETY: the table is loaded, and each entry is an offset, a symbol with a kind, and an addend.
            let entries = unsafe { slice::from_raw_parts(start as *const [u64; 3], bytes / 24) };
            for &[offset, info, _] in entries {
                let kind = match info & 0xffff_ffff {
                    kind if kind == data && offset % 8 == 0 => SlotKind::Data,
                    kind if kind == address => SlotKind::Address,
                    kind if kind == jump => SlotKind::Jump,
                    _ => continue,
                };
                // SAFETY: a relocation names a symbol of its file, and that a C string.
                let name = unsafe {
                    let symbol = &*symbols.add((info >> 32) as usize);
                    CStr::from_ptr((names + symbol.st_name as usize) as *const c_char)
                };
                visit(Slot { address: self.bias + offset as usize, name, kind });
            }
        }
        Some(())
    }

    /// Does nothing unless `slot` holds `old`.
    ///
    /// # Safety
    /// `slot` is a word of this file that may hold `new`.
    unsafe fn replace(&self, slot: usize, old: usize, new: usize) {
        if !self.writable().any(|range| range.contains(&slot)) {
            return;
        }
        let bytes = super::linux::page_bytes() as usize;
        let page = slot / bytes * bytes;
        // The loader has made the whole pages of this range read-only.
        let mut sealed = self.ranges(libc::PT_GNU_RELRO, 0);
        let is_sealed = sealed.any(|range| range.start < page + bytes && page + bytes <= range.end);
        // SAFETY: the page is mapped, and is writable while the slot is written.
        unsafe {
            let protect =
                |rights| !is_sealed || libc::mprotect(page as *mut c_void, bytes, rights) == 0;
            if protect(libc::PROT_READ | libc::PROT_WRITE) {
                _ = AtomicUsize::from_ptr(slot as *mut usize)
                    .compare_exchange(old, new, Relaxed, Relaxed);
                protect(libc::PROT_READ);
            }
        }
    }
}
