//! Which library, in which Python.

use serde::{Deserialize, Serialize};

use super::Runtime;
use crate::program::{Capability, Conventions, DType, Dialect, Family, Op, Promise};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Package {
    Torch,
    NumPy,
}

impl Package {
    pub fn name(self) -> &'static str {
        match self {
            Self::Torch => "torch",
            Self::NumPy => "numpy",
        }
    }

    /// The Python source of its operations.
    pub fn operations(self) -> &'static str {
        match self {
            Self::Torch => include_str!("../../../python/_subjects/torch.py"),
            Self::NumPy => include_str!("../../../python/_subjects/numpy.py"),
        }
    }

    pub fn dialect(self, gpus: usize) -> Dialect {
        let is_torch = self == Self::Torch;
        let has = |op: &&Op| match op.family() {
            Family::Autograd | Family::Loader => is_torch,
            Family::Streams | Family::Parallel => match op {
                Op::EmptyCache | Op::Synchronize => is_torch,
                Op::Stall | Op::Replicate | Op::AllReduce | Op::Wait | Op::DataParallel => false,
                _ => gpus > 0,
            },
            _ => true,
        };
        Dialect {
            conventions: if is_torch { Conventions::Torch } else { Conventions::Common },
            capabilities: Capability::set(&[
                Capability::SurvivesFindings,
                Capability::FindsHolders,
                Capability::WatchesStorages,
                Capability::ReferenceCycles,
                Capability::SlowSteps,
                Capability::LoaderProcesses,
                Capability::AnonymousCulprits,
            ]),
            ops: Op::ALL.iter().filter(has).copied().collect(),
            dtypes: if is_torch { u8::MAX } else { !(1 << DType::BF16 as u8) },
            promises: 1 << Promise::ViewsShareMemory as u8,
            gpus,
            rank: usize::MAX,
            has_values: true,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Installation {
    pub package: Package,
    pub runtime: Runtime,
}
