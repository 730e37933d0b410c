//! What the Python package and this module tell each other. `_messages.py` has the same types.
//!
//! They cross as JSON. A field that is missing, unknown or of another type is an error.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use leakgate_core::finding::{self, Code, Kind, Resource};
use leakgate_track::explain::python::{self, PythonHolder};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub warmup: usize,
    pub passes: Option<usize>,
    pub min_time: Option<f64>,
    pub max_time: Option<f64>,
    pub max_retained: Option<usize>,
    pub max_peak: Option<usize>,
    pub strict: bool,
    pub report: Option<RawPath>,
    pub counters: Vec<String>,
    pub must_grow: bool,
    pub test: Option<Test>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Test {
    pub name: String,
    pub folder: RawPath,
}

/// The bytes of a path, which need not be text.
#[derive(Clone, Deserialize)]
pub struct RawPath(Vec<u8>);

impl From<RawPath> for PathBuf {
    fn from(path: RawPath) -> Self {
        OsString::from_vec(path.0).into()
    }
}

/// What the passes have shown, for Python to explain.
#[derive(Serialize)]
pub struct Verdict {
    pub growth: Vec<Growth>,
    /// What reference cycles keep until a collection.
    pub cycle: Option<Resource>,
    /// The passes between two steps of the rarest leak.
    pub period: usize,
}

#[derive(Serialize)]
pub struct Growth {
    pub resource: String,
    pub bytes_per_pass: Option<f64>,
    pub count_per_pass: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Evidence {
    pub faults: Vec<Fault>,
    pub unwatched: Vec<String>,
    pub undecided: Option<String>,
    pub growth: Explanation,
    pub cycle: Explanation,
}

/// What Python has seen for itself, with no loop.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub kind: Kind,
    pub key: String,
    pub message: String,
    pub notes: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Explanation {
    pub objects: Vec<Origin>,
    pub heap: Vec<Origin>,
    pub descriptors: Vec<Origin>,
    pub holders: Vec<PythonHolder>,
    pub functions: Vec<String>,
    pub help: Option<String>,
    pub is_no_cache: bool,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    what: String,
    frames: Vec<Frame>,
    pub bytes: f64,
    pub blocks: f64,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Frame {
    function: String,
    file: String,
    line: u32,
    text: String,
    is_users: bool,
}

impl From<Origin> for finding::Origin {
    fn from(Origin { what, frames, bytes, blocks }: Origin) -> Self {
        let frames = frames.into_iter().map(|frame| finding::Frame {
            function: Some(frame.function),
            file: Some(frame.file),
            line: Some(frame.line),
            column: None,
            text: Some(frame.text),
            binary: String::new(),
            address: 0,
            code: if frame.is_users { Code::User } else { Code::Library },
        });
        Self { allocation: python::allocation(what, frames.collect()), bytes, blocks }
    }
}

/// `Report` of `_report.py`, as the next two are its `Finding` and `Readings`.
#[derive(Serialize)]
pub struct Report {
    pub is_clean: bool,
    pub findings: Vec<Finding>,
    pub undecided: Option<String>,
    pub passes: usize,
    pub _text: String,
    pub _is_as_expected: bool,
}

#[derive(Serialize)]
pub struct Finding {
    kind: Kind,
    resource: String,
    message: String,
    fingerprint: String,
    is_known: bool,
    bytes_per_pass: Option<f64>,
    count_per_pass: Option<f64>,
    holder: Option<String>,
    chain: Vec<String>,
    file: Option<String>,
    line: Option<u32>,
    notes: Vec<String>,
}

impl From<finding::Finding> for Finding {
    fn from(finding: finding::Finding) -> Self {
        let is_known = finding.is_known();
        let finding::Explanation { origins, holders, .. } = finding.explanation.unwrap_or_default();
        let place = origins.first().and_then(|origin| origin.allocation.place());
        let hops = holders.iter().take(1).flat_map(|holder| &holder.hops);
        Self {
            kind: finding.kind,
            resource: finding.resource.name().into(),
            message: finding.message,
            fingerprint: finding.fingerprint,
            is_known,
            bytes_per_pass: finding.bytes_per_pass,
            count_per_pass: finding.count_per_pass,
            holder: finding.holder,
            chain: hops.map(|hop| hop.allocation.kind.name().into()).collect(),
            file: place.and_then(finding::Frame::short_file),
            line: place.and_then(|frame| frame.line),
            notes: finding.notes,
        }
    }
}

#[derive(Serialize)]
pub struct Readings {
    pub passes: usize,
    pub bytes: Vec<(String, Vec<i64>)>,
    pub count: Vec<(String, Vec<i64>)>,
}
