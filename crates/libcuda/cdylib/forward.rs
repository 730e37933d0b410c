//! Passes calls on to a real driver.

use std::mem::transmute;
use std::sync::{LazyLock, Mutex, OnceLock};

use leakgate_cudasim::{Caller, DriverError};
use leakgate_journal::Backend;
use leakgate_probe::driver_event::{DriverEvent, Role};

use crate::entry::{BACKEND, Effect, Result, Whereabouts, lacks, lock};
use crate::system::Library;
use crate::watch;

static DRIVER: LazyLock<Option<Library>> = LazyLock::new(|| match &*BACKEND {
    Backend::Forward(path) => Library::open(path),
    Backend::Simulate { .. } => None,
});

/// An entry point of the real driver.
pub struct Real {
    pub name: &'static str,
    address: OnceLock<Option<usize>>,
}

impl Real {
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: OnceLock::new() }
    }

    /// `None` on the simulator, and where the driver is older than the entry point.
    pub fn address(&self) -> Option<usize> {
        *self.address.get_or_init(|| DRIVER.as_ref()?.symbol(self.name))
    }
}

pub fn call(
    real: &Real,
    effect: Effect,
    caller: Caller,
    call_real: &dyn Fn(usize) -> u32,
    note: &dyn Fn(Whereabouts),
) -> Result {
    let address = real.address().ok_or_else(|| lacks(real.name))?;
    let call =
        || Some(DriverError(call_real(address))).filter(|error| error.0 != 0).map_or(Ok(()), Err);
    match effect {
        Effect::Nothing | Effect::Informs => call(),
        // Recorded first, since another thread may be given the address as soon as it is free.
        Effect::Ends(resource_kind, handle) => {
            let held = watch::with(|watch| watch.end(resource_kind, handle, caller));
            call().inspect_err(|_| {
                watch::with(|watch| watch.note_refused_end(resource_kind, handle, held, caller))
            })
        }
        Effect::Releases(device) => call().map(|()| {
            if !has_primary_context(device) {
                watch::with(|watch| watch.end_primary_context(device));
            }
        }),
        _ => {
            // Another thread may be given a handle again as soon as its last reference is gone.
            static HANDLES: Mutex<()> = Mutex::new(());
            let _in_order = matches!(effect, Effect::OfHandle(_)).then(|| lock(&HANDLES));
            call().map(|()| note(Whereabouts { context: current_context(), device_of: &device_of }))
        }
    }
}

/// The driver may be that of an outer `leakgate exec`, which must leave the same things alone.
pub fn pass_on_role(role: Role) {
    extern "C" fn ignore(_: DriverEvent) {}
    type Attach = extern "C" fn(Role, extern "C" fn(DriverEvent)) -> usize;
    if let Some(address) = Real::new("leakgate_attach_v1").address() {
        // SAFETY: the entry point has this type.
        let attach = unsafe { transmute::<usize, Attach>(address) };
        attach(role, ignore);
    }
}

fn current_context() -> u64 {
    static GET_CURRENT: Real = Real::new("cuCtxGetCurrent");
    let mut context = 0;
    if let Some(address) = GET_CURRENT.address() {
        // SAFETY: the entry point has this type.
        let get_current = unsafe { transmute::<usize, extern "C" fn(&mut u64) -> u32>(address) };
        get_current(&mut context);
    }
    context
}

fn device_of(pointer: u64) -> u32 {
    const DEVICE_ORDINAL: u32 = 9;
    type GetAttribute = extern "C" fn(&mut u32, u32, u64) -> u32;
    static GET_ATTRIBUTE: Real = Real::new("cuPointerGetAttribute");
    let mut device = 0;
    if let Some(address) = GET_ATTRIBUTE.address() {
        // SAFETY: the entry point has this type.
        let get_attribute = unsafe { transmute::<usize, GetAttribute>(address) };
        get_attribute(&mut device, DEVICE_ORDINAL, pointer);
    }
    device
}

fn has_primary_context(device: i32) -> bool {
    type GetState = extern "C" fn(i32, &mut u32, &mut i32) -> u32;
    static GET_STATE: Real = Real::new("cuDevicePrimaryCtxGetState");
    let mut is_active = 1;
    if let Some(address) = GET_STATE.address() {
        // SAFETY: the entry point has this type.
        let get_state = unsafe { transmute::<usize, GetState>(address) };
        get_state(device, &mut 0, &mut is_active);
    }
    is_active != 0
}
