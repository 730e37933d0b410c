//! What one site of a process holds, and has held.

use leakgate_core::steady::{History, SiteRun};
use leakgate_journal::{Change, Event, Source};

/// How many of its live blocks are kept, for the search for holders.
const BLOCKS_KEPT: usize = 24;
/// A block of this size is nearly sure to be sampled.
const BUFFER_BYTES_MIN: f64 = (256 << 10) as f64;
const BUFFERS_MAX: f64 = 16.0;

/// Each pair is bytes and a count. For a sampled site they are estimates.
pub(super) struct Site {
    pub source: Source,
    pub held: [f64; 2],
    pub peak: [f64; 2],
    /// What was still held when its context ended.
    pub abandoned: [f64; 2],
    /// Its bytes, or its count if it has none, by each of the process's two clocks.
    pub histories: [History; 2],
    /// The address and the bytes of some live blocks.
    pub blocks: Vec<(u64, u64)>,
    pub first_tick: u32,
    /// The first and the last pass in which it allocated, and the number of such passes.
    pub active: [u64; 3],
    /// How often its peak has risen, and how many kernels had been launched by the first time and the last.
    pub records: u32,
    pub launches_at_records: [u32; 2],
    largest_block: u64,
    /// In samples.
    made: u64,
    freed: u64,
    /// Of the estimate of its bytes, now and at its highest.
    variance: [f64; 2],
}

impl Site {
    pub fn new(source: Source, tick: u32, pass: u64) -> Self {
        Self {
            source,
            held: [0.0; 2],
            peak: [0.0; 2],
            abandoned: [0.0; 2],
            histories: Default::default(),
            blocks: Vec::new(),
            first_tick: tick,
            active: [pass, pass, 1],
            records: 0,
            launches_at_records: [0; 2],
            largest_block: 0,
            made: 0,
            freed: 0,
            variance: [0.0; 2],
        }
    }

    pub fn is_on_heap(&self) -> bool {
        matches!(self.source, Source::Malloc | Source::Python)
    }

    /// Gives the change. With no `clock`, the histories are left as they are.
    pub fn apply(&mut self, event: &Event, clock: Option<[u64; 2]>) -> [f64; 2] {
        let is_new = !matches!(event.change, Change::Freed | Change::Abandoned);
        let (weight, bytes) = (f64::from(event.weight), event.bytes as f64);
        let blocks = if is_new { weight } else { -weight };
        let change = [blocks * bytes, blocks];
        self.variance[0] += blocks * (weight - 1.0) * bytes * bytes;
        self.variance[1] = self.variance[1].max(self.variance[0].abs());
        let mut is_record = false;
        for (unit, by) in change.into_iter().enumerate() {
            self.held[unit] += by;
            is_record |= self.held[unit] > self.peak[unit];
            self.peak[unit] = self.peak[unit].max(self.held[unit]);
            self.abandoned[unit] -= if event.change == Change::Abandoned { by } else { 0.0 };
        }
        if is_record {
            self.launches_at_records[usize::from(self.records > 0)] = event.launches;
            self.records += 1;
        }
        self.largest_block = self.largest_block.max(event.bytes);
        self.keep_block((event.address, event.bytes), is_new);
        if let Some(clock) = clock {
            let has_bytes = self.peak[0] > 0.0 || self.held[0] != 0.0;
            let level = self.held[usize::from(!has_bytes)].round() as i64;
            // The driver's clocks tick at fixed points of the program's loop.
            let is_drivers = matches!(self.source, Source::Driver(_));
            let note = if is_drivers { History::note } else { History::note_each };
            self.histories.iter_mut().zip(clock).for_each(|(it, pass)| note(it, pass, level));
            if is_new && self.active[1] != clock[0] {
                self.active = [self.active[0], clock[0], self.active[2] + 1];
            }
        }
        change
    }

    /// A reservoir sample, so that blocks of all ages are among them.
    fn keep_block(&mut self, block: (u64, u64), is_new: bool) {
        *(if is_new { &mut self.made } else { &mut self.freed }) += 1;
        let live = self.made.saturating_sub(self.freed).max(1) as usize;
        match self.blocks.iter().position(|&kept| kept == block) {
            Some(place) if !is_new => _ = self.blocks.swap_remove(place),
            _ if !is_new => {}
            _ if self.blocks.len() < BLOCKS_KEPT => self.blocks.push(block),
            _ => {
                self.blocks.get_mut(fastrand::usize(..live)).into_iter().for_each(|it| *it = block)
            }
        }
    }

    pub fn run(&self, clock: usize) -> SiteRun<'_> {
        // Samples that are never freed are no noise: each stands for blocks that have stayed.
        let has_turnover = 4 * self.freed > self.made;
        let noise = if has_turnover { self.variance[1].sqrt() } else { 0.0 };
        let largest = self.largest_block as f64;
        let is_of_buffers = largest >= BUFFER_BYTES_MIN && BUFFERS_MAX * largest >= self.peak[0];
        SiteRun { history: &self.histories[clock], noise, is_of_buffers }
    }

    /// The blocks that come with so many of its bytes. A container gains none.
    pub fn blocks_with(&self, bytes: f64) -> f64 {
        if self.peak[1] <= 2.0 { 0.0 } else { bytes * self.peak[1] / self.peak[0].max(1.0) }
    }
}
