//! Between a program's values and the engine's.

use leakgate_engine::{DType, Device, Element, Nested, Operand, Result, Tensor};
use leakgate_engine::{bf16, f16};
use leakgate_fuzzer::program::Value;

use super::{Embedded, Object};

pub(super) fn devices(list: &Value) -> Vec<Device> {
    list.children().map(Value::device).collect()
}

pub(super) fn elements(tensor: &Tensor) -> Result<Vec<f64>> {
    fn widened<T: Element>(tensor: &Tensor, widen: fn(T) -> f64) -> Result<Vec<f64>> {
        Ok(tensor.to_vec()?.into_iter().map(widen).collect())
    }
    match tensor.dtype() {
        DType::F32 => widened::<f32>(tensor, f64::from),
        DType::F64 => tensor.to_vec(),
        DType::F16 => widened(tensor, f16::to_f64),
        DType::BF16 => widened(tensor, bf16::to_f64),
        DType::I64 => widened(tensor, |number: i64| number as f64),
        DType::U8 => widened::<u8>(tensor, f64::from),
        DType::Bool => widened::<bool>(tensor, f64::from),
        other => unreachable!("programs have no {other}"),
    }
}

impl Embedded {
    pub(super) fn operand(&self, value: &Value) -> Operand<'_> {
        value.number().map_or_else(|| self.tensor(value).into(), Operand::Number)
    }

    pub(super) fn tensors(&self, list: &Value) -> Vec<Tensor> {
        list.children().map(|item| self.tensor(item).clone()).collect()
    }

    pub(super) fn nested(&self, value: &Value) -> Nested {
        match value {
            Value::List(items) => {
                Nested::List(items.iter().map(|item| self.nested(item)).collect())
            }
            Value::Map(entries) => Nested::Map(
                entries.iter().map(|(key, value)| (key.clone(), self.nested(value))).collect(),
            ),
            _ => value
                .number()
                .map_or_else(|| Nested::Tensor(self.tensor(value).clone()), Nested::Number),
        }
    }

    pub(super) fn keep_if_any(&mut self, tensor: Option<Tensor>) -> Value {
        tensor.map_or(Value::None, |tensor| self.keep(Object::Tensor(tensor)))
    }

    pub(super) fn keep_all(&mut self, tensors: Vec<Tensor>) -> Value {
        Value::List(tensors.into_iter().map(|tensor| self.keep(Object::Tensor(tensor))).collect())
    }

    pub(super) fn keep_nested(&mut self, nested: Nested) -> Value {
        match nested {
            Nested::Tensor(tensor) => self.keep(Object::Tensor(tensor)),
            Nested::Number(number) => Value::Float(number),
            Nested::List(items) => {
                Value::List(items.into_iter().map(|item| self.keep_nested(item)).collect())
            }
            Nested::Map(entries) => Value::Map(
                entries.into_iter().map(|(key, value)| (key, self.keep_nested(value))).collect(),
            ),
            _ => unreachable!("the engine gives back the kinds of value that it was given"),
        }
    }
}
