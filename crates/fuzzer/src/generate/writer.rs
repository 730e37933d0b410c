//! Writes a program a statement at a time, and takes each step on the model.

use super::Theme;
use super::arguments::{Term, any_device, any_shape};
use super::choices::Choices;
use crate::model::{Invalid, Model};
use crate::program::{Capability, Context, DType, Device, Dialect, Family, Op, Step, Type, Value};

pub(super) const ATTEMPTS: usize = 4;
/// A step that computes more elements is left out.
const WORK_MAX: u64 = 1 << 20;
const TWICE: &str = "repeat 2 {";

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
    /// One tensor argument in so many is a view, and one in so many is made on the spot. Programs differ
    /// in these and in having faults, so that some have much of one thing and little else.
    pub view_odds: usize,
    pub temporary_odds: usize,
    pub has_faults: bool,
    /// Those of the theme, and those that this program favours. Each is there as often as its weight says.
    all_ops: Vec<Op>,
    favoured_ops: Vec<Op>,
    pub model: Model,
    pub context: Context,
    pub depth: usize,
    lines: Vec<String>,
    names_made: usize,
    /// The arguments of the latest steps, and the streams of the latest blocks.
    pub used: Vec<Value>,
}

impl<'a> Writer<'a> {
    pub fn new(mut choices: Choices<'a>, theme: Theme, dialect: Dialect) -> Self {
        // Leaving operations out lets the rest meet each other more often.
        let kept_in_eight = choices.pick(&[1, 2, 4, 6]);
        let (mut all_ops, mut favoured_ops) = (Vec::new(), Vec::new());
        for op in dialect.ops.iter() {
            let copies = std::iter::repeat_n(op, theme.weight(op));
            if choices.below(8) < kept_in_eight + copies.len() / 2 {
                favoured_ops.extend(copies.clone());
            }
            all_ops.extend(copies);
        }
        Self {
            usual_shape: any_shape(&mut choices),
            usual_device: any_device(&mut choices, theme, dialect),
            usual_dtype: if choices.one_in(4) {
                choices.pick(&[DType::F64, DType::F16, DType::BF16])
            } else {
                DType::F32
            },
            shapes_change: false,
            view_odds: choices.pick(&[2, 12, 12]),
            temporary_odds: choices.pick(&[2, 8, 8]),
            has_faults: choices.one_in(2),
            choices,
            theme,
            variables: Vec::new(),
            all_ops,
            favoured_ops,
            model: Model::new(dialect),
            context: Context::default(),
            depth: 0,
            lines: Vec::new(),
            names_made: 0,
            used: Vec::new(),
        }
    }

    /// Each of `chunks` decides one statement.
    pub fn write(mut self, mut chunks: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
        // Some programs run twice, so that they reuse what they have freed. Some are under a fault.
        let opener = match self.choices.below(if self.theme == Theme::Allocator { 8 } else { 32 }) {
            4..=6 => Some(TWICE.to_owned()),
            _ if !self.model.dialect.can(Capability::FaultInjection) => None,
            1 | 2 => Some("memory_limit 0 {".to_owned()),
            3 => Some(format!("fail_allocation {} {{", 1 + self.choices.below(3))),
            _ => None,
        };
        // Dropping a stream waits for it, and real programs keep theirs. Half are slow.
        for _ in
            0..if self.theme == Theme::Allocator { self.choices.pick(&[2, 1, 2, 0]) } else { 0 }
        {
            let gpu = [Term::device(self.model.dialect.nearest_device(Device::Cuda(0)))];
            let stream = self.call(Op::Stream, &gpu).ok().map(|made| self.bind_new(made));
            if stream.is_some() && self.choices.one_in(2) {
                self.operation(Op::Stall, stream);
            }
        }
        self.lines.extend(opener.clone());
        let shapes_change = self.choices.one_in(16) && self.model.dialect.has(Op::PassShape);
        let mut may_loop = opener.as_deref() != Some(TWICE);
        while let Some(chunk) = chunks.next() {
            self.choices = Choices::new(chunk);
            if !self.choices.one_in(4) || !std::mem::take(&mut may_loop) {
                self.statement();
                continue;
            }
            self.shapes_change = shapes_change;
            self.block("loop", |writer| {
                writer.statement();
                for chunk in chunks.by_ref() {
                    writer.choices = Choices::new(chunk);
                    let is_last = writer.choices.one_in(5);
                    writer.statement();
                    if is_last {
                        break;
                    }
                }
            });
            self.shapes_change = false;
        }
        self.differentiate();
        self.lines.extend(opener.map(|_| "}".into()));
        self.line("settle()".into());
        self.lines
    }

    /// Most graphs are built to be differentiated, so a program or a chain often ends with that.
    pub fn differentiate(&mut self) {
        let parts = self.variables.iter().flat_map(|variable| &variable.parts);
        let tensors = parts.filter(|part| Type::Tensor.misfit(&part.value).is_none());
        let latest =
            tensors.rev().find(|it| self.model.handle_requires_grad(it.value.handle())).cloned();
        if latest.is_some() && self.theme.weight(Op::Backward) > 0 && !self.choices.one_in(3) {
            self.operation(Op::Backward, latest);
        }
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
            self.statement();
        }
    }

    fn statement(&mut self) {
        let has_variables = !self.variables.is_empty();
        match self.choices.below(64) {
            46..=49 if has_variables => self.drop_used(),
            50..=53 if has_variables => {
                let index = self.choices.recent(self.variables.len());
                self.drop_variable(index);
            }
            54 if has_variables => {
                let index = self.choices.recent(self.variables.len());
                let part = self.choices.pick_recent(&self.variables[index].parts);
                self.bind(part);
            }
            38..=45 if self.theme == Theme::Allocator && self.depth < 2 => self.inner_block(),
            26..=28 if self.depth < 2 && self.theme == Theme::Graph => self.chain(),
            55..=61 if self.depth < 3 => self.inner_block(),
            62 | 63 if self.depth < 2 && self.theme != Theme::Allocator => self.chain(),
            16..=25 if has_variables => self.follow_up(),
            0..=15 if has_variables => {
                let index = self.choices.recent(self.variables.len());
                let earlier = self.choices.pick_recent(&self.variables[index].parts);
                let op = self.op_that_takes(&earlier);
                op.into_iter().for_each(|op| self.operation(op, Some(earlier.clone())));
            }
            _ => {
                let op = self.any_op();
                self.operation(op, None);
            }
        }
    }

    /// Drops the tensor that was used last, so that work on it may still be in flight.
    pub fn drop_used(&mut self) {
        let place = self.used.iter().rev().take(8).find_map(|used| {
            let holds = |variable: &Variable| variable.parts.iter().any(|it| it.value == *used);
            self.variables.iter().position(holds).filter(|_| Type::Tensor.misfit(used).is_none())
        });
        place.into_iter().for_each(|place| self.drop_variable(place));
    }

    fn drop_variable(&mut self, place: usize) {
        let name = self.variables.remove(place).name;
        self.line(format!("drop({name})"));
    }

    /// An operation on as many as it can take of the variables that the latest steps have used.
    pub fn follow_up(&mut self) {
        let parts = || self.variables.iter().flat_map(|variable| &variable.parts);
        let named =
            self.used.iter().rev().take(8).filter_map(|it| parts().find(|part| part.value == *it));
        let mut terms = Vec::from_iter(named.take(4).cloned());
        terms.dedup_by(|a, b| a.text == b.text);
        let arguments_for = |op: Op| {
            let mut left = terms.clone();
            Vec::from_iter(op.parameters().iter().filter_map(|parameter| {
                let place = left.iter().position(|it| it.as_argument(parameter.takes).is_some())?;
                Some(left.remove(place))
            }))
        };
        // The same type twice counts once, or nearly all would be arithmetic.
        let types = |op: &Op| {
            let mut classes =
                Vec::from_iter(arguments_for(*op).iter().map(|it| it.value.handle().class));
            classes.dedup();
            classes.len()
        };
        let Some(op) = [(); 12].map(|()| self.any_op()).into_iter().max_by_key(types) else {
            return;
        };
        let given =
            Vec::from_iter(arguments_for(op).into_iter().map(|term| self.maybe_view_of(term)));
        match self.call(op, &given) {
            Ok(made) if made.value == Value::None => self.line(made.text),
            made => made.into_iter().for_each(|made| self.bind(made)),
        }
    }

    fn any_op(&mut self) -> Op {
        let takes_any = self.favoured_ops.is_empty() || self.choices.one_in(4);
        self.choices.pick(if takes_any { &self.all_ops } else { &self.favoured_ops })
    }

    /// One with a parameter for `term`, alone or in a list.
    pub fn op_that_takes(&mut self, term: &Term) -> Option<Op> {
        let mut ops = std::iter::repeat_with(|| self.any_op()).take(32);
        ops.find(|op| {
            op.parameters().iter().any(|parameter| term.as_argument(parameter.takes).is_some())
        })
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
        // With every option drawn by itself, few calls would be ordinary ones.
        let keeps_defaults = op.family() != Family::Create && self.choices.one_in(3);
        for parameter in op.parameters() {
            let fitting = given.first().and_then(|first| first.as_argument(parameter.takes));
            let term = match (fitting, parameter.default.map(|default| default())) {
                (Some(term), _) => {
                    given = &given[1..];
                    term
                }
                (_, Some(default))
                    if keeps_defaults
                        || !dialect.has_parameter(parameter.name)
                        || self.choices.one_in(if default == Value::None { 2 } else { 8 }) =>
                {
                    arguments.push(default);
                    continue;
                }
                _ => self.argument_to_match(arguments.first(), parameter.takes).ok_or(None)?,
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
        for argument in &arguments {
            argument.for_each_handle(&mut |handle| self.used.push(Value::Handle(handle)));
        }
        match self.model.apply(&Step { op, arguments, context: self.context.clone() }) {
            Ok(value) if self.model.work() - work <= WORK_MAX => Ok(Term { text, value }),
            Err(Invalid::Refusal(_) | Invalid::Misfit(_)) => Err(Some(text)),
            _ => Err(None),
        }
    }

    /// To a new name, or in place of an old value.
    fn bind(&mut self, term: Term) {
        let term =
            if self.choices.one_in(4) { term.clone().or_last_item().unwrap_or(term) } else { term };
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
