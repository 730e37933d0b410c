//! The part of the language that a subject has, and what it promises beyond what any library must do.

use super::{Action, DType, Device, Op, OpSet, Opener, Program, Value};

/// Something that a library guarantees, and that others need not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Promise {
    /// A change in place shows through `narrow`, `transpose` and `detach`, and through nothing else.
    /// Without it tensors are values, and only those with no views are changed in place.
    ViewsShareMemory,
    /// A graph can be differentiated again. Without it, each node is used by one backward pass.
    RetainsGraph,
    /// A graph keeps only the tensors that its gradients need, and only while it can be
    /// differentiated. Without it, a graph may keep every input and result.
    SavesOnlyWhatIsNeeded,
    /// Shapes that do not fit give an error. Without it, a panic counts as a refusal too.
    NeverPanics,
}

/// Something that the model, the generator, an oracle or the search may rely on, or must allow for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    /// Each tensor has the very block that the model gives it, for just as long. So bytes in use and
    /// peaks have bounds.
    ExactLifetimes,
    /// A quotient and its gradient are rounded as the model rounds them.
    ExactDivision,
    /// It has `fail_allocation` and `memory_limit`.
    FaultInjection,
    /// It takes any device, and refuses a GPU that it lacks by itself.
    AnyDevice,
    /// It starts no pool of threads and opens no device lazily, so one run shows residue.
    NoLazyStartUp,
    /// Its handles have no unused bytes and it names its parts, so the whole path to memory is stable.
    ExactRoots,
    /// It drops and differentiates a chain in a loop, with small stack frames.
    IterativeGraphWalks,
    /// The step that shows an error or a wrong value is the one at fault.
    LocalErrors,
    /// It can be dropped after a finding, and its process can go on to other programs.
    SurvivesFindings,
    /// It searches for holders itself, as the recorder does not see its heap.
    FindsHolders,
    /// It follows host storages by weak references, and not as blocks of the Rust heap.
    WatchesStorages,
    /// A reference cycle can keep whatever its members own.
    ReferenceCycles,
    /// Its steps are so slow that programs must be fewer, shorter and more pointed.
    SlowSteps,
    /// Its loaders start processes.
    LoaderProcesses,
    /// What recursed, crashed or holds memory inside it often has no name.
    AnonymousCulprits,
}

impl Capability {
    /// For `Dialect::capabilities`.
    pub const fn set(members: &[Self]) -> u32 {
        match members {
            [] => 0,
            [first, rest @ ..] => 1 << *first as u32 | Self::set(rest),
        }
    }
}

/// What a step means where libraries differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conventions {
    /// The language's own. They settle every step, and what each keeps.
    Exact,
    /// The same views, changes in place and gradients. Graphs keep more, and fewer steps are refused.
    Torch,
    /// Only what any library must do.
    Common,
}

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub conventions: Conventions,
    pub ops: OpSet,
    /// These three are sets, with a bit for each variant.
    pub capabilities: u32,
    pub dtypes: u8,
    pub promises: u8,
    pub gpus: usize,
    pub rank: usize,
    /// A simulated GPU skips other people's kernels, so their results mean nothing.
    pub has_values: bool,
}

impl Default for Dialect {
    fn default() -> Self {
        Self::WHOLE
    }
}

impl Dialect {
    /// The whole language, as the embedded engine declares it.
    pub const WHOLE: Self = Self {
        conventions: Conventions::Exact,
        capabilities: Capability::set(&[
            Capability::ExactLifetimes,
            Capability::ExactDivision,
            Capability::FaultInjection,
            Capability::AnyDevice,
            Capability::NoLazyStartUp,
            Capability::ExactRoots,
            Capability::IterativeGraphWalks,
            Capability::LocalErrors,
        ]),
        ops: OpSet::ALL,
        dtypes: u8::MAX,
        promises: u8::MAX,
        gpus: usize::MAX,
        rank: usize::MAX,
        has_values: true,
    };

    pub fn can(self, capability: Capability) -> bool {
        self.capabilities & 1 << capability as u32 != 0
    }

    /// Whether views, changes in place and gradients mean what they do in PyTorch.
    pub fn follows_torch(self) -> bool {
        self.conventions != Conventions::Common
    }

    pub fn has(self, op: Op) -> bool {
        self.ops.contains(op)
    }

    /// Whether it is of any use to give that argument.
    pub fn has_parameter(self, name: &str) -> bool {
        match name {
            "create_graph" | "retain_graph" | "non_blocking" => self.follows_torch(),
            "pin_memory" => self.gpus > 0,
            "requires_grad" => self.has(Op::Backward),
            _ => true,
        }
    }

    pub fn has_dtype(self, dtype: DType) -> bool {
        self.dtypes & 1 << dtype as u8 != 0
    }

    pub fn promises(self, promise: Promise) -> bool {
        self.promises & 1 << promise as u8 != 0
    }

    /// `device` if the subject has it, and else one that it has.
    pub fn nearest_device(self, device: Device) -> Device {
        match device {
            _ if self.can(Capability::AnyDevice) => device,
            Device::Pinned if self.follows_torch() && self.gpus > 0 => device,
            Device::Cuda(gpu) if self.gpus > 0 => Device::Cuda(gpu % self.gpus),
            _ => Device::Cpu,
        }
    }

    pub fn nearest_dtype(self, dtype: DType) -> DType {
        let mut all = [dtype].into_iter().chain(DType::NAMES.map(|(dtype, _)| dtype));
        all.find(|&dtype| self.has_dtype(dtype)).expect("a subject has some dtype")
    }

    /// What the subject lacks for an argument, in words.
    pub fn lacks_value(self, value: &Value) -> Option<String> {
        match *value {
            Value::Device(device) if self.nearest_device(device) != device => {
                Some(device.to_string())
            }
            Value::DType(dtype) if !self.has_dtype(dtype) => Some(dtype.to_string()),
            Value::List(ref sizes) if sizes.len() > self.rank && sizes[0].number().is_some() => {
                Some(format!("tensors of {} dimensions", sizes.len()))
            }
            Value::List(ref items) => items.iter().find_map(|item| self.lacks_value(item)),
            _ => None,
        }
    }

    /// The first operation or block of `program` that the subject lacks.
    pub fn lacks_part_of(self, program: &Program) -> Option<&'static str> {
        let missing = program.ops.without(self.ops);
        let mut missing =
            if missing.is_empty() { None } else { missing.iter().next().map(Op::name) };
        program.body.for_each_statement(&mut |statement| {
            missing = missing.or(match statement.action {
                Action::Block(Opener::SaveOnCpu, _) if !self.follows_torch() => Some("save_on_cpu"),
                _ if self.can(Capability::FaultInjection) => None,
                Action::Block(Opener::FailAllocation(_), _) => Some("fail_allocation"),
                Action::Block(Opener::MemoryLimit(_), _) => Some("memory_limit"),
                _ => None,
            });
        });
        missing
    }
}
