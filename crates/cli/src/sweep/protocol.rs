//! What a sweep's worker is asked, and what it says. `_sweep/worker.py` has the same messages.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Failure;
use crate::gate::channel::{Message, Page, Task};
use crate::gate::{Ended, Supervisor};

/// Only Python looks inside one.
pub(super) type Case = Value;

#[derive(Serialize, Deserialize)]
#[serde(tag = "tag", rename_all = "kebab-case")]
pub(crate) enum Request {
    Describe {
        only: Option<String>,
    },
    /// Judges cases until one has a symptom with no key in `seen`.
    Search {
        seed: u64,
        only: Option<String>,
        /// The first, the end and the step. A unit is one callable in one round.
        units: [u64; 3],
        /// Of the first case, in the first unit.
        position: u64,
        seen: Vec<String>,
        /// The file for [`InHand`].
        note: PathBuf,
    },
    Attempt {
        case: Case,
        seen: Vec<String>,
    },
    /// Runs the full rule, whose report comes as [`Message::Done`].
    Confirm {
        case: Case,
        symptom: Symptom,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "tag", rename_all = "kebab-case")]
pub(crate) enum Reply {
    Described {
        title: String,
        callables: Vec<String>,
    },
    BadCatalogue {
        problem: String,
    },
    /// The worker's own code has raised an exception.
    Failed {
        problem: String,
    },
    Reached {
        callable: String,
    },
    SeenAgain {
        keys: Vec<String>,
        name: String,
    },
    /// It comes before the case is run, which may end the worker.
    Attempting(Attempting),
    Judged {
        symptom: Option<Symptom>,
    },
    Confirmed {
        script: String,
    },
    /// A fresh worker is to go on.
    Paused,
    Exhausted,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Attempting {
    /// What it calls. Callables with one implementation have one family.
    pub name: String,
    pub family: String,
    pub smaller: Vec<Case>,
    pub functions: String,
    /// For a crash or a hang.
    pub script: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Sort {
    Survivors,
    Cycle,
    GainedReferences,
    LostReferences,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Symptom {
    pub sort: Sort,
    /// Two symptoms that share one are taken for one fault. They hold among one fork server's workers.
    pub keys: Vec<String>,
    pub drifting: Option<String>,
    /// What is at fault, where no allocation's stack says so.
    pub place: Option<String>,
}

/// The case that a searching worker has begun.
#[derive(Deserialize)]
pub(super) struct InHand {
    pub case: Case,
    pub family: String,
    /// It may need much time or memory by rights.
    pub is_large: bool,
}

/// `Page::index` has a unit and, in these low bits, a position.
pub(super) const POSITION_BITS: u32 = 20;

/// Starts a worker in a scratch folder of its own.
pub(super) fn ask(
    supervisor: &Supervisor,
    request: Request,
    should_continue: &mut dyn FnMut(&Page) -> bool,
) -> Result<(Vec<Reply>, Ended), Failure> {
    let scratch = tempfile::Builder::new().prefix("leakgate-sweep-").tempdir()?;
    let task = Task::Sweep { scratch: scratch.path().into(), request };
    let (mut ended, mut replies) = (supervisor.launch(task, should_continue)?, Vec::new());
    for message in std::mem::take(&mut ended.messages) {
        match message {
            Message::Swept(Reply::BadCatalogue { problem }) => {
                return Err(Failure::BadInput(problem));
            }
            Message::Swept(Reply::Failed { problem }) => {
                return Err(Failure::Other(format!(
                    "leakgate itself failed, which is a bug in leakgate\n{problem}"
                )));
            }
            Message::Swept(reply) => replies.push(reply),
            other => ended.messages.push(other),
        }
    }
    Ok((replies, ended))
}
