//! Statements and blocks.

use super::lexer::HEADERS;
use super::{Parser, Result, Token, header};
use crate::program::error::nearest;
use crate::program::syntax::{Action, Form, Opener, Statement, StatementBlock};
use crate::program::{Op, Position, ProgramError, Value, limits};

const OPENERS: [&str; 9] = [
    "loop",
    "repeat",
    "on",
    "no_grad",
    "save_on_cpu",
    "fail_allocation",
    "memory_limit",
    "thread",
    "try",
];

/// What the blocks around a statement mean for it.
#[derive(Clone, Copy)]
struct Around {
    repeats: u64,
    /// The nearest block that a `loop` cannot be in.
    bars_loop: Option<&'static str>,
}

impl<'a> Parser<'a> {
    pub(super) fn whole_file(&mut self) -> Result<StatementBlock> {
        let body = self.statements(Around { repeats: 1, bars_loop: None })?;
        if self.peek() != Token::End {
            return Err(self.here().error("this `}` closes no block"));
        }
        if body.statements.is_empty() {
            return Err(self.here().error("the program has no statements"));
        }
        Ok(body)
    }

    /// Reads up to a `}` or the end of the file.
    fn statements(&mut self, around: Around) -> Result<StatementBlock> {
        self.names.open_block();
        let mut statements = Vec::new();
        loop {
            match self.peek() {
                Token::End | Token::Mark('}') => break,
                Token::LineEnd | Token::Mark(';') => drop(self.advance()),
                Token::Header(name) if self.nesting == 0 => self.header(name)?,
                Token::Header(name) => {
                    return Err(self.here().error(format!("`{name}` cannot be inside a block")));
                }
                _ => {
                    statements.push(self.statement(around)?);
                    if !matches!(self.peek(), Token::End | Token::LineEnd | Token::Mark('}' | ';'))
                    {
                        return Err(self.expected("the end of the statement"));
                    }
                }
            }
        }
        Ok(StatementBlock { statements, locals: self.names.close_block(), end: self.here() })
    }

    fn statement(&mut self, around: Around) -> Result<Statement> {
        let (Token::Name(name), start) = self.look_ahead(0) else {
            return Err(self.expected("a statement"));
        };
        let action = match (name, self.look_ahead(1).0) {
            (_, Token::Mark('=' | ',')) => self.assignment()?,
            _ if OPENERS.contains(&name) => return self.block(name, around),
            ("drop", Token::Mark('(')) => self.drop_list()?,
            (_, Token::Mark('(' | '.' | '[')) => {
                let expression = self.expression(None)?;
                if !matches!(expression.form, Form::Call(..)) {
                    return Err(self.idle(expression.at));
                }
                Action::Evaluate(expression)
            }
            _ => return Err(self.stray(name, start)),
        };
        Ok(Statement { action, at: self.since(start) })
    }

    fn idle(&self, at: Position) -> ProgramError {
        match self.peek() {
            Token::Mark('=') => at.error("only a name can be bound"),
            _ => at.error("this statement does nothing"),
        }
    }

    /// A statement that starts with `name`, and is no call, binding or block.
    fn stray(&mut self, name: &str, at: Position) -> ProgramError {
        self.advance();
        if HEADERS.contains(&name) {
            return header::malformed(name, at);
        }
        if self.names.find(name).is_some() {
            return self.expected("`=`");
        }
        let help = match (name, Op::named(name)) {
            (_, Some(op)) => Some(format!("to call the operation, write `{}`", op.usage())),
            ("del" | "drop", _) => Some("write `drop(x)`".to_owned()),
            ("for" | "while", _) => Some("write `repeat N { ... }` or `loop { ... }`".to_owned()),
            ("with", _) => Some("write `no_grad { ... }` or `on STREAM { ... }`".to_owned()),
            ("let", _) => Some("a binding needs no `let`".to_owned()),
            _ => nearest(name, OPENERS.into_iter().chain(HEADERS))
                .map(|near| format!("did you mean `{near}`?")),
        };
        let fallback = || "a statement is `name = value`, a call or a block".to_owned();
        at.error(format!("unknown statement `{name}`")).help(help.unwrap_or_else(fallback))
    }

    fn variable_name(&mut self) -> Result<(&'a str, Position)> {
        match self.look_ahead(0) {
            (Token::Name(name), at) if name.contains(':') || Value::keyword(name).is_some() => {
                Err(at.error(format!("`{name}` cannot be a variable")))
            }
            (Token::Name(name), _) => Ok((name, self.advance().1)),
            _ => Err(self.expected("a variable")),
        }
    }

    fn assignment(&mut self) -> Result<Action> {
        let mut targets = vec![self.variable_name()?];
        let unpacks = self.peek() == Token::Mark(',');
        while self.accept(',') && self.peek() != Token::Mark('=') {
            targets.push(self.variable_name()?);
        }
        self.require('=')?;
        let value = self.expression(None)?;
        let slots: Vec<_> = targets.iter().map(|&(name, at)| self.names.bind(name, at)).collect();
        Ok(if unpacks { Action::Unpack(slots, value) } else { Action::Bind(slots[0], value) })
    }

    fn drop_list(&mut self) -> Result<Action> {
        let (_, start) = self.advance();
        let mut slots = Vec::new();
        self.bracketed(['(', ')'], |parser| {
            let (name, at) = parser.variable_name()?;
            if matches!(parser.peek(), Token::Mark('(' | '[' | '.')) {
                return Err(at.error("`drop` takes whole variables, by name"));
            }
            let slot =
                parser.names.find(name).ok_or_else(|| parser.names.unknown(name, at, &[]))?;
            slots.push((slot, at));
            Ok(())
        })?;
        if slots.is_empty() {
            return Err(self.since(start).error("`drop` needs a variable"));
        }
        Ok(Action::Drop(slots))
    }

    fn block(&mut self, name: &str, around: Around) -> Result<Statement> {
        let (_, start) = self.advance();
        let barring = |block| Around { bars_loop: Some(block), ..around };
        let (opener, inside) = match name {
            "loop" => match around.bars_loop {
                Some(outer) => {
                    return Err(start
                        .error(format!("a `loop` cannot be inside `{outer}`"))
                        .help("for a fixed number of times, write `repeat N { ... }`".to_owned()));
                }
                None => {
                    self.program.has_loop = true;
                    (Opener::Loop, barring("loop"))
                }
            },
            "repeat" => {
                let count = self.repeat_count(around.repeats)?;
                let repeats = around.repeats * count.max(1);
                (Opener::Repeat(count), Around { repeats, ..barring("repeat") })
            }
            "on" if self.peek() == Token::Mark('{') => return Err(self.expected("a stream")),
            "on" => (Opener::On(self.expression(None)?), around),
            "no_grad" => (Opener::NoGrad, around),
            "save_on_cpu" => (Opener::SaveOnCpu, around),
            "fail_allocation" => (Opener::FailAllocation(self.whole_number(name, 1)?), around),
            "memory_limit" => (Opener::MemoryLimit(self.whole_number(name, 0)?), around),
            "thread" => (Opener::Thread, around),
            _ => (Opener::Try, barring("try")),
        };
        let at = self.since(start);
        if self.peek() == Token::LineEnd && self.look_ahead(1).0 == Token::Mark('{') {
            self.advance();
        }
        let open = self.here();
        self.require('{').map_err(|program_error| match (&opener, self.peek()) {
            (Opener::Loop, Token::Number(count)) => program_error
                .help(format!("leakgate picks the passes; or write `repeat {count} {{`")),
            _ => program_error.help("a block stands between `{` and `}`".to_owned()),
        })?;
        self.descend(open)?;
        let block = self.statements(inside)?;
        self.nesting -= 1;
        if !self.accept('}') {
            return Err(open.error("this `{` is not closed").help("add a `}`".to_owned()));
        }
        Ok(Statement { action: Action::Block(opener, block), at })
    }

    fn repeat_count(&mut self, outer_repeats: u64) -> Result<u64> {
        let (at, count) = (self.here(), self.whole_number("repeat", 0)?);
        if count.saturating_mul(outer_repeats) <= limits::REPEATS {
            return Ok(count);
        }
        Err(at.over_limit(format!(
            "this is over the limit of {} million repeats, with those around it",
            limits::REPEATS / 1_000_000
        )))
    }

    fn whole_number(&mut self, opener: &str, least: u64) -> Result<u64> {
        // Beyond every limit, and still exact as a float.
        const MOST: f64 = 1e15;
        let (Token::Number(text), at) = self.look_ahead(0) else {
            return Err(self.expected("a whole number"));
        };
        self.advance();
        match text.replace('_', "").parse::<f64>() {
            Ok(number) if number >= least as f64 && number.trunc() == number => {
                Ok(number.min(MOST) as u64)
            }
            _ => Err(at.error(format!("`{opener}` takes a whole number from {least}"))),
        }
    }
}
