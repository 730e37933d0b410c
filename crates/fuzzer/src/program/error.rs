//! An error in a `.leak` program, and how it is shown.

use std::fmt::Write;

use leakgate_core::finding::printable;
use serde::{Deserialize, Serialize};

/// A stretch of one line. Lines and columns count from 1, and columns count characters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub line: u32,
    pub column: u32,
    pub width: u32,
}

impl Position {
    /// From the start of this to the end of `last`, if they share a line.
    pub fn through(self, last: Self) -> Self {
        match last.line == self.line && last.column >= self.column {
            true => Self { width: last.column + last.width - self.column, ..self },
            false => self,
        }
    }

    pub fn error(self, message: impl Into<String>) -> ProgramError {
        ProgramError {
            at: self,
            message: message.into(),
            help: None,
            kind: ProgramErrorKind::Invalid,
        }
    }

    pub fn over_limit(self, message: String) -> ProgramError {
        ProgramError { kind: ProgramErrorKind::OverLimit, ..self.error(message) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProgramError {
    pub at: Position,
    pub message: String,
    pub help: Option<String>,
    pub kind: ProgramErrorKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProgramErrorKind {
    Invalid,
    /// It is valid on a subject that has the whole language.
    Unsupported,
    /// The program only asks for too much.
    OverLimit,
}

impl ProgramError {
    pub fn help(self, help: impl Into<Option<String>>) -> Self {
        Self { help: help.into(), ..self }
    }

    /// The message, the place and the line, for the file `name` that holds `text`.
    pub fn render(&self, name: &str, text: &str) -> String {
        let Position { line, column, .. } = self.at;
        let gutter = " ".repeat(line.to_string().len());
        let (shown, marks) = excerpt(text, self.at);
        let mut out = format!(
            "{}\n{gutter}--> {name}:{line}:{column}\n{gutter} |\n{line} | {shown}\n{gutter} | {marks}",
            printable(&self.message),
        );
        if let Some(help) = &self.help {
            let _ = write!(out, "\n{gutter} = help: {}", printable(help));
        }
        out
    }
}

/// The part of a line around `at`, and the marks that go under it.
fn excerpt(text: &str, at: Position) -> (String, String) {
    const REACH: usize = 100;
    let line = text.lines().nth(at.line.saturating_sub(1) as usize).unwrap_or("");
    let start = at.column.saturating_sub(1) as usize;
    let skipped = start.saturating_sub(REACH);
    let part = |from, count| printable(&line.chars().skip(from).take(count).collect::<String>());
    let before =
        format!("{}{}", if skipped > 0 { "..." } else { "" }, part(skipped, start - skipped));
    let more = if line.chars().count() > start + REACH { "..." } else { "" };
    let marks =
        " ".repeat(before.chars().count()) + &"^".repeat((at.width as usize).clamp(1, REACH));
    (format!("{before}{}{more}", part(start, REACH)), marks)
}

/// The one of `names` that `typed` most likely stands for.
pub(super) fn nearest<'a>(
    typed: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    const LENGTH_MAX: usize = 64;
    let typed = typed.to_lowercase();
    let rank = |name: &'a str| {
        if typed.len().max(name.len()) > LENGTH_MAX {
            return None;
        }
        let lower = name.to_lowercase();
        let distance = strsim::osa_distance(&typed, &lower);
        let is_part =
            typed.len().min(lower.len()) >= 4 && (typed.contains(&lower) || lower.contains(&typed));
        (distance <= (typed.len() / 3).max(2) || is_part).then_some((distance, name))
    };
    names.into_iter().filter_map(rank).min_by_key(|&(distance, _)| distance).map(|(_, name)| name)
}

/// The nearest of `names` as a question, or else all of them.
pub fn suggest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    match nearest(typed, names.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if names.is_empty() => "there are none".to_owned(),
        None => format!("use one of: {}", names.join(", ")),
    }
}
