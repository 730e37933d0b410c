//! Turns an address in a file into functions and lines. The process that had it may be long gone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use addr2line::Loader;

use crate::finding::Frame;

#[derive(Default)]
pub(crate) struct Symbols(BTreeMap<PathBuf, Option<Loader>>);

impl Symbols {
    /// At least one frame, and more where functions were inlined, the innermost first.
    pub fn frames_at(&mut self, binary: &Path, address: u64) -> Vec<Frame> {
        let loader = self.0.entry(binary.into()).or_insert_with(|| Loader::new(binary).ok());
        let bare = Frame {
            function: None,
            file: None,
            line: None,
            binary: binary.display().to_string(),
            address,
        };
        let Some(loader) = loader else { return vec![bare] };
        let mut frames = Vec::new();
        if let Ok(mut found) = loader.find_frames(address) {
            while let Ok(Some(addr2line::Frame { function, location, .. })) = found.next() {
                frames.push(Frame {
                    function: function.and_then(|name| Some(name.demangle().ok()?.into_owned())),
                    file: location.as_ref().and_then(|location| Some(location.file?.to_owned())),
                    line: location.and_then(|location| location.line),
                    ..bare.clone()
                });
            }
        }
        if frames.is_empty() {
            frames.push(bare);
        }
        // With line tables alone, only the symbol has the function's whole path.
        if let Some(outermost) = frames.last_mut()
            && let Some(symbol) = loader.find_symbol(address)
        {
            outermost.function = Some(demangled(symbol));
        }
        frames
    }
}

pub(crate) fn demangled(name: &str) -> String {
    addr2line::demangle_auto(name.into(), None).into_owned()
}
