//! Work across devices: broadcast, all-reduce and the data-parallel wrapper.

use rustc_hash::FxHashMap;

use super::compute::check_float;
use super::graph::Term;
use super::order::Lane;
use super::store::{Data, Object, StorageId, TensorId};
use super::values::Map;
use super::{Invalid, Model, Result, refuse};
use crate::program::{Device, Handle, Value, limits};

/// An all-reduce that has been started.
pub(super) struct Work {
    /// Until it is waited for.
    pub held: Vec<StorageId>,
    gpus: Vec<usize>,
    time: u64,
}

impl Model {
    pub(super) fn broadcast(&mut self, source: TensorId, devices: &Value) -> Result<Vec<TensorId>> {
        let copies = devices.children().map(|device| {
            let copy = self.transfer(source, device.device(), false)?;
            if let (Device::Cuda(gpu), Device::Cuda(_), true) =
                (self.device(source), device.device(), copy != source)
            {
                for end in [source, copy] {
                    let storage = self.data(end).storage;
                    self.store.storages[storage].uses.record(Lane::Side(gpu));
                }
            }
            Ok(copy)
        });
        copies.collect()
    }

    pub(super) fn replicate(&mut self, parameters: &[TensorId], devices: &Value) -> Result<Value> {
        let count = devices.children().count();
        if count * (1 + parameters.len()) > limits::ITEMS {
            return Err(Invalid::OverLimit(format!(
                "the replicas are over the limit of {} items",
                limits::ITEMS
            )));
        }
        let copies = parameters.iter().map(|&parameter| self.broadcast(parameter, devices));
        let copies = copies.collect::<Result<Vec<_>>>()?;
        let replica =
            |device| self.new_handles_for(copies.iter().map(|copies| copies[device]).collect());
        Ok(Value::List((0..count).map(replica).collect()))
    }

    /// The GPU of each, if they are floats of one shape and dtype, and no two share a GPU.
    fn gpus_of(&self, tensors: &[TensorId]) -> Result<Vec<usize>> {
        let Some(&first) = tensors.first() else { return refuse("there are no tensors") };
        check_float(self.data(first).dtype)?;
        let mut gpus = Vec::new();
        for &tensor in tensors {
            match self.device(tensor) {
                Device::Cuda(gpu) if !gpus.contains(&gpu) => gpus.push(gpu),
                _ => return refuse("each tensor must be on a GPU of its own"),
            }
            if self.shape(tensor) != self.shape(first)
                || self.data(tensor).dtype != self.data(first).dtype
            {
                return refuse("the tensors differ in shape or dtype");
            }
        }
        Ok(gpus)
    }

    /// Sets each of `sums` to `factor` times the sum of `all`.
    fn reduce(&mut self, all: &[Data], sums: &[Data], factor: f64) {
        let terms: Vec<_> = all.iter().map(|data| self.look(data)).collect();
        let parts: Vec<_> = terms.iter().map(|term| (term, Map::Same)).collect();
        let sum = self.linear(&parts, terms[0].elements);
        let values = self.scale(&sum, factor).values;
        sums.iter().for_each(|data| self.overwrite(data, &values));
    }

    /// With no `outputs`, the sum is made in place.
    pub(super) fn all_reduce(
        &mut self,
        inputs: &[TensorId],
        outputs: Option<&[TensorId]>,
    ) -> Result<Value> {
        let gpus = self.gpus_of(inputs)?;
        let fits = |(&input, &output): (&TensorId, &TensorId)| {
            self.check_alike(input, output).is_ok()
                && self.shape(input) == self.shape(output)
                && self.data(input).storage != self.data(output).storage
        };
        if outputs.is_some_and(|it| it.len() != inputs.len() || !inputs.iter().zip(it).all(fits)) {
            return refuse(
                "each tensor needs an output of its shape and dtype, on its GPU, in other memory",
            );
        }
        let (tensors, first_output) =
            ([inputs, outputs.unwrap_or(&[])].concat(), outputs.map_or(0, <[_]>::len));
        if !tensors.iter().all(|&tensor| self.data(tensor).layout.is_dense()) {
            return refuse("the tensors must be contiguous");
        }
        if self.recording && tensors.iter().any(|&tensor| self.requires_grad(tensor)) {
            return refuse("a tensor that requires a gradient can be reduced only under `no_grad`");
        }
        let side = Lane::Side(gpus[0]);
        for &gpu in &gpus {
            self.store.order.wait(side, self.lane(Device::Cuda(gpu)));
        }
        let all: Vec<_> = tensors.iter().map(|&tensor| self.data(tensor).clone()).collect();
        self.reduce(&all[..inputs.len()], &all[first_output..], 1.0);
        let held: Vec<_> = all.iter().map(|data| data.storage).collect();
        for (place, &storage) in held.iter().enumerate() {
            self.touch_on(side, storage, place >= first_output);
            self.store.storages[storage].uses.record(side);
        }
        Ok(self.new_handle_for(Object::Work(Work { held, gpus, time: self.store.order.now() })))
    }

    pub(super) fn wait(&mut self, work: Handle) {
        let Object::Work(work) = &mut self.store.objects[work.id] else {
            unreachable!("the table of operations asks for work");
        };
        work.held.clear();
        let (gpus, time) = (work.gpus.clone(), work.time);
        for &gpu in &gpus {
            self.store.order.wait_until(self.lane(Device::Cuda(gpu)), Lane::Side(gpus[0]), time);
        }
    }

    pub(super) fn data_parallel(&mut self, replicas: Vec<TensorId>) -> Result<Value> {
        self.gpus_of(&replicas)?;
        if replicas.iter().any(|&replica| self.gradient(replica).is_none()) {
            return refuse("each replica must be a leaf that requires a gradient");
        }
        let bucket = self.new_like(replicas[0])?.storage;
        Ok(self.new_handle_for(Object::Wrapper(replicas, bucket)))
    }

    /// Each wrapper whose replicas all got a gradient in this backward averages them.
    pub(super) fn average_gradients(&mut self, deposited: &FxHashMap<TensorId, Term>) {
        let wrappers = self.wrappers.iter().filter_map(|&id| match &self.store.objects[id] {
            Object::Wrapper(replicas, _)
                if replicas.iter().all(|leaf| deposited.contains_key(leaf)) =>
            {
                Some(replicas.clone())
            }
            _ => None,
        });
        let wrappers: Vec<_> = wrappers.collect();
        for replicas in &wrappers {
            let gradients: Vec<_> =
                replicas.iter().filter_map(|&leaf| *self.gradient(leaf)?).collect();
            if gradients.iter().any(|&gradient| self.requires_grad(gradient)) {
                continue;
            }
            let all: Vec<_> =
                gradients.iter().map(|&gradient| self.data(gradient).clone()).collect();
            // Nothing says in which order several wrappers act, so their values are not known.
            let factor = if wrappers.len() == 1 { 1.0 / all.len() as f64 } else { f64::NAN };
            self.reduce(&all, &all, factor);
            all.iter().for_each(|data| self.touch(data.storage, true));
        }
    }
}
