//! What a subject says of itself.

use crate::program::{
    Capability, Conventions, DType, Dialect, Family, Op, Promise, Value, limits, suggest,
};

/// The operations, dtypes and devices that a library has, and the promises that it makes.
#[derive(Clone, Debug)]
#[must_use]
pub struct Description {
    pub(super) name: String,
    operations: Vec<String>,
    dtypes: Vec<DType>,
    promises: Vec<Promise>,
    gpus: usize,
    rank: usize,
}

impl Description {
    /// A library on the CPU, with `f32` alone and no promise. `name` should hold its version.
    ///
    /// `operations` lists, with spaces between them, those that it has of:
    /// `add sub mul div matmul exp tanh relu sum mean add_ mul_ exp_ relu_ narrow reshape transpose
    /// split cat clone detach to backward`.
    pub fn new(name: &str, operations: &str) -> Self {
        Self {
            name: name.into(),
            operations: operations.split_whitespace().map(String::from).collect(),
            dtypes: vec![DType::F32],
            promises: Vec::new(),
            gpus: 0,
            rank: limits::RANK,
        }
    }

    /// The types of float that it computes with.
    pub fn dtypes(self, dtypes: &[DType]) -> Self {
        Self { dtypes: dtypes.into(), ..self }
    }

    /// Each promise lets more programs run, or holds the library to more.
    pub fn promises(self, promises: &[Promise]) -> Self {
        Self { promises: promises.into(), ..self }
    }

    /// How many CUDA devices it has. Their memory is counted under `leakgate exec`.
    pub fn gpus(self, gpus: usize) -> Self {
        Self { gpus, ..self }
    }

    /// The most dimensions that a tensor may have.
    pub fn max_rank(self, rank: usize) -> Self {
        Self { rank, ..self }
    }

    pub(super) fn dialect(&self) -> Result<Dialect, String> {
        let is_offered = |op: &&Op| {
            matches!(op.family(), Family::Compute | Family::Shape) || **op == Op::Backward
        };
        let offered = || Op::ALL.iter().filter(is_offered);
        let mut ops = vec![Op::Zeros, Op::Ones, Op::Randn, Op::Settle, Op::EmptyCache];
        for name in &self.operations {
            ops.push(*offered().find(|op| op.name() == name).ok_or_else(|| {
                let help = suggest(name, offered().map(|op| op.name()));
                format!("the subject's description has the unknown operation `{name}`; {help}")
            })?);
        }
        if ops.contains(&Op::Backward) {
            ops.extend([Op::Grad, Op::ZeroGrad]);
        }
        if self.rank >= Value::pass_shape(0).items() {
            ops.push(Op::PassShape);
        }
        if self.dtypes.is_empty() || !self.dtypes.iter().all(|dtype| dtype.is_float()) {
            return Err("the subject's description must list one dtype or more, all floats".into());
        }
        Ok(Dialect {
            conventions: Conventions::Common,
            capabilities: Capability::set(&[Capability::SurvivesFindings]),
            ops: ops.into_iter().collect(),
            dtypes: self.dtypes.iter().fold(0, |set, &dtype| set | 1 << dtype as u8),
            promises: self.promises.iter().fold(0, |set, &promise| set | 1 << promise as u8),
            gpus: self.gpus,
            rank: self.rank,
            has_values: true,
        })
    }
}
