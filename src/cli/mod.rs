//! The `leakgate` command.

mod arguments;
mod console;
mod exec;
mod searching;

use std::path::PathBuf;
use std::process::ExitCode;

use arguments::{Arguments, Command, Format};
use clap::Parser;
use console::{Console, complain, print};
use serde_json::json;

use crate::engine::planted::RECORDS;
use crate::gate::{self, BadInput, DriverName, Settings, worker};
use crate::report::campaign::Exit;
use crate::report::{json, listing};
use crate::steady::Plan;

/// Runs the command on this process's arguments.
pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == worker::ARGUMENT) {
        worker::work().expect("the supervisor gives a worker its job and its output");
        return ExitCode::SUCCESS;
    }
    let Arguments { command, format } = Arguments::parse();
    if let Some(Err(error)) = command.engine_driver().map(DriverName::open) {
        complain(error);
        return ExitCode::from(Exit::NotJudged as u8);
    }
    let exit = match command {
        Command::Gate { dir, profile, shard, options } => match gate::find_programs(&dir) {
            Ok(files) => {
                if files.is_empty() {
                    complain(format_args!("`{}` has no .leak programs", dir.display()));
                }
                replay(&shard.of(files), &options.settings(profile.plan(), true), format)
            }
            Err(error) => refuse(&[error]),
        },
        Command::Run { files, options } => {
            replay(&files, &options.settings(Plan::FULL, false), format)
        }
        Command::Fuzz(options) => searching::fuzz(&options, format),
        Command::Shrink { file, plant, out, subject } => {
            searching::shrink(&file, plant, &out, &subject, format)
        }
        Command::Score(options) => searching::score(&options, format),
        Command::Bugs => list_bugs(format),
        Command::Exec(options) => return ExitCode::from(exec::exec(&options, format)),
    };
    ExitCode::from(exit as u8)
}

fn refuse(errors: &[BadInput]) -> Exit {
    errors.iter().for_each(complain);
    Exit::BadInput
}

fn replay(files: &[PathBuf], settings: &Settings, format: Format) -> Exit {
    let (mut cases, mut errors) = (Vec::new(), Vec::new());
    for file in files {
        match gate::load(file) {
            Ok(case) => cases.push(case),
            Err(error) => errors.push(error),
        }
    }
    if !errors.is_empty() {
        return refuse(&errors);
    }
    let in_full = (format == Format::Text).then_some(!settings.obeys_headers);
    let campaign = match gate::replay(&cases, settings, &mut Console::new(in_full, cases.len())) {
        Ok(campaign) => campaign,
        Err(error) => {
            complain(format_args!("cannot run a worker process: {error}"));
            return Exit::NotJudged;
        }
    };
    print(&match format {
        Format::Text => format!("\n{}", listing::summary(&campaign)),
        Format::Json => json::render(&campaign),
    });
    campaign.conclusion().0
}

fn list_bugs(format: Format) -> Exit {
    if format == Format::Json {
        let bugs = RECORDS
            .iter()
            .map(|bug| json!({"name": bug.name, "cause": bug.cause, "source": bug.source}));
        print(&format!("{:#}", json!({"format": json::FORMAT, "bugs": bugs.collect::<Vec<_>>()})));
        return Exit::Clean;
    }
    let width = RECORDS.iter().map(|bug| bug.name.len()).max().unwrap_or(0);
    for bug in RECORDS {
        print(&format!("{:width$}  {} ({})", bug.name, bug.cause, bug.source));
    }
    Exit::Clean
}
