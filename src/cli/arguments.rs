//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::engine::planted::Record;
use crate::gate::{Settings, bug_named};
use crate::steady::{PASSES_MIN, Plan};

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
    /// Replay a folder of programs, then plant each bug that they catch and see them go red
    #[command(after_help = EXIT_CODES)]
    Gate {
        /// The folder of .leak programs
        #[arg(default_value = "regressions")]
        dir: PathBuf,
        /// How many passes a steady loop gets
        #[arg(long, value_enum, default_value = "quick")]
        profile: Profile,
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
    /// List the bugs that can be planted
    Bugs,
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
            Self::Quick => Plan { clear_from: 256, ..Plan::FULL },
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
    /// Call it a hang when one step takes this long, beyond what its size explains
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "30s")]
    step_timeout: Duration,
    /// The GPU driver: `sim` is the simulator
    #[arg(long, value_parser = ["sim"], default_value = "sim")]
    driver: String,
    /// The library under test: `engine` is the embedded one
    #[arg(long, value_parser = ["engine"], default_value = "engine")]
    subject: String,
}

impl Options {
    pub fn settings(&self, plan: Plan, obeys_headers: bool) -> Settings {
        let plan = match self.passes {
            Some(passes) => Plan { max_time: Duration::MAX, ..plan.exactly(passes as usize) },
            None => plan,
        };
        Settings {
            plan: Plan { max_time: self.max_time.unwrap_or(plan.max_time), ..plan },
            step_timeout: self.step_timeout,
            planted: self.plant,
            obeys_headers,
        }
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let seconds = units.iter().find_map(|(unit, seconds)| {
        Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * seconds)
    });
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a time such as 90s or 5m".into())
}
