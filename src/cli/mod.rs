//! The `leakgate` command.

mod arguments;
mod console;
mod exec;
mod library;
mod quantities;
mod searching;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use arguments::{Arguments, Command, Format};
use clap::Parser;
use console::{Console, complain, file_report, print};
use library::LIBRARY;
use serde_json::json;

use crate::engine::planted::RECORDS;
use crate::gate::{self, BadInput, Case, DriverName, Settings, worker};
use crate::known::Known;
use crate::report::campaign::Exit;
use crate::report::{json, listing};
use crate::steady::Plan;
use crate::subject::{Library, Subject};

/// Runs the command on `subject`: `self-test`, `run`, `gate`, `fuzz` and `shrink`.
///
/// Call it from `main`, in a program that has [`Heap`](crate::Heap) as its allocator. It starts that
/// program again for each worker, so `main` should do nothing else.
pub fn main(subject: impl Subject) -> ExitCode {
    match Library::new(Box::leak(Box::new(subject))) {
        Ok(library) => {
            LIBRARY.get_or_init(|| library);
            command()
        }
        Err(error) => {
            complain(error);
            ExitCode::from(Exit::BadInput as u8)
        }
    }
}

/// Runs the command on this process's arguments.
pub fn command() -> ExitCode {
    let library = LIBRARY.get().copied();
    if std::env::args_os().nth(1).is_some_and(|argument| argument == worker::ARGUMENT) {
        worker::work(library).expect("the supervisor gives a worker its job and its output");
        return ExitCode::SUCCESS;
    }
    let Arguments { command, format } =
        library.map_or_else(Arguments::parse, library::arguments_for);
    if let Some(Err(error)) = command.engine_driver().map(DriverName::open) {
        complain(error);
        return ExitCode::from(Exit::NotJudged as u8);
    }
    let report = command.report_folder().map(Path::to_owned);
    let checked =
        report.as_deref().map_or(Ok(()), gate::check_writable).map_err(|error| error.to_string());
    let known = match checked.and_then(|()| Known::find()) {
        Ok(known) => known,
        Err(error) => {
            complain(error);
            return ExitCode::from(Exit::BadInput as u8);
        }
    };
    let exit = match command {
        Command::Gate { dir, profile, shard, options } => match gate::find_programs(&dir) {
            Ok(files) => {
                if files.is_empty() {
                    complain(format_args!("`{}` has no .leak programs", dir.display()));
                }
                // Another shard may have what an entry is for.
                let (settings, is_whole) =
                    (options.settings(profile.plan(), true, known), shard.count == 1);
                replay(&shard.of(files), &settings, is_whole, report.as_deref(), format)
            }
            Err(error) => refuse(&[error]),
        },
        Command::Run { files, options } => replay(
            &files,
            &options.settings(Plan::FULL, false, known),
            true,
            report.as_deref(),
            format,
        ),
        Command::SelfTest(options) => {
            let cases = gate::self_test(Library::dialect_of(library));
            let settings =
                Settings { is_self_test: true, ..options.settings(Plan::QUICK, true, known) };
            replay_cases(&cases, &settings, false, report.as_deref(), format)
        }
        Command::Fuzz(options) => searching::fuzz(&options, &known, format),
        Command::Shrink { file, plant, out, subject } => {
            searching::shrink(&file, plant, &out, &subject, format)
        }
        Command::Score(options) => searching::score(&options, format),
        Command::Bugs => list_bugs(format),
        Command::Exec(options) => return ExitCode::from(exec::exec(&options, known, format)),
    };
    ExitCode::from(exit as u8)
}

fn refuse(errors: &[BadInput]) -> Exit {
    errors.iter().for_each(complain);
    Exit::BadInput
}

fn replay(
    files: &[PathBuf],
    settings: &Settings,
    is_whole: bool,
    report: Option<&Path>,
    format: Format,
) -> Exit {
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
    replay_cases(&cases, settings, is_whole, report, format)
}

fn replay_cases(
    cases: &[Case],
    settings: &Settings,
    is_whole: bool,
    report: Option<&Path>,
    format: Format,
) -> Exit {
    let in_full = (format == Format::Text).then_some(!settings.obeys_headers);
    let mut campaign = match gate::replay(cases, settings, &mut Console::new(in_full, cases.len()))
    {
        Ok(campaign) => campaign,
        Err(error) => {
            complain(format_args!("cannot run a worker process: {error}"));
            return Exit::NotJudged;
        }
    };
    campaign.unmatched.retain(|_| is_whole);
    let dossier = campaign.dossier();
    let exit = file_report(&dossier, report, format);
    print(&match format {
        Format::Text => format!("\n{}", listing::summary(&campaign)),
        Format::Json => format!("{:#}", dossier.json()),
    });
    exit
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
