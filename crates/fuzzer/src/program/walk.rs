//! Runs a program's statements in order, and says when each handle's last owner is gone.

use std::{mem, panic, thread};

use leakgate_probe::private::untracked;
use smallvec::SmallVec;

use super::syntax::{Action, Expression, Form, Opener, Program, Slot, Statement, StatementBlock};
use super::{
    Context, Halt, Handle, Machine, Op, Position, ProgramError, Step, StepLocation, Type, Value,
    Variables, limits, suggest,
};

/// After an `Err`, the handles that were alive have not been released.
pub fn walk(program: &Program, machine: &mut impl Machine) -> Result<(), Halt> {
    let mut walker = Walker {
        names: &program.variables,
        machine,
        values: vec![None; program.variables.len()],
        owners: Vec::new(),
        temporaries: Vec::new(),
        context: Context::default(),
        site: StepLocation::default(),
    };
    walker.block(&program.body)
}

struct Walker<'a, M> {
    names: &'a [String],
    machine: &'a mut M,
    values: Vec<Option<Value>>,
    /// By a handle's number: the variables and temporaries that hold it.
    owners: Vec<usize>,
    /// They live to the end of their statement.
    temporaries: Vec<Handle>,
    context: Context,
    site: StepLocation,
}

/// The work that is due on leaving a block is also due after a refusal.
fn should_continue(result: &Result<(), Halt>) -> bool {
    matches!(result, Ok(()) | Err(Halt::Refused))
}

impl<M: Machine> Walker<'_, M> {
    fn site(&self, at: Position) -> StepLocation {
        StepLocation { at, ..self.site }
    }

    fn end_statement(&mut self, at: Position) -> Result<(), Halt> {
        self.machine
            .end_statement(self.site(at), Variables { names: self.names, values: &self.values })
    }

    fn block(&mut self, block: &StatementBlock) -> Result<(), Halt> {
        let result = block.statements.iter().try_for_each(|statement| self.statement(statement));
        if should_continue(&result) && !block.locals.is_empty() {
            for &slot in block.locals.iter().rev() {
                self.set(slot, None, block.end)?;
            }
            self.end_statement(block.end)?;
        }
        result
    }

    fn statement(&mut self, statement: &Statement) -> Result<(), Halt> {
        let earlier = self.temporaries.len();
        let result = self.act(statement);
        if should_continue(&result) {
            while self.temporaries.len() > earlier {
                let handle = self.temporaries.pop().expect("there are more");
                self.let_go(handle, None, statement.at)?;
            }
            self.end_statement(statement.at)?;
        }
        result
    }

    fn act(&mut self, Statement { action, at }: &Statement) -> Result<(), Halt> {
        match action {
            Action::Evaluate(expression) => self.evaluate(expression).map(drop),
            Action::Bind(slot, expression) => {
                let value = self.evaluate(expression)?;
                self.set(*slot, Some(value), *at)
            }
            Action::Unpack(slots, expression) => {
                let value = self.evaluate(expression)?;
                self.hold_for_statement(&value);
                let found = match value {
                    Value::List(items) if items.len() == slots.len() => {
                        let mut pairs = slots.iter().zip(items);
                        return pairs.try_for_each(|(&slot, item)| self.set(slot, Some(item), *at));
                    }
                    Value::List(items) => format!("has {}", items.len()),
                    other => format!("is {}", other.description()),
                };
                let message = format!("the names take a list of {}, and this {found}", slots.len());
                Err(expression.at.error(message).into())
            }
            Action::Drop(slots) => slots.iter().try_for_each(|&(slot, name_at)| {
                self.get(slot, name_at)?;
                self.set(slot, None, *at)
            }),
            Action::Block(opener, block) => {
                let outside = (self.context.clone(), self.site);
                let result = self.enter(opener, block, *at);
                (self.context, self.site) = outside;
                result
            }
        }
    }

    fn enter(&mut self, opener: &Opener, block: &StatementBlock, at: Position) -> Result<(), Halt> {
        match opener {
            Opener::Loop => {
                for done in 0.. {
                    let variables = Variables { names: self.names, values: &self.values };
                    if !self.machine.wants_pass(done, self.site(at), variables)? {
                        break;
                    }
                    self.site.pass = done;
                    self.block(block)?;
                }
                Ok(())
            }
            Opener::Repeat(_) if block.statements.is_empty() => Ok(()),
            Opener::Repeat(count) => {
                self.site.in_repeat = true;
                for done in 0.. {
                    let variables = Variables { names: self.names, values: &self.values };
                    if !self.machine.wants_round(done, *count, self.site(at), variables)? {
                        break;
                    }
                    self.block(block)?;
                }
                Ok(())
            }
            Opener::On(expression) => {
                let stream = self.evaluate(expression)?;
                if Type::Stream.misfit(&stream).is_some() {
                    let message =
                        format!("`on` takes a stream, and this is {}", stream.description());
                    return Err(expression.at.error(message).into());
                }
                self.hold_for_statement(&stream);
                self.context.streams.push(stream.handle());
                self.block(block)
            }
            Opener::NoGrad => {
                self.context.no_grad = true;
                self.block(block)
            }
            Opener::SaveOnCpu => {
                self.context.save_on_cpu = true;
                self.block(block)
            }
            Opener::FailAllocation(number) => {
                self.site.faults.successes = Some(number - 1);
                self.block(block)
            }
            Opener::MemoryLimit(bytes) => {
                self.site.faults.spare_bytes = Some(*bytes);
                self.block(block)
            }
            Opener::Thread => {
                (self.context, self.site.in_thread) = (Context::default(), true);
                if self.machine.has_threads() {
                    self.on_new_thread(block)
                } else {
                    self.block(block)
                }
            }
            Opener::Try => {
                self.site.in_try = true;
                let result = self.block(block);
                if should_continue(&result) { Ok(()) } else { result }
            }
        }
    }

    fn on_new_thread(&mut self, block: &StatementBlock) -> Result<(), Halt> {
        thread::scope(|scope| scope.spawn(|| untracked(|| self.block(block))).join())
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    fn get(&self, slot: Slot, at: Position) -> Result<&Value, ProgramError> {
        let dropped = || at.error(format!("`{}` has been dropped", self.names[slot]));
        self.values[slot].as_ref().ok_or_else(dropped)
    }

    fn set(&mut self, slot: Slot, value: Option<Value>, at: Position) -> Result<(), Halt> {
        let mut successors = SmallVec::<[Handle; 4]>::new();
        if let Some(new) = &value {
            new.for_each_handle(&mut |handle| {
                self.owners[handle.id] += 1;
                successors.push(handle);
            });
        }
        let (mut result, mut successors) = (Ok(()), successors.into_iter());
        if let Some(old) = mem::replace(&mut self.values[slot], value) {
            // Lists are assigned item by item.
            old.for_each_handle(&mut |handle| {
                if result.is_ok() {
                    result = self.let_go(handle, successors.next(), at);
                }
            });
        }
        result
    }

    fn hold_for_statement(&mut self, value: &Value) {
        value.for_each_handle(&mut |handle| {
            if self.owners.len() <= handle.id {
                self.owners.resize(handle.id + 1, 0);
            }
            self.owners[handle.id] += 1;
            self.temporaries.push(handle);
        });
    }

    fn let_go(
        &mut self,
        handle: Handle,
        successor: Option<Handle>,
        at: Position,
    ) -> Result<(), Halt> {
        self.owners[handle.id] -= 1;
        if self.owners[handle.id] > 0 {
            return Ok(());
        }
        let successor = successor.filter(|new| new.class == handle.class);
        self.machine.release(handle, successor, self.site(at))
    }

    fn evaluate(&mut self, Expression { form, at }: &Expression) -> Result<Value, Halt> {
        Ok(match form {
            Form::Literal(value) => value.clone(),
            Form::Variable(slot) => self.get(*slot, *at)?.clone(),
            Form::List(items) => Value::List(self.children(items.iter(), *at)?),
            Form::Map(entries) => {
                let values = self.children(entries.iter().map(|(_, value)| value), *at)?;
                Value::Map(entries.iter().map(|(key, _)| key.clone()).zip(values).collect())
            }
            Form::Item(list, index) => item(self.evaluate(list)?, *index, *at)?,
            Form::Entry(map, key) => entry(self.evaluate(map)?, key, *at)?,
            Form::Call(op, arguments) => self.call(*op, arguments, *at)?,
        })
    }

    fn children<'e>(
        &mut self,
        expressions: impl Iterator<Item = &'e Expression>,
        at: Position,
    ) -> Result<Vec<Value>, Halt> {
        let mut items = 0;
        let child = |expression| {
            let value = self.evaluate(expression)?;
            items += 1 + value.items();
            check_size(items, 1 + value.depth(), at)?;
            Ok(value)
        };
        expressions.map(child).collect()
    }

    fn call(&mut self, op: Op, given: &[Option<Expression>], at: Position) -> Result<Value, Halt> {
        let mut arguments = Vec::with_capacity(given.len());
        for (parameter, expression) in op.parameters().iter().zip(given) {
            let default = parameter.default.map(|default| default());
            let Some(expression) = expression else {
                arguments.push(default.expect("the parser asks for each argument with no default"));
                continue;
            };
            let value = self.evaluate(expression)?;
            if let Some(misfit) = parameter.takes.misfit(&value)
                && default.as_ref() != Some(&value)
            {
                let verb = if std::ptr::eq(misfit, &value) { "is" } else { "holds" };
                let (name, takes) = (parameter.name, parameter.takes.description());
                let message = format!(
                    "the `{name}` of `{}` is {takes}, and this {verb} {}",
                    op.name(),
                    misfit.description()
                );
                let help = match misfit {
                    Value::None if !matches!(parameter.takes, Type::Nested | Type::Parts) => {
                        "`next` gives none past the end, and `grad` before a backward".into()
                    }
                    _ => format!("it is `{}`", op.usage()),
                };
                return Err(expression.at.error(message).help(help).into());
            }
            arguments.push(value);
        }
        if op == Op::PassShape {
            return Ok(Value::pass_shape(self.site.pass));
        }
        let step = Step { op, arguments, context: self.context.clone() };
        let result = self.machine.call(&step, self.site(at))?;
        self.hold_for_statement(&result);
        check_size(result.items(), result.depth(), at)?;
        Ok(result)
    }
}

fn check_size(items: usize, depth: usize, at: Position) -> Result<(), ProgramError> {
    if items > limits::ITEMS {
        Err(at.over_limit(format!("this value is over the limit of {} items", limits::ITEMS)))
    } else if depth > limits::NESTING {
        Err(at.over_limit(format!("this value's nesting is over the limit of {}", limits::NESTING)))
    } else {
        Ok(())
    }
}

fn item(list: Value, index: i64, at: Position) -> Result<Value, ProgramError> {
    let Value::List(mut items) = list else {
        let message = format!("only a list has items, and this is {}", list.description());
        return Err(at.error(message).help("for part of a tensor, use `narrow`".to_owned()));
    };
    let from_start = if index < 0 { index + items.len() as i64 } else { index };
    match usize::try_from(from_start).ok().filter(|&place| place < items.len()) {
        Some(place) => Ok(items.swap_remove(place)),
        None => Err(at.error(format!("a list of {} has no item {index}", items.len()))),
    }
}

fn entry(map: Value, key: &str, at: Position) -> Result<Value, ProgramError> {
    let Value::Map(mut entries) = map else {
        let help = Op::named(key).map(|op| format!("for the operation, write `{}`", op.usage()));
        let message = format!("only a map has keys, and this is {}", map.description());
        return Err(at.error(message).help(help));
    };
    match entries.iter().position(|(name, _)| name == key) {
        Some(place) => Ok(entries.swap_remove(place).1),
        None => Err(at
            .error(format!("the map has no key `{key}`"))
            .help(suggest(key, entries.iter().map(|(name, _)| name.as_str())))),
    }
}
