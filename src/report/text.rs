//! A report as text.

use std::fmt::{self, Write};

use super::words::{counted, grouped, quantity};
use super::{Amount, Level, Report, Undecided};
use crate::finding::Resource;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        if self.is_clean() {
            writeln!(text, "steady: nothing grows")?;
        }
        for finding in &self.findings {
            writeln!(text, "{finding}")?;
            write_notes(&mut text, &finding.notes)?;
        }
        if let Some(undecided) = &self.undecided {
            write!(text, "{undecided}")?;
        }
        self.write_levels(&mut text)?;
        f.write_str(text.trim_end())
    }
}

impl fmt::Display for Undecided {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "undecided: {}", self.reason)?;
        write_notes(f, &self.rising)?;
        self.help.iter().try_for_each(|help| writeln!(f, "  help: {help}"))
    }
}

pub(super) fn write_notes(out: &mut impl Write, notes: &[String]) -> fmt::Result {
    notes.iter().try_for_each(|note| writeln!(out, "  note: {note}"))
}

impl Report {
    /// The passes, the level of each counter in use, and what was not watched.
    pub(super) fn write_levels(&self, out: &mut impl Write) -> fmt::Result {
        let rows: Vec<_> = self.levels.iter().filter_map(Level::row).collect();
        if !rows.is_empty() {
            writeln!(out, "  after {}:", counted(self.passes as f64, "pass"))?;
        }
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let (names, amounts) = (width(0).unwrap_or(0), width(1).unwrap_or(0));
        for [name, amount, change] in &rows {
            let row = format!("    {name:names$}  {amount:amounts$}  {change}");
            writeln!(out, "{}", row.trim_end())?;
        }
        self.unwatched.iter().try_for_each(|what| writeln!(out, "  not watched: {what}"))
    }
}

impl Level {
    /// The name, the level and the change. `None` for a counter that was never in use.
    fn row(&self) -> Option<[String; 3]> {
        let main = self.bytes.or(self.count)?;
        let is_users = matches!(self.resource, Resource::Counter(_));
        if main.start == 0 && main.settled == 0 && !is_users {
            return None;
        }
        let settled = |amount: Option<Amount>| amount.map(|amount| amount.settled as f64);
        let level = match self.bytes {
            Some(_) => quantity(&self.resource, settled(self.bytes), settled(self.count)),
            None => grouped(main.settled),
        };
        let change = match i128::from(main.settled) - i128::from(main.start) {
            0 => String::new(),
            change if change > 0 => format!("+{} since the start", grouped(change)),
            change => format!("{} since the start", grouped(change)),
        };
        Some([self.resource.to_string(), level, change])
    }
}
