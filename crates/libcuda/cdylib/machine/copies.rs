//! Copies and fills. Only those that keep to the driver's own memory are deferred.

use std::{ptr, slice};

use leakgate_cudasim::span;

use super::{Machine, Storage, require};
use crate::entry::Result;

/// One end of a copy, by what the entry point says that it is.
#[derive(Clone, Copy)]
pub enum End {
    Device(u64),
    /// Memory that the driver does not know is the host's.
    Any(u64),
}

impl End {
    fn address(self) -> u64 {
        let (Self::Device(address) | Self::Any(address)) = self;
        address
    }
}

impl Machine {
    fn storage_at(&self, end: End) -> Option<Storage> {
        self.block_at(end.address()).map(|(_, owned)| owned.storage)
    }

    fn is_pageable(&self, end: End) -> bool {
        match (end, self.storage_at(end)) {
            (_, Some(storage)) => storage == Storage::Registered,
            (End::Any(address), None) => {
                self.gpu.block_near(address).is_none() && !self.is_reserved(address)
            }
            (End::Device(_), None) => false,
        }
    }

    /// The host can read managed memory at any time, so work on it must not lie waiting.
    fn run_if_managed(&self, ends: &[End]) {
        if ends.iter().any(|&end| self.storage_at(end) == Some(Storage::Managed)) {
            self.gpu.run_all();
        }
    }

    /// # Safety
    /// An end that is not the driver's memory is null, or the host's and `bytes` long.
    pub unsafe fn copy(&mut self, to: End, from: End, bytes: usize, stream: u64) -> Result {
        let stream = self.enter(stream)?;
        if bytes == 0 {
            return Ok(());
        }
        let (target, source) = (to.address(), from.address());
        require(target != 0 && source != 0 && isize::try_from(bytes).is_ok())?;
        // SAFETY: the caller's promise.
        unsafe {
            match (self.is_pageable(to), self.is_pageable(from)) {
                (false, false) => self.gpu.copy(stream, target, source, bytes)?,
                (false, true) => {
                    self.gpu.upload(stream, target, slice::from_raw_parts(source as _, bytes))?
                }
                (true, false) => self.gpu.download(
                    stream,
                    slice::from_raw_parts_mut(target as _, bytes),
                    source,
                )?,
                (true, true) => {
                    self.gpu.synchronize_stream(stream)?;
                    ptr::copy(source as *const u8, target as *mut u8, bytes);
                }
            }
        }
        self.run_if_managed(&[to, from]);
        Ok(())
    }

    /// A copy on the default stream, which the host waits for unless it is between devices.
    ///
    /// # Safety
    /// As for [`Self::copy`].
    pub unsafe fn copy_now(&mut self, to: End, from: End, bytes: usize) -> Result {
        let waits = [to, from].iter().any(|&end| {
            !matches!(self.storage_at(end), Some(Storage::Device | Storage::StreamOrdered))
        });
        let wait = |machine: &mut Self| if waits { machine.synchronize_stream(0) } else { Ok(()) };
        wait(self)?;
        // SAFETY: the caller's promise.
        unsafe { self.copy(to, from, bytes, 0) }?;
        wait(self)
    }

    /// Writes `count` times the `WIDTH` bytes of `value`. With no stream it is on the default one,
    /// and the host waits for it if the memory is the host's.
    pub fn fill<const WIDTH: usize>(
        &mut self,
        address: u64,
        value: [u8; WIDTH],
        count: usize,
        stream: Option<u64>,
    ) -> Result {
        let (id, storage) =
            (self.enter(stream.unwrap_or(0))?, self.storage_at(End::Device(address)));
        require(address.is_multiple_of(WIDTH as u64) && (address != 0 || count == 0))?;
        let (pattern, bytes) =
            (std::array::from_fn(|at| value[at % WIDTH]), count.saturating_mul(WIDTH));
        let waits = stream.is_none() && storage == Some(Storage::Pinned);
        if waits || storage == Some(Storage::Registered) {
            self.gpu.synchronize_stream(id)?;
        }
        if let Some((start, owned)) =
            self.block_at(address).filter(|_| storage == Some(Storage::Registered))
        {
            require(span(address, bytes).end <= start + owned.bytes as u64)?;
            // SAFETY: the program has registered these bytes.
            unsafe { slice::from_raw_parts_mut(address as *mut [u8; WIDTH], count) }.fill(value);
            return Ok(());
        }
        self.gpu.fill(id, span(address, bytes), pattern)?;
        self.run_if_managed(&[End::Device(address)]);
        if waits { self.gpu.synchronize_stream(id) } else { Ok(()) }
    }
}
