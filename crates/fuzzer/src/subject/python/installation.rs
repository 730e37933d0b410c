//! Which library, in which Python.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use crate::program::{Capability, Conventions, DType, Dialect, Family, Op, Promise};

/// The stable ABI has had `PyUnicode_AsUTF8AndSize` since then.
const OLDEST: (u32, u32) = (3, 10);

/// It prints the version, the executable, and the shared library if there is one.
const QUERY: &str = "\
import json, os, sys, sysconfig
setting = lambda name: sysconfig.get_config_var(name) or ''
folders = [setting('LIBDIR'), os.path.join(sys.base_prefix, 'lib')]
names = ['libpython%s.so%s' % (setting('LDVERSION'), ending) for ending in ('.1.0', '')]
paths = [os.path.join(folder, name) for folder in folders for name in names]
print(json.dumps([sys.version_info[:2], sys.executable, next(filter(os.path.exists, paths), None)]))
";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Package {
    Torch,
    NumPy,
}

impl Package {
    pub fn name(self) -> &'static str {
        match self {
            Self::Torch => "torch",
            Self::NumPy => "numpy",
        }
    }

    /// The Python source of its operations.
    pub fn operations(self) -> &'static str {
        match self {
            Self::Torch => include_str!("../../../python/_subjects/torch.py"),
            Self::NumPy => include_str!("../../../python/_subjects/numpy.py"),
        }
    }

    pub fn dialect(self, gpus: usize) -> Dialect {
        let is_torch = self == Self::Torch;
        let has = |op: &&Op| match op.family() {
            Family::Autograd | Family::Loader => is_torch,
            Family::Streams | Family::Parallel => match op {
                Op::EmptyCache | Op::Synchronize => is_torch,
                Op::Stall | Op::Replicate | Op::AllReduce | Op::Wait | Op::DataParallel => false,
                _ => gpus > 0,
            },
            _ => true,
        };
        Dialect {
            conventions: if is_torch { Conventions::Torch } else { Conventions::Common },
            capabilities: Capability::set(&[
                Capability::SurvivesFindings,
                Capability::FindsHolders,
                Capability::WatchesStorages,
                Capability::ReferenceCycles,
                Capability::SlowSteps,
                Capability::LoaderProcesses,
                Capability::AnonymousCulprits,
            ]),
            ops: Op::ALL.iter().filter(has).fold(0, |set, op| set | op.bit()),
            dtypes: if is_torch { u8::MAX } else { !(1 << DType::BF16 as u8) },
            promises: 1 << Promise::ViewsShareMemory as u8,
            gpus,
            rank: usize::MAX,
            has_values: true,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Installation {
    pub package: Package,
    /// As the user gave it.
    pub given: Option<PathBuf>,
    pub(super) executable: PathBuf,
    pub(super) library: PathBuf,
}

impl Installation {
    /// With no interpreter given, it is `python3` from the path.
    pub fn find(package: Package, given: Option<&Path>) -> Result<Self, String> {
        if !cfg!(target_os = "linux") {
            return Err("Python libraries are tested on Linux only".into());
        }
        let python: OsString = given.unwrap_or("python3".as_ref()).into();
        let name = python.display();
        let output = Command::new(&python).args(["-c", QUERY]).stdin(Stdio::null()).output();
        let output = output.map_err(|error| {
            // The system's word for running a folder is "Permission denied".
            let is_folder = given.is_some_and(Path::is_dir);
            let error = if is_folder { "it is a folder".into() } else { error.to_string() };
            format!("cannot run `{name}`: {error}; `--python` takes the path of an interpreter")
        })?;
        let last_line = output.stdout.trim_ascii().rsplit(|&byte| byte == b'\n').next();
        let (version, executable, library): ((u32, u32), PathBuf, Option<PathBuf>) =
            serde_json::from_slice(last_line.unwrap_or_default()).map_err(|_| {
                let words = String::from_utf8_lossy(&output.stderr);
                let words = words.lines().last().map_or(String::new(), |line| format!(": {line}"));
                format!("`{name}` did not answer as Python 3 does{words}")
            })?;
        if version < OLDEST {
            let ((major, minor), (_, oldest)) = (version, OLDEST);
            return Err(format!(
                "`{name}` is Python {major}.{minor}, and it takes 3.{oldest} or later"
            ));
        }
        let library = library.ok_or_else(|| {
            format!(
                "`{name}` has no shared library, which leakgate loads to run it; on Debian and \
                 Ubuntu, install `libpython3.{}`",
                version.1
            )
        })?;
        Ok(Self { package, given: given.map(Path::to_owned), executable, library })
    }

    /// conda's interpreter has this folder in its own search path, and conda's libraries rely on it.
    pub fn conda_libraries(&self) -> Option<&Path> {
        self.library.parent().filter(|folder| folder.with_file_name("conda-meta").is_dir())
    }
}
