//! Scatter and gather, over tensors in lists and maps.

use super::layout::Layout;
use super::store::{Data, Object};
use super::{Invalid, Model, Result, refuse};
use crate::program::{Device, Value, limits};

impl Model {
    pub(super) fn scatter(&mut self, value: &Value, devices: &Value) -> Result<Value> {
        let count = devices.children().count();
        if count == 0 {
            return refuse("there are no devices");
        }
        if count * (1 + value.items()) > limits::ITEMS {
            let limit = limits::ITEMS;
            return Err(Invalid::OverLimit(format!(
                "the parts are over the limit of {limit} items"
            )));
        }
        self.undone_if_invalid(|model, made| {
            let part = |(index, device): (usize, &Value)| {
                model.deal(value, (index, count), device.device(), made)
            };
            devices.children().enumerate().map(part).collect::<Result<_>>().map(Value::List)
        })
    }

    /// The share of `value` that goes to the device at `index` of `count`.
    fn deal(
        &mut self,
        value: &Value,
        (index, count): (usize, usize),
        device: Device,
        made: &mut Vec<Value>,
    ) -> Result<Value> {
        let Some(tensor) = self.tensor_if_any(value) else {
            let shares =
                value.children().map(|child| self.deal(child, (index, count), device, made));
            return Ok(value.with_children(shares.collect::<Result<Vec<_>>>()?));
        };
        let Some(&rows) = self.shape(tensor).first() else {
            return refuse("a tensor with no dimensions has no rows");
        };
        let [start, end] = [index, index + 1].map(|index| rows.min(index * rows.div_ceil(count)));
        let share = self.narrow(tensor, 0, start, end - start)?;
        let share = self.transfer(share, device, false)?;
        Ok(made.push_mut(self.new_handle_for(Object::Tensor(share))).clone())
    }

    pub(super) fn gather(&mut self, parts: &Value, device: Device) -> Result<Value> {
        let parts: Vec<_> = parts.children().collect();
        self.undone_if_invalid(|model, made| model.join(&parts, device, made))
    }

    fn join(&mut self, parts: &[&Value], device: Device, made: &mut Vec<Value>) -> Result<Value> {
        let Some(first) = parts.first() else { return refuse("there are no parts") };
        if !parts.iter().all(|part| part.has_form_of(first)) {
            return refuse("the parts are not nested alike");
        }
        if self.tensor_if_any(first).is_none() {
            let mut columns: Vec<_> = parts.iter().map(|part| part.children()).collect();
            let joined = first.children().map(|_| {
                let column: Vec<_> = columns.iter_mut().filter_map(Iterator::next).collect();
                self.join(&column, device, made)
            });
            return Ok(first.with_children(joined.collect::<Result<Vec<_>>>()?));
        }
        let rows = parts.iter().map(|part| {
            let mut rows = self.tensor_of(part);
            if self.shape(rows).is_empty() {
                let Data { layout, dtype, .. } = self.data(rows);
                rows = self
                    .view(rows, Layout { offset: layout.offset, ..Layout::dense(&[1], *dtype)? });
            }
            self.transfer(rows, device, false)
        });
        let rows = rows.collect::<Result<Vec<_>>>()?;
        let whole = self.cat(&rows, 0)?;
        let whole = self.transfer(whole, device, false)?;
        Ok(made.push_mut(self.new_handle_for(Object::Tensor(whole))).clone())
    }

    /// `work` lists the handles that it makes, and they are taken back if it fails half way.
    fn undone_if_invalid(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Vec<Value>) -> Result<Value>,
    ) -> Result<Value> {
        let mut made = Vec::new();
        work(self, &mut made)
            .inspect_err(|_| made.iter().for_each(|value| self.release(value.handle())))
    }
}
