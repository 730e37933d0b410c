//! What a program is made of, whatever its order, shapes and names.

use serde::{Deserialize, Serialize};

use super::{Action, Expression, Family, Form, Op, OpSet, Opener, Program, Value};

const LEAF: u8 = 1;
const THREAD: u8 = 2;
const SAVE_ON_CPU: u8 = 4;
const CREATE_GRAPH: u8 = 8;
const RETAIN_GRAPH: u8 = 16;
const IN_PLACE: u8 = 32;

const NAMES: [(u8, &str); 5] = [
    (THREAD, "thread"),
    (SAVE_ON_CPU, "save_on_cpu"),
    (CREATE_GRAPH, "create_graph"),
    (RETAIN_GRAPH, "retain_graph"),
    (IN_PLACE, "in place"),
];

/// Operations, blocks and flags, as a set. How tensors are first made is left out.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Features {
    ops: OpSet,
    flags: u8,
}

fn is_true(argument: Option<&Option<Expression>>) -> bool {
    let form = argument.and_then(Option::as_ref).map(|given| &given.form);
    matches!(form, Some(Form::Literal(Value::Bool(true))))
}

impl Features {
    pub fn of(program: &Program) -> Self {
        let (mut ops, mut flags) = (OpSet::default(), 0);
        program.body.for_each_statement(&mut |statement| {
            flags |= match statement.action {
                Action::Block(Opener::Thread, _) => THREAD,
                Action::Block(Opener::SaveOnCpu, _) => SAVE_ON_CPU,
                _ => 0,
            };
            let Some(value) = statement.action.expression() else { return };
            value.for_each_call(&mut |op, arguments| {
                if op.family() != Family::Create {
                    ops.insert(op);
                }
                flags |= match (op.family(), is_true(arguments.last())) {
                    (Family::Create, true) => LEAF,
                    (_, true) if op == Op::Backward => CREATE_GRAPH,
                    _ if op == Op::Backward && is_true(arguments.get(1)) => RETAIN_GRAPH,
                    _ if op.changes_in_place() => IN_PLACE,
                    _ => 0,
                };
            });
        });
        Self { ops, flags }
    }

    pub fn are_among(self, others: Self) -> bool {
        self.ops.without(others.ops).is_empty() && self.flags & !others.flags == 0
    }

    /// Without the arithmetic and the views, of which any would do as well. All, if nothing else is left.
    pub fn distinctive(self) -> Self {
        let is_plain =
            |op: Op| matches!(op.family(), Family::Compute | Family::Shape | Family::Control);
        let ops: OpSet = self.ops.iter().filter(|&op| !is_plain(op)).collect();
        let flags = self.flags & !LEAF;
        if ops.is_empty() && flags == 0 { self } else { Self { ops, flags } }
    }

    pub fn names(self) -> Vec<&'static str> {
        let flags = NAMES.into_iter().filter(|(flag, _)| self.flags & flag != 0);
        self.ops.iter().map(Op::name).chain(flags.map(|(_, name)| name)).collect()
    }
}
