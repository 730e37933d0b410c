//! Contexts, and which one each thread has current.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use leakgate_cudasim::{DriverError, StreamId};

use super::Machine;
use crate::entry::Result;
use crate::watch;

thread_local! {
    /// With no destructor, since a program's own destructors call the driver.
    static CURRENT: Cell<u64> = const { Cell::new(0) };
}

/// Tells the threads that are alive from each other.
pub(super) fn this_thread() -> u64 {
    CURRENT.with(|current| current.as_ptr() as u64)
}

#[derive(Default)]
pub(super) struct Contexts {
    pub active: BTreeMap<u64, Context>,
    /// For each device, the handle of its primary context and how often that is retained.
    primary: BTreeMap<usize, (u64, usize)>,
    /// For each thread, the contexts under its current one.
    pub covered: BTreeMap<u64, Vec<u64>>,
}

pub(super) struct Context {
    pub device: usize,
    pub legacy_stream: StreamId,
    /// Those that are ordered with the legacy stream.
    pub blocking_streams: BTreeSet<StreamId>,
    pub per_thread_streams: BTreeMap<u64, StreamId>,
    /// It waits for each stream that has been destroyed, so that the context still can.
    pub heir: StreamId,
    /// Once a kernel has failed, every call does.
    pub sticky_error: Option<DriverError>,
}

impl Machine {
    pub fn current_handle(&self) -> u64 {
        CURRENT.get()
    }

    pub(super) fn context(&mut self, handle: u64) -> Result<&mut Context> {
        let missing = if handle == 0 {
            DriverError::INVALID_CONTEXT
        } else {
            DriverError::CONTEXT_IS_DESTROYED
        };
        let context = self.contexts.active.get_mut(&handle).ok_or(missing)?;
        context.sticky_error.map_or(Ok(context), Err)
    }

    pub fn current_device(&mut self) -> Result<usize> {
        self.device_of(CURRENT.get())
    }

    pub fn device_of(&mut self, context: u64) -> Result<usize> {
        Ok(self.context(context)?.device)
    }

    fn activate(&mut self, handle: u64, device: usize) -> Result {
        let context = Context {
            device,
            legacy_stream: self.gpu.create_stream(device)?,
            blocking_streams: BTreeSet::new(),
            per_thread_streams: BTreeMap::new(),
            heir: self.gpu.create_stream(device)?,
            sticky_error: None,
        };
        self.contexts.active.insert(handle, context);
        Ok(())
    }

    fn is_primary(&self, handle: u64) -> bool {
        self.contexts.primary.values().any(|&(primary, _)| primary == handle)
    }

    fn primary(&mut self, device: i32) -> Result<&mut (u64, usize)> {
        let (device, unused) = (self.device(device)?, self.new_handle());
        Ok(self.contexts.primary.entry(device).or_insert((unused, 0)))
    }

    pub fn has_primary_context(&mut self, device: i32) -> Result<bool> {
        let handle = self.primary(device)?.0;
        Ok(self.contexts.active.contains_key(&handle))
    }

    pub fn retain_primary_context(&mut self, device: i32) -> Result<u64> {
        let handle = self.primary(device)?.0;
        if !self.has_primary_context(device)? {
            self.activate(handle, device as usize)?;
        }
        self.primary(device)?.1 += 1;
        Ok(handle)
    }

    pub fn release_primary_context(&mut self, device: i32) -> Result {
        match *self.primary(device)? {
            (_, 0) => return Err(DriverError::INVALID_CONTEXT),
            (handle, 1) => self.clear_context(handle)?,
            _ => {}
        }
        self.primary(device).map(|(_, retained)| *retained -= 1)
    }

    pub fn reset_primary_context(&mut self, device: i32) -> Result {
        let (handle, retained) = *self.primary(device)?;
        self.clear_context(handle)?;
        if retained > 0 { self.activate(handle, device as usize) } else { Ok(()) }
    }

    pub fn create_context(&mut self, device: i32) -> Result<u64> {
        let (device, handle) = (self.device(device)?, self.new_handle());
        self.activate(handle, device)?;
        self.push_context(handle).map(|()| handle)
    }

    pub fn destroy_context(&mut self, handle: u64) -> Result {
        if self.is_primary(handle) || !self.contexts.active.contains_key(&handle) {
            return Err(DriverError::INVALID_CONTEXT);
        }
        self.clear_context(handle)?;
        if CURRENT.get() == handle { self.pop_context().map(drop) } else { Ok(()) }
    }

    /// Takes back all that the context holds.
    fn clear_context(&mut self, handle: u64) -> Result {
        let streams = self.streams_of(handle);
        self.gpu.synchronize_all()?;
        streams.into_iter().try_for_each(|stream| self.gpu.destroy_stream(stream))?;
        self.streams.retain(|_, stream| stream.context != handle);
        self.clear_events_of(handle)?;
        self.clear_memory_of(handle)?;
        self.modules.clear_those_of(handle);
        self.contexts.active.remove(&handle);
        watch::with(|watch| watch.end_context(handle));
        Ok(())
    }

    fn streams_of(&self, handle: u64) -> Vec<StreamId> {
        let Some(context) = self.contexts.active.get(&handle) else { return Vec::new() };
        let made = self.streams.values().filter(|stream| stream.context == handle);
        let built_in =
            context.per_thread_streams.values().chain([&context.legacy_stream, &context.heir]);
        made.map(|stream| stream.id).chain(built_in.copied()).collect()
    }

    pub fn synchronize_context(&mut self, handle: u64) -> Result {
        self.context(handle)?;
        self.streams_of(handle)
            .into_iter()
            .try_for_each(|stream| self.gpu.synchronize_stream(stream))
    }

    /// Replaces the top of the thread's stack of contexts. Null takes it off.
    pub fn set_context(&mut self, handle: u64) -> Result {
        match handle {
            0 => drop(self.pop_context()),
            _ if self.is_primary(handle) || self.contexts.active.contains_key(&handle) => {
                CURRENT.set(handle)
            }
            _ => return Err(DriverError::INVALID_CONTEXT),
        }
        Ok(())
    }

    pub fn push_context(&mut self, handle: u64) -> Result {
        let covered = CURRENT.get();
        super::require(handle != 0).and_then(|()| self.set_context(handle))?;
        if covered != 0 {
            super::streams::tidy_when_thread_ends();
            self.contexts.covered.entry(this_thread()).or_default().push(covered);
        }
        Ok(())
    }

    pub fn pop_context(&mut self) -> Result<u64> {
        let under = self.contexts.covered.get_mut(&this_thread()).and_then(Vec::pop);
        Some(CURRENT.replace(under.unwrap_or(0)))
            .filter(|&top| top != 0)
            .ok_or(DriverError::INVALID_CONTEXT)
    }
}
