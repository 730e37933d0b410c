//! Writes a program a statement at a time, and takes each step on the model.

use super::arguments::{Term, any_device, any_shape};
use super::choices::Choices;
use crate::model::{Invalid, Model};
use crate::program::{Handle, Op, Step, Type, Value};

const NESTING_MAX: usize = 3;
const ATTEMPTS: usize = 4;
/// Long enough to be measured for stack depth.
const CHAIN_LENGTH: usize = 256;

pub(super) struct Writer<'a> {
    pub choices: Choices<'a>,
    /// Those in scope, the latest last.
    pub variables: Vec<Term>,
    /// Most tensors share these, so that they can be combined.
    pub usual_shape: Term,
    pub usual_device: Term,
    ops: Vec<Op>,
    model: Model,
    lines: Vec<String>,
    names_made: usize,
    depth: usize,
    no_grad: bool,
    streams: Vec<Handle>,
}

impl<'a> Writer<'a> {
    pub fn new(mut choices: Choices<'a>, ops: Vec<Op>) -> Self {
        Self {
            usual_shape: any_shape(&mut choices),
            usual_device: any_device(&mut choices),
            choices,
            variables: Vec::new(),
            ops,
            model: Model::default(),
            lines: Vec::new(),
            names_made: 0,
            depth: 0,
            no_grad: false,
            streams: Vec::new(),
        }
    }

    pub fn write(mut self) -> Vec<String> {
        self.statements(5);
        if !self.choices.one_in(6) {
            self.block("loop", |writer| writer.statements(14));
        }
        self.statements(4);
        self.line("settle()".into());
        self.lines
    }

    fn line(&mut self, text: String) {
        self.lines.push("    ".repeat(self.depth) + &text);
    }

    fn block(&mut self, opener: &str, body: impl FnOnce(&mut Self)) {
        self.line(format!("{opener} {{"));
        let outside: Vec<_> = self.variables.iter().map(|term| term.text.clone()).collect();
        let context = (self.no_grad, self.streams.clone());
        self.depth += 1;
        body(self);
        self.depth -= 1;
        (self.no_grad, self.streams) = context;
        self.variables.retain(|term| outside.contains(&term.text));
        self.line("}".into());
    }

    fn statements(&mut self, most: usize) {
        for _ in 0..=self.choices.below(most) {
            if self.choices.are_left() && !self.ops.is_empty() {
                self.statement();
            }
        }
    }

    fn statement(&mut self) {
        let has_variables = !self.variables.is_empty();
        match self.choices.below(32) {
            24..=26 if has_variables => {
                let index = self.choices.below(self.variables.len());
                let name = self.variables.remove(index).text;
                self.line(format!("drop({name})"));
            }
            27 if has_variables => {
                let alias = self.choices.pick_recent(&self.variables);
                self.bind(alias);
            }
            28..=30 if self.depth < NESTING_MAX => self.inner_block(),
            31 if self.depth < 2 => self.chain(),
            _ => self.operation(),
        }
    }

    fn inner_block(&mut self) {
        match self.choices.below(4) {
            0 => self.block("repeat 3", |writer| writer.statements(3)),
            1 => self.block("no_grad", |writer| {
                writer.no_grad = true;
                writer.statements(3);
            }),
            2 => self.block("thread", |writer| {
                (writer.no_grad, writer.streams) = (false, Vec::new());
                writer.statements(3);
            }),
            _ => {
                let Some(stream) = self.argument(Type::Stream) else { return };
                // `on` orders nothing by itself.
                self.line("synchronize()".into());
                self.block(&format!("on {}", stream.text), |writer| {
                    writer.streams.push(stream.value.handle());
                    writer.statements(3);
                    writer.line("synchronize()".into());
                });
            }
        }
    }

    fn operation(&mut self) {
        let op = self.choices.pick(&self.ops);
        for attempt in 0..ATTEMPTS {
            // What a step refuses, it may take once that is reduced to one element.
            let reduced = self.bound(Type::Tensor).filter(|_| attempt == ATTEMPTS - 1);
            let reduced = reduced.and_then(|tensor| self.call(Op::Sum, Some(&tensor)).ok());
            match self.call(op, reduced.as_ref()) {
                Ok(made) if made.value == Value::None || self.choices.one_in(8) => {
                    return self.line(made.text);
                }
                Ok(made) => return self.bind(made),
                Err(Some(refused)) if self.choices.one_in(8) => {
                    return self.line(format!("try {{ {refused} }}"));
                }
                Err(_) => {}
            }
        }
    }

    /// A step that feeds itself, many times.
    fn chain(&mut self) {
        let Some(start) = self.argument(Type::Tensor) else { return };
        let link = self.bind_new(start);
        let bytes = |writer: &Self, term: &Term| match term.value {
            Value::Handle(handle) => writer.model.storage_of(handle).map(|storage| storage.bytes),
            _ => None,
        };
        for _ in 0..ATTEMPTS {
            let op = self.choices.pick(&self.ops);
            let Ok(next) = self.call(op, Some(&link)) else { continue };
            if bytes(self, &next).is_some_and(|size| Some(size) <= bytes(self, &link)) {
                let opener = format!("repeat {CHAIN_LENGTH}");
                return self.block(&opener, |writer| drop(writer.assign(link.text, next)));
            }
        }
    }

    /// Takes a step on the model. `first` is its first argument, if it fits. The error has the
    /// text of a call that any subject must refuse.
    pub(super) fn call(&mut self, op: Op, first: Option<&Term>) -> Result<Term, Option<String>> {
        let (mut texts, mut arguments) = (Vec::new(), Vec::new());
        for (index, parameter) in op.parameters().iter().enumerate() {
            if let Some(default) = parameter.default.filter(|_| self.choices.one_in(4)) {
                arguments.push(default());
                continue;
            }
            let given =
                first.filter(|term| index == 0 && parameter.takes.misfit(&term.value).is_none());
            let term = given.cloned().or_else(|| self.argument(parameter.takes)).ok_or(None)?;
            texts.push(match parameter.default {
                Some(_) => format!("{}={}", parameter.name, term.text),
                None => term.text,
            });
            arguments.push(term.value);
        }
        let text = format!("{}({})", op.name(), texts.join(", "));
        let step = Step { op, arguments, no_grad: self.no_grad, streams: self.streams.clone() };
        match self.model.apply(&step) {
            Ok(value) => Ok(Term { text, value }),
            Err(Invalid::Refusal(_)) => Err(Some(text)),
            Err(Invalid::Misuse(_)) => Err(None),
        }
    }

    /// To a new name, or in place of an old value.
    fn bind(&mut self, term: Term) {
        if self.variables.is_empty() || !self.choices.one_in(4) {
            self.bind_new(term);
        } else {
            let name = self.choices.pick_recent(&self.variables).text;
            self.assign(name, term);
        }
    }

    pub(super) fn bind_new(&mut self, term: Term) -> Term {
        self.names_made += 1;
        self.assign(format!("v{}", self.names_made), term)
    }

    fn assign(&mut self, name: String, term: Term) -> Term {
        self.line(format!("{name} = {}", term.text));
        self.variables.retain(|variable| variable.text != name);
        self.variables.push_mut(Term { text: name, value: term.value }).clone()
    }
}
