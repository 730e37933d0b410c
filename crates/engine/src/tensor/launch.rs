//! Runs the kernels on [`Data`].

use std::sync::{Arc, PoisonError};
use std::{mem, ptr};

use leakgate_cudasim::kernel::{Function, Kernel, Launch, Plan};

use super::Data;
use crate::device::cpu;
use crate::{Device, Error, Result};

/// The second input of an element-wise function.
#[derive(Clone, Copy)]
pub(crate) enum Second<'a> {
    /// It has the shape of the first.
    Data(&'a Data),
    Number(f64),
}

#[derive(Clone, Copy, PartialEq)]
enum Output {
    /// No other thread can see it, so it needs no lock.
    New,
    Shared,
}

impl Data {
    pub fn fill(&self, value: f64) -> Result<()> {
        let launch =
            &mut Launch { seed: super::dtype::bits_of(self.dtype, value), ..Launch::default() };
        self.write_each(Output::Shared, Kernel::Copy, launch, [None, None])
    }

    /// This must be contiguous.
    pub fn fill_normal(&self) -> Result<()> {
        let launch = &mut Launch { seed: self.engine().next_seed(), ..Launch::default() };
        self.write_each(Output::Shared, Kernel::Random, launch, [None, None])
    }

    pub fn copy_from(&self, source: &Self) -> Result<()> {
        self.write_each(Output::Shared, Kernel::Copy, &mut Launch::default(), [Some(source), None])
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
        self.map_as(Output::Shared, function, first, second)
    }

    fn map_as(
        &self,
        output: Output,
        function: Function,
        first: &Self,
        second: Second,
    ) -> Result<()> {
        let (second, number) = match second {
            Second::Data(data) => (Some(data), 0.0),
            Second::Number(number) => (None, number),
        };
        let launch = &mut Launch { function, number, ..Launch::default() };
        self.write_each(output, Kernel::Map, launch, [Some(first), second])
    }

    /// Multiplies in place, if this is all of a host storage that nothing else can see.
    pub fn scale_if_sole(&mut self, factor: f64) -> Result<bool> {
        let bytes = self.layout.count() * self.dtype.size();
        let is_sole = self.layout.is_contiguous()
            && Arc::get_mut(&mut self.storage).is_some_and(|storage| {
                storage.device == Device::Cpu && storage.foreign.is_none() && storage.bytes == bytes
            });
        if is_sole {
            self.map_as(Output::New, Function::Mul, self, Second::Number(factor))?;
        }
        Ok(is_sole)
    }

    #[inline(always)]
    pub fn map(&self, function: Function, second: Second) -> Result<Self> {
        let result = self.allocate_result(self.shape())?;
        result.map_as(Output::New, function, self, second)?;
        Ok(result)
    }

    /// `scale` times the sum down to `shape`, which broadcasts to this one's.
    pub fn sum_to(&self, shape: &[usize], scale: f64) -> Result<Self> {
        let sum = self.allocate_result(shape)?;
        let repeated = sum.layout.expanded(self.shape());
        let plan = plan(self.shape(), [&repeated.strides, &self.layout.strides, &[]]);
        let plan = self.engine().0.plans.merged(&plan);
        sum.run(
            Output::New,
            Kernel::Reduce,
            &mut Launch { number: scale, plan, ..Launch::default() },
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
            Output::New,
            Kernel::Matmul,
            &mut Launch { plan, ..Launch::default() },
            [Some(self), Some(other)],
        )?;
        Ok(product)
    }

    /// Runs a kernel that computes each element from those at the same index of `inputs`.
    #[inline]
    fn write_each(
        &self,
        output: Output,
        kernel: Kernel,
        launch: &mut Launch,
        inputs: [Option<&Self>; 2],
    ) -> Result<()> {
        let (plans, mut is_flat) = (&self.engine().0.plans, self.layout.is_contiguous());
        for input in inputs.iter().flatten() {
            // By element, as a call of `memcmp` would cost more.
            assert!(input.shape().iter().eq(self.shape()));
            is_flat &= input.layout.is_contiguous();
        }
        if is_flat && !plans.wants_every_shape() {
            let plan = &mut launch.plan;
            (plan.rank, plan.shape[0], plan.strides[0][0]) = (1, self.layout.count() as i64, 1);
            [plan.strides[1][0], plan.strides[2][0]] = inputs.map(|it| it.is_some().into());
        } else {
            let [a, b] = inputs.map(|input| input.map_or(&[][..], |input| &input.layout.strides));
            launch.plan = plans.merged(&plan(self.shape(), [&self.layout.strides, a, b]));
        }
        self.run(output, kernel, launch, inputs)
    }

    /// Runs a kernel with this as its output. The plan keeps within each operand's layout.
    fn run(
        &self,
        output: Output,
        kernel: Kernel,
        launch: &mut Launch,
        inputs: [Option<&Self>; 2],
    ) -> Result<()> {
        let [a, b] = inputs;
        launch.operands = [self.start(), a.map_or(0, Self::start), b.map_or(0, Self::start)];
        launch.element = self.dtype as u32;
        if launch.operands[0] == 0 {
            return Ok(());
        }
        let Device::Cuda(device) = self.device() else {
            for (operand, writes) in [(Some(self), true), (a, false), (b, false)] {
                if let Some(pinned) = operand.filter(|it| it.device() == Device::Pinned) {
                    self.engine().0.driver.note_host_access(pinned.addresses(), writes);
                }
            }
            // SAFETY: the operands are alive and locked, and the plan keeps within them.
            self.lock_on_host(output, inputs, || unsafe { cpu::run(kernel, self.dtype, launch) });
            return Ok(());
        };
        let stream = self.engine().current_stream(device)?;
        // SAFETY: the plan comes from the operands' layouts, and a new output is contiguous.
        unsafe { self.engine().0.driver.launch(stream, kernel, launch) }.map_err(Error::driver)
    }

    /// Locks this for writing and `inputs` for reading, in the order of their addresses so that
    /// two threads cannot wait for each other.
    fn lock_on_host(&self, output: Output, inputs: [Option<&Self>; 2], work: impl FnOnce()) {
        if let (Output::New, [Some(only), None]) = (output, inputs) {
            let _reading =
                only.storage.host_access().read().unwrap_or_else(PoisonError::into_inner);
            return work();
        }
        let mut locks =
            [Some(self), inputs[0], inputs[1]].map(|it| Some(it?.storage.host_access()));
        locks.sort_unstable_by_key(|lock| lock.map(ptr::from_ref));
        let mut previous = ptr::null();
        let _guards = locks.map(|lock| {
            let access = lock.filter(|&new| !ptr::eq(mem::replace(&mut previous, new), new))?;
            Some(match ptr::eq(access, self.storage.host_access()) {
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
