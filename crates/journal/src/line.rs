//! The lines of a process's log.

use std::fmt;

use leakgate_probe::Fault;
use leakgate_probe::driver_event::Role;

/// A place in a file that the process had loaded: the file's number, and an address in its terms.
pub type Frame = (usize, u64);

/// A fault. A stack is one more than its site's number, and 0 is none.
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
    Program(String),
    /// Files and Python frames are numbered in the order of their lines.
    File(String),
    PythonFrame {
        file: String,
        function: String,
        line: u32,
    },
    Site {
        number: u32,
        native: Vec<Frame>,
        python: Vec<usize>,
    },
    /// An interpreter has been attached to. These are how the names of libraries' files start.
    Python {
        libraries: Vec<String>,
    },
    /// The name of the next of the libraries' gauges.
    Pool(String),
    /// `Evidence` of the Python package, for the request that was accepted last.
    Answer(String),
    /// The bytes of the tensors that wait for the garbage collector, and an `Explanation` of them.
    Garbage(u64, String),
    Note(String),
    GaveUp(String),
    /// The process has initialised the driver.
    DriverStarted,
    Role(Role),
    /// The function of the driver that a stack calls.
    EntryPoint(u32, String),
    Incident(Incident),
    RanOut,
    Lacks(String),
    Skips(String),
}

const FAULTS: [Fault; 6] = [
    Fault::OutOfBounds,
    Fault::UseAfterFree,
    Fault::DoubleFree,
    Fault::StrayFree,
    Fault::Race,
    Fault::HostRace,
];

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let one_line = |text: &str| text.replace('\n', " ");
        match self {
            Self::Command(command) => write!(f, "command {}", one_line(command)),
            Self::Role(role) => write!(f, "role {role:?}"),
            Self::File(path) => write!(f, "file {}", one_line(path)),
            Self::Program(path) => write!(f, "program {}", one_line(path)),
            Self::PythonFrame { file, function, line } => {
                write!(f, "frame {line} {}\0{}", one_line(function), one_line(file))
            }
            Self::Site { number, native, python } => {
                write!(f, "site {number}")?;
                native.iter().try_for_each(|(file, address)| write!(f, " {file}:{address}"))?;
                python.iter().try_for_each(|frame| write!(f, " {frame}"))
            }
            Self::Python { libraries } => write!(f, "python {}", one_line(&libraries.join("\0"))),
            Self::Pool(name) => write!(f, "pool {}", one_line(name)),
            Self::Answer(json) => write!(f, "answer {}", one_line(json)),
            Self::Garbage(bytes, json) => write!(f, "garbage {bytes} {}", one_line(json)),
            Self::Note(text) => write!(f, "note {}", one_line(text)),
            Self::GaveUp(reason) => write!(f, "gave-up {}", one_line(reason)),
            Self::DriverStarted => write!(f, "driver started"),
            Self::EntryPoint(stack, name) => write!(f, "entry {stack} {name}"),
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
            "program" => Self::Program(rest.into()),
            "frame" => {
                let (line, names) = rest.split_once(' ')?;
                let (function, file) = names.split_once('\0')?;
                let line = line.parse().ok()?;
                Self::PythonFrame { file: file.into(), function: function.into(), line }
            }
            "site" => {
                let frame = |text: &str| {
                    let (file, address) = text.split_once(':')?;
                    file.parse().ok().zip(address.parse().ok())
                };
                Self::Site {
                    number: words.next()?.parse().ok()?,
                    native: words.clone().filter_map(frame).collect(),
                    python: words.filter_map(|word| word.parse().ok()).collect(),
                }
            }
            "python" => Self::Python { libraries: rest.split('\0').map(Into::into).collect() },
            "pool" => Self::Pool(rest.into()),
            "answer" => Self::Answer(rest.into()),
            "garbage" => Self::Garbage(words.next()?.parse().ok()?, rest.split_once(' ')?.1.into()),
            "note" => Self::Note(rest.into()),
            "gave-up" => Self::GaveUp(rest.into()),
            "driver" => Self::DriverStarted,
            "entry" => Self::EntryPoint(words.next()?.parse().ok()?, words.next()?.into()),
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
