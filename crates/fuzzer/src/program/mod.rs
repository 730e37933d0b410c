//! The `.leak` language: its syntax tree, parser, table of operations and order of execution.

mod dialect;
mod ingredients;
pub mod limits;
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
pub use dialect::{Capability, Conventions, Dialect};
pub use ingredients::Ingredients;
pub use leakgate_core::terms::{DType, Device};
pub use mistake::{Mistake, MistakeKind, Position, suggest};
pub use ops::{Family, Op, Type};
pub use parse::parse;
pub use source::{Source, Unreadable, decode};
pub use step::{Context, Faults, Halt, Machine, Site, Step, Variables};
pub use syntax::{Action, Block, Catch, Expression, Form, Opener, Program, Statement};
pub use value::{Class, Dims, Handle, Value};
pub use walk::walk;
