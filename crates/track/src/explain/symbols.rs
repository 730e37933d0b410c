//! Turns an address in a file into functions and lines. The process that had it may be long gone.
//!
//! `addr2line::Loader` would do a part of this, but it doubles the time of the light build.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use gimli::{EndianSlice, NativeEndian};
use leakgate_core::finding::{Code, Frame, OwnCrate, bracketed, public_path};
use leakgate_probe::private::MAPPED_BYTES;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

#[derive(Default)]
pub struct Symbols(BTreeMap<PathBuf, Option<Binary>>);

struct Binary {
    name: String,
    lines: Option<addr2line::Context<EndianSlice<'static, NativeEndian>>>,
    /// Each with its end, by whether it is thread-local and by its start.
    symbols: Vec<((bool, u64), u64, &'static str)>,
}

impl Binary {
    fn open(path: &Path) -> Option<Self> {
        // SAFETY: a linker replaces a program's file, and does not write in it.
        let bytes =
            &**Box::leak(Box::new(unsafe { memmap2::Mmap::map(&File::open(path).ok()?) }.ok()?));
        MAPPED_BYTES.fetch_add(bytes.len().next_multiple_of(4096) as i64, Relaxed);
        let file = object::File::parse(bytes).ok()?;
        let section = |id: gimli::SectionId| {
            let found = file.section_by_name(id.name()).and_then(|section| section.data().ok());
            Ok::<_, gimli::Error>(EndianSlice::new(found.unwrap_or_default(), NativeEndian))
        };
        let named = file
            .symbols()
            .chain(file.dynamic_symbols())
            .filter(|symbol| symbol.size() > 0)
            .filter_map(|symbol| {
                let key = (symbol.kind() == SymbolKind::Tls, symbol.address());
                Some((key, symbol.address() + symbol.size(), symbol.name().ok()?))
            });
        let mut symbols: Vec<_> = named.collect();
        symbols.sort_unstable_by_key(|&(key, ..)| key);
        Some(Self {
            name: path.canonicalize().as_deref().unwrap_or(path).display().to_string(),
            lines: gimli::Dwarf::load(section).and_then(addr2line::Context::from_dwarf).ok(),
            symbols,
        })
    }

    fn symbol_at(&self, key: (bool, u64)) -> Option<String> {
        let &(found, end, name) =
            self.symbols[..self.symbols.partition_point(|symbol| symbol.0 <= key)].last()?;
        (found.0 == key.0 && key.1 < end).then(|| demangled(name))
    }
}

impl Symbols {
    fn binary(&mut self, path: &Path) -> Option<&Binary> {
        self.0.entry(path.into()).or_insert_with(|| Binary::open(path)).as_ref()
    }

    /// As frames spell it.
    pub(super) fn name_of(&mut self, path: &Path) -> String {
        self.binary(path).map(|binary| binary.name.clone()).unwrap_or_default()
    }

    /// The static at `address`, or the thread-local at that offset.
    pub(super) fn variable_at(
        &mut self,
        binary: &Path,
        is_thread_local: bool,
        address: u64,
    ) -> Option<String> {
        let name = self.binary(binary)?.symbol_at((is_thread_local, address))?;
        // `thread_local!` puts the storage in a closure under the name that the user gave.
        let storage = ["::{{constant}}", "::{constant", "::{K#", "::__RUST_STD_INTERNAL"];
        let end = storage.iter().filter_map(|start| name.find(start)).min();
        Some(name[..end.unwrap_or(name.len())].into())
    }

    /// At least one frame, and more where functions were inlined, the innermost first.
    pub fn frames_at(&mut self, path: &Path, address: u64) -> Vec<Frame> {
        let binary = self.binary(path);
        let bare = Frame {
            function: None,
            file: None,
            line: None,
            column: None,
            text: None,
            binary: binary.map_or_else(|| path.display().to_string(), |binary| binary.name.clone()),
            address,
            code: Code::User,
        };
        let mut frames = Vec::new();
        if let Some(lines) = binary.and_then(|binary| binary.lines.as_ref())
            && let Ok(mut found) = lines.find_frames(address).skip_all_loads()
        {
            while let Ok(Some(addr2line::Frame { function, location, .. })) = found.next() {
                frames.push(Frame {
                    function: function.and_then(|name| Some(demangled(&name.raw_name().ok()?))),
                    file: location.as_ref().and_then(|location| Some(location.file?.to_owned())),
                    line: location.as_ref().and_then(|location| location.line),
                    column: location
                        .and_then(|location| location.column)
                        .filter(|&column| column > 0),
                    ..bare.clone()
                });
            }
        }
        let mut outermost = frames.pop().unwrap_or(bare);
        // With line tables alone, only the symbol has the function's whole path.
        outermost.function =
            binary.and_then(|binary| binary.symbol_at((false, address))).or(outermost.function);
        frames.push(outermost);
        frames.into_iter().map(|frame| Frame { code: code_of(&frame), ..frame }).collect()
    }
}

pub fn demangled(name: &str) -> String {
    // The C++ demangler would read a C function `f` as the type `float`.
    let is_mangled = name.starts_with('_');
    let path = if is_mangled { addr2line::demangle_auto(name.into(), None) } else { name.into() };
    public_path(&if name.starts_with("_R") { as_legacy_path(&path) } else { path.into() })
}

/// Nightly Rust mangles with v0, which has `<a::B>::f::<T>` for `a::B::f`. Both must give one fingerprint.
fn as_legacy_path(path: &str) -> String {
    let mut path = path.to_owned();
    while let Some(start) = path.find("::<") {
        path.replace_range(start..start + 2 + bracketed(&path[start + 2..]).len(), "");
    }
    let implementor = bracketed(&path);
    match implementor.strip_prefix('<').and_then(|inner| inner.strip_suffix('>')) {
        Some(inner) if !inner.contains(" as ") => format!("{inner}{}", &path[implementor.len()..]),
        _ => path,
    }
}

fn code_of(frame: &Frame) -> Code {
    const STANDARD_CRATES: [&str; 6] =
        ["std::", "core::", "alloc::", "test::", "hashbrown::", "__rust"];
    const SYSTEM_LIBRARIES: [&str; 5] =
        ["/libc.so", "/ld-linux", "/libgcc_s", "/libpthread", "/libcuda.so"];
    let function = frame.function.as_deref().unwrap_or("");
    let path = function.trim_start_matches(['<', '&']);
    // `#[global_allocator]` writes these in the user's file.
    if function.contains("__rust_") && function.contains("alloc") {
        return Code::Harness;
    }
    if SYSTEM_LIBRARIES.iter().any(|library| frame.binary.contains(library)) || function == "_start"
    {
        return Code::Standard;
    }
    let Some(file) = &frame.file else {
        return match OwnCrate::of_symbol(path) {
            Some(OwnCrate::Engine) => Code::Library,
            Some(_) => Code::Harness,
            // `<T as Trait>::method` is mostly a blanket implementation.
            _ if STANDARD_CRATES.iter().any(|name| path.starts_with(name))
                || path.find(" as ") == Some(1) =>
            {
                Code::Standard
            }
            _ => Code::User,
        };
    };
    match OwnCrate::of_file(file) {
        Some(OwnCrate::Engine) => Code::Library,
        Some(_) => Code::Harness,
        None if ["/rustc/", "/rust/deps/", "/rustlib/src/"]
            .iter()
            .any(|part| file.contains(part)) =>
        {
            Code::Standard
        }
        None if ["/registry/src/", "/git/checkouts/", "/vendor/"]
            .iter()
            .any(|part| file.contains(part)) =>
        {
            Code::Library
        }
        None => Code::User,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_c_name_is_no_mangled_type() {
        assert_eq!([demangled("f"), demangled("_Z1fv")], ["f", "f()"]);
    }

    #[test]
    fn both_manglings_give_one_name() {
        assert_eq!(demangled("_RINvC3app4stephE"), demangled("_ZN3app4step17h0123456789abcdefE"));
        for (v0, legacy) in [
            ("app::step::<app::main::{closure#0}, fn() -> u8>", "app::step"),
            ("app::step::<Vec<u8>>::{closure#0}", "app::step::{closure#0}"),
            ("<app::Net<f32>>::step::<u8>", "app::Net<f32>::step"),
            ("<app::Net as core::ops::Drop>::drop", "<app::Net as core::ops::Drop>::drop"),
        ] {
            assert_eq!(as_legacy_path(v0), legacy);
        }
    }
}
