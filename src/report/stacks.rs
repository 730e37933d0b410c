//! A stack as text.

use std::fmt::{self, Write};
use std::path::Path;

use crate::finding::{Frame, Stack};
use crate::program::printable;

const FRAMES_SHOWN: usize = 16;
/// From these outwards, a stack is the same in every program.
const RUNTIME_STARTS: [&str; 5] = [
    "__rust_begin_short_backtrace",
    "__libc_start",
    "start_thread",
    "std::rt::lang_start",
    "call_once<fn()",
];

impl Frame {
    fn is_runtime_start(&self) -> bool {
        self.function
            .as_ref()
            .is_some_and(|name| RUNTIME_STARTS.iter().any(|start| name.contains(start)))
    }

    fn is_in_standard_library(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.starts_with("/rustc/"))
    }

    fn place(&self) -> String {
        let Some(file) = &self.file else { return format!("{}+{:#x}", self.binary, self.address) };
        let here = std::env::current_dir().unwrap_or_default();
        // Of a dependency's path, the package's name and version are enough.
        let in_package =
            file.split_once("/registry/src/").and_then(|(_, rest)| rest.split_once('/'));
        let short =
            in_package.map(|(_, rest)| Path::new(rest)).or(Path::new(file).strip_prefix(here).ok());
        let line = self.line.map_or(String::new(), |line| format!(":{line}"));
        format!("{}{line}", short.unwrap_or(Path::new(file)).display())
    }
}

pub(super) fn write_stack(out: &mut impl Write, stack: &Stack) -> fmt::Result {
    writeln!(out, "  {}:", stack.role)?;
    let mut frames = Vec::new();
    for frame in stack.frames.iter().take_while(|frame| !frame.is_runtime_start()) {
        frames.extend(Some(frame).filter(|frame| !frame.is_in_standard_library()));
        if frame.function.as_deref() == Some("main") {
            break;
        }
    }
    for frame in frames.iter().take(FRAMES_SHOWN) {
        let function = frame.function.as_deref().unwrap_or("?");
        writeln!(out, "      {}", printable(&format!("{function} at {}", frame.place())))?;
    }
    match frames.len().saturating_sub(FRAMES_SHOWN) {
        0 => Ok(()),
        more => writeln!(out, "      and {more} more"),
    }
}
