//! The GPUs of a collective, whose work runs on the side stream of the first.

use leakgate_cudasim::kernel::Function;
use leakgate_cudasim::{EventId, StreamId};

use crate::tensor::{Data, Second};
use crate::{Device, Engine, Error, Result, Tensor};

pub(super) struct Group {
    pub engine: Engine,
    pub side_stream: StreamId,
    gpus: Vec<usize>,
}

impl Group {
    /// Refuses unless `tensors` are floats of one type and shape, each on a GPU of its own.
    pub fn of(op: &'static str, tensors: &[Tensor]) -> Result<Self> {
        let first = tensors.first().ok_or_else(|| Error::invalid(op, "there are no tensors"))?;
        first.data().check_float(op)?;
        let (engine, mut gpus) = (first.data().engine().clone(), Vec::new());
        for tensor in tensors {
            if !engine.is(tensor.data().engine()) {
                return Err(Error::invalid(op, "the tensors belong to different engines"));
            } else if tensor.dtype() != first.dtype() {
                return Err(Error::DTypes { op, left: first.dtype(), right: tensor.dtype() });
            } else if tensor.shape() != first.shape() {
                return Err(Error::shapes(op, first.shape(), tensor.shape()));
            }
            match tensor.device() {
                Device::Cuda(gpu) if !gpus.contains(&gpu) => gpus.push(gpu),
                _ => return Err(Error::invalid(op, "each tensor must be on a GPU of its own")),
            }
        }
        Ok(Self { side_stream: engine.gpu(gpus[0])?.side_stream, engine, gpus })
    }

    fn on_side_stream<T>(&self, work: impl FnOnce() -> T) -> T {
        self.engine.on_stream(self.gpus[0], self.side_stream, work)
    }

    /// Room for one tensor like the first. Only the side stream uses it and its pool, so it is safe
    /// to use or free whatever the current streams are.
    pub fn scratch(&self, first: &Tensor) -> Result<Data> {
        self.on_side_stream(|| first.data().allocate_result(first.shape()))
    }

    /// Sets each of `sums` to the sum of `parts` over `divisor`, after what the current streams have so
    /// far. All are contiguous, and the two may be the same. It allocates nothing. The caller destroys
    /// the event, which marks the end.
    pub fn reduce(
        &self,
        parts: &[Data],
        sums: &[Data],
        scratch: &Data,
        divisor: usize,
    ) -> Result<EventId> {
        let driver = &self.engine.0.driver;
        for &gpu in &self.gpus {
            let current = self.engine.current_stream(gpu)?;
            driver.wait_for_stream(self.side_stream, current).map_err(Error::driver)?;
        }
        let copy = |to: &Data, from: &Data| {
            let (to, from) = (to.addresses().start, from.addresses().start);
            driver.copy(self.side_stream, to, from, scratch.storage.bytes).map_err(Error::driver)
        };
        let sum = &sums[0];
        sums.iter().for_each(|sum| sum.storage.bump_version());
        self.on_side_stream(|| {
            if sum.start() != parts[0].start() {
                copy(sum, &parts[0])?;
            }
            for other in &parts[1..] {
                copy(scratch, other)?;
                sum.map_from(Function::Add, sum, Second::Data(scratch))?;
            }
            if divisor != 1 {
                sum.map_from(Function::Div, sum, Second::Number(divisor as f64))?;
            }
            sums[1..].iter().try_for_each(|other| copy(other, sum))
        })?;
        driver.record_event(self.side_stream).map_err(Error::driver)
    }

    /// Orders the later work of each GPU's current stream after `event`.
    pub fn wait_for(&self, event: EventId) -> Result<()> {
        self.gpus.iter().try_for_each(|&gpu| {
            let current = self.engine.current_stream(gpu)?;
            self.engine.0.driver.wait_for_event(current, event).map_err(Error::driver)
        })
    }
}
