//! Copies between devices.

use std::slice;
use std::sync::PoisonError;

use leakgate_cudasim::StreamId;

use super::Data;
use crate::planted::Bug;
use crate::{Device, Error, Result};

impl Data {
    /// A contiguous copy on `device`. With `non_blocking` the host does not wait for the stream,
    /// except for a copy to pageable memory.
    pub fn transfer(&self, device: Device, non_blocking: bool) -> Result<Self> {
        let (engine, driver) = (self.engine(), &self.engine().0.driver);
        let copy = Self::allocate(engine, device, self.dtype, self.shape())?;
        let stream = match (self.device(), device) {
            (Device::Cuda(from), Device::Cuda(_)) => {
                self.contiguous()?.copy_to_peer(&copy, engine.current_stream(from)?)?;
                return Ok(copy);
            }
            (Device::Cuda(gpu), _) | (_, Device::Cuda(gpu)) => engine.current_stream(gpu)?,
            _ => return copy.copy_from(self).map(|()| copy),
        };
        let source = self.contiguous()?;
        let (to, from) = (copy.addresses().start, source.addresses().start);
        let bytes = copy.storage.bytes;
        if bytes == 0 {
            return Ok(copy);
        }
        let _reading = source.storage.host_access().read().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: each slice covers contiguous host memory that is locked, or not yet shared.
        let queued = unsafe {
            match (source.device(), device) {
                (Device::Cpu, _) => {
                    driver.upload(stream, to, slice::from_raw_parts(from as _, bytes))
                }
                (_, Device::Cpu) => {
                    (to as *mut u8).write_bytes(0, bytes);
                    driver.download(stream, slice::from_raw_parts_mut(to as _, bytes), from)
                }
                _ => driver.copy(stream, to, from, bytes),
            }
        };
        queued.map_err(Error::driver)?;
        if !non_blocking {
            driver.synchronize_stream(stream).map_err(Error::driver)?;
        } else if let Some(pinned) =
            [&source, &copy].iter().find(|data| data.device() == Device::Pinned)
            && !(engine.has(Bug::UploadFreesSource) && source.device() == Device::Pinned)
        {
            pinned.storage.record_stream(stream)?;
        }
        Ok(copy)
    }

    /// Copies between contiguous tensors on two GPUs. `stream` first waits for the current stream
    /// of each, and both then wait for the copy.
    pub fn copy_to_peer(&self, copy: &Self, stream: StreamId) -> Result<()> {
        let (engine, driver) = (self.engine(), &self.engine().0.driver);
        let current = |data: &Self| match data.device() {
            Device::Cuda(gpu) => engine.current_stream(gpu),
            _ => unreachable!("a peer copy is between GPUs"),
        };
        let ends = [current(self)?, current(copy)?];
        let (to, from) = (copy.addresses().start, self.addresses().start);
        ends.iter()
            .try_for_each(|&end| driver.wait_for_stream(stream, end))
            .and_then(|()| driver.copy(stream, to, from, copy.storage.bytes))
            .and_then(|()| ends.iter().try_for_each(|&end| driver.wait_for_stream(end, stream)))
            .map_err(Error::driver)
    }
}
