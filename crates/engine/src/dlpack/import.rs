//! Tensors coming in.

use std::slice;
use std::sync::Arc;

use leakgate_core::dlpack_abi::{self as abi, DLTensor};
use leakgate_cudasim::kernel::RANK_MAX;

use super::export::{Exported, exported};
use super::{Capsule, Managed};
use crate::autograd::Variable;
use crate::flat::Flat;
use crate::planted::Bug;
use crate::tensor::{Data, Dims, Layout, Storage, check_shape};
use crate::{DType, Device, Engine, Error, Result, Tensor};

/// Calls another library's deleter when the last tensor on its memory is gone.
pub(crate) struct ForeignOwner {
    /// Another engine's storage of the same bytes, whose lock guards them.
    pub lender: Option<Arc<Storage>>,
    _deleter: Flat<Deleter>,
    pub read_only: bool,
}

struct Deleter {
    managed: Managed,
    /// Planted: it takes for granted that there is a deleter.
    is_unchecked: bool,
}

impl Drop for Deleter {
    fn drop(&mut self) {
        // SAFETY: the import took it over, and no tensor uses its data now.
        let had_deleter = unsafe { self.managed.delete() };
        assert!(had_deleter || !self.is_unchecked, "a null deleter was called");
    }
}

impl ForeignOwner {
    fn new(deleter: Deleter, read_only: bool, lender: Option<Arc<Storage>>) -> Self {
        Self { lender, _deleter: Flat::new(Box::new(deleter)), read_only }
    }
}

enum Import {
    /// This engine's own memory. Sharing the storage keeps its version counter and its block.
    Own(Data),
    Foreign {
        device: Device,
        dtype: DType,
        layout: Layout,
        address: u64,
        read_only: bool,
        lender: Option<Arc<Storage>>,
    },
}

impl Engine {
    /// Consumes `capsule`, and makes a tensor on its memory. If it is refused, it is not consumed.
    pub fn from_dlpack(&self, capsule: &Capsule) -> Result<Tensor> {
        // On an export of ours, a second call of the deleter would corrupt the harness's own heap.
        let planted = self.0.planted.filter(|_| capsule.is_foreign);
        let deleter =
            |managed| Deleter { managed, is_unchecked: planted == Some(Bug::NullDeleterCalled) };
        let (managed, (import, early_owner)) = capsule.consume_if(planted, |managed| {
            // SAFETY: a capsule that has not been consumed owns a live managed tensor.
            let import = unsafe { self.inspect(managed) }?;
            let Import::Foreign { device, dtype, ref layout, read_only, .. } = import else {
                return Ok((import, None));
            };
            let early_owner = (planted == Some(Bug::ImportFailDoubleFree))
                .then(|| ForeignOwner::new(deleter(managed), read_only, None));
            self.admit_storage(device, layout.span() * dtype.size())?;
            Ok((import, early_owner))
        })?;
        // Nothing can fail from here on, so the deleter runs exactly once.
        let data = match import {
            Import::Own(data) => {
                // SAFETY: it is ours now, and `data` keeps the memory.
                unsafe { managed.delete() };
                data
            }
            Import::Foreign { device, dtype, layout, address, read_only, lender } => {
                let has_owner = address != 0 || planted != Some(Bug::EmptyImportNoDeleter);
                let owner = early_owner.or_else(|| {
                    has_owner.then(|| ForeignOwner::new(deleter(managed), read_only, lender))
                });
                let bytes = layout.span() * dtype.size();
                Data { storage: Storage::new(self, device, address, bytes, owner), layout, dtype }
            }
        };
        Ok(Tensor::from_variable(Variable { data, edge: None }))
    }

    /// # Safety
    /// `managed` is live.
    unsafe fn inspect(&self, managed: Managed) -> Result<Import> {
        // SAFETY: the caller's promise. Past the version, fields are read only if it is ours.
        let (tensor, read_only) = unsafe {
            match managed {
                Managed::Legacy(raw) => (raw.as_ref().dl_tensor, false),
                Managed::Versioned(raw) => {
                    let major = (*raw.as_ptr()).version.major;
                    if major != abi::VERSION.major {
                        return Err(refusal(format!("DLPack {major} is not supported")));
                    }
                    (raw.as_ref().dl_tensor, raw.as_ref().flags & abi::FLAG_READ_ONLY != 0)
                }
            }
        };
        // SAFETY: the caller's promise, and the version has been checked.
        let origin = unsafe { exported(managed) };
        let is_own_memory = origin.as_ref().is_some_and(|origin| origin.data.engine().is(self));
        let lender = match origin {
            None | Some(Exported { is_edited: true, .. }) => None,
            Some(Exported { data, .. }) if is_own_memory => return Ok(Import::Own(data)),
            Some(Exported { data: Data { storage, .. }, .. }) => {
                Some(storage.lender().cloned().unwrap_or(storage))
            }
        };
        let device = match (tensor.device.device_type, usize::try_from(tensor.device.device_id)) {
            // Pinned memory from elsewhere is not known to our driver, so it is plain host memory.
            (abi::DEVICE_CPU | abi::DEVICE_CUDA_HOST, _) => Device::Cpu,
            (abi::DEVICE_CUDA, Ok(index)) => {
                self.gpu(index)?;
                if !is_own_memory {
                    return Err(refusal("GPU memory from another library is not supported"));
                }
                Device::Cuda(index)
            }
            _ => return Err(refusal(format!("{:?} is not supported", tensor.device))),
        };
        let (dtype, _) = super::data_types()
            .find(|&(_, theirs)| theirs == tensor.dtype)
            .ok_or_else(|| refusal(format!("{:?} is not supported", tensor.dtype)))?;
        // SAFETY: the caller's promise.
        let layout = unsafe { layout_of(&tensor) }?;
        let address = (tensor.data as u64).wrapping_add(tensor.byte_offset);
        if layout.count() > 0
            && (tensor.data.is_null() || !address.is_multiple_of(dtype.size() as u64))
        {
            return Err(refusal("the data pointer is null or misaligned"));
        }
        let start = (tensor.data as u64).checked_add(tensor.byte_offset);
        let end = start.and_then(|start| start.checked_add((layout.span() * dtype.size()) as u64));
        if end.is_none_or(|end| usize::try_from(end).is_err()) {
            return Err(refusal("the data reaches past the end of the address space"));
        }
        Ok(Import::Foreign { device, dtype, layout, address, read_only, lender })
    }
}

/// # Safety
/// The shape and the strides are null, or hold `ndim` numbers.
unsafe fn layout_of(tensor: &DLTensor) -> Result<Layout> {
    let rank = usize::try_from(tensor.ndim).ok().filter(|&rank| rank <= RANK_MAX);
    let rank =
        rank.ok_or_else(|| refusal(format!("{} dimensions are not supported", tensor.ndim)))?;
    let read = |numbers: *mut i64| -> Result<Option<Dims>> {
        if rank == 0 || numbers.is_null() {
            return Ok((rank == 0).then(Dims::new));
        }
        // SAFETY: the caller's promise.
        let numbers = unsafe { slice::from_raw_parts(numbers, rank) }.iter();
        let dims: Option<Dims> = numbers.map(|&number| usize::try_from(number).ok()).collect();
        dims.map(Some).ok_or_else(|| refusal("negative sizes and strides are not supported"))
    };
    let shape = read(tensor.shape)?.ok_or_else(|| refusal("the shape is null"))?;
    check_shape("from_dlpack", &shape)?;
    // Before DLPack 1.2, null strides meant row-major.
    let Some(strides) = read(tensor.strides)? else { return Ok(Layout::contiguous(&shape)) };
    let mut steps = shape.iter().zip(&strides);
    let reach = steps
        .try_fold(1_usize, |reach, (&size, &stride)| reach.checked_add(size.checked_mul(stride)?));
    check_shape("from_dlpack", &[reach.unwrap_or(usize::MAX)])
        .map_err(|_| refusal(format!("the strides {strides:?} are too large")))?;
    Ok(Layout { shape, strides, offset: 0 })
}

fn refusal(reason: impl Into<String>) -> Error {
    Error::invalid("from_dlpack", reason)
}
