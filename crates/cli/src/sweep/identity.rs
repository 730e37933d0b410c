//! Gives a sweep's finding the fingerprint of its site, whichever call has reached it.

use leakgate_core::finding::{Code, Culprit, Finding, Frame, Kind, RootKind};

use super::protocol::{Sort, Symptom};

/// The name of a case's file, until its script is written. `_sweep/case.py` has the same.
pub(super) const CASE_FILE: &str = "<case>";

fn is_of_call(frame: &Frame) -> bool {
    frame.file.as_deref() == Some(CASE_FILE) && frame.function.as_deref() == Some("call")
}

/// One missing free leaks whatever was made under it, so the frames further in do not count.
const NATIVE_FRAMES: usize = 4;

/// The outermost native functions, or else the innermost Python one, of the largest site inside the
/// call. Where an argument was made says nothing of what has kept it.
fn site_of(finding: &Finding) -> Option<Vec<String>> {
    let origins = &finding.explanation.as_ref()?.origins;
    let mut frames = origins.iter().map(|origin| &origin.allocation.frames);
    let frames = frames.find(|frames| frames.iter().any(is_of_call))?;
    let (native, python): (Vec<_>, Vec<_>) = frames.iter().partition(|it| !it.binary.is_empty());
    let named = native.iter().rev().filter(|it| it.code <= Code::Library);
    let mut names = Vec::from_iter(named.filter_map(|it| it.function.clone()).take(NATIVE_FRAMES));
    let python = python.first().filter(|frame| names.is_empty() && !is_of_call(frame));
    names.extend(python.and_then(|frame| frame.function.clone()));
    (!names.is_empty()).then_some(names)
}

/// A crash or a hang has no symptom.
pub(super) fn attribute(finding: &mut Finding, symptom: Option<&Symptom>, family: &str) {
    if symptom.is_some_and(|it| it.sort == Sort::LostReferences) {
        finding.kind = Kind::EarlyRelease;
    }
    let holder = finding.explanation.as_ref().and_then(|it| it.holders.first());
    let global =
        holder.filter(|it| it.root.kind == RootKind::Global).and_then(|it| it.root.name.clone());
    let place = match symptom {
        Some(Symptom { place: Some(place), .. }) => vec![place.clone(), "place".into()],
        // A global holds what many sites have made.
        Some(_) => global
            .map(|name| vec![name])
            .or_else(|| site_of(finding))
            .unwrap_or(vec![family.into()]),
        None => vec![family.into()],
    };
    finding.attribute_to(Culprit::Sweep(&place));
}

/// Has the finding's lines point into its script.
pub(super) fn rename_file(finding: &mut Finding, script: &str) {
    let origins = finding.explanation.iter_mut().flat_map(|it| &mut it.origins);
    for frame in origins.flat_map(|origin| &mut origin.allocation.frames) {
        if frame.file.as_deref() == Some(CASE_FILE) {
            frame.file = Some(script.into());
        }
    }
}
