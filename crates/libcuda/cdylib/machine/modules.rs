//! Modules and launches. The project's own kernels run, and all others are skipped.

use std::collections::BTreeMap;

use leakgate_cudasim::kernel::{ENTRIES, Kernel, Launch};
use leakgate_cudasim::{DriverError, Fault, Misuse};
use leakgate_journal::Line;

use super::ptx::{self, Entry};
use super::{Machine, require};
use crate::entry::{Result, text_at};
use crate::watch;

/// How a cubin, a fat binary and a wrapper round one begin.
const BINARY_MARKS: [&[u8]; 3] = [b"\x7fELF", b"\x50\xed\x55\xba", b"\xb1\x43\x62\x46"];
const THREADS_MAX: u64 = 1024;

#[derive(Default)]
pub(super) struct Modules {
    loaded: BTreeMap<u64, Module>,
    functions: BTreeMap<u64, Function>,
}

struct Module {
    context: u64,
    /// `None` for machine code, which is taken to have any kernel that is asked for.
    entries: Option<BTreeMap<String, Entry>>,
    handles: BTreeMap<String, u64>,
}

struct Function {
    module: u64,
    name: String,
    entry: Entry,
    ours: Option<Kernel>,
}

impl Modules {
    pub fn clear_those_of(&mut self, context: u64) {
        self.loaded.retain(|_, module| module.context != context);
        self.functions.retain(|_, function| self.loaded.contains_key(&function.module));
    }
}

impl Machine {
    /// # Safety
    /// `image` is null, or machine code, or ends in a zero byte.
    pub unsafe fn load_module(&mut self, image: *const u8) -> Result<u64> {
        self.current_device().and(require(!image.is_null()))?;
        // SAFETY: no mark has a zero byte, so the comparison stops within the image.
        let begins_with =
            |mark: &&[u8]| (0..).zip(*mark).all(|(at, &byte)| unsafe { *image.add(at) } == byte);
        let entries = if BINARY_MARKS.iter().any(begins_with) {
            None
        } else {
            // SAFETY: the caller's promise.
            let text =
                Some(unsafe { text_at(image.cast()) }?).filter(|text| text.contains(".version"));
            Some(ptx::entries_in(&text.ok_or(DriverError::INVALID_IMAGE)?))
        };
        let (handle, context) = (self.new_handle(), self.current_handle());
        self.modules.loaded.insert(handle, Module { context, entries, handles: BTreeMap::new() });
        Ok(handle)
    }

    pub fn unload_module(&mut self, handle: u64) -> Result {
        let module = self.modules.loaded.remove(&handle).ok_or(DriverError::INVALID_HANDLE)?;
        module.handles.values().for_each(|function| drop(self.modules.functions.remove(function)));
        Ok(())
    }

    pub fn find_function(&mut self, module: u64, name: String) -> Result<u64> {
        let unused = self.new_handle();
        let loaded = self.modules.loaded.get_mut(&module).ok_or(DriverError::INVALID_HANDLE)?;
        let entry = match &loaded.entries {
            Some(entries) => entries.get(&name).ok_or(DriverError::NOT_FOUND)?.clone(),
            None => Entry::default(),
        };
        let ours = ENTRIES.iter().find(|(ours, _)| ours.to_bytes() == name.as_bytes());
        let ours = ours
            .map(|&(_, kernel)| kernel)
            .filter(|_| entry.sole_struct_bytes == Some(size_of::<Launch>()));
        let handle = *loaded.handles.entry(name.clone()).or_insert(unused);
        self.modules.functions.insert(handle, Function { module, name, entry, ours });
        Ok(handle)
    }

    pub fn check_function(&self, handle: u64) -> Result {
        self.modules.functions.get(&handle).map(drop).ok_or(DriverError::INVALID_HANDLE)
    }

    /// `sizes` are those of the grid and then of a block.
    ///
    /// # Safety
    /// `parameters` is null, or has a pointer to each of the kernel's.
    pub unsafe fn launch(
        &mut self,
        function: u64,
        sizes: [u32; 6],
        stream: u64,
        parameters: *const *const u8,
    ) -> Result {
        let (context, id) = (self.stream(stream)?.context, self.enter(stream)?);
        let functions = &self.modules.functions;
        let function = functions
            .get(&function)
            .filter(|found| self.modules.loaded[&found.module].context == context);
        let function = function.ok_or(DriverError::INVALID_HANDLE)?;
        let threads =
            sizes[3..].iter().fold(1, |threads: u64, &size| threads.saturating_mul(size.into()));
        require(!sizes.contains(&0) && threads <= THREADS_MAX)?;
        let Some(kernel) = function.ours else {
            let places = function.entry.words_read.iter().filter(|_| !parameters.is_null());
            // SAFETY: the caller's promise.
            let word = |&place| unsafe { (*parameters.add(place)).cast::<u64>().read_unaligned() };
            return self.skip(function.name.clone(), stream, &places.map(word).collect::<Vec<_>>());
        };
        require(!parameters.is_null())?;
        // SAFETY: the caller's promise, and the one parameter has the size of a `Launch`.
        let launch = unsafe { (*parameters).cast::<Launch>().read_unaligned() };
        require(launch.suits(kernel))?;
        // SAFETY: that was just checked.
        let launched = unsafe { self.gpu.launch(id, kernel, &launch) };
        launched.or_else(|error| self.fail_context(context, error))
    }

    /// Queues a kernel that does nothing. What it would touch is unknown, so it races with nothing.
    pub fn skip(&mut self, name: String, stream: u64, pointers: &[u64]) -> Result {
        let id = self.enter(stream)?;
        watch::with(|watch| watch.mention(Line::Skips(name)));
        for &pointer in pointers {
            let block = self.gpu.block_near(pointer);
            if block.is_some_and(|block| block.freed_by.is_some() && pointer < block.end()) {
                self.report(Misuse {
                    fault: Fault::UseAfterFree,
                    range: pointer..pointer,
                    block,
                    rival: None,
                });
                let context = self.stream(stream)?.context;
                return self.fail_context(context, DriverError::ILLEGAL_ADDRESS);
            }
        }
        self.gpu.note_work(id, &[], 0..0)
    }

    fn fail_context(&mut self, context: u64, error: DriverError) -> Result {
        self.context(context)?.sticky_error = Some(error);
        Err(error)
    }
}
