//! Programs from a stream of choices.
//!
//! The generator knows the table of operations and asks the model what is valid. It knows no
//! subject and no bug.

mod arguments;
mod choices;
mod writer;

use choices::Choices;
use writer::Writer;

use crate::model::dry_run;
use crate::program::{Family, Op, parse};

/// More than a generated loader has batches, so that every later pass is like the last.
const PASSES_CHECKED: usize = 16;

/// What a program is mostly about.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Theme {
    Graphs,
    Capsules,
    Loaders,
    Mixed,
}

impl Theme {
    /// How often an operation is drawn, beside the others.
    fn weight(self, op: Op) -> usize {
        match (self, op.family()) {
            (Self::Graphs, Family::Autograd) => 4,
            (Self::Graphs, Family::Create | Family::Compute | Family::Shape) => 2,
            (Self::Capsules, Family::Dlpack) | (Self::Loaders, Family::Loader) => 10,
            (Self::Graphs | Self::Capsules, Family::Loader) | (Self::Graphs, Family::Dlpack) => 0,
            (Self::Mixed, Family::Compute | Family::Shape) => 1,
            (Self::Mixed, _) => 2,
            _ => 1,
        }
    }
}

/// The text of a program that the model calls valid and steady. Any bytes give one.
pub(crate) fn generate(theme: Theme, choices: &[u8]) -> String {
    let mut choices = Choices::new(choices);
    // Leaving operations out lets the rest meet each other more often.
    let enabled = Op::ALL.iter().filter(|&&op| theme.weight(op) > 4 || !choices.one_in(3));
    let ops = enabled.flat_map(|&op| vec![op; theme.weight(op)]).collect();
    mend(Writer::new(choices, ops).write())
}

/// The writer tries each block once. This takes out what goes wrong on a later pass.
fn mend(mut lines: Vec<String>) -> String {
    loop {
        let text = lines.join("\n") + "\n";
        match parse(&text).and_then(|program| dry_run(&program, PASSES_CHECKED)) {
            Ok(None) => return text,
            Ok(Some(_)) => {
                let line = lines.iter_mut().find(|line| *line == "loop {");
                *line.expect("only a loop grows") = "repeat 3 {".into();
            }
            Err(mistake) => {
                let index = mistake.at.line as usize - 1;
                if lines[index].ends_with('{') {
                    lines[index] = "repeat 1 {".into();
                } else {
                    lines.remove(index);
                }
            }
        }
    }
}
