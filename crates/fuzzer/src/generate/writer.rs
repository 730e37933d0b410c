//! Writes a program a statement at a time, and takes each step on the model.

use super::Theme;
use super::arguments::{Term, any_device, any_shape};
use super::choices::Choices;
use crate::model::{Invalid, Model};
use crate::program::{Capability, Context, DType, Device, Dialect, Op, Step, Type, Value};

pub(super) const ATTEMPTS: usize = 4;
/// A step that computes more elements is left out.
const WORK_MAX: u64 = 1 << 20;

pub(super) struct Variable {
    pub name: String,
    /// What it holds at every depth, and last the whole.
    pub parts: Vec<Term>,
}

pub(super) struct Writer<'a> {
    pub choices: Choices<'a>,
    pub theme: Theme,
    /// Those in scope, the latest last.
    pub variables: Vec<Variable>,
    /// Most tensors share these, so that they can be combined.
    pub usual_shape: Term,
    pub usual_device: Term,
    pub usual_dtype: DType,
    /// Whether shapes may change with the pass.
    pub shapes_change: bool,
    pub ops: Vec<Op>,
    pub model: Model,
    pub context: Context,
    pub depth: usize,
    lines: Vec<String>,
    names_made: usize,
}

impl<'a> Writer<'a> {
    pub fn new(mut choices: Choices<'a>, theme: Theme, dialect: Dialect, ops: Vec<Op>) -> Self {
        Self {
            usual_shape: any_shape(&mut choices),
            usual_device: any_device(&mut choices, theme, dialect),
            usual_dtype: if choices.one_in(4) {
                choices.pick(&[DType::F64, DType::F16, DType::BF16])
            } else {
                DType::F32
            },
            shapes_change: false,
            choices,
            theme,
            variables: Vec::new(),
            ops,
            model: Model::new(dialect),
            context: Context::default(),
            depth: 0,
            lines: Vec::new(),
            names_made: 0,
        }
    }

    pub fn write(mut self) -> Vec<String> {
        // Some programs are under a fault from start to end.
        let fault = match self.choices.below(if self.theme == Theme::Allocator { 8 } else { 32 }) {
            _ if !self.model.dialect.can(Capability::FaultInjection) => None,
            1 | 2 => Some("memory_limit 0 {".to_owned()),
            3 => Some(format!("fail_allocation {} {{", 1 + self.choices.below(3))),
            _ => None,
        };
        self.lines.extend(fault.clone());
        // Dropping a stream waits for it, so one that lasts leaves more in flight.
        if self.theme == Theme::Allocator
            && !self.choices.one_in(3)
            && let Ok(stream) = self.call(Op::Stream, &[Term::device(Device::Cuda(0))])
        {
            self.bind_new(stream);
        }
        self.statements(5);
        if self.choices.one_in(3) {
            self.statements(8);
        } else {
            self.shapes_change = self.choices.one_in(32) && self.model.dialect.has(Op::PassShape);
            self.block("loop", |writer| writer.statements(6));
            self.shapes_change = false;
        }
        self.statements(2);
        self.line("settle()".into());
        self.lines.extend(fault.map(|_| "}".into()));
        self.lines
    }

    pub fn line(&mut self, text: String) {
        self.lines.push(text);
    }

    pub fn block(&mut self, opener: &str, body: impl FnOnce(&mut Self)) {
        self.line(format!("{opener} {{"));
        let outside: Vec<_> = self.variables.iter().map(|variable| variable.name.clone()).collect();
        let (context, lines) = (self.context.clone(), self.lines.len());
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.context = context;
        self.variables.retain(|variable| outside.contains(&variable.name));
        if self.lines.len() == lines {
            self.lines.pop();
        } else {
            self.line("}".into());
        }
    }

    pub fn statements(&mut self, most: usize) {
        for _ in 0..=self.choices.below(most) {
            if self.choices.are_left() && !self.ops.is_empty() {
                self.statement();
            }
        }
    }

    fn statement(&mut self) {
        let has_variables = !self.variables.is_empty();
        match self.choices.below(64) {
            48..=53 if has_variables => {
                let index = self.choices.below(self.variables.len());
                self.drop_variable(index);
            }
            54 if has_variables => {
                let index = self.choices.below(self.variables.len());
                let alias =
                    self.variables[index].parts.last().expect("the whole is a part").clone();
                self.bind(alias);
            }
            40..=47 if self.theme == Theme::Allocator && self.depth < 2 => self.inner_block(),
            55..=62 if self.depth < 3 => self.inner_block(),
            63 if self.depth < 2 => self.chain(),
            _ => {
                let op = self.choices.pick(&self.ops);
                self.operation(op, None);
            }
        }
    }

    pub fn drop_variable(&mut self, index: usize) {
        let name = self.variables.remove(index).name;
        self.line(format!("drop({name})"));
    }

    /// Writes a call of `op`, on `input` if there is one.
    pub fn operation(&mut self, op: Op, input: Option<Term>) {
        for attempt in 0..ATTEMPTS {
            let mut first = input.clone();
            // What a step refuses, it may take once that is reduced to one element.
            if attempt > 0
                && op.parameters().first().is_some_and(|first| first.takes == Type::Tensor)
                && self.choices.one_in(2)
            {
                let tensor = first.or_else(|| self.bound(Type::Tensor));
                first = tensor.and_then(|tensor| self.call(Op::Sum, &[tensor]).ok());
            }
            match self.call(op, first.as_slice()) {
                Ok(made) if made.value == Value::None || self.choices.one_in(8) => {
                    return self.line(made.text);
                }
                Ok(made) => return self.bind(made),
                Err(Some(refused)) if self.choices.one_in(10) => {
                    return self.line(format!("try {{ {refused} }}"));
                }
                Err(_) => {}
            }
        }
    }

    /// Takes a step on the model. Each of `given` goes to the next parameter that it fits. The
    /// error has the text of a call that any subject must refuse.
    pub fn call(&mut self, op: Op, mut given: &[Term]) -> Result<Term, Option<String>> {
        let dialect = Some(self.model.dialect).filter(|dialect| dialect.has(op)).ok_or(None)?;
        let (mut text, mut arguments) = (format!("{}(", op.name()), Vec::new());
        for parameter in op.parameters() {
            let term = match (given.split_first(), parameter.default) {
                (Some((first, rest)), _) if parameter.takes.misfit(&first.value).is_none() => {
                    given = rest;
                    first.clone()
                }
                (_, Some(default))
                    if !dialect.has_parameter(parameter.name) || self.choices.one_in(8) =>
                {
                    arguments.push(default());
                    continue;
                }
                _ => self.argument(parameter.takes).ok_or(None)?,
            };
            if parameter.default.is_none_or(|default| default() != term.value) {
                let name =
                    if parameter.default.is_some() { [parameter.name, "="] } else { [""; 2] };
                text.extend([
                    if text.ends_with('(') { "" } else { ", " },
                    name[0],
                    name[1],
                    &term.text,
                ]);
            }
            arguments.push(term.value);
        }
        text.push(')');
        let work = self.model.work();
        match self.model.apply(&Step { op, arguments, context: self.context.clone() }) {
            Ok(value) if self.model.work() - work <= WORK_MAX => Ok(Term { text, value }),
            Err(Invalid::Refusal(_) | Invalid::Misfit(_)) => Err(Some(text)),
            _ => Err(None),
        }
    }

    /// To a new name, or in place of an old value.
    fn bind(&mut self, term: Term) {
        if self.variables.is_empty() || !self.choices.one_in(5) {
            self.bind_new(term);
        } else {
            let index = self.variables.len() - 1 - self.choices.below(self.variables.len().min(3));
            self.assign(self.variables[index].name.clone(), term);
        }
    }

    pub fn bind_new(&mut self, term: Term) -> Term {
        self.names_made += 1;
        self.assign(format!("v{}", self.names_made), term)
    }

    pub fn assign(&mut self, name: String, term: Term) -> Term {
        self.line(format!("{name} = {}", term.text));
        self.variables.retain(|variable| variable.name != name);
        let (whole, mut parts) = (Term { text: name.clone(), value: term.value }, Vec::new());
        whole.clone().spread_into(&mut parts);
        self.variables.push(Variable { name, parts });
        whole
    }
}
