//! The driver's objects, on top of the simulated GPU.

mod attributes;
mod contexts;
mod copies;
mod events;
mod host_functions;
mod memory;
mod modules;
mod pools;
mod ptx;
mod streams;
mod virtual_memory;
mod visible;

use std::collections::BTreeMap;
use std::env;
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};

pub use attributes::{device_attribute, function_attribute};
pub use copies::End;
use leakgate_cudasim::{Caller, DriverError, Gpu, Misuse, Setup};
use leakgate_journal::Backend;
pub use memory::Storage;
pub use virtual_memory::{Access, GRANULARITY, Location, Properties};
pub use visible::uuid_of;

use crate::entry::{BACKEND, Effect, Result, Whereabouts, lacks, lock};
use crate::watch;

/// Replaces `NOT_READY` as the answer to a query. From the GPU that error means "call again".
pub const UNFINISHED: DriverError = DriverError(u32::MAX);

static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(|| Mutex::new(Machine::new()));
/// Told when a host function has been queued or has returned.
static CHANGED: Condvar = Condvar::new();

pub struct Machine {
    pub gpu: Gpu,
    /// How many devices there are, and those that the process sees, by their ordinals.
    installed: usize,
    pub visible: Vec<usize>,
    pub capacity: usize,
    /// Whether the call in hand is one of those for which stream 0 is the thread's own.
    zero_is_per_thread: bool,
    caller: Caller,
    handles_made: u64,
    contexts: contexts::Contexts,
    streams: BTreeMap<u64, streams::Stream>,
    events: BTreeMap<u64, events::Event>,
    blocks: BTreeMap<u64, memory::Owned>,
    pools: pools::Pools,
    virtual_memory: virtual_memory::VirtualMemory,
    modules: modules::Modules,
    host_functions: host_functions::Queue,
}

impl Machine {
    fn new() -> Self {
        let Backend::Simulate { devices, capacity, seed } = *BACKEND else {
            unreachable!("a forwarder simulates nothing")
        };
        let usual = Setup::new(devices, capacity, seed);
        Self {
            gpu: Gpu::new(&Setup { quarantined_max: 1024, listener: drop, ..usual }),
            installed: devices,
            visible: Vec::new(),
            capacity,
            zero_is_per_thread: false,
            caller: Caller::default(),
            handles_made: 0,
            contexts: Default::default(),
            streams: BTreeMap::new(),
            events: BTreeMap::new(),
            blocks: BTreeMap::new(),
            pools: Default::default(),
            virtual_memory: Default::default(),
            modules: Default::default(),
            host_functions: Default::default(),
        }
    }

    pub fn initialise(&mut self, flags: u32) -> Result {
        require(flags == 0)?;
        if self.visible.is_empty() {
            let list = env::var_os("CUDA_VISIBLE_DEVICES");
            let list = list.as_ref().map(|list| list.to_string_lossy());
            self.visible = visible::visible_devices(list.as_deref(), self.installed)?;
        }
        Ok(())
    }

    /// Its number among all devices, by which it names itself.
    pub fn installed_as(&self, device: i32) -> Result<usize> {
        Ok(self.visible[self.device(device)?])
    }

    pub fn device(&self, device: i32) -> Result<usize> {
        usize::try_from(device)
            .ok()
            .filter(|&device| device < self.visible.len())
            .ok_or(DriverError::INVALID_DEVICE)
    }

    /// None is used twice, so one that was destroyed is always refused.
    fn new_handle(&mut self) -> u64 {
        self.handles_made += 1;
        0x1000 + 16 * self.handles_made
    }

    fn report(&self, misuse: Misuse) {
        watch::with(|watch| watch.note_misuse(misuse, self.caller));
    }
}

pub fn require(is_valid: bool) -> Result {
    if is_valid { Ok(()) } else { Err(DriverError::INVALID_VALUE) }
}

/// Runs the entry point `name`. `simulate` is run again for as long as a host function is in the way
/// of what it waits for, so it waits before it changes anything.
pub fn call(
    name: &str,
    effect: Effect,
    caller: Caller,
    simulate: &dyn Fn(&mut Machine) -> Result,
    note: &dyn Fn(Whereabouts),
) -> Result {
    let mut machine = lock(&MACHINE);
    if machine.visible.is_empty() && !matches!(effect, Effect::Informs | Effect::Starts) {
        return Err(DriverError::NOT_INITIALIZED);
    }
    let result = loop {
        machine.zero_is_per_thread = name.ends_with("_ptsz") || name.ends_with("_ptds");
        machine.caller = caller;
        machine.gpu.set_caller(caller);
        match simulate(&mut machine) {
            Err(DriverError::NOT_READY) => {
                machine = CHANGED.wait(machine).unwrap_or_else(PoisonError::into_inner);
            }
            result => break result,
        }
    };
    machine.gpu.take_misuse().into_iter().for_each(|misuse| machine.report(misuse));
    match (result, effect) {
        (Err(UNFINISHED), _) => return Err(DriverError::NOT_READY),
        (Err(DriverError::NOT_SUPPORTED), _) => drop(lacks(name)),
        (Err(_), _) | (_, Effect::Nothing | Effect::Informs) => {}
        (Ok(()), _) => note(Whereabouts {
            context: machine.current_handle(),
            device_of: &|address| machine.block_at(address).map_or(0, |(_, it)| it.device as u32),
        }),
    }
    result
}
