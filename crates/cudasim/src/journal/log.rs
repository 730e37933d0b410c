//! The lines of a process's log.

use std::fmt;

use leakgate_probe::driver_event::Role;

use crate::Fault;

/// A place in a file that the process had loaded: the file's number, and an address in its terms.
pub type Frame = (usize, u64);

/// A fault. Stacks go by their numbers, and 0 is none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Incident {
    pub fault: Fault,
    pub is_pinned: bool,
    /// From the block's start, or the address itself if there is no block.
    pub offset: u64,
    /// Zero for a free, and for a pointer that a skipped kernel was given.
    pub bytes: u64,
    pub block_bytes: u64,
    pub caller: u32,
    pub made_by: u32,
    /// Who freed the block, or made the earlier access of a race.
    pub earlier: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Line {
    Command(String),
    Role(Role),
    /// Files and stacks are numbered in the order of their lines, from 0 and from 1.
    File(String),
    Stack {
        entry_point: String,
        frames: Vec<Frame>,
    },
    Incident(Incident),
    RanOut,
    Lacks(String),
    Skips(String),
}

const FAULTS: [Fault; 5] =
    [Fault::OutOfBounds, Fault::UseAfterFree, Fault::DoubleFree, Fault::StrayFree, Fault::Race];

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let one_line = |text: &str| text.replace('\n', " ");
        match self {
            Self::Command(command) => write!(f, "command {}", one_line(command)),
            Self::Role(role) => write!(f, "role {role:?}"),
            Self::File(path) => write!(f, "file {}", one_line(path)),
            Self::Stack { entry_point, frames } => {
                write!(f, "stack {entry_point}")?;
                frames.iter().try_for_each(|(file, address)| write!(f, " {file}:{address}"))
            }
            Self::Incident(incident) => {
                let Incident { offset, bytes, block_bytes, caller, made_by, earlier, .. } =
                    incident;
                let (fault, is_pinned) = (incident.fault as u32, u32::from(incident.is_pinned));
                write!(f, "incident {fault} {is_pinned} {offset} {bytes} {block_bytes} ")?;
                write!(f, "{caller} {made_by} {earlier}")
            }
            Self::RanOut => write!(f, "ran out"),
            Self::Lacks(name) => write!(f, "lacks {}", one_line(name)),
            Self::Skips(name) => write!(f, "skips {}", one_line(name)),
        }
    }
}

impl Line {
    pub fn parse(line: &str) -> Option<Self> {
        let (word, rest) = line.split_once(' ')?;
        let mut words = rest.split(' ');
        Some(match word {
            "command" => Self::Command(rest.into()),
            "role" => Self::Role(if rest == "Check" { Role::Check } else { Role::Worker }),
            "file" => Self::File(rest.into()),
            "stack" => {
                let frame = |text: &str| {
                    let (file, address) = text.split_once(':')?;
                    file.parse().ok().zip(address.parse().ok())
                };
                Self::Stack {
                    entry_point: words.next()?.into(),
                    frames: words.filter_map(frame).collect(),
                }
            }
            "incident" => {
                let mut next = || words.next()?.parse::<u64>().ok();
                Self::Incident(Incident {
                    fault: *FAULTS.get(next()? as usize)?,
                    is_pinned: next()? != 0,
                    offset: next()?,
                    bytes: next()?,
                    block_bytes: next()?,
                    caller: next()? as u32,
                    made_by: next()? as u32,
                    earlier: next()? as u32,
                })
            }
            "ran" => Self::RanOut,
            "lacks" => Self::Lacks(rest.into()),
            "skips" => Self::Skips(rest.into()),
            _ => return None,
        })
    }
}
