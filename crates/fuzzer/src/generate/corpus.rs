//! Keeps the programs that reach each state of the model, and mutates those whose states are rare.
//!
//! It never sees the subject, so a seed gives the same programs whatever is found in them.

use fastrand::Rng;
use rustc_hash::FxHashSet;

use super::choices::CHUNK_BYTES;
use super::{Theme, generate_noting};
use crate::model::States;
use crate::program::{Dialect, Program};

const CHUNKS_MAX: usize = 16;
const SLOTS: usize = 1 << 18;
const ENTRIES_MAX: usize = 1 << 11;
/// A program is kept if no more than this many have reached one of its states.
const RARE_HITS_MAX: u8 = 4;
/// A parent is the best of so many entries.
const CANDIDATES: usize = 8;

/// A program, as a seed for each chunk of the generator's input.
#[derive(Clone, Copy)]
#[repr(C)]
struct Input {
    seeds: [u32; CHUNKS_MAX],
    length: u32,
}

impl Input {
    fn random(random: &mut Rng) -> Self {
        Self { seeds: [(); CHUNKS_MAX].map(|()| random.u32(..)), length: random.u32(3..=10) }
    }

    /// It mostly adds statements at the end, where they meet what the program has built.
    fn mutated(self, random: &mut Rng) -> Self {
        let mut seeds = self.seeds[..self.length as usize].to_vec();
        for _ in 0..random.usize(1..=4) {
            let (place, seed) = (random.usize(1..=seeds.len()), random.u32(..));
            match random.u8(..8) {
                0 | 1 if place < seeds.len() && seeds.len() > 2 => _ = seeds.remove(place),
                2 if place < seeds.len() => seeds[place] = seed,
                3 | 4 => seeds.insert(place, seed),
                _ => seeds.push(seed),
            }
        }
        let length = seeds.len().min(CHUNKS_MAX) as u32;
        seeds.resize(CHUNKS_MAX, 0);
        Self { seeds: std::array::from_fn(|chunk| seeds[chunk]), length }
    }

    fn program(&self, theme: Theme, dialect: Dialect) -> (Program, States) {
        let mut bytes = vec![0; CHUNK_BYTES * self.length as usize];
        for (chunk, &seed) in bytes.chunks_mut(CHUNK_BYTES).zip(&self.seeds) {
            Rng::with_seed(seed.into()).fill(chunk);
        }
        generate_noting(theme, dialect, &bytes)
    }
}

/// A program that was among the first to reach some state.
#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    input: Input,
    /// The slot of its rarest state.
    state: u32,
    cost: u32,
    /// How many programs were made from it.
    children: u32,
}

/// What is known of one theme, so that the costly ones get no more than their share.
#[repr(C)]
struct Queue {
    /// How many programs have reached each state, by its hash.
    hits: [u8; SLOTS],
    entries: [Entry; ENTRIES_MAX],
    length: u32,
}

impl Queue {
    /// Low for a cheap program in a rare state that has had few turns.
    fn rank(&self, place: usize) -> u64 {
        let Entry { state, cost, children, .. } = self.entries[place];
        let hits = u64::from(self.hits[state as usize % SLOTS]);
        (4 * hits + u64::from(children)) * u64::from(cost)
    }

    fn some_places(&self, random: &mut Rng) -> [usize; CANDIDATES] {
        [(); CANDIDATES].map(|()| random.usize(..(self.length as usize).clamp(1, ENTRIES_MAX)))
    }

    fn parent(&mut self, random: &mut Rng) -> Option<Input> {
        let place = self.some_places(random).into_iter().min_by_key(|&place| self.rank(place))?;
        self.entries[place].children += 1;
        (self.length > 0).then_some(self.entries[place].input)
    }

    fn note(&mut self, input: Input, states: &States, random: &mut Rng) {
        let mut slots = FxHashSet::default();
        states.for_each(|state| _ = slots.insert(state as usize % SLOTS));
        slots.iter().for_each(|&slot| self.hits[slot] = self.hits[slot].saturating_add(1));
        let rarest = slots.into_iter().min_by_key(|&slot| (self.hits[slot], slot));
        let Some(state) = rarest.filter(|&slot| self.hits[slot] <= RARE_HITS_MAX) else { return };
        let place = match self.length as usize {
            ENTRIES_MAX.. => self.some_places(random).into_iter().max_by_key(|&it| self.rank(it)),
            length => Some(length).inspect(|_| self.length += 1),
        };
        let cost = 32 + 4 * input.length + states.steps;
        self.entries[place.unwrap_or(0)] = Entry { input, state: state as u32, cost, children: 0 };
    }
}

/// All zeros is an empty one, so it can live in a file that outlasts a worker.
#[repr(C)]
pub struct Corpus {
    latest: Input,
    latest_theme: u32,
    queues: [Queue; Theme::ALL.len()],
}

impl Corpus {
    pub fn empty() -> Box<Self> {
        // SAFETY: it has only numbers.
        unsafe { Box::new_zeroed().assume_init() }
    }

    pub fn next_program(&mut self, theme: Theme, dialect: Dialect, random: &mut Rng) -> Program {
        let queue = &mut self.queues[theme as usize];
        let parent = if random.bool() { queue.parent(random) } else { None };
        let input = match parent {
            Some(parent) => parent.mutated(random),
            None => Input::random(random),
        };
        (self.latest, self.latest_theme) = (input, theme as u32);
        let (program, states) = input.program(theme, dialect);
        queue.note(input, &states, random);
        program
    }

    /// What [`Self::next_program`] gave last.
    pub fn latest_program(&self, dialect: Dialect) -> Program {
        self.latest.program(Theme::ALL[self.latest_theme as usize], dialect).0
    }
}
