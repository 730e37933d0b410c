//! Elements with no history, and the kernels that work on them.

use std::ops::Range;
use std::sync::{Arc, PoisonError};

use super::{DType, Layout, Storage, check_shape};
use crate::engine::device::cpu;
use crate::engine::{Device, Engine, Error, Result};
use crate::sim::kernel::{Function, Kernel, Launch, Plan};

/// The layout lies within the storage.
#[derive(Clone)]
pub(in crate::engine) struct Data {
    pub storage: Arc<Storage>,
    pub layout: Layout,
    pub dtype: DType,
}

/// The second input of an element-wise function.
#[derive(Clone, Copy)]
pub(in crate::engine) enum Second<'a> {
    /// It has the shape of the first.
    Data(&'a Data),
    Number(f64),
}

impl Data {
    /// Contiguous, with its contents not set.
    pub fn allocate(
        engine: &Engine,
        device: Device,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        check_shape("allocate", shape)?;
        let layout = Layout::contiguous(shape);
        let storage = Storage::allocate(engine, device, layout.count() * dtype.size())?;
        Ok(Self { storage, layout, dtype })
    }

    /// Room for the result of an operation on this.
    pub fn allocate_result(&self, shape: &[usize]) -> Result<Self> {
        Self::allocate(self.engine(), self.device().compute(), self.dtype, shape)
    }

    pub fn engine(&self) -> &Engine {
        &self.storage.engine
    }

    pub fn device(&self) -> Device {
        self.storage.device
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn view(&self, layout: Layout) -> Self {
        Self { storage: self.storage.clone(), layout, dtype: self.dtype }
    }

    /// The addresses from the first element to the end of the last.
    pub fn addresses(&self) -> Range<u64> {
        if self.layout.count() == 0 {
            return 0..0;
        }
        let start = self.storage.address + (self.layout.offset * self.dtype.size()) as u64;
        start..start + (self.layout.span() * self.dtype.size()) as u64
    }

    pub fn check_float(&self, op: &'static str) -> Result<()> {
        match self.dtype.is_float() {
            true => Ok(()),
            false => Err(Error::invalid(op, format!("it needs floats, and got {}", self.dtype))),
        }
    }

    /// Checks that one kernel can read both.
    pub fn check_alike(&self, op: &'static str, other: &Self) -> Result<()> {
        if !self.engine().is(other.engine()) {
            Err(Error::invalid(op, "the tensors belong to different engines"))
        } else if self.device().compute() != other.device().compute() {
            Err(Error::Devices { op, left: self.device(), right: other.device() })
        } else if self.dtype != other.dtype {
            Err(Error::DTypes { op, left: self.dtype, right: other.dtype })
        } else {
            Ok(())
        }
    }

    pub fn fill(&self, value: f64) -> Result<()> {
        let launch = Launch { seed: self.dtype.bits_of(value), ..Launch::default() };
        self.write_each(Kernel::Copy, launch, [None, None])
    }

    /// This must be contiguous.
    pub fn fill_normal(&self) -> Result<()> {
        let launch = Launch { seed: self.engine().next_seed(), ..Launch::default() };
        self.write_each(Kernel::Random, launch, [None, None])
    }

    pub fn copy_from(&self, source: &Self) -> Result<()> {
        self.write_each(Kernel::Copy, Launch::default(), [Some(source), None])
    }

    /// A contiguous copy.
    pub fn duplicate(&self) -> Result<Self> {
        let copy = self.allocate_result(self.shape())?;
        copy.copy_from(self)?;
        Ok(copy)
    }

    pub fn contiguous(&self) -> Result<Self> {
        if self.layout.is_contiguous() { Ok(self.clone()) } else { self.duplicate() }
    }

    /// Sets this to `function(first, second)`.
    pub fn map_from(&self, function: Function, first: &Self, second: Second) -> Result<()> {
        let (second, number) = match second {
            Second::Data(data) => (Some(data), 0.0),
            Second::Number(number) => (None, number),
        };
        let launch = Launch { function, number, ..Launch::default() };
        self.write_each(Kernel::Map, launch, [Some(first), second])
    }

    pub fn map(&self, function: Function, second: Second) -> Result<Self> {
        let result = self.allocate_result(self.shape())?;
        result.map_from(function, self, second)?;
        Ok(result)
    }

    /// `scale` times the sum down to `shape`, which broadcasts to this one's.
    pub fn sum_to(&self, shape: &[usize], scale: f64) -> Result<Self> {
        let sum = self.allocate_result(shape)?;
        let repeated = sum.layout.expanded(self.shape());
        let plan = plan(self.shape(), [&repeated.strides, &self.layout.strides, &[]]);
        let plan = self.engine().0.plans.merged(&plan);
        sum.run(
            Kernel::Reduce,
            Launch { number: scale, plan, ..Launch::default() },
            [Some(self), None],
        )?;
        Ok(sum)
    }

    /// Both are matrices whose inner sizes agree.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        let (rows, terms, columns) = (self.shape()[0], self.shape()[1], other.shape()[1]);
        let product = self.allocate_result(&[rows, columns])?;
        let (a, b) = (&self.layout.strides, &other.layout.strides);
        let plan =
            plan(&[rows, columns, terms], [&[columns, 1, 0], &[a[0], 0, a[1]], &[0, b[1], b[0]]]);
        product.run(
            Kernel::Matmul,
            Launch { plan, ..Launch::default() },
            [Some(self), Some(other)],
        )?;
        Ok(product)
    }

    /// Runs a kernel that computes each element from those at the same index of `inputs`.
    fn write_each(&self, kernel: Kernel, launch: Launch, inputs: [Option<&Self>; 2]) -> Result<()> {
        assert!(inputs.iter().flatten().all(|input| input.shape() == self.shape()));
        let [a, b] = inputs.map(|input| input.map_or(&[][..], |input| &input.layout.strides));
        let plan = self.engine().0.plans.merged(&plan(self.shape(), [&self.layout.strides, a, b]));
        self.run(kernel, Launch { plan, ..launch }, inputs)
    }

    /// Runs a kernel with this as its output. The plan keeps within each operand's layout.
    fn run(&self, kernel: Kernel, mut launch: Launch, inputs: [Option<&Self>; 2]) -> Result<()> {
        let writes = self.addresses();
        if writes.is_empty() {
            return Ok(());
        }
        let reads = inputs.map(|input| input.map_or(0..0, Self::addresses));
        launch.operands = [writes.start, reads[0].start, reads[1].start];
        launch.element = self.dtype as u32;
        let Device::Cuda(device) = self.device() else {
            // SAFETY: the operands are alive and locked, and the plan keeps within them.
            self.lock_on_host(inputs, || unsafe { cpu::run(kernel, self.dtype, &launch) });
            return Ok(());
        };
        let stream = self.engine().current_stream(device)?;
        // SAFETY: a layout has no negative stride.
        unsafe { self.engine().0.driver.launch(stream, kernel, &launch) }.map_err(Error::driver)
    }

    /// Locks this for writing and `inputs` for reading, in the order of their addresses so that
    /// two threads cannot wait for each other.
    fn lock_on_host(&self, inputs: [Option<&Self>; 2], work: impl FnOnce()) {
        let mut storages = [Some(self), inputs[0], inputs[1]].map(|data| Some(&data?.storage));
        storages.sort_unstable_by_key(|storage| storage.map(Arc::as_ptr));
        let mut previous = None;
        let _guards = storages.map(|storage| {
            let storage = storage
                .filter(|new| previous.replace(Arc::as_ptr(new)) != Some(Arc::as_ptr(new)))?;
            let access = &storage.host_access;
            Some(match Arc::ptr_eq(storage, &self.storage) {
                true => (Some(access.write().unwrap_or_else(PoisonError::into_inner)), None),
                false => (None, Some(access.read().unwrap_or_else(PoisonError::into_inner))),
            })
        });
        work();
    }
}

fn plan(shape: &[usize], strides: [&[usize]; 3]) -> Plan {
    let widened =
        |dims: &[usize]| std::array::from_fn(|dim| dims.get(dim).map_or(0, |&n| n as i64));
    Plan { rank: shape.len() as i64, shape: widened(shape), strides: strides.map(widened) }
}
