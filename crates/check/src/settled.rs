//! What a loop has kept although it does not grow.

use leakgate_core::finding::Resource;
use leakgate_report::Report;
use leakgate_report::diagnostic::{frame_in_words, in_words};
use leakgate_report::words::{grouped, mebibytes, subject};
use leakgate_track::record::{SiteHistory, Space};
use leakgate_track::{Sampler, Unit, explain};

const WARN_FROM: i64 = 64 << 20;
const NOTE_FROM: i64 = 1 << 20;

/// Keeps their sites from counting as growth, and gives a sentence for each.
pub(super) fn native_caches(site_history: &mut SiteHistory) -> Vec<String> {
    let caches = explain::set_native_caches_aside(site_history).into_iter();
    let sentences = caches.map(|(cache, bytes)| {
        let (name, setting, entries) = (cache.name, cache.setting, grouped(cache.entries() as u64));
        format!(
            "{name} gained {}; it holds up to {entries} entries, which `{setting}` sets",
            mebibytes(bytes)
        )
    });
    sentences.collect()
}

/// Says how much a steady loop has kept since its first pass, and where.
pub(super) fn add_to(report: &mut Report, sampler: &Sampler) {
    if !report.findings.is_empty() || report.undecided.is_some() {
        return;
    }
    let (passes, site_history) = (sampler.passes(), sampler.site_history.as_ref());
    let live = site_history.map_or(0, SiteHistory::kept_bytes);
    let place = || largest_place(site_history?, |space| space.heap().is_some());
    let by_counter = sampler.series.iter().filter(|series| {
        let resource = &series.counter.resource;
        series.counter.unit == Unit::Bytes
            && (matches!(resource, Resource::Device | Resource::Pinned)
                || *resource == Resource::RustHeap && site_history.is_none())
    });
    let by_counter = by_counter.map(|it| (it.floor.kept(passes), &it.counter.resource));
    let resident = sampler.resident.as_ref().map_or(0, |resident| resident.kept_bytes(passes));
    let high = match by_counter.max_by_key(|&(bytes, _)| bytes) {
        Some((bytes, resource)) if bytes >= WARN_FROM.max(live) => {
            Some((subject(resource), bytes, None))
        }
        _ if live >= WARN_FROM.max(resident / 2) => Some(("live memory".into(), live, place())),
        _ if resident >= WARN_FROM => {
            let mapped =
                site_history.and_then(|it| largest_place(it, |space| space == Space::Mapped));
            let outside = "it is in no live block: in an allocator's free memory, a library's own pool or an older buffer";
            let within = (2 * live >= resident).then(place).flatten();
            Some(("RSS".into(), resident, within.or(mapped).or(Some(outside.into()))))
        }
        _ => None,
    };
    report.settled_high = high.map(|(what, bytes, place)| {
        let place = place.map_or(String::new(), |place| format!("; {place}"));
        format!(
            "{what} settled {} above its level after the first pass{place}",
            mebibytes(bytes as f64)
        )
    });
    if live >= NOTE_FROM && report.settled_high.is_none() && report.caches.is_empty() {
        let kept = mebibytes(live as f64);
        report
            .caches
            .extend(place().map(|place| format!("{kept} were kept after the first pass; {place}")));
    }
}

fn largest_place(site_history: &SiteHistory, is_meant: fn(Space) -> bool) -> Option<String> {
    let origins = explain::origins(site_history.kept(is_meant));
    let origin = origins.first().filter(|origin| origin.bytes >= (NOTE_FROM / 8) as f64)?;
    let inner = origin.allocation.innermost_library_frames().next().map(frame_in_words);
    let inner = inner.map_or(String::new(), |frame| format!(", inside {frame}"));
    Some(format!(
        "the most, {}, is {}{inner}",
        mebibytes(origin.bytes),
        in_words(&origin.allocation)
    ))
}
