//! The entry points' common path: each call is simulated or forwarded, and then watched.

use std::ffi::{CStr, c_char};
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use leakgate_cudasim::DriverError;
use leakgate_journal::{Backend, Line, ResourceKind, SETTINGS_FILE};

use crate::forward::{self, Real};
use crate::handles::HandleEffect;
use crate::machine::Machine;
use crate::{machine, system, watch};

pub type Result<T = ()> = std::result::Result<T, DriverError>;

/// The first line of the settings, and the rest. They are found from the library's own path and not
/// from the environment, so that one `exec` can run inside another.
pub static SETTINGS: LazyLock<Option<(String, String)>> = LazyLock::new(|| {
    let text = fs::read_to_string(system::own_path()?.with_file_name(SETTINGS_FILE)).ok()?;
    text.split_once('\n').map(|(tracker, backend)| (tracker.into(), backend.into()))
});

pub static BACKEND: LazyLock<Backend> = LazyLock::new(|| {
    let usual = Backend::Simulate { devices: 2, capacity: 16 << 30, seed: 0 };
    SETTINGS.as_ref().and_then(|(_, backend)| Backend::from_text(backend)).unwrap_or(usual)
});

/// A child of `fork` cannot use the driver, and must not write in its parent's journal.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// What a call that succeeds means for the counts.
#[derive(Clone, Copy)]
pub enum Effect {
    Nothing,
    /// Nothing, and the driver need not be initialised.
    Informs,
    Starts,
    /// Where it puts the new handle or address, and the bytes.
    Makes(ResourceKind, *const u64, usize),
    /// The same for what outlives its context, as stream-ordered memory does.
    MakesOutsideContext(ResourceKind, *const u64, usize),
    /// Where it puts the address and the bytes of a row, and the rows.
    MakesRows(*const u64, *const usize, usize),
    Registers(u64, usize),
    OfHandle(HandleEffect),
    Ends(ResourceKind, u64),
    Works,
    Launches,
    /// A kernel that is skipped with no pointers to check, and so can have no fault.
    LaunchesUnchecked,
    /// A copy to this host address, which waits unless the memory is pinned.
    Downloads(u64),
    DownloadsAndWaits,
    Waits,
    /// Where it puts the primary context of this device.
    Retains(i32, *const u64),
    /// It may end the primary context of this device.
    Releases(i32),
    EndsContext(u64),
}

/// What the driver can say of a call that has just succeeded.
pub struct Whereabouts<'a> {
    pub context: u64,
    /// Gives the ordinal of the device that an address is on.
    pub device_of: &'a dyn Fn(u64) -> u32,
}

impl Effect {
    /// Whether a finding may need to name the caller.
    fn needs_stack(self) -> bool {
        use Effect::*;
        match self {
            Makes(..) | MakesOutsideContext(..) | MakesRows(..) | Registers(..) => true,
            OfHandle(effect) => !matches!(effect, HandleEffect::Retains(_)),
            Ends(resource_kind, _) => resource_kind.is_memory(),
            // A forwarder does not look at accesses.
            Works | Launches | Downloads(_) | DownloadsAndWaits | Releases(_) | EndsContext(_) => {
                matches!(*BACKEND, Backend::Simulate { .. })
            }
            _ => false,
        }
    }
}

/// Defines entry points, each as `names(arguments): effect => what the simulator does;`.
macro_rules! entry_points {
    ($machine:ident; $($($name:ident)|+ ($($argument:tt)*): $effect:expr => $body:expr;)*) => {
        $(entry_points!(@each $machine [$($name)+] ($($argument)*) $effect => $body);)*
    };
    (@each $machine:ident [$($name:ident)+] $arguments:tt $effect:expr => $body:expr) => {
        $(entry_points!(@one $machine $name $arguments $effect => $body);)+
    };
    (@one $machine:ident $name:ident ($($argument:ident: $type:ty),*) $effect:expr => $body:expr) => {
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, unused_variables)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            static REAL: $crate::forward::Real = $crate::forward::Real::new(stringify!($name));
            type Signature = unsafe extern "C" fn($($type),*) -> u32;
            // SAFETY: the caller keeps the driver's contract for this entry point.
            unsafe {
                $crate::entry::enter(
                    &REAL,
                    $effect,
                    &|real| std::mem::transmute::<usize, Signature>(real)($($argument),*),
                    &|$machine| $body,
                )
            }
        }
    };
}

/// # Safety
/// The pointers in `effect` can be read once the call has succeeded.
pub unsafe fn enter(
    real: &Real,
    effect: Effect,
    call_real: &dyn Fn(usize) -> u32,
    simulate: &dyn Fn(&mut Machine) -> Result,
) -> u32 {
    extern "C" fn note_fork() {
        IS_FORKED.store(true, Relaxed);
    }
    if IS_FORKED.load(Relaxed) {
        return real.address().map_or(DriverError::NOT_INITIALIZED.0, call_real);
    }
    let caller =
        if effect.needs_stack() { watch::caller_of(real.name) } else { Default::default() };
    // SAFETY: the caller's promise.
    let note = |Whereabouts { context, device_of }: Whereabouts| unsafe {
        let device = match effect {
            Effect::Makes(ResourceKind::Device, address, _)
            | Effect::MakesOutsideContext(ResourceKind::Device, address, _)
            | Effect::MakesRows(address, ..) => device_of(*address),
            _ => 0,
        };
        if watch::with(|watch| watch.note(effect, caller, context, device)) {
            libc::pthread_atfork(None, None, Some(note_fork));
        }
    };
    let result = match *BACKEND {
        Backend::Forward(_) => forward::call(real, effect, caller, call_real, &note),
        Backend::Simulate { .. } => machine::call(real.name, effect, caller, simulate, &note),
    };
    if result == Err(DriverError::OUT_OF_MEMORY) {
        watch::with(|watch| watch.mention(Line::RanOut));
    }
    if let (Err(_), Effect::OfHandle(HandleEffect::Releases(handle))) = (result, effect) {
        watch::with(|watch| watch.note_if_freed_before(handle, caller));
    }
    result.map_or_else(|error| error.0, |()| 0)
}

/// Names an entry point in the report, and gives the error for it.
pub fn lacks(name: &str) -> DriverError {
    if !IS_FORKED.load(Relaxed) {
        watch::with(|watch| watch.mention(Line::Lacks(name.into())));
    }
    DriverError::NOT_SUPPORTED
}

/// A panic ends the process, so no lock is ever poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Reads an argument.
///
/// # Safety
/// `place` is null or can be read.
pub unsafe fn get<T>(place: *const T) -> Result<T> {
    // SAFETY: the caller's promise.
    (!place.is_null()).then(|| unsafe { place.read_unaligned() }).ok_or(DriverError::INVALID_VALUE)
}

/// # Safety
/// `first` is null, or the start of `count` values.
pub unsafe fn get_all<T>(first: *const T, count: usize) -> Result<Vec<T>> {
    // SAFETY: the caller's promise. A null pointer fails at the first.
    (0..count).map(|index| unsafe { get(first.wrapping_add(index)) }).collect()
}

/// Gives the caller a result.
///
/// # Safety
/// `place` is null or can be written.
pub unsafe fn put<T>(place: *mut T, value: T) -> Result {
    if place.is_null() {
        return Err(DriverError::INVALID_VALUE);
    }
    // SAFETY: the caller's promise.
    unsafe { place.write_unaligned(value) };
    Ok(())
}

/// Like [`put`], for what must not be made if it cannot be given.
///
/// # Safety
/// As for [`put`].
pub unsafe fn put_new(place: *mut u64, make: impl FnOnce() -> Result<u64>) -> Result {
    let value = if place.is_null() { 0 } else { make()? };
    // SAFETY: the caller's promise.
    unsafe { put(place, value) }
}

/// # Safety
/// `text` is null or a C string.
pub unsafe fn text_at(text: *const c_char) -> Result<String> {
    if text.is_null() {
        return Err(DriverError::INVALID_VALUE);
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
