//! Joins the tracker's sites and what the Python package has found into a finding's explanation.

use std::collections::BTreeSet;

use leakgate_check::conclusion::add_origins_by_resource;
use leakgate_core::finding::{
    Allocation, AllocationKind, Cause, Code, Culprit, Explanation, Finding, GrowthCause, Kind,
    Origin, Resource, RootKind,
};
use leakgate_track::explain::python::PythonExplanation;
use leakgate_track::explain::{self, python};
use leakgate_track::record::{self, AllocationSite, SiteHistory, SiteRise, Space};

use crate::check::suspects;
use crate::messages::Evidence;

const IN_CHILD: &str = "look in what the child runs, such as a dataset or a `collate_fn`; \
    check that in this process, as with `num_workers=0`, to get its line and holder";

pub fn explain(
    finding: &mut Finding,
    history: Option<&SiteHistory>,
    evidence: &Evidence,
    test: Option<&str>,
) {
    let nothing = PythonExplanation::default();
    let on_host = || history.map(suspects).unwrap_or_default();
    let is_in_child = finding.resource == Resource::ChildMemory
        || finding.cause == Cause::Resident(GrowthCause::CopyOnWrite);
    let (found, sites) = match (finding.kind, &finding.cause) {
        // The evidence is all of this process.
        _ if is_in_child => (&nothing, Vec::new()),
        (_, Cause::Resident(GrowthCause::Fragmentation)) => (&nothing, Vec::new()),
        (Kind::Growth, _) if finding.resource == Resource::Mapped => (
            &evidence.growth,
            history.map(|it| it.suspects(|space| space == Space::Mapped)).unwrap_or_default(),
        ),
        (Kind::Growth, _) => (&evidence.growth, on_host()),
        (_, Cause::ReferenceCycle) => {
            let (all, bytes) = (record::all_sites(), finding.bytes_per_pass.unwrap_or(0.0));
            let sites = evidence.cycle.sites.keys().map(|&number| SiteRise {
                site: all[number],
                bytes,
                blocks: 0.0,
            });
            (&evidence.cycle, sites.collect())
        }
        _ => return finding.attribute_to(Culprit::Test(test)),
    };
    let (holders, keys): (Vec<_>, Vec<_>) =
        found.holders.iter().map(|it| (it.holder(), it.key.clone())).unzip();
    finding.holder = holders.first().and_then(|holder| holder.root.name.clone());
    let help =
        (finding.resource == Resource::ChildMemory).then(|| IN_CHILD.into()).or(found.help.clone());
    let origins = labelled(sites, found);
    finding.explanation =
        Some(Explanation { is_rate: true, origins, holders, cause: found.cause, help });
    history.into_iter().for_each(|history| add_origins_by_resource(finding, history));
    let origins = &mut finding.explanation.as_mut().expect("it has just been set").origins;
    let mut functions = found.functions.clone();
    if finding.resource == Resource::Descriptors {
        functions.extend(origins.iter().filter_map(|origin| function_of(&origin.allocation)));
        functions.sort();
        functions.dedup();
    }
    if let Some(bytes) = finding.bytes_per_pass.filter(|_| origins.is_empty() && !is_in_child) {
        let allocation = python::allocation("memory with no stack".into(), Vec::new());
        origins.push(Origin { allocation, bytes, blocks: 0.0 });
    }
    // A thread of a library has no Python frames, and the body is then the nearest that is known.
    for Origin { allocation, .. } in
        origins.iter_mut().filter(|it| it.allocation.user_frames().next().is_none())
    {
        allocation.frames.extend(python::body_frame());
    }
    let has_lost_reference = finding
        .explanation
        .iter()
        .flat_map(|it| &it.holders)
        .any(|it| it.root.kind == RootKind::Lost);
    if has_lost_reference {
        finding.notes.extend(
            finding.explanation.as_ref().and_then(|it| extensions_called(it.origins.first()?)),
        );
    }
    finding.attribute_to(Culprit::PythonLoop { holder_keys: &keys, functions: &functions, test });
}

/// Taking a reference allocates nothing, so the stack of an object that Python made does not say who
/// kept it. The extensions that allocate under the same line are the suspects.
fn extensions_called(Origin { allocation, .. }: &Origin) -> Option<String> {
    const SITES_MAX: usize = 1000;
    let line = allocation
        .frames
        .iter()
        .find(|frame| frame.code <= Code::Library)
        .filter(|it| it.binary.is_empty())?;
    let is_under_line = |site: &&AllocationSite| {
        site.python
            .iter()
            .any(|it| (Some(&it.file), Some(it.line)) == (line.file.as_ref(), line.line))
    };
    let sites = record::all_sites().into_iter().filter(is_under_line).take(SITES_MAX);
    let names = BTreeSet::from_iter(sites.filter_map(|site| {
        let frames = explain::describe(site).frames;
        let entry =
            frames.iter().rfind(|frame| frame.code == Code::Library && !frame.binary.is_empty())?;
        Some(format!("`{}`", entry.binary.rsplit('/').next()?.split('.').next()?))
    }));
    (!names.is_empty()).then(|| {
        format!(
            "this line calls {}; look there for a missing `Py_DECREF`",
            Vec::from_iter(names).join(" and ")
        )
    })
}

fn labelled(sites: Vec<SiteRise>, found: &PythonExplanation) -> Vec<Origin> {
    let all = record::all_sites();
    let least = sites.iter().map(|rise| rise.bytes).sum::<f64>() / 10_000.0;
    let shown = sites.into_iter().filter(|rise| rise.bytes >= least).map(|rise| {
        let label = found.sites.get(&rise.site.number);
        let site = label.map_or(rise.site, |label| all[label.shown_at]);
        (
            SiteRise { site, ..rise },
            label.map(|label| AllocationKind::Described(label.what.clone())),
        )
    });
    explain::origins_of_kinds(shown.collect())
}

/// As `_origins.py` spells it.
fn function_of(allocation: &Allocation) -> Option<String> {
    let named = allocation
        .user_frames()
        .find(|frame| !frame.function.as_ref().is_some_and(|name| name.starts_with('<')));
    let file = allocation.user_frames().next()?.file.as_deref()?.rsplit('/').next()?;
    Some(format!(
        "{file}:{}",
        named.and_then(|frame| frame.function.as_deref()).unwrap_or("module")
    ))
}
