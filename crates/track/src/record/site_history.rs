//! What each site holds, and how full each segment is, at evenly spaced passes of a loop.

use leakgate_probe::{self as probe, Memory};

use super::{Usage, all_sites, now, with_pools};

/// When there are this many samples every other one goes, and they are taken half as often.
const SAMPLES_MAX: usize = 256;
/// Segments take longer to count, and are only drawn.
const SAMPLES_PER_USAGE: usize = 8;

pub struct SiteHistory {
    pub passes_per_sample: usize,
    pub samples: Vec<Sample>,
}

pub struct Sample {
    pub pass: usize,
    pub time: u64,
    /// The bytes and blocks of each site that there was, by its number.
    pub by_site: Vec<[u64; 2]>,
    pub usage: Option<Vec<Usage>>,
}

impl SiteHistory {
    pub(crate) fn new() -> Self {
        Self { passes_per_sample: 1, samples: Vec::new() }
    }

    /// Call it after each pass, from 1.
    pub fn note(&mut self, pass: usize) {
        if !pass.is_multiple_of(self.passes_per_sample) {
            return;
        }
        let wants_usage = self.passes_per_sample == 1
            || pass.is_multiple_of(SAMPLES_PER_USAGE * self.passes_per_sample);
        let by_site = all_sites().into_iter().map(|site| site.live()).collect();
        self.samples.push(Sample { pass, time: now(), by_site, usage: wants_usage.then(usage) });
        if self.samples.len() == SAMPLES_MAX {
            self.passes_per_sample *= 2;
            self.samples.retain(|sample| sample.pass.is_multiple_of(self.passes_per_sample));
        }
    }
}

fn usage() -> Vec<Usage> {
    let mut all = Vec::new();
    for (memory, is_pinned) in [(Memory::Device, false), (Memory::Pinned, true)] {
        let has_pool = probe::with_pool_statistics(|statistics| statistics.of(memory).has_pool());
        with_pools(|pools| {
            all.extend(pools.segments(is_pinned, has_pool).map(|(whole, blocks)| {
                let used = blocks.iter().map(|block| block.bytes).sum();
                (whole.time, Usage { address: whole.address, bytes: whole.bytes, used, is_pinned })
            }));
        });
    }
    all.sort_by_key(|&(time, _)| time);
    all.into_iter().map(|(_, usage)| usage).collect()
}
