//! A program as Python with the same loops, for the findings that take many rounds.

use leakgate_core::finding::{Finding, Kind};

use super::definitions::Definitions;
use super::{call, dict, indented, list, quoted, spelled};
use crate::program::{Action, Expression, Form, Op, Opener, Program, StatementBlock};

/// A C++ destructor takes more than 42 bytes a level, so this many overflow 8 MiB.
const DEEP_CHAIN: u64 = 200_000;
/// A shorter `repeat` is no chain.
const CHAIN_MIN: u64 = 32;
const PASSES_MAX: usize = 2048;

/// Python's keywords, and the names that the script itself uses.
const RESERVED: &str = "and as assert async await break class continue def del elif else except \
    finally for from global if import in is lambda nonlocal not or pass raise return try while with \
    yield float range main number work";

struct Writer<'a> {
    names: Vec<String>,
    finding: &'a Finding,
    passes: usize,
}

/// The body of the script's `main`.
pub(super) fn lines(
    program: &Program,
    finding: &Finding,
    passes: usize,
    definitions: &Definitions,
) -> Vec<String> {
    let name = |(slot, name): (usize, &String)| {
        let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let is_taken = RESERVED.split(' ').any(|word| word == name) || definitions.has(name);
        // Blocks may each have a variable of one name.
        let is_first = !program.variables[..slot].contains(name);
        if is_plain && is_first && !is_taken { name.clone() } else { format!("_{slot}") }
    };
    let writer =
        Writer { names: program.variables.iter().enumerate().map(name).collect(), finding, passes };
    let mut lines = writer.block(&program.body);
    if lines.iter().any(|line| line.contains("nonlocal ")) {
        lines.insert(0, format!("{} = None", writer.names.join(" = ")));
    }
    if program.ops.contains(Op::PassShape) {
        lines.insert(0, "number = 0".into());
    }
    lines
}

impl Writer<'_> {
    fn block(&self, block: &StatementBlock) -> Vec<String> {
        let mut lines = Vec::new();
        for statement in &block.statements {
            match &statement.action {
                Action::Evaluate(value) => lines.push(self.expression(value)),
                Action::Bind(slot, value) => {
                    lines.push(format!("{} = {}", self.names[*slot], self.expression(value)))
                }
                Action::Unpack(slots, value) => {
                    let names = list(slots.iter().map(|&slot| self.names[slot].clone()));
                    lines.push(format!("{names} = {}", self.expression(value)));
                }
                Action::Drop(slots) => {
                    lines.extend(self.dropping(slots.iter().map(|&(slot, _)| slot)))
                }
                Action::Block(opener, inner) => {
                    lines.extend(self.inner_block(opener, inner, statement.at.line))
                }
            }
        }
        lines.extend(self.dropping(block.locals.iter().rev().copied()));
        lines
    }

    fn dropping(&self, slots: impl Iterator<Item = usize>) -> Option<String> {
        let names: String = slots.map(|slot| format!("{} = ", self.names[slot])).collect();
        (!names.is_empty()).then(|| names + "None")
    }

    fn inner_block(&self, opener: &Opener, inner: &StatementBlock, line: u32) -> Vec<String> {
        let (mut body, mut after) = (self.block(inner), None);
        let head = match (opener, self.finding.kind) {
            (Opener::Loop, Kind::Growth) if self.finding.line == Some(line) => {
                format!("for number in measured({}):", self.passes.clamp(16, PASSES_MAX))
            }
            (Opener::Loop, Kind::Crash) => "for number in range(256):".into(),
            (Opener::Loop, _) => "for number in range(2):".into(),
            (Opener::Repeat(count @ CHAIN_MIN..), Kind::StackDepth) => {
                format!("for _ in range({}):", DEEP_CHAIN.max(*count))
            }
            (Opener::Repeat(count), _) => format!("for _ in range({count}):"),
            (Opener::On(stream), _) => format!("with on({}):", self.expression(stream)),
            (Opener::NoGrad, _) => "with no_grad():".into(),
            (Opener::SaveOnCpu, _) => "with save_on_cpu():".into(),
            (Opener::Try, _) => {
                after = self.dropping(inner.locals.iter().rev().copied());
                "with refused():".into()
            }
            (Opener::Thread, _) => {
                body.splice(
                    ..0,
                    (!self.names.is_empty()).then(|| format!("nonlocal {}", self.names.join(", "))),
                );
                after = Some("on_thread(work)".into());
                "def work():".into()
            }
            (Opener::FailAllocation(_) | Opener::MemoryLimit(_), _) => {
                unreachable!("only the engine has faults")
            }
        };
        [head].into_iter().chain(indented(body)).chain(after).collect()
    }

    fn expression(&self, expression: &Expression) -> String {
        match &expression.form {
            Form::Literal(value) => spelled(value, &|_| unreachable!("a literal has no handle")),
            Form::Variable(slot) => self.names[*slot].clone(),
            Form::List(items) => list(items.iter().map(|item| self.expression(item))),
            Form::Map(entries) => {
                dict(entries.iter().map(|(key, value)| (key, self.expression(value))))
            }
            Form::Item(whole, index) => format!("{}[{index}]", self.expression(whole)),
            Form::Entry(whole, key) => format!("{}[{}]", self.expression(whole), quoted(key)),
            Form::Call(Op::PassShape, _) => "pass_shape(number)".into(),
            Form::Call(op, arguments) => call(
                *op,
                arguments.iter().map(|argument| Some(self.expression(argument.as_ref()?))),
            ),
        }
    }
}
