//! The `.leak` language: its syntax tree, parser, table of operations and order of execution.

mod dialect;
mod error;
mod features;
mod foreign;
pub mod limits;
mod op_set;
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
pub use error::{Position, ProgramError, ProgramErrorKind, suggest};
pub use features::Features;
pub use foreign::{Foreign, STRIDES_REQUIRED_FROM};
pub use leakgate_core::terms::{DType, Device};
pub use op_set::OpSet;
pub use ops::{Family, Op, Type};
pub use parse::parse;
pub use source::{Source, Unreadable, decode};
pub use step::{Context, Faults, Halt, Machine, Step, StepLocation, Variables};
pub use syntax::{Action, Catch, Expression, Form, Opener, Program, Statement, StatementBlock};
pub use value::{Class, Dims, Handle, Value};
pub use walk::walk;
