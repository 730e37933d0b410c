//! The command line.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use leakgate_core::known::Known;
use leakgate_core::steady::{PASSES_MIN, Plan};
use leakgate_engine::planted::Record;
use leakgate_fuzzer::generate::Theme;
use leakgate_fuzzer::run::Profiling;

use super::quantities::{duration, shard, size};
use super::subjects::SubjectOptions;
use crate::gate::{DriverName, Settings, Shard, Suite, Supervisor, bug_named};

/// The harness keeps each pass's readings.
const PASSES_MAX: u64 = 10_000_000;

/// Proves that tensor code runs in constant host and device memory.
#[derive(Parser)]
#[command(name = "leakgate", version, after_help = EXIT_CODES)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// How to print the result
    #[arg(long, global = true, value_enum, default_value = "text")]
    pub format: Format,
}

const EXIT_CODES: &str =
    "Exit codes: 0 clean, 1 findings, 2 bad usage or input, 3 could not judge.";

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run any program unedited, and say whether its memory grows and who holds it
    #[command(
        after_help = "Exit codes: 1 with findings. Otherwise the command's own if it failed, \
                            3 if nothing could be judged, and 0 if steady."
    )]
    Watch(WatchOptions),
    /// Replay a folder of programs, then plant each bug that they catch and see them go red
    #[command(after_help = EXIT_CODES)]
    Gate {
        /// The folder of .leak programs [default: regressions, or outside any project the built-in set]
        dir: Option<PathBuf>,
        /// How many passes a steady loop gets
        #[arg(long, value_enum, default_value = "quick")]
        profile: Profile,
        /// Run only the K-th of N parts of the programs
        #[arg(long, value_name = "K/N", value_parser = shard, default_value = "1/1")]
        shard: Shard,
        #[command(flatten)]
        options: Options,
    },
    /// Run programs, and show where each counter settled in their loops
    #[command(after_help = EXIT_CODES)]
    Run {
        /// The .leak programs
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
    /// Generate programs until one has a finding, then shrink it and write it down
    #[command(after_help = EXIT_CODES)]
    Fuzz(FuzzOptions),
    /// Call all of a Python library's API with mutated arguments, and find the calls that leak
    #[command(after_help = EXIT_CODES)]
    Sweep(SweepOptions),
    /// Make a program that has a finding as small as it can be
    #[command(after_help = EXIT_CODES)]
    Shrink {
        /// The .leak program
        file: PathBuf,
        /// Give the engine this bug; `leakgate bugs` lists them
        #[arg(long, value_name = "BUG", value_parser = bug_named)]
        plant: Option<&'static Record>,
        /// The folder for the small program
        #[arg(long, value_name = "DIR", default_value = "findings")]
        out: PathBuf,
        /// How long a finding is shrunk, at most
        #[arg(long, value_name = "TIME", value_parser = duration, default_value = "2m")]
        shrink_time: Duration,
        #[command(flatten)]
        subject: SubjectOptions,
    },
    /// Show that the subject's memory is seen, and that none of its operations leaks by itself
    #[command(after_help = EXIT_CODES)]
    SelfTest(Options),
    /// Measure how long the fuzzer takes to find each planted bug, beside LeakSanitizer
    #[command(after_help = EXIT_CODES)]
    Score(ScoreOptions),
    /// Give a crate a first test, a regressions folder, a leakgate.toml and a nightly workflow
    Init {
        /// The folder that has the crate's Cargo.toml
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// List the bugs that can be planted
    Bugs,
    /// Run any program on the simulated GPU, and check its use of device memory
    #[command(
        after_help = "Exit codes: 1 with findings. Otherwise the command's own if it failed, \
                            3 if no process used the driver, and else 0."
    )]
    Exec(ExecOptions),
}

impl Command {
    pub fn report_folder(&self) -> Option<&Path> {
        match self {
            Self::Gate { options, .. } | Self::Run { options, .. } | Self::SelfTest(options) => {
                options.report.as_deref()
            }
            Self::Fuzz(options) => options.report.as_deref(),
            Self::Sweep(options) => options.report.as_deref(),
            Self::Watch(options) => options.report.as_deref(),
            _ => None,
        }
    }

    /// For the commands that have a subject.
    pub fn subject(&mut self) -> Option<&mut SubjectOptions> {
        match self {
            Self::Gate { options, .. } | Self::Run { options, .. } | Self::SelfTest(options) => {
                Some(&mut options.subject)
            }
            Self::Fuzz(FuzzOptions { subject, .. })
            | Self::Shrink { subject, .. }
            | Self::Score(ScoreOptions { subject, .. }) => Some(subject),
            Self::Init { .. } | Self::Bugs | Self::Exec(_) | Self::Watch(_) | Self::Sweep(_) => {
                None
            }
        }
    }

    pub fn plants_bugs(&self) -> bool {
        match self {
            Self::Gate { options, .. } | Self::Run { options, .. } | Self::SelfTest(options) => {
                options.plant.is_some()
            }
            Self::Fuzz(FuzzOptions { plant, .. }) | Self::Shrink { plant, .. } => plant.is_some(),
            Self::Score(_) => true,
            Self::Init { .. } | Self::Bugs | Self::Exec(_) | Self::Watch(_) | Self::Sweep(_) => {
                false
            }
        }
    }
}

#[derive(Args)]
pub(super) struct WatchOptions {
    /// Give the verdict after this long, such as 90s or 5m, and send the command SIGTERM
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub time: Option<Duration>,
    /// Leave out this much of the start, as for a cache that takes long to fill
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub warmup: Option<Duration>,
    /// Less growth over the whole run is a note, and not a finding
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = "1MiB")]
    pub min_growth: usize,
    /// Count the calls of this Python function as steps [default: PyTorch's optimizer steps]
    #[arg(long, value_name = "MODULE:FUNCTION", value_parser = function_name)]
    pub step: Option<String>,
    /// Give the command the simulated GPU, or count its calls of the real driver [default: its own driver]
    #[arg(long, value_enum)]
    pub driver: Option<DriverName>,
    /// Show values and dictionary keys from the program
    #[arg(long)]
    pub samples: bool,
    /// Write a page, JSON and JUnit into this folder
    #[arg(long, value_name = "DIR")]
    pub report: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

fn function_name(text: &str) -> Result<String, String> {
    let is_name =
        |it: &str| !it.is_empty() && it.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    let is_dotted = |path: &str| path.split('.').all(is_name);
    match text.split_once(':') {
        Some((module, function))
            if is_dotted(module)
                && is_dotted(function)
                && text.len() <= leakgate_journal::STEP_NAME_MAX =>
        {
            Ok(format!("{}:{function}", module.trim_end_matches(".py")))
        }
        _ => Err("expected MODULE:FUNCTION, such as train:step or server:Handler.get".into()),
    }
}

#[derive(Args)]
pub(super) struct ExecOptions {
    /// Also report memory that is still held when a process or its context ends
    #[arg(long)]
    pub leak_check: bool,
    /// Only provide the driver and its libraries, as for a build, and exit as the command does
    #[arg(long, conflicts_with = "leak_check")]
    pub no_check: bool,
    /// The GPU driver
    #[arg(long, value_enum, default_value = "sim")]
    pub driver: DriverName,
    /// How many GPUs are simulated [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    pub devices: Option<u8>,
    /// The memory of each simulated GPU, such as 512MiB or 80GiB [default: 16GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory: Option<usize>,
    /// Decides the order in which unordered streams run [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Profile {
    /// 256 passes, and up to 16,384 while anything rises
    Quick,
    /// 4,096 passes, and up to 16,384 while anything rises
    Nightly,
}

impl Profile {
    pub fn plan(self) -> Plan {
        match self {
            Self::Quick => Plan::QUICK,
            Self::Nightly => Plan::FULL,
        }
    }
}

#[derive(Args)]
pub(super) struct Options {
    /// Give the engine this bug; `leakgate bugs` lists them
    #[arg(long, value_name = "BUG", value_parser = bug_named)]
    plant: Option<&'static Record>,
    /// Make exactly this many passes of each loop, with no time limit
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u64).range(PASSES_MIN as u64..=PASSES_MAX))]
    passes: Option<u64>,
    /// The time limit for each loop, such as 90s or 5m [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    max_time: Option<Duration>,
    /// Write a page, JSON, JUnit and profiles into this folder
    #[arg(long, value_name = "DIR")]
    pub report: Option<PathBuf>,
    /// The folder for the Python script of each finding
    #[arg(value_name = "DIR", default_value = "findings", id = "scripts", long = "out")]
    out: PathBuf,
    #[command(flatten)]
    subject: SubjectOptions,
}

#[derive(Args)]
pub(super) struct FuzzOptions {
    /// How long to search, such as 90s or 5m [default: 60s, or no limit with --programs]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub time: Option<Duration>,
    /// Stop after this many programs, over all shards
    #[arg(long, value_name = "N")]
    pub programs: Option<u64>,
    /// Decides the programs [default: a fresh one]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// How many workers search at once
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u64).range(1..=1024))]
    pub jobs: u64,
    /// What the programs are about [default: a mix]
    #[arg(long, value_enum)]
    pub family: Option<Theme>,
    /// Give the engine this bug; `leakgate bugs` lists them
    #[arg(long, value_name = "BUG", value_parser = bug_named)]
    pub plant: Option<&'static Record>,
    /// Search on after a finding
    #[arg(long)]
    pub keep_going: bool,
    /// How long a finding is shrunk, at most
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "2m")]
    pub shrink_time: Duration,
    /// The folder for findings
    #[arg(long, value_name = "DIR", default_value = "findings")]
    pub out: PathBuf,
    /// Write a page, JSON, JUnit and profiles into this folder
    #[arg(long, value_name = "DIR")]
    pub report: Option<PathBuf>,
    /// Try only the K-th of N parts of the seed's programs
    #[arg(long, value_name = "K/N", value_parser = shard, default_value = "1/1", requires = "seed")]
    pub shard: Shard,
    #[command(flatten)]
    pub subject: SubjectOptions,
}

#[derive(Args)]
pub(super) struct SweepOptions {
    /// `torch`, `numpy`, or a Python file with a list `CALLS`
    #[arg(value_name = "torch|numpy|FILE.py")]
    pub catalogue: String,
    /// The interpreter that has the library [default: the wheel's own, or python3]
    #[arg(long, value_name = "PATH")]
    pub python: Option<PathBuf>,
    /// How long to search, such as 90s or 1h [default: one round of the catalogue, and one of mutations]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub time: Option<Duration>,
    /// Decides the order and the mutations [default: a fresh one]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// How many workers search at once
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u64).range(1..=1024))]
    pub jobs: u64,
    /// Try only the K-th of N parts of the seed's cases
    #[arg(long, value_name = "K/N", value_parser = shard, default_value = "1/1", requires = "seed")]
    pub shard: Shard,
    /// Only the callables whose names have this text, or match it with `*` and `?`
    #[arg(long, value_name = "PATTERN")]
    pub only: Option<String>,
    /// The folder for the script of each finding
    #[arg(long, value_name = "DIR", default_value = "findings")]
    pub out: PathBuf,
    /// Write a page, JSON and JUnit into this folder
    #[arg(long, value_name = "DIR")]
    pub report: Option<PathBuf>,
    /// Call it a hang when one call with small arguments takes this long
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "10s")]
    pub step_timeout: Duration,
}

#[derive(Args)]
pub(super) struct ScoreOptions {
    /// How many searches each bug gets
    #[arg(long, value_name = "N", default_value = "3", value_parser = clap::value_parser!(u64).range(1..=1000))]
    pub seeds: u64,
    /// The seed of the first search for each bug [default: a fresh one]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// When a search counts as a miss
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "60s")]
    pub time: Duration,
    /// Score only this bug; it may be given several times
    #[arg(long, value_name = "BUG", value_parser = bug_named)]
    pub plant: Vec<&'static Record>,
    /// Score only the K-th of N parts of the bugs
    #[arg(long, value_name = "K/N", value_parser = shard, default_value = "1/1")]
    pub shard: Shard,
    #[command(flatten)]
    pub subject: SubjectOptions,
}

impl Options {
    pub fn settings(&self, plan: Plan, obeys_headers: bool, known: Known) -> Settings {
        let profiling = match self.report {
            None => Profiling::Never,
            Some(_) if obeys_headers => Profiling::OnFinding,
            Some(_) => Profiling::Always,
        };
        let plan = match self.passes {
            Some(passes) => Plan { max_time: Duration::MAX, ..plan.exactly(passes as usize) },
            None => plan,
        };
        Settings {
            plan: Plan { max_time: self.max_time.unwrap_or(plan.max_time), ..plan },
            supervisor: Supervisor { profiling, ..self.subject.supervisor(self.plant, true) },
            obeys_headers,
            suite: Suite::Files,
            known,
            out: self.out.clone(),
        }
    }
}
