//! A report as text.

use std::fmt::{self, Write};

use leakgate_core::finding::{Kind, Resource, printable};

use super::diagnostic::Diagnostic;
use super::words::{counted, grouped, quantity};
use super::{Amount, Level, Report, Undecided};

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.findings.is_empty() && self.undecided.is_none() {
            match &self.warnings()[..] {
                [] => writeln!(f, "steady: nothing grows")?,
                warnings => writeln!(f, "steady, but {}", printable(&warnings.join("; and ")))?,
            }
        }
        f.write_str(&self.text(&Diagnostic::default()))
    }
}

impl fmt::Display for Undecided {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "undecided: {}", self.reason)?;
        write_notes(f, &self.rising)?;
        self.help.iter().try_for_each(|help| writeln!(f, "  help: {help}"))
    }
}

fn write_notes(out: &mut impl Write, notes: &[String]) -> fmt::Result {
    notes.iter().try_for_each(|note| writeln!(out, "  note: {}", printable(note)))
}

impl Report {
    /// Its findings, or else where each counter settled.
    #[doc(hidden)]
    pub fn text(&self, diagnostic: &Diagnostic) -> String {
        let mut text = String::new();
        self.write(&mut text, diagnostic).expect("a string takes any text");
        text.trim_end().into()
    }

    fn write(&self, out: &mut String, diagnostic: &Diagnostic) -> fmt::Result {
        diagnostic.write_all(out, &self.findings)?;
        self.undecided.iter().try_for_each(|undecided| write!(out, "{undecided}"))?;
        let suspect = self.undecided.as_ref().and_then(|undecided| undecided.suspect.as_ref());
        suspect
            .iter()
            .try_for_each(|suspect| diagnostic.write_origins_and_holders(out, suspect))?;
        let new = || self.findings.iter().filter(|finding| !finding.is_known());
        for finding in new().filter(|finding| finding.kind == Kind::Growth) {
            let chart = self.charts.iter().find(|chart| chart.resource == finding.resource);
            let line = chart.and_then(|chart| chart.sparkline(self.passes));
            line.iter()
                .try_for_each(|line| diagnostic.aside(out, &finding.resource.to_string(), line))?;
        }
        self.caches.iter().try_for_each(|cache| diagnostic.aside(out, "cache", cache))?;
        if self.findings.is_empty() {
            self.write_levels(out)?;
        } else if let Some(command) = self.replay.as_ref().filter(|_| new().next().is_some()) {
            diagnostic.aside(out, "replay", command)?;
        }
        self.unwatched
            .iter()
            .try_for_each(|what| diagnostic.aside(out, "not watched", &what.to_string()))
    }

    fn write_levels(&self, out: &mut impl Write) -> fmt::Result {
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
        Ok(())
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
        Some([printable(&self.resource.to_string()), level, change])
    }
}
