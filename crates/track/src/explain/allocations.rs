//! A recorded site, in words.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use leakgate_core::finding::{Allocation, AllocationKind, Code, Frame, OwnCrate};
use rustc_hash::FxHashMap;

use super::python::PythonFiles;
use super::roots::StackOwner;
use super::symbols::Symbols;
use crate::record::{AllocationSite, Space};
use crate::{LoadedFile, loaded_files};

/// What the standard library was making, by a part of a file's path or of a function's. The first
/// that fits wins, since a `String` is made through `Vec`, and an `Rc` through `Box`.
const CONTAINERS: [(AllocationKind, &[&str]); 11] = [
    (AllocationKind::Channel, &["/mpmc/", "::mpmc::", "::mpsc::"]),
    (AllocationKind::Thread, &["/src/thread/", "std::thread::"]),
    (AllocationKind::HashMap, &["hashbrown"]),
    (AllocationKind::BTreeMap, &["/btree/", "::btree::"]),
    (AllocationKind::VecDeque, &["vec_deque"]),
    (AllocationKind::LinkedList, &["linked_list"]),
    (AllocationKind::Rc, &["/src/rc.rs", "alloc::rc::"]),
    (AllocationKind::Arc, &["alloc/src/sync.rs", "alloc::sync::"]),
    (
        AllocationKind::String,
        &[
            "/src/string.rs",
            "alloc/src/str.rs",
            "alloc/src/fmt.rs",
            "alloc::string::",
            "alloc::str::",
            "alloc::fmt::",
        ],
    ),
    (AllocationKind::Vec, &["raw_vec", "/src/vec/", "alloc::vec::"]),
    (AllocationKind::Box, &["/src/boxed", "alloc::boxed::"]),
];

#[derive(Default)]
pub(super) struct Allocations {
    pub symbols: Symbols,
    files: Vec<LoadedFile>,
    frames: FxHashMap<usize, Vec<Frame>>,
    /// By a site's number and the calls. Thousands of leaked threads have the same stack.
    pub stack_owners: FxHashMap<(usize, Vec<usize>), Option<StackOwner>>,
    pub sources: BTreeMap<String, String>,
    pub python: PythonFiles,
}

impl Allocations {
    pub fn frames_at(&mut self, address: usize) -> &[Frame] {
        self.frames.entry(address).or_insert_with(|| {
            let holds = |file: &&LoadedFile| file.segment_of(address).is_some();
            if !self.files.iter().any(|file| holds(&file)) {
                self.files = loaded_files();
            }
            let file = self.files.iter().find(holds);
            file.map_or(Vec::new(), |file| {
                self.symbols.frames_at(&file.path, (address - file.bias) as u64)
            })
        })
    }

    pub fn describe(&mut self, site: &AllocationSite) -> Allocation {
        let mut frames = Vec::new();
        site.addresses
            .iter()
            .for_each(|&address| frames.extend_from_slice(self.frames_at(address)));
        let python = site.python.iter().filter_map(|frame| self.python.frame(frame)).collect();
        let allocation = self.of_frames(site.space, frames, python, Path::new("/proc/self/exe"));
        Allocation { statement: Some(site.statement).filter(|&line| line > 0), ..allocation }
    }

    /// `frames` are the native ones, of a process that runs `program`.
    pub fn of_frames(
        &mut self,
        space: Space,
        mut frames: Vec<Frame>,
        python: Vec<Frame>,
        program: &Path,
    ) -> Allocation {
        if !matches!(space, Space::Heap | Space::Blocks { .. } | Space::Segments { .. }) {
            let program = self.symbols.name_of(program);
            frames.iter_mut().filter(|frame| frame.binary != program).for_each(classify_native);
        }
        frames.extend(python);
        // Up to the allocator it is the recorder, and beyond the user's code it is the runtime.
        let first_theirs =
            frames.iter().position(|frame| frame.code <= Code::Library).unwrap_or(frames.len());
        // By the outermost frame, since a library's own thread may call into the harness too.
        let outermost = frames[first_theirs..].iter().rfind(|frame| frame.code != Code::Standard);
        let is_in_background = outermost.is_none_or(|frame| frame.code != Code::Harness);
        frames.truncate(
            frames
                .iter()
                .rposition(|frame| frame.code <= Code::Library)
                .map_or(frames.len(), |last| last + 1),
        );
        let allocator = frames[..first_theirs].iter().rposition(is_allocator);
        frames.drain(..allocator.map_or(0, |last| last + 1));
        frames.retain(|frame| frame.code != Code::Harness);
        if let Some(frame) = frames.iter_mut().find(|frame| frame.code == Code::User) {
            frame.text = self.text_of(frame);
        }
        let kind = match space {
            Space::Heap => container_of(&frames),
            Space::Malloc => AllocationKind::Described("C heap".into()),
            Space::Python { .. } => AllocationKind::Described("Python memory".into()),
            Space::Mapped => AllocationKind::Described("mapping".into()),
            Space::Descriptors => AllocationKind::Described("descriptor".into()),
            Space::Threads => AllocationKind::Thread,
            Space::Blocks { is_pinned } => AllocationKind::PoolBlock { is_pinned },
            Space::Segments { is_pinned } => AllocationKind::Segment { is_pinned },
            Space::DriverCalls => AllocationKind::Described("call".into()),
        };
        Allocation { kind, statement: None, frames, is_in_background }
    }

    pub fn text_of(&mut self, frame: &Frame) -> Option<String> {
        const CHARACTERS_MAX: usize = 300;
        let file = frame.file.clone()?;
        let source = self
            .sources
            .entry(file)
            .or_insert_with_key(|file| fs::read_to_string(file).unwrap_or_default());
        Some(
            source
                .lines()
                .nth(frame.line?.checked_sub(1)? as usize)?
                .chars()
                .take(CHARACTERS_MAX)
                .collect(),
        )
    }
}

/// A frame of a shared library is never the user's line, and those that only allocate say nothing.
fn classify_native(frame: &mut Frame) {
    let label = frame.label().to_lowercase();
    let is_allocator = frame.line.is_none()
        && ["alloc", "operator new", "pydatamem_"].iter().any(|it| label.contains(it));
    let is_runtime =
        ["/libstdc++", "/libffi", "/_ctypes"].iter().any(|it| frame.binary.contains(it));
    frame.code =
        frame.code.max(if is_allocator || is_runtime { Code::Standard } else { Code::Library });
}

fn is_allocator(frame: &Frame) -> bool {
    let function = frame.function.as_deref().unwrap_or("");
    let crates = [frame.file.as_deref().and_then(OwnCrate::of_file), OwnCrate::of_symbol(function)];
    frame.code == Code::Harness
        && (crates.contains(&Some(OwnCrate::Tracker)) || function.contains("__rust_"))
}

pub(super) fn container_of(frames: &[Frame]) -> AllocationKind {
    let standard = frames.iter().take_while(|frame| frame.code == Code::Standard);
    // A function's type arguments name other containers.
    let names = standard.filter_map(|frame| {
        frame.file.as_deref().or(frame
            .function
            .as_deref()?
            .trim_start_matches('<')
            .split('<')
            .next())
    });
    let names: Vec<_> = names.collect();
    let fits =
        |marks: &[&str]| names.iter().any(|name| marks.iter().any(|mark| name.contains(mark)));
    CONTAINERS
        .into_iter()
        .find(|(_, marks)| fits(marks))
        .map_or(AllocationKind::Raw, |(kind, _)| kind)
}

pub(super) fn help_for(allocation: &Allocation) -> Option<String> {
    let help = match allocation.place() {
        Some(Frame { line: Some(_), .. }) => return None,
        Some(Frame { function: None, .. }) => {
            "the program has no symbols; for names and lines, set `strip = false` and `debug = \"line-tables-only\"`"
        }
        _ => "the program has no debug information; for lines, set `debug = \"line-tables-only\"`",
    };
    Some(format!("{help} in its profile in Cargo.toml"))
}
