//! The `.leak` language: its syntax tree, parser, table of operations and order of execution.

pub(crate) mod limits;
mod mistake;
mod ops;
mod parse;
mod source;
mod syntax;
mod value;
mod walk;

pub(crate) use mistake::{Mistake, Position, printable, suggest};
#[cfg(test)]
pub(crate) use ops::Family;
pub(crate) use ops::{Op, Type};
pub(crate) use parse::parse;
pub(crate) use source::{Source, Unreadable};
pub(crate) use syntax::{Action, Block, Opener, Program};
pub(crate) use value::{Class, DType, Device, Dims, Handle, Value};
pub(crate) use walk::{Halt, Machine, Site, Step, Variables, walk};
