//! The small changes that the shrinker tries, numbered, the boldest first.

use crate::program::{
    Action, Expression, Form, Op, Opener, Position, Program, StatementBlock, Value,
};

/// `program` with its edit number `index`. `None` past the last.
pub(super) fn edited(program: &Program, index: usize) -> Option<Program> {
    let (mut program, mut editor) = (program.clone(), Editor { skips: index });
    let stages = [Editor::remove, Editor::unwrap, Editor::inline, Editor::simplify];
    stages.iter().any(|&stage| editor.in_each_block(&mut program.body, stage)).then_some(program)
}

/// Each method goes through its edits, makes the one whose turn it is, and says whether it did.
struct Editor {
    skips: usize,
}

impl Editor {
    fn is_turn(&mut self) -> bool {
        self.pick(1).is_some()
    }

    /// Whose turn it is among the next `count` edits, if any's.
    fn pick(&mut self, count: usize) -> Option<usize> {
        let picked = (self.skips < count).then_some(self.skips);
        self.skips = self.skips.saturating_sub(count);
        picked
    }

    fn in_each_block(
        &mut self,
        block: &mut StatementBlock,
        stage: fn(&mut Self, &mut StatementBlock) -> bool,
    ) -> bool {
        stage(self, block)
            || block.statements.iter_mut().any(|statement| match &mut statement.action {
                Action::Block(_, inner) => self.in_each_block(inner, stage),
                _ => false,
            })
    }

    /// Runs of statements, from halves down to single ones, the last first.
    fn remove(&mut self, block: &mut StatementBlock) -> bool {
        let count = block.statements.len();
        let lengths = std::iter::successors(Some(count.div_ceil(2)), |&length| {
            (length > 1).then_some(length / 2)
        });
        for length in lengths.filter(|&length| length > 0) {
            if let Some(run) = self.pick(count.div_ceil(length)) {
                let end = count - run * length;
                block.statements.drain(end.saturating_sub(length)..end);
                return true;
            }
        }
        false
    }

    fn unwrap(&mut self, block: &mut StatementBlock) -> bool {
        for index in 0..block.statements.len() {
            let action = &mut block.statements[index].action;
            match action {
                Action::Block(_, inner) if self.is_turn() => {
                    let inner = std::mem::take(&mut inner.statements);
                    block.statements.splice(index..=index, inner);
                }
                Action::Block(Opener::Repeat(count @ 3..), _) => match self.pick(2) {
                    Some(edit) => *count = [2, *count / 2][edit],
                    None => continue,
                },
                Action::Bind(_, value @ Expression { form: Form::Call(..), .. })
                    if self.is_turn() =>
                {
                    *action = Action::Evaluate(value.clone());
                }
                _ => continue,
            }
            return true;
        }
        false
    }

    /// Puts a variable's value wherever it is used later in its block.
    fn inline(&mut self, block: &mut StatementBlock) -> bool {
        for index in 0..block.statements.len() {
            if let Action::Bind(slot, value) = block.statements[index].action.clone()
                && self.is_turn()
            {
                block.statements.remove(index);
                substitute(&mut block.statements[index..], slot, &value);
                return true;
            }
        }
        false
    }

    fn simplify(&mut self, block: &mut StatementBlock) -> bool {
        let mut expressions =
            block.statements.iter_mut().filter_map(|statement| statement.action.expression_mut());
        expressions.any(|expression| self.simplify_expression(expression))
    }

    fn simplify_expression(&mut self, expression: &mut Expression) -> bool {
        let parts = expression.parts_mut().len();
        if let Some(part) = self.pick(parts) {
            *expression = expression.parts_mut().swap_remove(part).clone();
            return true;
        }
        let mut replacements = replacements(expression);
        if let Some(index) = self.pick(replacements.len()) {
            expression.form = replacements.swap_remove(index);
            return true;
        }
        self.simplify_top(&mut expression.form)
            || expression.parts_mut().into_iter().any(|part| self.simplify_expression(part))
    }

    fn simplify_top(&mut self, form: &mut Form) -> bool {
        let literal = |value| Expression { form: Form::Literal(value), at: Position::default() };
        match form {
            Form::List(items) => self.pick(items.len()).map(|item| items.remove(item)).is_some(),
            Form::Literal(Value::Int(number @ 2..)) => {
                self.pick(2).map(|edit| *number = [1, *number / 2][edit]).is_some()
            }
            Form::Call(op, arguments) if self.is_turn() => {
                let shape = literal(Value::Int(1));
                *arguments = vec![None; Op::Ones.parameters().len()];
                (*op, arguments[0]) = (
                    Op::Ones,
                    Some(Expression { form: Form::List(vec![shape]), at: Position::default() }),
                );
                true
            }
            Form::Call(op, arguments) => {
                let mut given =
                    op.parameters().iter().zip(arguments).filter(|(_, given)| given.is_some());
                given.any(|(parameter, argument)| {
                    let is_turn = self.is_turn();
                    if is_turn {
                        *argument = parameter.default.is_none().then(|| literal(Value::Int(1)));
                    }
                    is_turn
                })
            }
            _ => false,
        }
    }
}

/// The built-in operation that computes the same.
fn built_in(op: Op) -> Option<Op> {
    match op {
        Op::CustomExp | Op::CustomView => Some(Op::Exp),
        Op::CustomMul => Some(Op::Mul),
        _ => None,
    }
}

fn items(list: &Expression) -> &[Expression] {
    if let Form::List(items) = &list.form { items } else { std::slice::from_ref(list) }
}

/// Plainer expressions that no smaller edit leads to, as the steps between are invalid.
fn replacements(expression: &Expression) -> Vec<Form> {
    let forms = |list| items(list).iter().map(|item| item.form.clone());
    match &expression.form {
        Form::Literal(Value::Function(op)) => {
            Vec::from_iter(built_in(*op).map(|op| Form::Literal(Value::Function(op))))
        }
        Form::Call(op, arguments) => {
            Vec::from_iter(built_in(*op).map(|op| Form::Call(op, arguments.clone())))
        }
        Form::Item(whole, _) => match &whole.form {
            Form::Call(op, arguments) => match (op, &arguments[..]) {
                (Op::Checkpoint, [Some(inputs), Some(stages)]) => {
                    let operands = || items(inputs).iter().cloned().map(Some).cycle();
                    let calls = forms(stages).filter_map(|stage| {
                        let Form::Literal(Value::Function(op)) = stage else { return None };
                        Some(Form::Call(op, operands().take(op.parameters().len()).collect()))
                    });
                    forms(inputs).chain(calls).collect()
                }
                _ => arguments.iter().flatten().take(1).flat_map(forms).collect(),
            },
            _ => forms(whole).collect(),
        },
        _ => Vec::new(),
    }
}

fn substitute(statements: &mut [crate::program::Statement], slot: usize, value: &Expression) {
    fn replace(expression: &mut Expression, slot: usize, value: &Expression) {
        if matches!(expression.form, Form::Variable(used) if used == slot) {
            *expression = value.clone();
        } else {
            expression.parts_mut().into_iter().for_each(|part| replace(part, slot, value));
        }
    }
    for statement in statements {
        statement
            .action
            .expression_mut()
            .into_iter()
            .for_each(|expression| replace(expression, slot, value));
        match &mut statement.action {
            Action::Bind(bound, _) if *bound == slot => return,
            Action::Block(_, inner) => substitute(&mut inner.statements, slot, value),
            _ => {}
        }
    }
}
