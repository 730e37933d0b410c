//! What the Python package and this module tell each other. `_messages.py` has the same types.
//!
//! They cross as JSON. A field that is missing, unknown or of another type is an error.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use leakgate_core::finding::{self, GrowthCause, Kind};
use leakgate_track::explain::python::{PythonExplanation, PythonFiles};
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
    /// The names of the pools that libraries report.
    pub libraries: Vec<String>,
    pub files: PythonFiles,
    /// A descriptor that the caller gives up.
    pub terminal: Option<i32>,
    pub must_grow: bool,
    pub test: Option<Test>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Test {
    pub name: String,
    pub folder: RawPath,
    /// By `--leakgate`, which has a summary of its own.
    pub is_repeated: bool,
}

/// For `leakgate.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewEntry {
    pub fingerprint: String,
    pub reason: String,
    pub link: String,
    pub test: String,
}

/// The bytes of a path, which need not be text.
#[derive(Clone, Deserialize)]
pub struct RawPath(Vec<u8>);

impl From<RawPath> for PathBuf {
    fn from(path: RawPath) -> Self {
        OsString::from_vec(path.0).into()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Evidence {
    pub faults: Vec<Fault>,
    pub unwatched: Vec<String>,
    pub unmeasured: Vec<String>,
    pub undecided: Option<String>,
    /// The sites of caches whose bound is known, and a sentence for each such cache.
    pub bounded_sites: Vec<usize>,
    pub caches: Vec<String>,
    /// The text of files that are not on disk.
    pub sources: BTreeMap<String, String>,
    pub growth: PythonExplanation,
    pub cycle: PythonExplanation,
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

/// `Report` of `_report.py`, as the next two are its `Finding` and `Readings`.
#[derive(Serialize)]
pub struct Report {
    pub is_clean: bool,
    pub findings: Vec<Finding>,
    pub undecided: Option<String>,
    pub passes: usize,
    pub warnings: Vec<String>,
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
    cause: Option<GrowthCause>,
    holder: Option<String>,
    chain: Vec<String>,
    file: Option<String>,
    line: Option<u32>,
    notes: Vec<String>,
    _site: String,
}

/// The same for findings of one site, whatever called it: the innermost frames in native code and in Python.
fn site_of(finding: &finding::Finding) -> Option<String> {
    let made = &finding.explanation.as_ref()?.origins.first()?.allocation;
    let python = made.frames.iter().find(|frame| frame.binary.is_empty())?;
    let native = made.frames.iter().filter(|frame| !frame.binary.is_empty());
    let native = Vec::from_iter(native.map(|frame| frame.address));
    Some(format!("{:?}:{:?}:{native:x?}", python.file, python.line))
}

impl From<finding::Finding> for Finding {
    fn from(finding: finding::Finding) -> Self {
        let (is_known, cause) = (finding.is_known(), finding.growth_cause());
        let site = site_of(&finding).unwrap_or_else(|| finding.fingerprint.clone());
        let finding::Explanation { origins, holders, .. } = finding.explanation.unwrap_or_default();
        let place = origins.first().and_then(|origin| origin.allocation.user_frames().next());
        let hops = holders.iter().take(1).flat_map(|holder| &holder.hops);
        Self {
            kind: finding.kind,
            resource: finding.resource.name().into(),
            message: finding.message,
            fingerprint: finding.fingerprint,
            is_known,
            bytes_per_pass: finding.bytes_per_pass,
            count_per_pass: finding.count_per_pass,
            cause,
            holder: finding.holder,
            chain: hops.map(|hop| hop.allocation.kind.name().into()).collect(),
            file: place.and_then(finding::Frame::short_file),
            line: place.and_then(|frame| frame.line),
            notes: finding.notes,
            _site: format!("{}:{site}", finding.kind),
        }
    }
}

#[derive(Serialize)]
pub struct Readings {
    pub passes: usize,
    pub bytes: Vec<(String, Vec<i64>)>,
    pub count: Vec<(String, Vec<i64>)>,
}
