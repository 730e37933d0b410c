//! Which variable a name stands for.

use rustc_hash::FxHashMap;

use crate::program::error::nearest;
use crate::program::syntax::Slot;
use crate::program::{Op, Position, ProgramError};

#[derive(Default)]
pub(super) struct Names<'a> {
    /// Each variable, with the line that first binds it.
    variables: Vec<(&'a str, u32)>,
    in_scope: FxHashMap<&'a str, Slot>,
    /// The locals of each open block.
    blocks: Vec<Vec<Slot>>,
}

impl<'a> Names<'a> {
    pub fn open_block(&mut self) {
        self.blocks.push(Vec::new());
    }

    /// Gives the block's locals.
    pub fn close_block(&mut self) -> Vec<Slot> {
        let locals = self.blocks.pop().expect("a block is open");
        for &slot in &locals {
            self.in_scope.remove(self.variables[slot].0);
        }
        locals
    }

    pub fn bind(&mut self, name: &'a str, at: Position) -> Slot {
        *self.in_scope.entry(name).or_insert_with(|| {
            self.blocks.last_mut().expect("a block is open").push(self.variables.len());
            self.variables.push((name, at.line));
            self.variables.len() - 1
        })
    }

    pub fn find(&self, name: &str) -> Option<Slot> {
        self.in_scope.get(name).copied()
    }

    /// `constants` are the other words that would make sense here.
    pub fn unknown(&self, name: &str, at: Position, constants: &[&'a str]) -> ProgramError {
        let ended = self.variables.iter().rfind(|(variable, _)| *variable == name);
        let variables = self.blocks.iter().flatten().rev().map(|&slot| self.variables[slot].0);
        let help = if let Some((_, line)) = ended {
            format!(
                "it was bound on line {line}, and died with that block; to keep it, put \
                 `{name} = none` before the block"
            )
        } else if name == "gpu" && constants.contains(&"cuda") {
            "did you mean `cuda`?".to_owned()
        } else if let Some(Ok(gpu)) = name.strip_prefix("cuda").map(str::parse::<usize>) {
            format!("did you mean `cuda:{gpu}`?")
        } else if let Some(op) = Op::named(name) {
            format!("to call the operation, write `{}`", op.usage())
        } else if let Some(near) = nearest(name, constants.iter().copied().chain(variables)) {
            format!("did you mean `{near}`?")
        } else if constants.is_empty() {
            format!("bind it first, as in `{name} = zeros([4])`")
        } else {
            format!("use one of: {}", constants.join(", "))
        };
        at.error(format!("unknown name `{name}`")).help(help)
    }

    pub fn into_variables(self) -> Vec<String> {
        self.variables.into_iter().map(|(name, _)| name.to_owned()).collect()
    }
}
