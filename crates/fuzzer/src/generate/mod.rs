//! Programs from a stream of choices, and smaller programs from larger ones.
//!
//! The generator knows the table of operations and asks the model what is valid. Of a subject
//! it knows only the dialect, and it knows no bug.

mod arguments;
mod blocks;
mod choices;
mod corpus;
mod edits;
mod shrink;
#[cfg(test)]
mod tests;
mod writer;

use choices::{CHUNK_BYTES, Choices};
pub use corpus::Corpus;
use serde::{Deserialize, Serialize};
pub use shrink::shrink;
use writer::Writer;

use crate::model::{Flaw, States, dry_run_noting};
use crate::program::{Capability, Dialect, Family, Op, Program, parse};

/// What a program is mostly about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Theme {
    Graph,
    Capsule,
    Loader,
    Allocator,
    Mixed,
}

impl Theme {
    pub const ALL: [Self; 5] =
        [Self::Graph, Self::Capsule, Self::Loader, Self::Allocator, Self::Mixed];

    /// Programs that start threads take several times as long, so they are drawn less often. Python's
    /// loaders start processes, which take a thousand times as long.
    pub fn drawn(number: u64, dialect: Dialect) -> Self {
        let skips_loaders =
            dialect.can(Capability::LoaderProcesses) && !(number / 16).is_multiple_of(4096);
        match number % if skips_loaders { 8 + 6 * u64::from(dialect.has(Op::Stream)) } else { 16 } {
            0..=4 => Self::Graph,
            5..=7 => Self::Capsule,
            8..=13 => Self::Allocator,
            14 => Self::Loader,
            _ => Self::Mixed,
        }
    }

    /// Whether the subject has what it is about.
    fn suits(self, dialect: Dialect) -> bool {
        match self {
            Self::Graph => true,
            Self::Capsule | Self::Mixed => dialect.has(Op::ToDlpack),
            Self::Loader => dialect.has(Op::Loader),
            Self::Allocator => dialect.has(Op::Stream),
        }
    }

    /// How often an operation is drawn, beside the others.
    fn weight(self, op: Op) -> usize {
        use Family::*;
        match (self, op.family()) {
            _ if op == Op::PassShape => 0,
            (Self::Graph, _) if op == Op::Matmul => 8,
            (Self::Graph, Autograd) => 4,
            (Self::Graph, Create | Compute | Shape) => 2,
            (Self::Capsule, Dlpack) | (Self::Loader, Loader) => 12,
            // These tie a tensor's memory to a stream.
            (Self::Allocator, _) if matches!(op, Op::To | Op::RecordStream) => 20,
            (Self::Allocator, Streams) => 3,
            (Self::Allocator, Create | Parallel) => 2,
            (Self::Allocator, Autograd | Dlpack | Loader)
            | (Self::Graph | Self::Capsule, Loader | Streams)
            | (Self::Graph, Dlpack)
            | (Self::Capsule | Self::Loader, Parallel) => 0,
            (Self::Mixed, Compute | Shape) => 1,
            (Self::Mixed, _) => 2,
            _ => 1,
        }
    }
}

/// A program that the model calls valid, steady and free of races. Any bytes give one.
pub fn generate(theme: Theme, dialect: Dialect, bytes: &[u8]) -> Program {
    generate_noting(theme, dialect, bytes).0
}

/// The same, with the states of the model that it reaches.
fn generate_noting(theme: Theme, dialect: Dialect, bytes: &[u8]) -> (Program, States) {
    let theme = if theme.suits(dialect) { theme } else { Theme::Graph };
    let (whole, statements) = bytes.split_at(bytes.len().min(CHUNK_BYTES));
    let writer = Writer::new(Choices::new(whole), theme, dialect);
    let repaired = repair(writer.write(statements.chunks(CHUNK_BYTES)), dialect);
    repaired.unwrap_or_else(|| generate_noting(theme, dialect, &bytes[..bytes.len() / 2]))
}

/// The writer tries each block once, and does not follow streams. This deals with what goes wrong
/// on a later pass, and orders what races. `None` if the program cannot be repaired.
fn repair(mut lines: Vec<String>, dialect: Dialect) -> Option<(Program, States)> {
    const WAIT: &str = "synchronize()";
    for _ in 0..3 * lines.len() + 2 {
        let mut states = States::default();
        match parse(&lines.join("\n")).and_then(|program| {
            Ok((dry_run_noting(&program, dialect, Some(&mut states))?, program))
        }) {
            Ok((None, program)) => return Some((program, states)),
            Ok((Some(Flaw::Costly), _)) => break,
            Ok((Some(Flaw::Unsteady), _)) => {
                *lines.iter_mut().find(|line| *line == "loop {")? = "repeat 2 {".into()
            }
            Ok((Some(Flaw::Race(at)), _)) => {
                let index = at.line as usize - 1;
                if let Some((place, fork)) = missing_fork(&lines[..index]) {
                    lines.insert(place, fork);
                } else if index > 0
                    && lines[index - 1] == WAIT
                    && !lines[index].ends_with(['{', '}'])
                {
                    lines.remove(index);
                } else {
                    // What a block's own line lets go of dies at the block's end, and what the
                    // last line lets go of at the program's.
                    let dies_later = lines[index].ends_with('{') || index + 1 == lines.len();
                    lines.insert(index + usize::from(dies_later), WAIT.into());
                }
            }
            Err(program_error) => {
                let index = program_error.at.line as usize - 1;
                if lines[index].ends_with('{') {
                    lines[index] = "repeat 1 {".into();
                } else {
                    lines.remove(index);
                }
            }
        }
    }
    None
}

/// If `lines` end inside an `on` block, the `fork` that it lacks and its place. That orders less than
/// a wait does, so more work stays in flight.
fn missing_fork(lines: &[String]) -> Option<(usize, String)> {
    let mut open = Vec::new();
    for (place, line) in lines.iter().enumerate() {
        match line.chars().last() {
            Some('{') => open.push(place),
            _ if line == "}" => _ = open.pop(),
            _ => {}
        }
    }
    let stream_of = |place: usize| lines[place].strip_prefix("on ")?.strip_suffix(" {");
    let (place, stream) = open.into_iter().rev().find_map(|it| Some((it, stream_of(it)?)))?;
    let fork = format!("fork({stream})");
    (lines[..place].last() != Some(&fork)).then_some((place, fork))
}
