//! Makes up an argument for a parameter, from its type alone.

use super::choices::Choices;
use super::writer::Writer;
use crate::program::{Class, DType, Device, Op, Type, Value};

/// An expression, and its value on the model.
#[derive(Clone)]
pub(super) struct Term {
    pub text: String,
    pub value: Value,
}

impl Term {
    fn int(number: i64) -> Self {
        Self { text: number.to_string(), value: Value::Int(number) }
    }

    fn list(items: Vec<Self>) -> Self {
        let (texts, values): (Vec<_>, _) =
            items.into_iter().map(|item| (item.text, item.value)).unzip();
        Self { text: format!("[{}]", texts.join(", ")), value: Value::List(values) }
    }

    /// This and all that it holds, each with the expression that picks it out.
    fn with_parts(&self) -> Vec<Self> {
        let part = |text, value: &Value| Self { text, value: value.clone() }.with_parts();
        let mut all = match &self.value {
            Value::List(items) => {
                let items = items.iter().enumerate();
                items
                    .flat_map(|(index, item)| part(format!("{}[{index}]", self.text), item))
                    .collect()
            }
            Value::Map(entries) => entries
                .iter()
                .flat_map(|(key, item)| part(format!("{}.{key}", self.text), item))
                .collect(),
            _ => Vec::new(),
        };
        all.push(self.clone());
        all
    }
}

pub(super) fn any_shape(choices: &mut Choices) -> Term {
    // The large size takes a tensor out of the allocator's smallest class.
    let size = |choices: &mut Choices| Term::int(choices.pick(&[2, 3, 1, 4, 2, 1, 0, 12]));
    Term::list((0..choices.pick(&[2, 1, 2, 0, 3])).map(|_| size(choices)).collect())
}

pub(super) fn any_device(choices: &mut Choices) -> Term {
    let device = choices.pick(&[
        Device::Cpu,
        Device::Cuda(0),
        Device::Cuda(1),
        Device::Pinned,
        Device::Cuda(0),
    ]);
    Term { text: device.to_string(), value: Value::Device(device) }
}

impl Writer<'_> {
    /// `None` if nothing of the type could be made.
    pub(super) fn argument(&mut self, wanted: Type) -> Option<Term> {
        let choices = &mut self.choices;
        Some(match wanted {
            Type::Shape if !choices.one_in(3) => self.usual_shape.clone(),
            Type::NewShape if choices.one_in(2) => Term::list(vec![Term::int(-1)]),
            Type::Shape | Type::NewShape => any_shape(choices),
            Type::Dim => Term::int(choices.pick(&[0, 1, -1])),
            Type::Size => Term::int(choices.pick(&[1, 2, 0, 1, 3, 5])),
            Type::Flag => {
                let flag = !choices.one_in(4);
                Term { text: flag.to_string(), value: Value::Bool(flag) }
            }
            Type::Device if choices.one_in(2) => self.usual_device.clone(),
            Type::Device => any_device(choices),
            Type::Devices => {
                Term::list((0..=choices.below(3)).map(|_| any_device(choices)).collect())
            }
            Type::DType => {
                let dtype =
                    if choices.one_in(4) { choices.pick(&DType::NAMES).0 } else { DType::F32 };
                Term { text: dtype.to_string(), value: Value::DType(dtype) }
            }
            Type::Operand | Type::Nested if choices.one_in(4) => {
                Term::int(choices.pick(&[2, -1, 0, 1]))
            }
            Type::Nested if choices.one_in(3) => {
                let (a, b) = (self.argument(Type::Tensor)?, self.argument(Type::Tensors)?);
                let text = format!("{{a: {}, b: {}}}", a.text, b.text);
                Term { text, value: Value::Map(vec![("a".into(), a.value), ("b".into(), b.value)]) }
            }
            Type::Tensors | Type::Parts => {
                match self.bound(wanted).filter(|_| !self.choices.one_in(3)) {
                    Some(list) => list,
                    None => {
                        let items =
                            (0..=self.choices.below(3)).map(|_| self.argument(Type::Tensor));
                        Term::list(items.collect::<Option<_>>()?)
                    }
                }
            }
            Type::Tensor | Type::Operand | Type::Nested => return self.handle(Class::Tensor),
            Type::Capsule => return self.handle(Class::Capsule),
            Type::Stream => return self.handle(Class::Stream),
            Type::Loader => return self.handle(Class::Loader),
            Type::Iterator => return self.handle(Class::Iterator),
        })
    }

    /// A variable, or a part of one, that has the type.
    pub(super) fn bound(&mut self, wanted: Type) -> Option<Term> {
        let mut fitting: Vec<_> = self.variables.iter().flat_map(Term::with_parts).collect();
        fitting.retain(|term| wanted.misfit(&term.value).is_none());
        (!fitting.is_empty()).then(|| self.choices.pick_recent(&fitting))
    }

    /// One that is at hand, or else a new one.
    fn handle(&mut self, class: Class) -> Option<Term> {
        let (wanted, maker) = match class {
            Class::Tensor => (Type::Tensor, Op::Ones),
            Class::Capsule => (Type::Capsule, Op::ToDlpack),
            Class::Stream => (Type::Stream, Op::Stream),
            Class::Loader => (Type::Loader, Op::Loader),
            Class::Iterator => (Type::Iterator, Op::Iter),
        };
        if let Some(term) = self.bound(wanted) {
            return Some(term);
        }
        let made = self.call(maker, None).ok()?;
        Some(if self.choices.one_in(4) { made } else { self.bind_new(made) })
    }
}
