//! Tracks a CPython interpreter in this process: its allocator, and its frames on each stack.

mod allocator;
pub mod api;
mod frames;
mod free_lists;
pub mod search;

use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::sync::OnceLock;

pub use allocator::AllocatorHooks;
pub(crate) use frames::{Frames, RawFrame};
pub use frames::{Markers, PythonFrame};

use crate::os;

pub(crate) struct Interpreter {
    /// The code of the interpreter, and our own. Which of its functions allocates says nothing, and
    /// changes as it specialises bytecode.
    hidden: [Range<usize>; 2],
    /// The function that runs bytecode. Past it, Python's own frames tell more.
    evaluator: Range<usize>,
    pub frames: Option<Frames>,
}

static INTERPRETER: OnceLock<Option<Interpreter>> = OnceLock::new();

/// Has stacks leave out the interpreter's native frames from now on. With `markers` they get Python
/// frames; the result says whether this interpreter's can be read. The caller holds the GIL.
pub fn attach(markers: Option<Markers>) -> bool {
    let interpreter = INTERPRETER.get_or_init(|| {
        api::bind_to_process()?;
        let evaluator = os::global_symbol(c"_PyEval_EvalFrameDefault")?;
        let extent = |address| {
            let segments = os::file_at(address)?.segments;
            Some(segments.first()?.start..segments.last()?.end)
        };
        Some(Interpreter {
            hidden: [extent(evaluator.address)?, extent(attach as fn(_) -> _ as usize)?],
            evaluator: evaluator.address..evaluator.address + evaluator.bytes,
            frames: markers.and_then(|markers| Frames::open(minor_version()?, markers)),
        })
    });
    interpreter.as_ref().is_some_and(|interpreter| interpreter.frames.is_some())
}

#[inline]
pub(crate) fn interpreter() -> Option<&'static Interpreter> {
    INTERPRETER.get()?.as_ref()
}

impl Interpreter {
    #[inline]
    pub fn hides(&self, address: usize) -> bool {
        self.hidden[0].contains(&address) || self.hidden[1].contains(&address)
    }

    #[inline]
    pub fn is_evaluating(&self, address: usize) -> bool {
        self.evaluator.contains(&address)
    }
}

/// # Safety
/// `T` is the type of a pointer to that function.
unsafe fn function<T>(name: &CStr) -> Option<T> {
    // SAFETY: the caller's promise.
    Some(unsafe { std::mem::transmute_copy(&os::global_address(name)?) })
}

fn minor_version() -> Option<u32> {
    // SAFETY: the function has this type, and gives a static string.
    let version = unsafe {
        CStr::from_ptr(function::<extern "C" fn() -> *const c_char>(c"Py_GetVersion")?())
    };
    version.to_str().ok()?.split('.').nth(1)?.parse().ok()
}
