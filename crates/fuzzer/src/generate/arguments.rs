//! Makes up an argument for a parameter, from its type alone.

use super::Theme;
use super::choices::Choices;
use super::writer::Writer;
use crate::program::{DType, Device, Dialect, Op, Type, Value};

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

    pub fn device(device: Device) -> Self {
        Self { text: device.to_string(), value: Value::Device(device) }
    }

    pub fn list(items: Vec<Self>) -> Self {
        let (texts, values): (Vec<_>, _) =
            items.into_iter().map(|item| (item.text, item.value)).unzip();
        Self { text: format!("[{}]", texts.join(", ")), value: Value::List(values) }
    }

    /// Of a list, the last item.
    pub fn or_last_item(self) -> Option<Self> {
        let Value::List(items) = &self.value else { return Some(self) };
        Some(Self { text: format!("{}[-1]", self.text), value: items.last()?.clone() })
    }

    /// This, or a list of this, if either is of the type.
    pub fn as_argument(&self, wanted: Type) -> Option<Self> {
        match (wanted, &self.value) {
            (Type::Tensors | Type::Parts, Value::Handle(_)) => {
                Self::list(vec![self.clone()]).as_argument(wanted)
            }
            _ => wanted.misfit(&self.value).is_none().then(|| self.clone()),
        }
    }

    pub fn flag(flag: bool) -> Self {
        Self { text: flag.to_string(), value: Value::Bool(flag) }
    }

    /// Adds all that this holds and then this, each with the expression that picks it out.
    pub fn spread_into(self, all: &mut Vec<Self>) {
        for (index, part) in self.value.children().enumerate() {
            let text = match &self.value {
                Value::Map(entries) => format!("{}.{}", self.text, entries[index].0),
                _ => format!("{}[{index}]", self.text),
            };
            Self { text, value: part.clone() }.spread_into(all);
        }
        all.push(self);
    }
}

pub(super) fn any_shape(choices: &mut Choices) -> Term {
    if choices.one_in(12) {
        // Past what the bounds on the host allow for bookkeeping.
        let sizes = choices.pick(&[&[32, 32][..], &[64, 64], &[2, 32], &[8192]]);
        return Term::list(sizes.iter().copied().map(Term::int).collect());
    }
    if choices.one_in(6) {
        // A row of features, which is far smaller than the weights that go with it.
        return Term::list(
            choices.pick(&[&[32][..], &[1, 32]]).iter().copied().map(Term::int).collect(),
        );
    }
    let size = |choices: &mut Choices| Term::int(choices.pick(&[2, 3, 1, 4, 2, 1, 3, 2, 0, 12]));
    Term::list((0..choices.pick(&[2, 1, 2, 1, 0, 3])).map(|_| size(choices)).collect())
}

pub(super) fn any_device(choices: &mut Choices, theme: Theme, dialect: Dialect) -> Term {
    use Device::{Cpu, Cuda, Pinned};
    Term::device(dialect.nearest_device(match theme {
        Theme::Allocator => {
            choices.pick(&[Cuda(0), Pinned, Cuda(0), Cuda(1), Pinned, Cuda(0), Cpu])
        }
        _ => choices.pick(&[Cpu, Cuda(0), Cuda(1), Pinned, Cuda(0), Cpu]),
    }))
}

impl Writer<'_> {
    /// Often one that is made to go with `first`, the first argument of the same call.
    pub(super) fn argument_to_match(
        &mut self,
        first: Option<&Value>,
        wanted: Type,
    ) -> Option<Term> {
        if let (Type::Device, Some(&Value::Handle(tensor))) = (wanted, first) {
            // A move to where the tensor is does nothing, so such a device is drawn again.
            let own = self.model.storage_of(tensor).map(|storage| Value::Device(storage.device));
            let elsewhere = self.argument(wanted).filter(|it| Some(&it.value) != own.as_ref());
            return elsewhere.or_else(|| self.argument(wanted));
        }
        let takes_tensors = matches!(wanted, Type::Tensor | Type::Operand | Type::Tensors);
        let first = first.filter(|first| takes_tensors && wanted.misfit(first).is_none());
        match first {
            Some(first) if first.number().is_none() && self.choices.one_in(2) => {
                self.new_like(first)
            }
            _ => self.argument(wanted),
        }
    }

    /// A tensor of the same device and dtype, or a list of such. Its shape is mostly the same too.
    fn new_like(&mut self, value: &Value) -> Option<Term> {
        let &Value::Handle(handle) = value else {
            return Some(Term::list(
                value.children().map(|item| self.new_like(item)).collect::<Option<_>>()?,
            ));
        };
        let shape = match (self.model.shape_of(handle), self.choices.below(8)) {
            (&[.., last], 0) => vec![last],
            (&[.., last], 1 | 2) if last <= 64 => vec![last, last],
            (shape, _) => shape.to_vec(),
        };
        let dtype = self.model.dtype_of(handle);
        let given = [
            Term::list(shape.into_iter().map(|size| Term::int(size as i64)).collect()),
            Term::device(self.model.storage_of(handle)?.device),
            Term { text: dtype.to_string(), value: Value::DType(dtype) },
        ];
        let maker = self.choices.pick(&[Op::Randn, Op::Ones]);
        let made = self.call(maker, &given).ok()?;
        Some(if self.choices.one_in(2) { made } else { self.bind_new(made) })
    }

    /// `None` if nothing of the type could be made.
    pub(super) fn argument(&mut self, wanted: Type) -> Option<Term> {
        let (choices, theme, dialect) = (&mut self.choices, self.theme, self.model.dialect);
        Some(match wanted {
            Type::Shape if self.shapes_change && choices.one_in(2) => {
                Term { text: "pass_shape()".into(), value: Value::pass_shape(1) }
            }
            // Past the device allocator's small pool.
            Type::Shape if theme == Theme::Allocator && choices.one_in(64) => {
                Term::list(vec![Term::int(270_000)])
            }
            Type::Shape if !choices.one_in(3) => self.usual_shape.clone(),
            Type::NewShape if choices.one_in(2) => Term::list(vec![Term::int(-1)]),
            Type::Shape | Type::NewShape => any_shape(choices),
            Type::Dim => Term::int(choices.pick(&[0, 1, -1])),
            Type::Size => Term::int(choices.pick(&[1, 2, 0, 1, 3, 1, 5])),
            Type::Flag => Term::flag(choices.below(5) < 3),
            Type::Device if choices.one_in(if theme == Theme::Allocator { 4 } else { 2 }) => {
                self.usual_device.clone()
            }
            Type::Device => any_device(choices, theme, dialect),
            Type::Devices => Term::list(
                (0..=choices.below(3)).map(|_| any_device(choices, theme, dialect)).collect(),
            ),
            Type::DType => {
                let dtype = if choices.one_in(8) {
                    choices.pick(&DType::NAMES).0
                } else {
                    self.usual_dtype
                };
                let dtype = dialect.nearest_dtype(dtype);
                Term { text: dtype.to_string(), value: Value::DType(dtype) }
            }
            Type::Stage => {
                let op = choices.pick(&Op::STAGES);
                Term { text: op.name().into(), value: Value::Function(op) }
            }
            Type::Stages => self.list_of(Type::Stage)?,
            Type::Operand | Type::Nested if choices.one_in(4) => {
                Term::int(choices.pick(&[2, -1, 0, 1, 3]))
            }
            Type::Nested if choices.one_in(3) => {
                let (a, b) = (self.argument(Type::Tensor)?, self.argument(Type::Tensors)?);
                let text = format!("{{a: {}, b: {}}}", a.text, b.text);
                Term { text, value: Value::Map(vec![("a".into(), a.value), ("b".into(), b.value)]) }
            }
            Type::Tensors | Type::Parts => match choices.below(6) {
                0..=2 => self.list_of(Type::Tensor)?,
                3 => self.one_on_each_gpu()?,
                _ => self.bound(wanted).or_else(|| self.list_of(Type::Tensor))?,
            },
            Type::Tensor | Type::Operand | Type::Nested => {
                let maker = choices.pick(&[Op::Randn, Op::Ones]);
                let tensor = self.handle(Type::Tensor, maker)?;
                self.maybe_view_of(tensor)
            }
            Type::Capsule => {
                let maker = choices.pick(&[Op::ToDlpack, Op::Foreign]);
                return self.handle(wanted, maker);
            }
            Type::Stream => return self.handle(wanted, Op::Stream),
            Type::Loader => return self.handle(wanted, Op::Loader),
            Type::Iterator => return self.handle(wanted, Op::Iter),
            Type::Hook => return self.handle(wanted, Op::RegisterHook),
            Type::Work => return self.handle(wanted, Op::AllReduce),
        })
    }

    /// At times another way to name some of a tensor's memory.
    pub(super) fn maybe_view_of(&mut self, tensor: Term) -> Term {
        if Type::Tensor.misfit(&tensor.value).is_some() || !self.choices.one_in(self.view_odds) {
            return tensor;
        }
        let op = self.choices.pick(&[Op::Split, Op::Narrow, Op::Split, Op::Transpose, Op::Detach]);
        self.call(op, std::slice::from_ref(&tensor))
            .ok()
            .and_then(Term::or_last_item)
            .unwrap_or(tensor)
    }

    fn list_of(&mut self, item: Type) -> Option<Term> {
        let items = (0..=self.choices.below(3)).map(|_| self.argument(item));
        Some(Term::list(items.collect::<Option<_>>()?))
    }

    fn one_on_each_gpu(&mut self) -> Option<Term> {
        let (shape, flag) = (self.argument(Type::Shape)?, self.argument(Type::Flag)?);
        let tensors = [0, 1].map(|gpu| {
            let given = [shape.clone(), Term::device(Device::Cuda(gpu)), flag.clone()];
            self.call(Op::Randn, &given).ok().map(|made| self.bind_new(made))
        });
        Some(Term::list(tensors.into_iter().collect::<Option<_>>()?))
    }

    /// A variable, or a part of one, that has the type.
    pub(super) fn bound(&mut self, wanted: Type) -> Option<Term> {
        let all = self.variables.iter().flat_map(|variable| &variable.parts);
        let fitting: Vec<_> = all.filter(|term| wanted.misfit(&term.value).is_none()).collect();
        (!fitting.is_empty()).then(|| self.choices.pick_recent(&fitting).clone())
    }

    /// Mostly one that is at hand, and else a new one.
    fn handle(&mut self, wanted: Type, maker: Op) -> Option<Term> {
        // Temporaries are freed at once, which gives an allocator work.
        let odds = if wanted == Type::Tensor { self.temporary_odds } else { 8 };
        if !self.choices.one_in(odds)
            && let Some(term) = self.bound(wanted)
        {
            return Some(term);
        }
        let made = self.call(maker, &[]).ok()?;
        let is_bound = self.choices.below(8) < odds.min(5);
        Some(if is_bound { self.bind_new(made) } else { made })
    }
}
