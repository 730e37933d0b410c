//! Turns a symptom and a culprit into a fingerprint. Nothing else makes one.
//!
//! Users store fingerprints, so no string in this file may change, and none is shown to anybody.
//! `tests/fingerprints/released.txt` has those that must keep matching.

use std::collections::BTreeSet;

use leakgate_probe::{Discrepancy, Fault};

use super::{
    Allocation, AllocationKind, Cause, Explanation, Frame, Holder, Resource, RootKind, Symptom,
};

/// What has been found out about a finding, beyond its symptom.
pub enum Culprit<'a> {
    /// Only the test that it showed in, if any.
    Test(Option<&'a str>),
    /// In a user's own loop: every function that keeps memory, so that a known leak cannot hide a new
    /// one from somewhere else.
    Origins(&'a Explanation),
    /// In a library under many programs: how the memory is held, whatever made it.
    Holder(&'a Holder),
    /// The same for memory that no step gave to the program. Paths from variables look alike.
    InternalHolder(&'a Holder),
    /// In a library whose tensors keep their graphs, so that the path from one depends on the program.
    Root(&'a Holder),
    /// A leaked thread is its own root, so it is told by who started it.
    ThreadStarters(&'a Explanation),
    /// The key of a path that the Python package has found, in a library under many programs.
    PythonHolder(RootKind, &'a str),
    /// In a Python loop. The test counts only where the other two are empty.
    PythonLoop {
        holder_keys: &'a [String],
        functions: &'a [String],
        test: Option<&'a str>,
    },
    /// Under `watch`, where rates are estimates and a holder may be missed: the place that made the most.
    Place(&'a Allocation),
    /// The operations that a wrong gradient needs.
    Operations(&'a [&'a str]),
    /// What the shrunk program is made of, where no holder or function has a name.
    ProgramFeatures(&'a [&'a str]),
    /// In a sweep: the functions of a site, a global that holds the memory, or else what was called.
    Sweep(&'a [String]),
    PanicFile(Option<&'a str>),
    /// The stack grows only on a chain whose links use the one before more than once.
    BranchingChain,
}

pub(super) fn of(symptom: &Symptom, culprit: Option<Culprit>) -> String {
    let Symptom { kind, resource, cause } = symptom;
    let plain = format!("{}/{}/{}", kind.name(), resource.name(), cause_key(cause));
    let key = match culprit {
        None => plain,
        Some(Culprit::Test(name) | Culprit::PanicFile(name)) => {
            format!("{plain}/{}", name.unwrap_or(""))
        }
        Some(Culprit::Origins(explanation)) => format!("{plain}/{}", by_origins(explanation)),
        Some(Culprit::Holder(holder)) => by_holder(holder),
        Some(Culprit::InternalHolder(holder)) => by_holder(holder) + "/internal",
        Some(Culprit::Root(holder)) => match holder.root.kind {
            RootKind::Variable => "Variable".into(),
            // A gradient, or what was made from one.
            RootKind::Subject => "Gradient".into(),
            _ => by_holder(holder),
        },
        Some(Culprit::ThreadStarters(explanation)) => {
            let made = explanation.origins.iter().map(|origin| &origin.allocation);
            joined(made.filter(|it| it.kind == AllocationKind::Thread).map(maker_of))
        }
        Some(Culprit::PythonHolder(root, key)) => format!("{}/{key}", root_key(root)),
        Some(Culprit::PythonLoop { holder_keys, functions, test }) => {
            // One leak moves several counters, and which of them it moves is up to chance.
            let is_own_memory = resource.is_memory() && *resource != Resource::ChildMemory;
            let what = if is_own_memory { kind.name() } else { &plain };
            let test = test.filter(|_| holder_keys.is_empty() && functions.is_empty());
            let (holders, functions) = (holder_keys.join(","), functions.join(","));
            format!("{what}/{holders}/{functions}/{}", test.unwrap_or(""))
        }
        Some(Culprit::Place(allocation)) => format!("{plain}/watch/{}", by_place(allocation)),
        Some(Culprit::Operations(names)) => format!("{plain}/{}", names.join(",")),
        // One leak shows as several kinds.
        Some(Culprit::ProgramFeatures(names)) => {
            format!(
                "{}/{}",
                if kind.is_about_memory() { "memory" } else { &plain },
                names.join(",")
            )
        }
        Some(Culprit::Sweep(names)) => format!("{}/sweep/{}", kind.name(), names.join(",")),
        Some(Culprit::BranchingChain) => plain + "/branching",
    };
    // FNV-1a, since the standard hasher may change between compilers.
    let hash = key.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    });
    format!("{hash:016x}")
}

fn cause_key(cause: &Cause) -> String {
    match cause {
        Cause::Unknown => "",
        Cause::Step(key)
        | Cause::Variable(key)
        | Cause::LibraryMessage(key)
        | Cause::PythonKey(key) => key,
        Cause::LostPrecision(step) => return format!("{step}/precision"),
        Cause::Resident(cause) => cause.name(),
        Cause::OverMaxRetained => "max_retained",
        Cause::OverMaxPeak => "max_peak",
        Cause::ReferenceCycle => "cycle",
        Cause::Pool(discrepancy) => match discrepancy {
            Discrepancy::ReleasedInUse => "a pool gave the driver back memory that is still in use",
            Discrepancy::NeverReserved => "a pool gave out memory that the driver never gave it",
            Discrepancy::AlreadyInUse => "a pool gave out memory that was already in use",
            Discrepancy::NeverAllocated => "a pool took back a block that it had not given out",
        },
        Cause::Statistic(name) => return format!("statistic/{name}"),
        Cause::UnreclaimedCache => "reclaim",
        Cause::RaceInProgram => "program",
        Cause::RaceInSubject => "subject",
        Cause::DriverFault(fault) => fault_keys(*fault).1,
        Cause::DriverCall { fault, functions } => {
            return format!(
                "{}/{}",
                fault.map_or("", |fault| fault_keys(fault).0),
                functions.join("/")
            );
        }
        Cause::DeleterNeverRan => "has not run, and its last owner is gone",
        Cause::DeleterRanTwice => "the deleter of a foreign tensor ran twice",
        Cause::DeleterRanEarly { step: None } => "ran before its last use",
        Cause::DeleterRanEarly { step: Some(step) } => {
            return format!("ran in `{step}`, before its last use");
        }
        Cause::Panic => "panic",
        Cause::Hang => "hang",
        Cause::ExitCode(code) => return format!("exit status {code}"),
        Cause::Signal { number, name: None } => return format!("signal {number}"),
        Cause::Signal { number, name: Some(name) } => return format!("signal {number} ({name})"),
    }
    .into()
}

/// Under `exec`, and in a `.leak` program.
fn fault_keys(fault: Fault) -> (&'static str, &'static str) {
    match fault {
        Fault::OutOfBounds => ("OutOfBounds", "an access lies outside every allocation"),
        Fault::UseAfterFree => ("UseAfterFree", "an access touches memory that was freed"),
        Fault::DoubleFree => ("DoubleFree", "memory was freed twice"),
        Fault::StrayFree => ("StrayFree", "an address that was never allocated was freed"),
        Fault::Race => ("Race", "two streams use the same memory, and nothing orders them"),
        Fault::HostRace => ("HostRace", "HostRace"),
    }
}

fn root_key(kind: RootKind) -> &'static str {
    match kind {
        RootKind::Static => "Static",
        RootKind::ThreadLocal => "ThreadLocal",
        RootKind::Variable => "Variable",
        RootKind::Global => "Global",
        RootKind::Subject => "Subject",
        RootKind::Stack => "Stack",
        RootKind::Cycle => "Cycle",
        RootKind::Lost => "Lost",
    }
}

/// Its file and its function, as alike as can be whether or not it was inlined.
fn name_of(frame: &Frame) -> String {
    let file = frame.file.as_deref().and_then(|file| file.rsplit('/').next()).unwrap_or("");
    format!("{file}:{}", if frame.is_closure() { "" } else { frame.short_function() })
}

fn maker_of(allocation: &Allocation) -> String {
    format!(
        "{} {}",
        allocation.kind.name(),
        allocation.allocating_frame().map_or(String::new(), name_of)
    )
}

fn joined(parts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(BTreeSet::from_iter(parts)).join(",")
}

/// Only the file, for a function with no name.
fn by_place(allocation: &Allocation) -> String {
    let is_named = |frame: &&Frame| !frame.is_closure() && !frame.short_function().is_empty();
    let frame = allocation.own_frames().find(is_named).or(allocation.place());
    let binary = frame.filter(|it| it.file.is_none()).and_then(|it| it.binary.rsplit('/').next());
    format!("{}{}", binary.unwrap_or(""), frame.map_or(String::new(), name_of))
}

fn by_origins(explanation: &Explanation) -> String {
    joined(explanation.origins.iter().map(|origin| {
        let named = origin.allocation.user_frames().filter(|frame| !frame.is_closure());
        let callers: Vec<_> = named.take(2).map(name_of).collect();
        format!("{} from {}", maker_of(&origin.allocation), callers.join(" from "))
    }))
}

fn by_holder(Holder { root, hops, .. }: &Holder) -> String {
    use RootKind::*;
    let makers =
        |count: usize| joined(hops.iter().take(count).map(|hop| maker_of(&hop.allocation)));
    let is_segment = |made: &Allocation| matches!(made.kind, AllocationKind::Segment { .. });
    let name = root.name.as_deref().unwrap_or("");
    let how = match root.kind {
        Static | ThreadLocal | Global => name.into(),
        Lost | Stack => makers(1),
        // The last hop may be a segment, whose maker depends on the driver.
        Variable => makers(hops.iter().take_while(|hop| !is_segment(&hop.allocation)).count()),
        // One cache may be filled by the caller's work, or by the library's own threads.
        Subject => format!(
            "{name}/{}/{}",
            makers(2),
            hops.iter().any(|hop| hop.allocation.is_in_background)
        ),
        Cycle => {
            let members = || hops.iter().filter(|hop| hop.is_in_cycle).map(|hop| &hop.allocation);
            // A cycle that one helper makes is told by who called that.
            let functions = |depth| {
                let named = |member: &Allocation| {
                    member.own_frames().filter(|frame| !frame.is_closure()).nth(depth).map(name_of)
                };
                BTreeSet::from_iter(members().filter_map(named))
            };
            let callers = if functions(0).len() == 1 { functions(1) } else { BTreeSet::new() };
            format!("{}/{}", makers(members().count()), joined(callers))
        }
    };
    format!("{}/{how}", root_key(root.kind))
}
