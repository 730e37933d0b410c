//! The syntax tree. Names have been resolved, and arguments put in the order of the table.

use leakgate_core::finding::Kind;

use super::{Op, OpSet, Position, Value};

/// A variable's index in [`Program::variables`].
pub type Slot = usize;

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub sources: Vec<String>,
    pub catches: Vec<Catch>,
    pub expects: Vec<Kind>,
    pub body: StatementBlock,
    pub variables: Vec<String>,
    pub has_loop: bool,
    /// One more than the highest GPU that it names.
    pub gpus: usize,
    /// The operations that it calls.
    pub ops: OpSet,
}

/// A `catches` line.
#[derive(Clone, Debug)]
pub struct Catch {
    pub bug: String,
    pub kind: Kind,
    pub at: Position,
}

#[derive(Clone, Debug, Default)]
pub struct StatementBlock {
    pub statements: Vec<Statement>,
    /// The variables that are first bound here, and die at the end.
    pub locals: Vec<Slot>,
    pub end: Position,
}

#[derive(Clone, Debug)]
pub struct Statement {
    pub action: Action,
    pub at: Position,
}

#[derive(Clone, Debug)]
pub enum Action {
    Evaluate(Expression),
    Bind(Slot, Expression),
    /// `a, b = list`
    Unpack(Vec<Slot>, Expression),
    Drop(Vec<(Slot, Position)>),
    Block(Opener, StatementBlock),
}

#[derive(Clone, Debug)]
pub enum Opener {
    Loop,
    Repeat(u64),
    On(Expression),
    NoGrad,
    SaveOnCpu,
    /// Which allocation of each step fails, from 1.
    FailAllocation(u64),
    /// The bytes that each step may reserve.
    MemoryLimit(u64),
    Thread,
    Try,
}

#[derive(Clone, Debug)]
pub struct Expression {
    pub form: Form,
    pub at: Position,
}

#[derive(Clone, Debug)]
pub enum Form {
    Literal(Value),
    Variable(Slot),
    List(Vec<Expression>),
    Map(Vec<(String, Expression)>),
    Item(Box<Expression>, i64),
    Entry(Box<Expression>, String),
    /// One argument for each parameter, and `None` where it has its default.
    Call(Op, Vec<Option<Expression>>),
}

impl StatementBlock {
    /// Visits each statement, a block before what is in it.
    pub fn for_each_statement(&self, visit: &mut impl FnMut(&Statement)) {
        for statement in &self.statements {
            visit(statement);
            if let Action::Block(_, inner) = &statement.action {
                inner.for_each_statement(visit);
            }
        }
    }
}

impl Action {
    pub fn expression(&self) -> Option<&Expression> {
        match self {
            Self::Evaluate(value) | Self::Bind(_, value) | Self::Unpack(_, value) => Some(value),
            Self::Block(Opener::On(stream), _) => Some(stream),
            _ => None,
        }
    }

    pub fn expression_mut(&mut self) -> Option<&mut Expression> {
        match self {
            Self::Evaluate(value) | Self::Bind(_, value) | Self::Unpack(_, value) => Some(value),
            Self::Block(Opener::On(stream), _) => Some(stream),
            _ => None,
        }
    }
}

impl Expression {
    /// Visits each call, with its arguments.
    pub fn for_each_call(&self, visit: &mut impl FnMut(Op, &[Option<Self>])) {
        match &self.form {
            Form::Literal(_) | Form::Variable(_) => {}
            Form::List(items) => items.iter().for_each(|item| item.for_each_call(visit)),
            Form::Map(entries) => entries.iter().for_each(|(_, value)| value.for_each_call(visit)),
            Form::Item(whole, _) | Form::Entry(whole, _) => whole.for_each_call(visit),
            Form::Call(op, arguments) => {
                visit(*op, arguments);
                arguments.iter().flatten().for_each(|argument| argument.for_each_call(visit));
            }
        }
    }

    pub fn parts_mut(&mut self) -> Vec<&mut Self> {
        match &mut self.form {
            Form::Literal(_) | Form::Variable(_) => Vec::new(),
            Form::List(items) => items.iter_mut().collect(),
            Form::Map(entries) => entries.iter_mut().map(|(_, value)| value).collect(),
            Form::Item(whole, _) | Form::Entry(whole, _) => vec![whole],
            Form::Call(_, arguments) => arguments.iter_mut().flatten().collect(),
        }
    }
}

impl Program {
    /// A block counts as one, beside those in it.
    pub fn statements(&self) -> usize {
        let mut count = 0;
        self.body.for_each_statement(&mut |_| count += 1);
        count
    }
}
