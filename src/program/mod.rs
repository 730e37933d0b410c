//! The `.leak` language: its syntax tree, parser, table of operations and order of execution.

mod dialect;
mod ingredients;
pub(crate) mod limits;
mod mistake;
mod ops;
mod parse;
mod print;
mod source;
mod step;
mod syntax;
mod value;
mod walk;

pub use dialect::Promise;
pub(crate) use dialect::{Conventions, Dialect};
pub(crate) use ingredients::Ingredients;
pub(crate) use mistake::{Mistake, Position, suggest};
pub(crate) use ops::{Family, Op, Type};
pub(crate) use parse::parse;
pub(crate) use source::{Source, Unreadable, decode};
pub(crate) use step::{Context, Faults, Halt, Machine, Site, Step, Variables};
pub(crate) use syntax::{Action, Block, Catch, Expression, Form, Opener, Program, Statement};
pub(crate) use value::{Class, Dims, Handle, Value};

pub use crate::terms::{DType, Device};
pub(crate) use walk::walk;
