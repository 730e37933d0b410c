//! Reads a thread's Python frames from the interpreter's own structs.
//!
//! The API needs the GIL, and libraries allocate without it. A thread's own frames stand still while
//! it is in native code.

use std::ffi::c_int;
use std::slice;

use super::function;
use crate::os::{self, ProcessMemory};

/// The addresses of code objects of the Python package.
#[derive(Clone, Copy)]
pub struct Markers {
    /// The function that is running now.
    pub running: usize,
    /// A stack ends before these.
    pub bases: [usize; 2],
    /// What this allocates is the check's own.
    pub own: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PythonFrame {
    pub file: String,
    pub function: String,
    pub line: u32,
}

/// Addresses, which are good only while the frame runs. Together they tell it from any other.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct RawFrame {
    pub code: usize,
    pub offset: usize,
    pub file: usize,
    pub name: usize,
}

/// Offsets in bytes, for one minor version.
struct Layout {
    /// The way from a thread state to its innermost frame.
    to_frame: &'static [usize],
    code: usize,
    previous: usize,
    /// 3.10 has the index of an instruction, and later versions its address.
    instruction: usize,
    has_index: bool,
    /// In a code object. The name follows it.
    file: usize,
    /// Where the characters of an ASCII string start, and of any other.
    characters: [usize; 2],
}

impl Layout {
    const LATEST: Self = Self {
        to_frame: &[72],
        code: 0,
        previous: 8,
        instruction: 56,
        has_index: false,
        file: 112,
        characters: [40, 56],
    };

    fn of(minor_version: u32) -> Self {
        let early = Self { code: 32, characters: [48, 72], ..Self::LATEST };
        match minor_version {
            10 => Self {
                to_frame: &[24],
                previous: 24,
                instruction: 96,
                has_index: true,
                file: 104,
                ..early
            },
            11 => Self { to_frame: &[56, 8], previous: 48, ..early },
            12 => Self { to_frame: &[56, 0], ..Self::LATEST },
            _ => Self::LATEST,
        }
    }
}

// In every object, in a type, and in a string.
const TYPE: usize = 8;
const BASIC_SIZE: usize = 32;
const LENGTH: usize = 16;
const STATE: usize = 32;
/// From 3.14, the low bits of a frame's reference to its code are flags.
const FLAGS: usize = 3;

pub(crate) struct Frames {
    layout: Layout,
    markers: Markers,
    code_type: usize,
    this_thread: extern "C" fn() -> usize,
    line_at: unsafe extern "C" fn(usize, c_int) -> c_int,
}

/// # Safety
/// A word lies there.
unsafe fn word(address: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { (address as *const usize).read() }
}

impl Frames {
    /// `None` unless the layout leads to the running function and its caller.
    pub fn open(minor_version: u32, markers: Markers) -> Option<Self> {
        let (layout, memory) = (Layout::of(minor_version), ProcessMemory::own());
        // SAFETY: the functions have these types.
        let (this_thread, line_at): (extern "C" fn() -> usize, _) = unsafe {
            (function(c"PyGILState_GetThisThreadState")?, function(c"PyCode_Addr2Line")?)
        };
        let read = |address: usize| {
            let mut word = [0];
            memory.read(address, &mut word).then_some(word[0])
        };
        let code_type = os::global_symbol(c"PyCode_Type")?.address;
        let frame =
            layout.to_frame.iter().try_fold(this_thread(), |at, offset| read(at + offset))?;
        let code = read(frame + layout.code)? & !FLAGS;
        let callers_code = read(read(frame + layout.previous)? + layout.code)? & !FLAGS;
        let is_right = code == markers.running
            && read(callers_code + TYPE)? == code_type
            && read(read(code + layout.file)? + TYPE)?
                == os::global_symbol(c"PyUnicode_Type")?.address;
        is_right.then_some(Self { layout, markers, code_type, this_thread, line_at })
    }

    /// Zero for a thread that Python does not know.
    #[inline]
    pub fn this_thread(&self) -> usize {
        (self.this_thread)()
    }

    /// Gives `visit` the frames from the innermost, for as long as it says yes. Says whether the
    /// stack is the check's own.
    ///
    /// # Safety
    /// `thread` is this thread's state, or that of one which is paused.
    #[inline]
    pub unsafe fn walk(&self, thread: usize, mut visit: impl FnMut(RawFrame) -> bool) -> bool {
        let layout = &self.layout;
        // SAFETY: `open` has checked the layout, and a running frame keeps its code alive.
        unsafe {
            let step = |at: usize, offset: &usize| if at == 0 { 0 } else { word(at + offset) };
            let mut frame = layout.to_frame.iter().fold(thread, step);
            while frame != 0 {
                let code = word(frame + layout.code) & !FLAGS;
                if code == self.markers.own || self.markers.bases.contains(&code) {
                    return code == self.markers.own;
                }
                // The interpreter also has frames that run no code.
                if code != 0 && word(code + TYPE) == self.code_type {
                    let instruction = word(frame + layout.instruction);
                    let offset = match layout.has_index {
                        true => (instruction as u32).wrapping_mul(2) as usize,
                        false => instruction.wrapping_sub(code + word(self.code_type + BASIC_SIZE)),
                    };
                    let (file, name) = (word(code + layout.file), word(code + layout.file + 8));
                    if !visit(RawFrame { code, offset, file, name }) {
                        break;
                    }
                }
                frame = word(frame + layout.previous);
            }
        }
        false
    }

    /// # Safety
    /// The frame is still running.
    pub unsafe fn resolve(&self, frame: RawFrame) -> PythonFrame {
        // SAFETY: the caller's promise. The line table is only read.
        unsafe {
            let line = (self.line_at)(frame.code, frame.offset as c_int).max(0) as u32;
            PythonFrame { file: self.text(frame.file), function: self.text(frame.name), line }
        }
    }

    /// # Safety
    /// `string` is a live `str`.
    unsafe fn text(&self, string: usize) -> String {
        // SAFETY: the caller's promise. A compact string has its characters after its header.
        unsafe {
            let (length, state) = (word(string + LENGTH), word(string + STATE));
            let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 32 != 0, state & 64 != 0);
            if !is_compact {
                return "?".into();
            }
            let start = string + self.layout.characters[usize::from(!is_ascii)];
            let character = |bytes: &[u8]| {
                let number = bytes.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte));
                char::from_u32(number).unwrap_or('?')
            };
            slice::from_raw_parts(start as *const u8, length * width)
                .chunks(width)
                .map(character)
                .collect()
        }
    }
}
