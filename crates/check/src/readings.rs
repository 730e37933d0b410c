//! Raw readings.

use leakgate_core::finding::Resource;
use leakgate_track::{Sampler, Unit};

/// Every counter after each pass, from [`Check::measure`](crate::Check::measure).
#[derive(Clone, Debug)]
pub struct Readings {
    passes: usize,
    #[doc(hidden)]
    pub series: Vec<(Resource, Unit, Vec<i64>)>,
}

impl Readings {
    pub(super) fn of(sampler: &Sampler) -> Self {
        let series = sampler
            .series
            .iter()
            .map(|it| (it.counter.resource.clone(), it.counter.unit, it.readings.clone()));
        Self { passes: sampler.passes(), series: series.collect() }
    }

    /// How many passes were read. Warm-up passes are not among them.
    pub fn passes(&self) -> usize {
        self.passes
    }

    /// The bytes of `resource` after each pass. `None` if it has no bytes, or was not watched.
    pub fn bytes(&self, resource: Resource) -> Option<&[i64]> {
        self.find(&resource, Unit::Bytes)
    }

    /// The blocks, threads, descriptors or other things after each pass. `None` if `resource` has
    /// no count, or was not watched.
    pub fn count(&self, resource: Resource) -> Option<&[i64]> {
        self.find(&resource, Unit::Count)
    }

    fn find(&self, resource: &Resource, unit: Unit) -> Option<&[i64]> {
        let found = self.series.iter().find(|series| (&series.0, series.1) == (resource, unit));
        found.map(|(_, _, readings)| readings.as_slice())
    }
}
