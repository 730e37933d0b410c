//! Native caches with a known bound, which look like a leak while they fill.

use std::env;

use leakgate_core::finding::Allocation;

pub struct NativeCache {
    pub name: &'static str,
    /// The environment variable that sets its bound.
    pub setting: &'static str,
    default_entries: usize,
    /// Parts of the names of the functions that fill it.
    functions: &'static [&'static str],
}

const CACHES: [NativeCache; 3] = [
    NativeCache {
        name: "the flight recorder of `torch.distributed`",
        setting: "TORCH_FR_BUFFER_SIZE",
        default_entries: 2000,
        functions: &["c10d::FlightRecorder"],
    },
    NativeCache {
        name: "oneDNN's primitive cache",
        setting: "ONEDNN_PRIMITIVE_CACHE_CAPACITY",
        default_entries: 1024,
        functions: &["dnnl_primitive_", "dnnl::impl::", "dnnl::primitive"],
    },
    NativeCache {
        name: "ideep's cache of oneDNN descriptors",
        setting: "LRU_CACHE_CAPACITY",
        default_entries: 1024,
        functions: &["ideep::"],
    },
];

impl NativeCache {
    pub fn filled_by(allocation: &Allocation) -> Option<&'static Self> {
        let functions = || allocation.frames.iter().filter_map(|frame| frame.function.as_deref());
        CACHES.iter().find(|cache| {
            functions().any(|name| cache.functions.iter().any(|part| name.contains(part)))
        })
    }

    pub fn entries(&self) -> usize {
        env::var(self.setting)
            .ok()
            .and_then(|text| text.parse().ok())
            .unwrap_or(self.default_entries)
    }
}
