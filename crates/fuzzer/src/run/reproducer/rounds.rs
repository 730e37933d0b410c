//! Turns the rounds of a `loop` or a `repeat` back into a loop.
//!
//! The first rounds may differ, as when a leaf has no gradient yet, and are written out. The first
//! that ends as it began is the body.

use super::helpers;
use super::transcript::Transcript;
use crate::program::{Halt, Handle, Position, Variables};

/// So few are written out.
const UNROLLED_MAX: u64 = 4;

/// How a round began.
pub(super) struct Start {
    line: usize,
    form: String,
    names: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) enum Rounds {
    Exactly(u64),
    /// As many as show growth.
    Measured,
}

impl Transcript<'_> {
    /// Says whether the block at `at` needs another round written.
    pub(super) fn next_round(
        &mut self,
        at: Position,
        done: u64,
        rounds: Rounds,
        variables: Variables,
    ) -> Result<bool, Halt> {
        if let Rounds::Exactly(count) = rounds
            && (count <= UNROLLED_MAX || self.unrolls())
        {
            return Ok(done < count);
        }
        let (mut handles, mut outline) = (Vec::new(), String::new());
        for (name, value) in variables.iter() {
            value.for_each_handle(&mut |handle| handles.push(self.pairs[&handle.id]));
            let blank = value.map_handles(&|handle| Handle { id: 0, ..handle });
            outline += &format!("{name}={blank:?}");
        }
        let (tensors, form) = self.adapter.reachable_state(&handles);
        let now = Start {
            line: self.call_recorder.script().lines.len(),
            form: outline + &form,
            names: tensors.iter().map(ToString::to_string).collect(),
        };
        let before = self.starts.remove(&at).filter(|before| done > 0 && before.form == now.form);
        let Some(before) = before else {
            self.starts.insert(at, now);
            return if done < UNROLLED_MAX { Ok(true) } else { Err(Halt::Stopped) };
        };

        let lines = &mut self.call_recorder.script().lines;
        let mut body = lines.split_off(before.line);
        let pairs = before.names.iter().zip(&now.names).filter(|(old, new)| old != new);
        let (old, new): (Vec<_>, Vec<_>) = pairs.map(|(old, new)| (&**old, &**new)).unzip();
        match old.len() {
            0 => {}
            1 => body.push(format!("{} = {};", old[0], new[0])),
            _ => body.push(format!("({}) = ({});", old.join(", "), new.join(", "))),
        }
        for name in old {
            let (fixed, mutable) = (format!("let {name} ="), format!("let mut {name} ="));
            lines.iter_mut().for_each(|line| *line = line.replacen(&fixed, &mutable, 1));
        }
        lines.extend(match rounds {
            Rounds::Exactly(count) => {
                helpers::block(&format!("for _ in {}..{count}", done - 1), body)
            }
            Rounds::Measured => helpers::measured(body),
        });
        tensors.iter().zip(before.names).for_each(|(tensor, name)| tensor.rename(name));
        Ok(false)
    }
}
