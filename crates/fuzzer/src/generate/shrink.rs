//! Makes a program smaller for as long as a predicate holds.

use std::collections::HashSet;

use super::edits::edited;
use crate::model::{Flaw, dry_run};
use crate::program::{Dialect, Program, parse};

/// Putting statements into one another is no gain past this.
const LINE_MAX: usize = 100;

struct Candidate {
    program: Program,
    text: String,
}

impl Candidate {
    /// Statements that an edit has made invalid are taken out too.
    fn new(program: &Program, dialect: Dialect, allows: impl Fn(&Flaw) -> bool) -> Option<Self> {
        let mut text = program.to_string();
        loop {
            match parse(&text).and_then(|program| Ok((dry_run(&program, dialect)?, program))) {
                Ok((flaw, program)) => {
                    return flaw.is_none_or(|flaw| allows(&flaw)).then_some(Self { program, text });
                }
                Err(program_error) => {
                    let mut lines: Vec<_> = text.lines().collect();
                    let index = program_error.at.line as usize - 1;
                    lines
                        .get(index)
                        .filter(|line| !line.is_empty() && !line.ends_with(['{', '}']))?;
                    lines.remove(index);
                    text = lines.join("\n") + "\n";
                }
            }
        }
    }

    fn size(&self) -> (usize, usize, usize, &str) {
        let overlong = self.text.lines().map(|line| line.len().saturating_sub(LINE_MAX)).sum();
        (overlong, self.program.statements(), self.text.len(), &self.text)
    }
}

/// `still_fails` is asked only about valid programs, with no flaw that `program` does not have.
/// It gives `None` to stop where things stand. The headers are left out.
pub fn shrink(
    program: &Program,
    dialect: Dialect,
    still_fails: &mut dyn FnMut(&Program) -> Option<bool>,
) -> Program {
    let program = Program {
        sources: Vec::new(),
        catches: Vec::new(),
        expects: Vec::new(),
        ..program.clone()
    };
    let own_flaw = dry_run(&program, dialect).ok().flatten().as_ref().map(std::mem::discriminant);
    let allows = |flaw: &Flaw| Some(std::mem::discriminant(flaw)) == own_flaw;
    let Some(mut best) = Candidate::new(&program, dialect, |_| true) else { return program };
    let (mut index, mut has_improved, mut tried) = (0, false, HashSet::new());
    loop {
        let Some(edit) = edited(&best.program, index) else {
            if !std::mem::take(&mut has_improved) {
                break;
            }
            index = 0;
            continue;
        };
        let smaller = Candidate::new(&edit, dialect, allows).filter(|candidate| {
            candidate.size() < best.size() && tried.insert(candidate.text.clone())
        });
        match smaller.map(|candidate| (still_fails(&candidate.program), candidate)) {
            Some((Some(true), candidate)) => (best, has_improved) = (candidate, true),
            Some((None, _)) => return best.program,
            _ => index += 1,
        }
    }
    match Candidate::new(&renamed(&best.program), dialect, allows) {
        Some(tidy) if tidy.text != best.text && still_fails(&tidy.program) == Some(true) => {
            tidy.program
        }
        _ => best.program,
    }
}

/// Gives letters to the variables that the generator numbered.
fn renamed(program: &Program) -> Program {
    let mut program = program.clone();
    let is_numbered =
        |name: &str| name.strip_prefix('v').is_some_and(|rest| rest.parse::<u32>().is_ok());
    if program.variables.len() <= 26 && program.variables.iter().all(|name| is_numbered(name)) {
        program.variables.iter_mut().zip('a'..).for_each(|(name, letter)| *name = letter.into());
    }
    program
}
