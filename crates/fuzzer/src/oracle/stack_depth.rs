//! Stack use must not grow with the size of a graph.
//!
//! The long `repeat` blocks are run at one to four quarters of a small count, on a stack
//! that has been painted. So nothing needs to overflow.

use std::collections::BTreeMap;

use leakgate_core::finding::{Cause, Culprit, Finding, Kind, Resource};
use leakgate_report::words::counted;

use crate::program::{
    Action, Capability, Dialect, Expression, Form, Op, Opener, Position, Program, Statement,
    StatementBlock,
};

/// A `repeat` that runs fewer statements is not measured.
const LONG: u64 = 256;
/// About how many statements the whole count runs.
const STATEMENTS: u64 = 2048;
/// Recursion takes at least 16 bytes a level, and a quarter of `LONG` has 64 levels.
const RISE_MIN: usize = 1024;

/// The deepest that each statement outside a `repeat` went, at one count.
pub struct Depths {
    pub repeats: u64,
    pub bytes: BTreeMap<Position, usize>,
}

/// `program` with each long `repeat` at so many quarters of its small count, and the highest count
/// that gives. `None` if it has no long `repeat`. With `stretches`, the count may exceed the program's.
pub fn scaled(program: &Program, quarters: u64, stretches: bool) -> Option<(Program, u64)> {
    if !has_repeat(&program.body) {
        return None;
    }
    let mut program = program.clone();
    let repeats = scale(&mut program.body, quarters, stretches)?;
    Some((program, repeats))
}

fn has_repeat(block: &StatementBlock) -> bool {
    block.statements.iter().any(|statement| match &statement.action {
        Action::Block(opener, inner) => matches!(opener, Opener::Repeat(_)) || has_repeat(inner),
        _ => false,
    })
}

fn scale(block: &mut StatementBlock, quarters: u64, stretches: bool) -> Option<u64> {
    let counts = block.statements.iter_mut().filter_map(|statement| {
        let Action::Block(opener, inner) = &mut statement.action else { return None };
        let scaled_inside = scale(inner, quarters, stretches);
        let Opener::Repeat(count) = opener else { return scaled_inside };
        let each = statements_run(inner);
        if scaled_inside.is_some() {
            *count = (*count).min(2);
            return scaled_inside;
        }
        if *count < 4 || count.saturating_mul(each) < LONG {
            return None;
        }
        let small = (STATEMENTS / each).max(4);
        *count = if stretches { small } else { small.min(*count) } / 4 * quarters;
        Some(*count)
    });
    counts.max()
}

fn statements_run(block: &StatementBlock) -> u64 {
    let counts = block.statements.iter().map(|statement| match &statement.action {
        Action::Block(Opener::Repeat(count), inner) => count * statements_run(inner),
        Action::Block(_, inner) => statements_run(inner),
        _ => 1,
    });
    counts.sum()
}

pub fn is_suspect(quarter: &Depths, whole: &Depths) -> bool {
    let deeper = |(at, &bytes)| whole.bytes.get(at).is_some_and(|&more| more >= bytes + RISE_MIN);
    quarter.bytes.iter().any(deeper)
}

/// A path that only a larger graph takes adds its depth once. Recursion adds about as much with each
/// quarter.
pub fn verdict(
    program: &Program,
    dialect: Dialect,
    [quarter, half, most, whole]: [&Depths; 4],
) -> Option<Finding> {
    quarter.bytes.iter().find_map(|(at, &low)| {
        let (&middle, &high) = (half.bytes.get(at)?, whole.bytes.get(at)?);
        let (first, second) = (middle.checked_sub(low)?, high.checked_sub(middle)?);
        let third = most.bytes.get(at)?.checked_sub(middle)?;
        let is_even = 4 * third >= second && 4 * third <= 3 * second;
        (first >= RISE_MIN && 2 * second >= 3 * first && is_even).then(|| {
            // With no gradients, only views and owners can chain.
            let chain = if dialect.has(Op::Backward) { "graph" } else { "chain" };
            let message = format!(
                "stack use grows with the {chain}: {} after {}, and {} after {}",
                counted(low as f64, "byte"),
                counted(quarter.repeats as f64, "repeat"),
                counted(high as f64, ""),
                counted(whole.repeats as f64, ""),
            );
            let may_recurse = !dialect.can(Capability::IterativeGraphWalks);
            let is_backward = may_recurse && calls_backward(program, *at);
            let cause =
                if is_backward { Cause::Step(Op::Backward.name().into()) } else { Cause::Unknown };
            let mut finding =
                Finding::new(Kind::StackDepth, Resource::Stack, cause, message).at_line(at.line);
            if may_recurse {
                finding.notes.push(match is_backward {
                    true => "look for recursion in `backward`".into(),
                    false => format!("look for recursion where the {chain} is dropped"),
                });
            }
            // A subject that walks a plain chain in a loop could still recurse where links branch.
            if !may_recurse && last_chain_branches(&program.body, at.line) == Some(true) {
                finding
                    .notes
                    .push("each link of the chain uses the one before it more than once".into());
                finding.attribute_to(Culprit::BranchingChain);
            }
            finding
        })
    })
}

/// Whether the statement at `at` does, or one inside it.
fn calls_backward(program: &Program, at: Position) -> bool {
    let mut does = false;
    let mut look = |statement: &Statement| {
        if let Some(value) = statement.action.expression() {
            value.for_each_call(&mut |op, _| does |= op == Op::Backward);
        }
    };
    program.body.for_each_statement(&mut |statement| match &statement.action {
        _ if statement.at != at => {}
        Action::Block(_, inner) => inner.for_each_statement(&mut look),
        _ => look(statement),
    });
    does
}

/// Whether the last `repeat` that starts by `line` reads one variable twice in a statement.
fn last_chain_branches(block: &StatementBlock, line: u32) -> Option<bool> {
    let mut earlier = block.statements.iter().rev().filter(|statement| statement.at.line <= line);
    earlier.find_map(|statement| match &statement.action {
        Action::Block(Opener::Repeat(_), inner)
            if inner.statements.iter().all(|link| !matches!(link.action, Action::Block(..))) =>
        {
            Some(inner.statements.iter().any(
                |link| matches!(&link.action, Action::Bind(slot, value) if reads(value, *slot) > 1),
            ))
        }
        Action::Block(_, inner) => last_chain_branches(inner, line),
        _ => None,
    })
}

fn reads(expression: &Expression, variable: usize) -> usize {
    match &expression.form {
        Form::Literal(_) => 0,
        Form::Variable(slot) => usize::from(*slot == variable),
        Form::List(items) => items.iter().map(|item| reads(item, variable)).sum(),
        Form::Map(entries) => entries.iter().map(|(_, value)| reads(value, variable)).sum(),
        Form::Item(whole, _) | Form::Entry(whole, _) => reads(whole, variable),
        Form::Call(_, arguments) => {
            arguments.iter().flatten().map(|argument| reads(argument, variable)).sum()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_deeper_paths_are_not_recursion() {
        let program = crate::program::parse("settle()").unwrap();
        let kind_for = |bytes: [usize; 4]| {
            let depths =
                bytes.map(|it| Depths { repeats: 1, bytes: [(program.body.end, it)].into() });
            verdict(&program, Dialect::WHOLE, depths.each_ref()).map(|finding| finding.kind)
        };
        assert_eq!(kind_for([20_000, 21_100, 22_200, 23_300]), Some(Kind::StackDepth));
        assert_eq!(kind_for([20_000, 21_100, 21_100, 23_300]), None);
        assert_eq!(kind_for([20_000, 21_100, 23_300, 23_300]), None);
    }
}
