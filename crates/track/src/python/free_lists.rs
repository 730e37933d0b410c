//! Keeps dead lists, tuples, dicts and floats out of CPython's free lists.
//!
//! An object from a free list has a block that another line allocated. Only an object of the exact
//! type goes there, so each is given a copy of its type just before it is destroyed.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use leakgate_probe::private::untracked;

use crate::os;

type Destructor = unsafe extern "C" fn(*mut usize);

const TYPES: [(&CStr, Destructor); 4] = [
    (c"PyList_Type", destroy::<0>),
    (c"PyTuple_Type", destroy::<1>),
    (c"PyDict_Type", destroy::<2>),
    (c"PyFloat_Type", destroy::<3>),
];

// Places in words: an object's type, and a type's `tp_dealloc`.
const TYPE: usize = 1;
const DEALLOC: usize = 6;
/// Every version's types have so many words, up to and with `tp_finalize`.
const COMMON_WORDS: usize = 50;

struct Kind {
    address: usize,
    copy: Box<[usize; 64]>,
}

static KINDS: [OnceLock<Kind>; 4] = [const { OnceLock::new() }; 4];

unsafe extern "C" fn destroy<const INDEX: usize>(object: *mut usize) {
    let Kind { address, copy } = KINDS[INDEX].get().expect("it is set before this is installed");
    // SAFETY: the object is dead, and the copy has its type's own destructor and `tp_free`.
    unsafe {
        if *object.add(TYPE) == *address {
            *object.add(TYPE) = copy.as_ptr() as usize;
        }
        std::mem::transmute::<usize, Destructor>(copy[DEALLOC])(object);
    }
}

/// The caller holds the GIL. A destructor that somebody else has changed since is left to them.
pub(super) fn bypass(is_bypassed: bool) {
    for ((name, ours), kind) in TYPES.into_iter().zip(&KINDS) {
        let Some(address) = os::global_address(name) else { continue };
        let Kind { copy, .. } = kind.get_or_init(|| {
            let mut copy = untracked(|| Box::new([0; 64]));
            // SAFETY: a type lies there.
            copy[..COMMON_WORDS]
                .copy_from_slice(unsafe { &*(address as *const [usize; COMMON_WORDS]) });
            Kind { address, copy }
        });
        let [old, new] = if is_bypassed {
            [copy[DEALLOC], ours as usize]
        } else {
            [ours as usize, copy[DEALLOC]]
        };
        // SAFETY: a static type is writable, and both functions destroy its objects.
        let slot = unsafe { AtomicUsize::from_ptr((address as *mut usize).add(DEALLOC)) };
        _ = slot.compare_exchange(old, new, Relaxed, Relaxed);
    }
}
