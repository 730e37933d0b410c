//! What a program is made of, whatever its order, shapes and names.

use serde::{Deserialize, Serialize};

use super::{Action, Expression, Family, Form, Op, Opener, Program, Value};

/// The bits past those of the operations.
const LEAF: u64 = 1 << 63;
const THREAD: u64 = 1 << 62;
const SAVE_ON_CPU: u64 = 1 << 61;
const CREATE_GRAPH: u64 = 1 << 60;
const RETAIN_GRAPH: u64 = 1 << 59;
const IN_PLACE: u64 = 1 << 58;

const NAMES: [(u64, &str); 5] = [
    (THREAD, "thread"),
    (SAVE_ON_CPU, "save_on_cpu"),
    (CREATE_GRAPH, "create_graph"),
    (RETAIN_GRAPH, "retain_graph"),
    (IN_PLACE, "in place"),
];

/// Operations, blocks and flags, as a set. How tensors are first made is left out.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Features(u64);

fn is_true(argument: Option<&Option<Expression>>) -> bool {
    let form = argument.and_then(Option::as_ref).map(|given| &given.form);
    matches!(form, Some(Form::Literal(Value::Bool(true))))
}

impl Features {
    pub fn of(program: &Program) -> Self {
        const { assert!(Op::ALL.len() <= IN_PLACE.ilog2() as usize) };
        let mut all = 0;
        program.body.for_each_statement(&mut |statement| {
            all |= match statement.action {
                Action::Block(Opener::Thread, _) => THREAD,
                Action::Block(Opener::SaveOnCpu, _) => SAVE_ON_CPU,
                _ => 0,
            };
            let Some(value) = statement.action.expression() else { return };
            value.for_each_call(&mut |op, arguments| {
                all |= match (op.family(), is_true(arguments.last())) {
                    (Family::Create, true) => LEAF,
                    (Family::Create, false) => 0,
                    (_, true) if op == Op::Backward => op.bit() | CREATE_GRAPH,
                    _ if op == Op::Backward && is_true(arguments.get(1)) => op.bit() | RETAIN_GRAPH,
                    _ if op.changes_in_place() => op.bit() | IN_PLACE,
                    _ => op.bit(),
                };
            });
        });
        Self(all)
    }

    pub fn are_among(self, others: Self) -> bool {
        self.0 & !others.0 == 0
    }

    /// Without the arithmetic and the views, of which any would do as well. All, if nothing else is left.
    pub fn distinctive(self) -> Self {
        let is_plain =
            |op: &&Op| matches!(op.family(), Family::Compute | Family::Shape | Family::Control);
        let rest =
            Op::ALL.iter().filter(is_plain).fold(self.0 & !LEAF, |rest, op| rest & !op.bit());
        if rest == 0 { self } else { Self(rest) }
    }

    pub fn names(self) -> Vec<&'static str> {
        let all = Op::ALL.iter().map(|op| (op.bit(), op.name())).chain(NAMES);
        all.filter(|(bit, _)| self.0 & bit != 0).map(|(_, name)| name).collect()
    }
}
