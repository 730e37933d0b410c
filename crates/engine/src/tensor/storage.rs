//! The memory that a tensor and its views share.

use std::alloc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use leakgate_cudasim::StreamId;

use crate::dlpack::ForeignOwner;
use crate::sync::RwLock;
use crate::{Device, Engine, Error, Result, lock};

const HOST_ALIGNMENT: usize = 16;

pub(crate) struct Storage {
    pub engine: Engine,
    pub device: Device,
    /// Zero when there are no bytes: an empty tensor owns no memory.
    pub address: u64,
    pub bytes: usize,
    pub foreign: Option<ForeignOwner>,
    host_access: RwLock<()>,
    /// Counts the changes made in place, so that backward can tell a stale saved tensor.
    version: AtomicU64,
}

impl Storage {
    /// Memory whose contents are not set. `bytes` is at most `isize::MAX`.
    pub fn allocate(engine: &Engine, device: Device, bytes: usize) -> Result<Arc<Self>> {
        engine.admit_storage(device, bytes)?;
        let address = match device {
            Device::Cuda(index) => {
                let (gpu, stream) = (engine.gpu(index)?, engine.current_stream(index)?);
                if bytes == 0 { 0 } else { lock(&gpu.allocator).allocate(bytes, stream)? }
            }
            _ if bytes == 0 => 0,
            Device::Pinned => lock(&engine.0.pinned).allocate(bytes)?,
            Device::Cpu => {
                // SAFETY: the size is not zero.
                let block = host_layout(bytes).map(|layout| unsafe { alloc::alloc(layout) } as u64);
                block
                    .filter(|&block| block != 0)
                    .ok_or_else(|| Error::out_of_memory(device, bytes))?
            }
            other => unreachable!("the engine has no {other}"),
        };
        Ok(Self::new(engine, device, address, bytes, None))
    }

    pub fn new(
        engine: &Engine,
        device: Device,
        address: u64,
        bytes: usize,
        foreign: Option<ForeignOwner>,
    ) -> Arc<Self> {
        let (host_access, version) = Default::default();
        Arc::new(Self {
            engine: engine.clone(),
            device,
            address,
            bytes,
            foreign,
            host_access,
            version,
        })
    }

    pub fn lender(&self) -> Option<&Arc<Self>> {
        self.foreign.as_ref()?.lender.as_ref()
    }

    /// Held while the CPU works on the memory, since tensors are shared between threads.
    pub fn host_access(&self) -> &RwLock<()> {
        self.lender().map_or(&self.host_access, |lender| &lender.host_access)
    }

    pub fn is_read_only(&self) -> bool {
        self.foreign.as_ref().is_some_and(|owner| owner.read_only)
    }

    pub fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    pub fn bump_version(&self) {
        self.version.fetch_add(1, Relaxed);
    }

    /// Tells the allocator that `stream` uses this memory.
    pub fn record_stream(&self, stream: StreamId) -> Result<()> {
        self.record_stream_at(self.address, stream)
    }

    /// The allocator looks the block up by `address`.
    pub(super) fn record_stream_at(&self, address: u64, stream: StreamId) -> Result<()> {
        match self.device {
            Device::Cpu => Err(Error::invalid("record_stream", "no stream uses a tensor on cpu")),
            // Its producer decides when it is reused.
            _ if self.foreign.is_some() => Ok(()),
            Device::Pinned => {
                lock(&self.engine.0.pinned).record_stream(address, stream);
                Ok(())
            }
            Device::Cuda(index) => {
                lock(&self.engine.gpu(index)?.allocator).record_stream(address, stream)
            }
            other => unreachable!("the engine has no {other}"),
        }
    }
}

fn host_layout(bytes: usize) -> Option<alloc::Layout> {
    alloc::Layout::from_size_align(bytes, HOST_ALIGNMENT).ok()
}

impl Drop for Storage {
    fn drop(&mut self) {
        if self.address == 0 || self.foreign.is_some() {
            return;
        }
        // If the driver has failed, the block is never reused, and a drop has nobody to tell.
        let _ = match self.device {
            Device::Cuda(index) => lock(&self.engine.0.gpus[index].allocator).free(self.address),
            Device::Pinned => lock(&self.engine.0.pinned).free(self.address),
            Device::Cpu => {
                let layout = host_layout(self.bytes).expect("it was allocated with this layout");
                // SAFETY: `allocate` made this block, and nothing else refers to it.
                unsafe { alloc::dealloc(self.address as *mut u8, layout) };
                Ok(())
            }
            other => unreachable!("the engine has no {other}"),
        };
    }
}
