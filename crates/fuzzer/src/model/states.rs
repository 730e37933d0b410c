//! The states of the model that a program reaches, by which a search tells new programs from old.
//!
//! A state is an event together with two of its [traits](super::traits), or with the event that last
//! had the same object. An event is an operation, a drop or a rebinding.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::Model;
use super::traits::{self, Traits};
use crate::program::{Handle, Op, Step, StepLocation, Value};

const DROP: usize = Op::ALL.len();
const REBIND: usize = DROP + 1;

#[derive(Default)]
pub struct States {
    /// Each event with all its traits, and with the one before it.
    situations: FxHashSet<(usize, Traits)>,
    successions: FxHashSet<(usize, usize)>,
    /// By the numbers of the handles.
    latest_events: Vec<usize>,
    /// How many steps the dry run took.
    pub steps: u32,
}

impl States {
    /// Call it before the model takes the step.
    pub(super) fn note_step(&mut self, model: &mut Model, step: &Step, site: StepLocation) {
        self.steps += 1;
        let conditions = traits::of_step(step) | model.traits_of_site(site);
        self.situations.insert((step.op as usize, conditions));
        for argument in &step.arguments {
            argument.for_each_handle(&mut |handle| {
                self.note(step.op as usize, handle, conditions | model.traits_of(handle));
                model.note_naming(handle);
            });
        }
    }

    pub(super) fn note_result(&mut self, op: Op, result: &Value) {
        result.for_each_handle(&mut |handle| {
            self.latest_events.resize(self.latest_events.len().max(handle.id + 1), DROP);
            self.latest_events[handle.id] = op as usize;
        });
    }

    pub(super) fn note_release(&mut self, model: &Model, handle: Handle, is_rebound: bool) {
        self.note(if is_rebound { REBIND } else { DROP }, handle, model.traits_of(handle));
    }

    fn note(&mut self, event: usize, handle: Handle, traits: Traits) {
        self.situations.insert((event, traits));
        self.successions
            .insert((std::mem::replace(&mut self.latest_events[handle.id], event), event));
    }

    /// A hash of each state. Some may come twice.
    pub fn for_each(&self, mut visit: impl FnMut(u64)) {
        let bits = |traits: Traits| {
            let rests =
                std::iter::successors(Some(traits), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0)
        };
        for &(event, traits) in &self.situations {
            for rest in bits(traits) {
                for other in bits(rest) {
                    visit(FxBuildHasher.hash_one((
                        event,
                        rest.trailing_zeros(),
                        other.trailing_zeros(),
                    )));
                }
            }
        }
        self.successions.iter().for_each(|pair| visit(FxBuildHasher.hash_one(pair)));
    }
}
