//! The readings of a loop, in few enough points to draw.

use leakgate_core::finding::Resource;
use leakgate_track::record::Usage;
use leakgate_track::{Sampler, Series, Unit};

use super::words::{counted, grouped};

const POINTS_MAX: usize = 128;
const SEGMENT_PASSES_MAX: usize = 32;
const SEGMENTS_MAX: usize = 48;

#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Chart {
    pub resource: Resource,
    pub is_bytes: bool,
    pub passes_per_point: usize,
    pub lows: Vec<i64>,
    pub highs: Vec<i64>,
}

/// The driver's segments after one pass.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Segments {
    pub pass: usize,
    pub first: Vec<Usage>,
    /// How many more there are, their bytes, and how many of those are in use.
    pub others: [u64; 3],
}

/// One for each counter that was ever in use.
pub(super) fn charts(sampler: &Sampler) -> Vec<Chart> {
    let chart = |Series { counter, readings, .. }: &Series| {
        let passes_per_point = readings.len().div_ceil(POINTS_MAX).max(1);
        let points = || readings.chunks(passes_per_point).map(|stretch| stretch.iter().copied());
        readings.iter().any(|&reading| reading != 0).then(|| Chart {
            resource: counter.resource.clone(),
            is_bytes: counter.unit == Unit::Bytes,
            passes_per_point,
            lows: points().filter_map(Iterator::min).collect(),
            highs: points().filter_map(Iterator::max).collect(),
        })
    };
    sampler.series.iter().filter_map(chart).collect()
}

pub(super) fn segments(sampler: &Sampler) -> Vec<Segments> {
    let samples = sampler.site_history.iter().flat_map(|site_history| &site_history.usages);
    let counted: Vec<_> = samples.map(|(pass, usage)| (*pass, usage)).collect();
    let last = counted
        .last()
        .filter(|_| counted.iter().any(|(_, all)| !all.is_empty()))
        .map_or(0, |&(pass, _)| pass);
    let wanted = (1..=SEGMENT_PASSES_MAX)
        .map(|part| last * part / SEGMENT_PASSES_MAX)
        .filter(|&pass| pass > 0);
    let mut chosen: Vec<_> =
        wanted.filter_map(|wanted| counted.iter().find(|&&(pass, _)| pass >= wanted)).collect();
    chosen.dedup_by_key(|(pass, _)| pass);
    let summed = |&(pass, all): &(usize, &Vec<Usage>)| {
        let (first, others) = all.split_at(all.len().min(SEGMENTS_MAX));
        let sum = |of: fn(&Usage) -> u64| others.iter().map(of).sum();
        Segments {
            pass,
            first: first.to_vec(),
            others: [sum(|_| 1), sum(|usage| usage.bytes), sum(|usage| usage.used)],
        }
    };
    chosen.into_iter().map(summed).collect()
}

impl Chart {
    /// `▁▂▄▆█ 100 to 900 bytes over 64 passes`
    pub(super) fn sparkline(&self, passes: usize) -> Option<String> {
        const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        const WIDTH: usize = 32;
        let (&lowest, &highest) = self.lows.iter().min().zip(self.lows.iter().max())?;
        let bar = |stretch: &[i64]| {
            let above = stretch.iter().min().map_or(0.0, |&floor| floor as f64 - lowest as f64);
            BARS[((above * 8.0 / (highest as f64 - lowest as f64).max(1.0)) as usize).min(7)]
        };
        let bars: String = self.lows.chunks(self.lows.len().div_ceil(WIDTH)).map(bar).collect();
        let last = counted(*self.highs.last()? as f64, if self.is_bytes { "byte" } else { "" });
        Some(format!(
            "{bars} {} to {last} over {}",
            grouped(self.lows[0]),
            counted(passes as f64, "pass")
        ))
    }
}
