//! Real bugs that the engine can be given back. Each is read at the one place where it lived.

/// A bug that can be planted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    ScatterCycle,
    GatherCycle,
    RecursiveDrop,
    PinLoopKeepsBatch,
    RecordStreamNull,
    UnconsumedCapsule,
    SavedOutputCycle,
    InplaceViewCycle,
    LeafGradGraphCycle,
    CheckpointRecomputeCycle,
    DeepDropMultiEdge,
    DropStripsLiveNode,
    CapsuleFreesAfterConsume,
    DoubleConsume,
    ImportFailDoubleFree,
    EmptyImportNoDeleter,
    RecordStreamOffsetView,
    PinnedEventHeadOfLine,
    DeadStreamPool,
    OomSkipsPendingBlocks,
    IteratorNeverClosed,
    PoolDiesBeforeIterator,
    WorkersPerEpochPools,
    ErrorValueHoldsTensors,
    EarlyStopSkipsCleanup,
    PlanCacheByShape,
    WatchdogHoldsWork,
    ReducerHooksOutlive,
    CheckpointKeepsRecomputed,
    SavesUnneededOperand,
    TempGradsKept,
}

/// What is known about a bug.
pub struct Record {
    pub bug: Bug,
    pub name: &'static str,
    pub cause: &'static str,
    pub source: &'static str,
}

pub const RECORDS: &[Record] = &[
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
    Record {
        bug: Bug::SavedOutputCycle,
        name: "saved-output-cycle",
        cause: "a node saves its own output whole, and that output's history owns the node",
        source: "https://github.com/pytorch/pytorch/issues/239",
    },
    Record {
        bug: Bug::InplaceViewCycle,
        name: "inplace-view-cycle",
        cause: "a node saves the view that it changed, whose base's new history owns the node",
        source: "https://github.com/pytorch/pytorch/issues/3679",
    },
    Record {
        bug: Bug::LeafGradGraphCycle,
        name: "leaf-grad-graph-cycle",
        cause: "edges own their leaves, so a gradient with a graph owns the leaf that owns it",
        source: "https://github.com/pytorch/pytorch/issues/7343",
    },
    Record {
        bug: Bug::CheckpointRecomputeCycle,
        name: "checkpoint-recompute-cycle",
        cause: "a checkpoint stores recomputed values with their nodes, which own the checkpoint",
        source: "https://github.com/pytorch/pytorch/issues/82776",
    },
    Record {
        bug: Bug::DeepDropMultiEdge,
        name: "deep-drop-multi-edge",
        cause: "the work-list drop leaves a node to recursion when two edges lead to it",
        source: "https://github.com/pytorch/pytorch/issues/11534",
    },
    Record {
        bug: Bug::DropStripsLiveNode,
        name: "drop-strips-live-node",
        cause: "the work-list drop takes apart a node that has another owner",
        source: "https://github.com/pytorch/pytorch/issues/16888",
    },
    Record {
        bug: Bug::CapsuleFreesAfterConsume,
        name: "capsule-frees-after-consume",
        cause: "a capsule's destructor calls the deleter though a consumer has taken over",
        source: "https://github.com/cupy/cupy/issues/1445",
    },
    Record {
        bug: Bug::DoubleConsume,
        name: "double-consume",
        cause: "the importer does not ask whether a capsule has been used",
        source: "https://github.com/cupy/cupy/issues/4517",
    },
    Record {
        bug: Bug::ImportFailDoubleFree,
        name: "import-fail-double-free",
        cause: "an import owns the tensor before a step that can fail, and marks the capsule after",
        source: "https://github.com/pytorch/pytorch/issues/56789",
    },
    Record {
        bug: Bug::EmptyImportNoDeleter,
        name: "empty-import-no-deleter",
        cause: "an import's deleter hangs off its data pointer, so a null one has none",
        source: "https://github.com/pytorch/pytorch/issues/117418",
    },
    Record {
        bug: Bug::RecordStreamOffsetView,
        name: "record-stream-offset-view",
        cause: "recording a stream looks up a view's shifted address, and ignores the miss",
        source: "https://github.com/pytorch/pytorch/issues/27371",
    },
    Record {
        bug: Bug::PinnedEventHeadOfLine,
        name: "pinned-event-head-of-line",
        cause: "pinned blocks wait in one queue, so a slow stream holds back those of all others",
        source: "https://github.com/pytorch/pytorch/issues/183501",
    },
    Record {
        bug: Bug::DeadStreamPool,
        name: "dead-stream-pool",
        cause: "the blocks cached for a stream stay when the stream is destroyed",
        source: "https://github.com/cupy/cupy/issues/8068",
    },
    Record {
        bug: Bug::OomSkipsPendingBlocks,
        name: "oom-skips-pending-blocks",
        cause: "the retry after running out of memory does not wait for blocks that await events",
        source: "https://github.com/pytorch/pytorch/issues/19222",
    },
    Record {
        bug: Bug::IteratorNeverClosed,
        name: "iterator-never-closed",
        cause: "an iterator that is dropped before its end never tells its threads to stop",
        source: "https://github.com/pytorch/xla/issues/8039",
    },
    Record {
        bug: Bug::PoolDiesBeforeIterator,
        name: "pool-dies-before-iterator",
        cause: "dropping a loader stops the workers that its iterators still need",
        source: "https://github.com/apache/mxnet/issues/15195",
    },
    Record {
        bug: Bug::WorkersPerEpochPools,
        name: "workers-per-epoch-pools",
        cause: "the engine owns each worker's stream and pool, so they outlive the thread",
        source: "https://github.com/tracel-ai/burn/issues/5073",
    },
    Record {
        bug: Bug::ErrorValueHoldsTensors,
        name: "error-value-holds-tensors",
        cause: "an out-of-memory error owns the operands of the call that failed",
        source: "https://github.com/pytorch/pytorch/issues/18853",
    },
    Record {
        bug: Bug::EarlyStopSkipsCleanup,
        name: "early-stop-skips-cleanup",
        cause: "a recomputation that stops early leaves a custom function's to-save list uncleared",
        source: "https://github.com/pytorch/pytorch/issues/161186",
    },
    Record {
        bug: Bug::PlanCacheByShape,
        name: "plan-cache-by-shape",
        cause: "launch plans are cached by shape, with no bound",
        source: "https://github.com/pytorch/pytorch/issues/181485",
    },
    Record {
        bug: Bug::WatchdogHoldsWork,
        name: "watchdog-holds-work",
        cause: "the watchdog keeps finished collectives and their tensors until the next one",
        source: "https://github.com/pytorch/pytorch/issues/193239",
    },
    Record {
        bug: Bug::ReducerHooksOutlive,
        name: "reducer-hooks-outlive",
        cause: "a data-parallel wrapper leaves its hooks, and so its bucket, on the parameters",
        source: "https://github.com/pytorch/pytorch/issues/21591",
    },
    Record {
        bug: Bug::CheckpointKeepsRecomputed,
        name: "checkpoint-keeps-recomputed",
        cause: "recomputed values stay until backward ends, though each is used once",
        source: "https://github.com/pytorch/pytorch/issues/78752",
    },
    Record {
        bug: Bug::SavesUnneededOperand,
        name: "saves-unneeded-operand",
        cause: "a product or quotient saves an operand that no gradient needs",
        source: "https://github.com/pytorch/pytorch/issues/16583",
    },
    Record {
        bug: Bug::TempGradsKept,
        name: "temp-grads-kept",
        cause: "the gradients of intermediates stay until backward ends",
        source: "https://github.com/chelsea0x3b/dfdx/issues/523",
    },
];

impl Bug {
    pub fn named(name: &str) -> Option<Self> {
        RECORDS.iter().find(|record| record.name == name).map(|record| record.bug)
    }
}
