//! From text to a syntax tree.

mod expression;
mod header;
mod lexer;
mod names;
mod statement;
#[cfg(test)]
mod tests;

use lexer::Token;
use names::Names;

use super::{Device, Position, Program, ProgramError, limits};

type Result<T> = std::result::Result<T, ProgramError>;

pub fn parse(text: &str) -> Result<Program> {
    let mut parser = Parser {
        tokens: lexer::tokens(text),
        next: 0,
        nesting: 0,
        brackets: 0,
        names: Names::default(),
        program: Program::default(),
    };
    refuse_grouped_digits(&parser.tokens)?;
    let body = parser.whole_file()?;
    Ok(Program { body, variables: parser.names.into_variables(), ..parser.program })
}

/// `1,000` may be one number or two. `8,128` is taken for two, as shapes are often typed so.
fn refuse_grouped_digits(tokens: &[(Token, Position)]) -> Result<()> {
    for three in tokens.windows(3) {
        if let &[(Token::Number(first), start), (Token::Mark(','), _), (Token::Number(rest), end)] =
            three
            && (end.line, end.column) == (start.line, start.column + start.width + 1)
            && first.ends_with(|c: char| c.is_ascii_digit())
            && rest.starts_with('0')
            && rest.bytes().take_while(u8::is_ascii_digit).count() == 3
        {
            let at = Position { width: start.width + 1 + end.width, ..start };
            let message = format!(
                "`{first},{rest}` may be one number with a thousands separator, or two numbers"
            );
            let help =
                format!("for one, write `{first}_{rest}`; for two, put a space after the comma");
            return Err(at.error(message).help(help));
        }
    }
    Ok(())
}

struct Parser<'a> {
    /// The last is `Token::End`.
    tokens: Vec<(Token<'a>, Position)>,
    next: usize,
    nesting: usize,
    /// Inside brackets, a line end means nothing.
    brackets: usize,
    names: Names<'a>,
    /// The headers, and what else is known before the end.
    program: Program,
}

impl<'a> Parser<'a> {
    fn look_ahead(&self, distance: usize) -> (Token<'a>, Position) {
        let matters = |(token, _): &&(Token, _)| self.brackets == 0 || *token != Token::LineEnd;
        let end = &self.tokens[self.tokens.len() - 1];
        *self.tokens[self.next..].iter().filter(matters).nth(distance).unwrap_or(end)
    }

    fn peek(&self) -> Token<'a> {
        self.look_ahead(0).0
    }

    fn here(&self) -> Position {
        self.look_ahead(0).1
    }

    fn advance(&mut self) -> (Token<'a>, Position) {
        let taken = self.look_ahead(0);
        if taken.0 != Token::End {
            let skipped = self.tokens[self.next..].iter().position(|token| *token == taken);
            self.next += 1 + skipped.expect("it was just seen");
        }
        taken
    }

    /// From `start` to the last token taken.
    fn since(&self, start: Position) -> Position {
        start.through(self.tokens[self.next.saturating_sub(1)].1)
    }

    fn accept(&mut self, mark: char) -> bool {
        let is_next = self.peek() == Token::Mark(mark);
        if is_next {
            self.advance();
        }
        is_next
    }

    fn require(&mut self, mark: char) -> Result<()> {
        if self.accept(mark) { Ok(()) } else { Err(self.expected(&format!("`{mark}`"))) }
    }

    fn expected(&self, what: &str) -> ProgramError {
        let (token, at) = self.look_ahead(0);
        let found = match token {
            Token::Name(text) | Token::Number(text) | Token::Header(text) => format!("`{text}`"),
            Token::Text(text) => format!("\"{text}\""),
            Token::Mark(char::REPLACEMENT_CHARACTER | '\0') => "bytes that are not text".to_owned(),
            Token::Mark(mark) => format!("`{mark}`"),
            Token::LineEnd => "the end of the line".to_owned(),
            Token::End => "the end of the file".to_owned(),
        };
        let instead = |op: &str| Some(format!("there are no operators; write `{op}(a, b)`"));
        let help = match (token, self.look_ahead(1).0) {
            (Token::Mark('/'), Token::Mark('/' | '*')) => Some("a comment starts with `#`".into()),
            (Token::Mark('+'), _) => instead("add"),
            (Token::Mark('-'), _) => instead("sub"),
            (Token::Mark('*'), _) => instead("mul"),
            (Token::Mark('/'), _) => instead("div"),
            (Token::Mark('@'), _) => instead("matmul"),
            (Token::Mark('\'' | '"'), _) => Some("this quote is not closed".into()),
            _ => None,
        };
        at.error(format!("expected {what}, and found {found}")).help(help)
    }

    /// Goes one level deeper, at `at`. The caller takes `nesting` back.
    fn descend(&mut self, at: Position) -> Result<()> {
        self.nesting += 1;
        match self.nesting > limits::NESTING {
            true => {
                Err(at.over_limit(format!("the nesting is over the limit of {}", limits::NESTING)))
            }
            false => Ok(()),
        }
    }

    /// Reads `open item, item, ... close`.
    fn bracketed(
        &mut self,
        [open, close]: [char; 2],
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let at = self.here();
        self.require(open)?;
        self.descend(at)?;
        self.brackets += 1;
        let unclosed =
            || at.error(format!("this `{open}` is not closed")).help(format!("add a `{close}`"));
        while !self.accept(close) {
            if self.peek() == Token::End {
                return Err(unclosed());
            }
            item(self)?;
            if !self.accept(',') && self.peek() != Token::Mark(close) {
                let starts_line = self.tokens[self.next].0 == Token::LineEnd;
                let program_error = self.expected(&format!("`,` or `{close}`"));
                return Err(match starts_line {
                    true => unclosed().help(format!(
                        "line {} needs a `{close}` or a `,` at its end",
                        self.tokens[self.next].1.line
                    )),
                    false => program_error,
                });
            }
        }
        self.brackets -= 1;
        self.nesting -= 1;
        Ok(())
    }

    fn uses(&mut self, device: Device) {
        if let Device::Cuda(gpu) = device {
            self.program.gpus = self.program.gpus.max(gpu + 1);
        }
    }
}
