//! Real bugs that the engine can be given back. Each is read at the one place where it lived.

/// A bug that can be planted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bug {
    ScatterCycle,
    GatherCycle,
    RecursiveDrop,
    DeepDropMultiEdge,
    PinLoopKeepsBatch,
    RecordStreamNull,
    UnconsumedCapsule,
}

/// What is known about a bug.
pub(crate) struct Record {
    pub bug: Bug,
    pub name: &'static str,
    pub cause: &'static str,
    pub source: &'static str,
}

pub(crate) const RECORDS: &[Record] = &[
    Record {
        bug: Bug::ScatterCycle,
        name: "scatter-cycle",
        cause: "scatter's inner function refers to itself, and so keeps its list of devices",
        source: "https://github.com/pytorch/pytorch/pull/4988",
    },
    Record {
        bug: Bug::GatherCycle,
        name: "gather-cycle",
        cause: "gather's inner function refers to itself, and so is never freed",
        source: "https://github.com/pytorch/pytorch/pull/4988",
    },
    Record {
        bug: Bug::RecursiveDrop,
        name: "recursive-drop",
        cause: "each node owns the next, so dropping a long graph recurses",
        source: "https://github.com/pytorch/pytorch/pull/11611",
    },
    Record {
        bug: Bug::DeepDropMultiEdge,
        name: "deep-drop-multi-edge",
        cause: "the work-list drop leaves a node to recursion when two edges lead to it",
        source: "https://github.com/pytorch/pytorch/issues/11534",
    },
    Record {
        bug: Bug::PinLoopKeepsBatch,
        name: "pin-loop-keeps-batch",
        cause: "the pinning thread still has its last batch in a local while it waits",
        source: "https://github.com/pytorch/pytorch/pull/83595",
    },
    Record {
        bug: Bug::RecordStreamNull,
        name: "record-stream-null",
        cause: "recording a stream looks up an empty tensor's null address, and fails",
        source: "https://github.com/pytorch/pytorch/pull/20658",
    },
    Record {
        bug: Bug::UnconsumedCapsule,
        name: "unconsumed-capsule",
        cause: "a capsule has no destructor, so only a consumer ever calls the deleter",
        source: "https://github.com/pytorch/pytorch/pull/9297",
    },
];

impl Bug {
    pub fn named(name: &str) -> Option<Self> {
        RECORDS.iter().find(|record| record.name == name).map(|record| record.bug)
    }
}
