//! From a syntax tree to text that parses to the same tree. Each statement has a line of its own.

use std::fmt::{self, Formatter, Write};

use super::{Action, Expression, Form, Opener, Program, StatementBlock, Value};

impl fmt::Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.sources.iter().try_for_each(|link| writeln!(f, "source {link}"))?;
        self.catches
            .iter()
            .try_for_each(|catch| writeln!(f, "catches {} {}", catch.bug, catch.kind))?;
        self.expects.iter().try_for_each(|kind| writeln!(f, "expect {kind}"))?;
        if self.sources.len() + self.catches.len() + self.expects.len() > 0 {
            writeln!(f)?;
        }
        self.write_block(f, &self.body, 0)
    }
}

fn separated<T>(
    f: &mut Formatter<'_>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Formatter<'_>, T) -> fmt::Result,
) -> fmt::Result {
    items.into_iter().enumerate().try_for_each(|(index, item)| {
        f.write_str(if index > 0 { ", " } else { "" })?;
        write(f, item)
    })
}

fn is_plain(key: &str) -> bool {
    key.starts_with(|c: char| c.is_ascii_alphabetic())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// There are no escapes, so a key never holds both kinds of quote.
fn quoted(key: &str) -> String {
    let quote = if key.contains(['"', '“', '”']) { '\'' } else { '"' };
    format!("{quote}{key}{quote}")
}

/// What an expression starts with.
fn head(expression: &Expression) -> &Form {
    match &expression.form {
        Form::Item(whole, _) | Form::Entry(whole, _) => head(whole),
        form => form,
    }
}

impl Program {
    fn write_block(
        &self,
        f: &mut Formatter<'_>,
        block: &StatementBlock,
        depth: usize,
    ) -> fmt::Result {
        let name = |f: &mut Formatter<'_>, slot: usize| f.write_str(&self.variables[slot]);
        for statement in &block.statements {
            write!(f, "{:1$}", "", 4 * depth)?;
            match &statement.action {
                Action::Evaluate(call) => self.write_expression(f, call)?,
                Action::Bind(slot, value) => {
                    write!(f, "{} = ", self.variables[*slot])?;
                    self.write_expression(f, value)?;
                }
                Action::Unpack(slots, value) => {
                    separated(f, slots.iter().copied(), name)?;
                    f.write_str(if slots.len() == 1 { ", = " } else { " = " })?;
                    self.write_expression(f, value)?;
                }
                Action::Drop(slots) => {
                    f.write_str("drop(")?;
                    separated(f, slots.iter().map(|&(slot, _)| slot), name)?;
                    f.write_char(')')?;
                }
                Action::Block(opener, inner) => {
                    self.write_opener(f, opener)?;
                    f.write_str(" {\n")?;
                    self.write_block(f, inner, depth + 1)?;
                    write!(f, "{:1$}}}", "", 4 * depth)?;
                }
            }
            f.write_char('\n')?;
        }
        Ok(())
    }

    fn write_opener(&self, f: &mut Formatter<'_>, opener: &Opener) -> fmt::Result {
        match opener {
            Opener::Loop => f.write_str("loop"),
            Opener::Repeat(count) => write!(f, "repeat {count}"),
            Opener::On(stream) => {
                // A bare map would be taken for the block.
                let [open, close] =
                    if let Form::Map(_) = head(stream) { ["(", ")"] } else { [""; 2] };
                write!(f, "on {open}")?;
                self.write_expression(f, stream)?;
                f.write_str(close)
            }
            Opener::NoGrad => f.write_str("no_grad"),
            Opener::SaveOnCpu => f.write_str("save_on_cpu"),
            Opener::FailAllocation(number) => write!(f, "fail_allocation {number}"),
            Opener::MemoryLimit(bytes) => write!(f, "memory_limit {bytes}"),
            Opener::Thread => f.write_str("thread"),
            Opener::Try => f.write_str("try"),
        }
    }

    fn write_expression(&self, f: &mut Formatter<'_>, expression: &Expression) -> fmt::Result {
        match &expression.form {
            Form::Literal(value) => self.write_literal(f, value),
            Form::Variable(slot) => f.write_str(&self.variables[*slot]),
            Form::List(items) => {
                f.write_char('[')?;
                separated(f, items, |f, item| self.write_expression(f, item))?;
                f.write_char(']')
            }
            Form::Map(entries) => {
                f.write_char('{')?;
                separated(f, entries, |f, (key, value)| {
                    write!(f, "{}: ", if is_plain(key) { key.clone() } else { quoted(key) })?;
                    self.write_expression(f, value)
                })?;
                f.write_char('}')
            }
            Form::Item(list, index) => {
                self.write_expression(f, list)?;
                write!(f, "[{index}]")
            }
            Form::Entry(map, key) => {
                self.write_expression(f, map)?;
                match is_plain(key) && !matches!(map.form, Form::Literal(_)) {
                    true => write!(f, ".{key}"),
                    false => write!(f, "[{}]", quoted(key)),
                }
            }
            Form::Call(op, arguments) => {
                write!(f, "{}(", op.name())?;
                let pairs = op.parameters().iter().zip(arguments);
                let given =
                    pairs.filter_map(|(parameter, given)| Some((parameter, given.as_ref()?)));
                separated(f, given, |f, (parameter, argument)| {
                    if parameter.default.is_some() {
                        write!(f, "{}=", parameter.name)?;
                    }
                    self.write_expression(f, argument)
                })?;
                f.write_char(')')
            }
        }
    }

    fn write_literal(&self, f: &mut Formatter<'_>, value: &Value) -> fmt::Result {
        let word = match value {
            Value::None => return f.write_str("none"),
            Value::Bool(flag) => return write!(f, "{flag}"),
            Value::Int(number) => return write!(f, "{number}"),
            Value::Float(number) => return write!(f, "{number:?}"),
            Value::Function(op) => return f.write_str(op.name()),
            Value::Device(device) => device.to_string(),
            Value::DType(dtype) => dtype.to_string(),
            _ => unreachable!("{} is no literal", value.description()),
        };
        f.write_str(&if self.variables.contains(&word) { quoted(&word) } else { word })
    }

    /// The tree with its positions left out, to compare two programs by.
    pub fn meaning(&self) -> String {
        let tree = format!("{self:?}");
        let parts = tree.split("Position { line:").enumerate();
        let rest =
            |part: &'_ str| part.split_once('}').map_or(String::new(), |(_, rest)| rest.into());
        parts.map(|(index, part)| if index == 0 { part.to_owned() } else { rest(part) }).collect()
    }
}
