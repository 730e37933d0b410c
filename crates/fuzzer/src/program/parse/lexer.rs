//! Cuts text into tokens. It never fails: the parser says what is wrong, since it knows more.

use crate::program::Position;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// `cuda:0` is one name.
    Name(&'a str),
    /// As typed, with its sign.
    Number(&'a str),
    /// What stood between quotes.
    Text(&'a str),
    /// The first word of a header line. Each further word is a `Text`.
    Header(&'a str),
    Mark(char),
    LineEnd,
    End,
}

pub(super) const HEADERS: [&str; 4] = ["format", "source", "catches", "expect"];

pub(super) fn tokens(text: &str) -> Vec<(Token<'_>, Position)> {
    let mut tokens = Vec::new();
    let mut end = Position { line: 1, column: 1, width: 1 };
    for (line, number) in text.lines().zip(1..) {
        let mut cursor = Cursor { rest: line, line: number, column: 1 };
        let mut in_header = false;
        let first = tokens.len();
        while cursor.skip_blanks() {
            let (token, at) = if in_header { cursor.word() } else { cursor.token() };
            let token = match token {
                Token::Name(name) if tokens.len() == first && cursor.makes_header_of(name) => {
                    in_header = true;
                    Token::Header(name)
                }
                _ => token,
            };
            tokens.push((token, at));
        }
        if let Some(&(_, last)) = tokens[first..].last() {
            end = Position { column: last.column + last.width, width: 1, ..last };
            tokens.push((Token::LineEnd, end));
        }
    }
    tokens.push((Token::End, end));
    tokens
}

struct Cursor<'a> {
    rest: &'a str,
    line: u32,
    column: u32,
}

/// Text that was pasted from a page, or joined from several files, has these.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}')
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || ('\u{300}'..='\u{36f}').contains(&c)
}

fn span(text: &str, belongs: impl Fn(char) -> bool) -> usize {
    text.find(|c| !belongs(c)).unwrap_or(text.len())
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

impl<'a> Cursor<'a> {
    fn take(&mut self, bytes: usize) -> (&'a str, Position) {
        let (taken, rest) = self.rest.split_at(bytes);
        let at =
            Position { line: self.line, column: self.column, width: taken.chars().count() as u32 };
        (self.rest, self.column) = (rest, self.column + at.width);
        (taken, at)
    }

    /// Says whether a token follows.
    fn skip_blanks(&mut self) -> bool {
        self.take(span(self.rest, is_blank));
        !self.rest.is_empty() && !self.rest.starts_with('#')
    }

    /// A variable may have a header's name.
    fn makes_header_of(&self, name: &str) -> bool {
        let follows = self.rest.trim_start_matches(is_blank);
        HEADERS.contains(&name)
            && follows.len() < self.rest.len()
            && follows.starts_with(|c| !"=,:)]}#".contains(c))
    }

    fn word(&mut self) -> (Token<'a>, Position) {
        let (word, at) = self.take(span(self.rest, |c| !is_blank(c)));
        (Token::Text(word), at)
    }

    fn token(&mut self) -> (Token<'a>, Position) {
        let first = self.rest.chars().next().expect("a token follows");
        if let Some(bytes) = self.number_length() {
            let (number, at) = self.take(bytes);
            return (Token::Number(number), at);
        }
        if is_in_name(first) {
            let gpu = self.rest.strip_prefix("cuda:").filter(|rest| starts_with_digit(rest));
            let bytes = gpu.map_or(span(self.rest, is_in_name), |gpu| 5 + span(gpu, is_in_name));
            let (name, at) = self.take(bytes);
            return (Token::Name(name), at);
        }
        let closers: &[char] = match first {
            '\'' | '‘' | '’' => &['\'', '‘', '’'],
            '"' | '“' | '”' => &['"', '“', '”'],
            _ => &[],
        };
        let inside = &self.rest[first.len_utf8()..];
        let closed = if closers.is_empty() { None } else { inside.match_indices(closers).next() };
        match closed {
            Some((length, closer)) => {
                let (_, at) = self.take(first.len_utf8() + length + closer.len());
                (Token::Text(&inside[..length]), at)
            }
            None => (Token::Mark(first), self.take(first.len_utf8()).1),
        }
    }

    fn number_length(&self) -> Option<usize> {
        let unsigned = self.rest.strip_prefix('-').unwrap_or(self.rest);
        if !starts_with_digit(unsigned.strip_prefix('.').unwrap_or(unsigned)) {
            return None;
        }
        let mut previous = ' ';
        let ends = |c: char| {
            let is_exponent_sign = "+-".contains(c) && "eE".contains(previous);
            previous = c;
            !(is_in_name(c) || c == '.' || is_exponent_sign)
        };
        Some(self.rest.len() - unsigned.len() + unsigned.find(ends).unwrap_or(unsigned.len()))
    }
}
