//! The syntax tree. Names have been resolved, and arguments put in the order of the table.

use super::{Op, Position, Value};
use crate::finding::Kind;

/// A variable's index in [`Program::variables`].
pub(crate) type Slot = usize;

#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub sources: Vec<String>,
    pub catches: Vec<Catch>,
    pub expects: Vec<Kind>,
    pub body: Block,
    pub variables: Vec<String>,
    pub has_loop: bool,
    /// One more than the highest GPU that it names.
    pub gpus: usize,
}

/// A `catches` line.
#[derive(Clone, Debug)]
pub(crate) struct Catch {
    pub bug: String,
    pub kind: Kind,
    pub at: Position,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Block {
    pub statements: Vec<Statement>,
    /// The variables that are first bound here, and die at the end.
    pub locals: Vec<Slot>,
    pub end: Position,
}

#[derive(Clone, Debug)]
pub(crate) struct Statement {
    pub action: Action,
    pub at: Position,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Evaluate(Expression),
    Bind(Slot, Expression),
    /// `a, b = list`
    Unpack(Vec<Slot>, Expression),
    Drop(Vec<(Slot, Position)>),
    Block(Opener, Block),
}

#[derive(Clone, Debug)]
pub(crate) enum Opener {
    Loop,
    Repeat(u64),
    On(Expression),
    NoGrad,
    Thread,
    Try,
}

#[derive(Clone, Debug)]
pub(crate) struct Expression {
    pub form: Form,
    pub at: Position,
}

#[derive(Clone, Debug)]
pub(crate) enum Form {
    Literal(Value),
    Variable(Slot),
    List(Vec<Expression>),
    Map(Vec<(String, Expression)>),
    Item(Box<Expression>, i64),
    Entry(Box<Expression>, String),
    /// One argument for each parameter, and `None` where it has its default.
    Call(Op, Vec<Option<Expression>>),
}
