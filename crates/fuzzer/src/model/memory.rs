//! Tensors as memory: making, reading and writing it, each on the right stream.

use super::graph::{Keeping, Room, Term};
use super::host_memory::STORAGE_TRACE_BYTES;
use super::layout::Layout;
use super::order::Lane;
use super::store::{Data, Edge, History, Object, StorageId, TensorId};
use super::values::{Approx, Map, Values};
use super::{Model, Result};
use crate::program::{DType, Device};

/// Values are kept for storages of up to this many elements.
const VALUES_MAX: usize = 256;

/// Where the results of work on `device` go.
pub(super) fn computes_on(device: Device) -> Device {
    if device == Device::Pinned { Device::Cpu } else { device }
}

impl Model {
    pub(super) fn data(&self, tensor: TensorId) -> &Data {
        &self.store.tensors[tensor].data
    }

    pub(super) fn shape(&self, tensor: TensorId) -> &[usize] {
        &self.data(tensor).layout.shape
    }

    pub(super) fn device(&self, tensor: TensorId) -> Device {
        self.store.storages[self.data(tensor).storage].device
    }

    /// Where the step in hand does its work on `device`.
    pub(super) fn lane(&self, device: Device) -> Lane {
        let Device::Cuda(gpu) = device else { return Lane::Host };
        let entered =
            self.streams.iter().rev().find_map(|stream| match self.store.objects[stream.id] {
                Object::Stream(lane, own) if own == gpu => Some(lane),
                _ => None,
            });
        entered.unwrap_or(Lane::Default(gpu))
    }

    pub(super) fn touch_on(&mut self, lane: Lane, storage: StorageId, writes: bool) {
        self.store.order.touch(&mut self.store.storages[storage].uses, lane, writes);
    }

    pub(super) fn touch(&mut self, storage: StorageId, writes: bool) {
        self.touch_on(self.lane(self.store.storages[storage].device), storage, writes);
    }

    fn new_storage(&mut self, device: Device, bytes: u64) -> StorageId {
        let storage = self.store.new_storage(device, bytes, self.lane(device));
        self.touch(storage, true);
        self.note_recomputed(bytes);
        self.host_overhead += STORAGE_TRACE_BYTES;
        storage
    }

    pub(super) fn new_scratch(&mut self, room: Room) -> StorageId {
        let storage = self.new_storage(room.device, room.bytes);
        self.store.storages[storage].is_scratch = true;
        storage
    }

    pub(super) fn new_data(
        &mut self,
        shape: &[usize],
        device: Device,
        dtype: DType,
    ) -> Result<Data> {
        let layout = Layout::dense(shape, dtype)?;
        let storage = self.new_storage(device, layout.elements() as u64 * dtype.bytes());
        if self.store.computes_values && layout.elements() <= VALUES_MAX {
            self.store.storages[storage].values = vec![Approx::UNKNOWN; layout.elements()];
        }
        Ok(Data { storage, layout, dtype, loans: 0 })
    }

    /// Room for the result of work on `input`.
    pub(super) fn new_result(&mut self, input: TensorId, shape: &[usize]) -> Result<Data> {
        self.new_data(shape, computes_on(self.device(input)), self.data(input).dtype)
    }

    pub(super) fn new_like(&mut self, input: TensorId) -> Result<Data> {
        self.new_result(input, &self.data(input).layout.shape.clone())
    }

    pub(super) fn values(&self, data: &Data) -> Values {
        let stored = &self.store.storages[data.storage].values;
        let are_kept =
            !stored.is_empty() || self.store.computes_values && data.layout.elements() == 0;
        are_kept.then(|| data.layout.places().into_iter().map(|place| stored[place]).collect())
    }

    pub(super) fn set_values(&mut self, data: &Data, values: &Values) {
        let stored = &mut self.store.storages[data.storage].values;
        if !stored.is_empty() {
            for (index, place) in data.layout.places().into_iter().enumerate() {
                stored[place] = values.as_ref().map_or(Approx::UNKNOWN, |values| values[index]);
            }
        }
    }

    /// A change in place.
    pub(super) fn overwrite(&mut self, data: &Data, values: &Values) {
        self.store.storages[data.storage].version += 1;
        self.set_values(data, values);
    }

    /// `data` as an input with no history. It does not count as a use.
    pub(super) fn look(&self, data: &Data) -> Term {
        let storage = &self.store.storages[data.storage];
        Term {
            storage: Some(data.storage),
            edge: None,
            values: self.values(data),
            elements: data.layout.elements(),
            room: Room {
                device: computes_on(storage.device),
                dtype: data.dtype,
                bytes: storage.bytes,
                gradient_bytes: storage.bytes,
                workspace: 0,
            },
        }
    }

    /// `tensor` with its history if a graph is being recorded. It does not count as a use.
    pub(super) fn with_history(&mut self, tensor: TensorId) -> Term {
        let edge = if self.recording { self.edge(tensor) } else { None };
        Term { edge, ..self.look(self.data(tensor)) }
    }

    /// `tensor` as the input of an operation.
    pub(super) fn read(&mut self, tensor: TensorId) -> Term {
        self.touch(self.data(tensor).storage, false);
        self.with_history(tensor)
    }

    /// The tensor that `tensor` is a view of, or else itself.
    pub(super) fn base(&self, tensor: TensorId) -> TensorId {
        match self.store.tensors[tensor].history {
            History::ViewOf(base) => base,
            _ => tensor,
        }
    }

    pub(super) fn requires_grad(&self, tensor: TensorId) -> bool {
        !matches!(self.store.tensors[self.base(tensor)].history, History::Constant)
    }

    /// Where a tensor's gradient goes, whatever the grad mode.
    pub(super) fn edge(&mut self, tensor: TensorId) -> Option<Edge> {
        match self.store.tensors[tensor].history {
            History::Constant => None,
            History::Leaf(_) => Some(Edge::Leaf(tensor)),
            History::Computed(edge) => Some(edge),
            History::ViewOf(base) => {
                let whole = Term { edge: Some(self.edge(base)?), ..self.look(self.data(base)) };
                let window = self.window(Map::Gather, tensor);
                self.linear(&[(&whole, window)], self.data(tensor).layout.elements()).edge
            }
        }
    }

    /// A map over the places of a view in its base.
    pub(super) fn window(&self, kind: fn(std::sync::Arc<[usize]>) -> Map, view: TensorId) -> Map {
        let (view, base) = (&self.data(view).layout, &self.data(self.base(view)).layout);
        self.map_of(kind, base.elements(), || view.places_in(base))
    }

    /// The node at `edge` gets gradients of the size of `output`.
    pub(super) fn note_output(&mut self, edge: Edge, output: StorageId) {
        if let Edge::Node(node) = edge {
            let (room, bytes) =
                (&mut self.store.nodes[node].room, self.store.storages[output].bytes);
            (room.bytes, room.gradient_bytes) =
                (room.bytes.max(bytes), room.gradient_bytes.max(bytes));
        }
    }

    /// Backward may have to make a block of this size again.
    pub(super) fn note_recomputed(&mut self, bytes: u64) {
        if let Keeping::Recomputed(_, restored) = &mut self.keeping {
            restored.largest = restored.largest.max(bytes);
        }
    }

    /// A new tensor on `data`, with the values and the history of `result`.
    pub(super) fn computed(&mut self, data: Data, result: &Term) -> TensorId {
        self.set_values(&data, &result.values);
        result.edge.inspect(|&edge| self.note_output(edge, data.storage));
        self.store.new_tensor(data, result.edge.map_or(History::Constant, History::Computed))
    }

    /// A new tensor on `data` that is a copy of `source`.
    pub(super) fn copied(&mut self, data: Data, source: &Term) -> TensorId {
        let copy = self.linear(&[(source, Map::Same)], source.elements);
        self.computed(data, &copy)
    }
}
