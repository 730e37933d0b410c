//! The stacks that a process has written in its journal.

use std::path::{Path, PathBuf};

use leakgate_core::finding::{Allocation, Frame};
use leakgate_journal::{self as journal, Source};
use leakgate_track::explain::python::PythonFiles;
use leakgate_track::explain::remote;
use leakgate_track::python::PythonFrame;
use leakgate_track::record::Space;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct Stacks {
    pub program: PathBuf,
    files: Vec<PathBuf>,
    pub python_frames: Vec<PythonFrame>,
    /// There if an interpreter has been attached to.
    pub python_files: Option<PythonFiles>,
    /// The native and the Python frames of each site.
    sites: FxHashMap<u32, (Vec<journal::Frame>, Vec<u32>)>,
}

impl Stacks {
    pub fn add(&mut self, site: u32, native: Vec<journal::Frame>, python: Vec<usize>) {
        self.sites.insert(site, (native, python.iter().map(|&it| it as u32).collect()));
    }

    pub fn add_file(&mut self, path: PathBuf) {
        let path = if path.ends_with("self/exe") { self.program.clone() } else { path };
        self.files.push(path.canonicalize().unwrap_or(path));
    }

    pub fn has(&self, site: u32) -> bool {
        self.sites.contains_key(&site)
    }

    /// The file and the address of each call, the innermost first.
    pub fn calls(&self, site: u32) -> impl Iterator<Item = (&Path, u64)> {
        let native = self.sites.get(&site).into_iter().flat_map(|(native, _)| native);
        native.filter_map(|&(file, address)| Some((self.files.get(file)?.as_path(), address)))
    }

    pub fn python(&self, site: u32) -> Vec<Frame> {
        let numbers = self.sites.get(&site).into_iter().flat_map(|(_, python)| python);
        let frames = numbers.filter_map(|&number| self.python_frames.get(number as usize));
        frames.filter_map(|frame| self.python_files.as_ref()?.frame(frame)).collect()
    }

    pub fn describe(&self, site: u32, source: Source) -> Allocation {
        let native = self.calls(site).flat_map(|(file, address)| remote::frames_at(file, address));
        self.allocation(source, native.collect(), self.python(site))
    }

    /// With no native frames where there are Python ones, since reading symbols takes seconds.
    pub fn describe_quickly(&self, site: u32, source: Source) -> Allocation {
        match self.python(site) {
            python if python.is_empty() => self.describe(site, source),
            python => self.allocation(source, Vec::new(), python),
        }
    }

    fn allocation(&self, source: Source, native: Vec<Frame>, python: Vec<Frame>) -> Allocation {
        let space = match source {
            Source::Malloc => Space::Malloc,
            Source::Python => Space::Python { is_object: true },
            Source::Mapped => Space::Mapped,
            Source::Thread => Space::Threads,
            Source::Descriptor => Space::Descriptors,
            Source::Driver(_) => Space::DriverCalls,
        };
        remote::describe(space, native, python, &self.program)
    }
}
