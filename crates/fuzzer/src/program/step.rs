//! A step, and the machines that take steps.

use super::{Handle, Op, Position, ProgramError, Value};

/// One call of an operation, with all that it depends on.
#[derive(Clone, Debug)]
pub struct Step {
    pub op: Op,
    /// One for each parameter, and of its type.
    pub arguments: Vec<Value>,
    pub context: Context,
}

/// What the blocks around a step mean for the subject. A new thread starts with none of it.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub no_grad: bool,
    pub save_on_cpu: bool,
    /// The streams that have been entered, the innermost last.
    pub streams: Vec<Handle>,
}

/// What a step is first tried under. If it then runs out of memory it is taken again, so faults
/// never change what a program means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    /// How many allocations succeed before one fails.
    pub successes: Option<u64>,
    /// How many more bytes each GPU may reserve.
    pub spare_bytes: Option<u64>,
}

/// Where a step stands in its program.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepLocation {
    pub at: Position,
    pub in_try: bool,
    pub in_repeat: bool,
    pub in_thread: bool,
    pub faults: Faults,
    /// The pass of the loop that it is in, from 0.
    pub pass: usize,
}

/// Why a block was left early.
#[derive(Debug)]
pub enum Halt {
    ProgramError(ProgramError),
    /// A step under `try` was rightly refused.
    Refused,
    /// The machine has a reason of its own.
    Stopped,
}

impl From<ProgramError> for Halt {
    fn from(program_error: ProgramError) -> Self {
        Self::ProgramError(program_error)
    }
}

/// What a program is run on.
pub trait Machine: Send {
    /// Each handle in the result is new.
    fn call(&mut self, step: &Step, site: StepLocation) -> Result<Value, Halt>;

    /// `successor` has taken its place in its last variable, and is of the same class.
    fn release(
        &mut self,
        handle: Handle,
        successor: Option<Handle>,
        site: StepLocation,
    ) -> Result<(), Halt>;

    /// Called after each statement and at each end of a block, when what dies there is released.
    fn end_statement(&mut self, site: StepLocation, variables: Variables) -> Result<(), Halt>;

    /// Called before the first pass of a loop and after each. Says whether to make another.
    fn wants_pass(
        &mut self,
        done: usize,
        site: StepLocation,
        variables: Variables,
    ) -> Result<bool, Halt>;

    /// The same for a `repeat` of `count` rounds.
    fn wants_round(
        &mut self,
        done: u64,
        count: u64,
        _: StepLocation,
        _: Variables,
    ) -> Result<bool, Halt> {
        Ok(done < count)
    }

    /// Whether a `thread` block gets a thread.
    fn has_threads(&self) -> bool {
        false
    }
}

/// The variables that have a value.
#[derive(Clone, Copy)]
pub struct Variables<'a> {
    pub(super) names: &'a [String],
    pub(super) values: &'a [Option<Value>],
}

impl<'a> Variables<'a> {
    pub fn iter(self) -> impl Iterator<Item = (&'a str, &'a Value)> {
        let pairs = self.names.iter().zip(self.values);
        pairs.filter_map(|(name, value)| Some((name.as_str(), value.as_ref()?)))
    }
}
