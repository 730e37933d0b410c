//! The `leakgate` command.

mod arguments;
mod console;
mod init;
mod interrupts;
mod library;
mod quantities;
mod replaying;
mod searching;
mod subjects;
#[cfg(leakgate_exec)]
mod supervising;
mod sweeping;

use std::path::Path;
use std::process::ExitCode;

use arguments::{Arguments, Command, Format};
use clap::Parser;
use console::{print, print_error};
use leakgate_core::known::Known;
use leakgate_core::steady::Plan;
use leakgate_engine::planted::RECORDS;
use leakgate_fuzzer::subject::{Library, Subject};
use leakgate_report::json;
use leakgate_report::run_summary::Exit;
use serde_json::json;
use subjects::LIBRARY;

use crate::gate::{self, Settings, Suite, fork_server, worker};

/// Runs the command on `subject`: `self-test`, `run`, `gate`, `fuzz` and `shrink`.
///
/// Call it from `main`, in a program that has `Heap` as its allocator. It starts that
/// program again for each worker, so `main` should do nothing else.
pub fn main(subject: impl Subject) -> ExitCode {
    match Library::new(Box::leak(Box::new(subject))) {
        Ok(library) => {
            LIBRARY.get_or_init(|| library);
            command()
        }
        Err(error) => {
            print_error(error);
            ExitCode::from(Exit::BadInput as u8)
        }
    }
}

/// Is a fork server, until the supervisor has gone.
pub fn serve_forks(preloaded: &str) {
    fork_server::serve(preloaded).expect("the supervisor gives a fork server its socket");
}

/// Runs the command on this process's arguments.
pub fn command() -> ExitCode {
    let library = LIBRARY.get().copied();
    if std::env::args_os().nth(1).is_some_and(|argument| argument == worker::ARGUMENT) {
        worker::work(library).expect("the supervisor gives a worker its job and its output");
        return ExitCode::SUCCESS;
    }
    if std::env::args_os().nth(1).is_some_and(|argument| argument == fork_server::ARGUMENT) {
        serve_forks(&std::env::args().nth(2).unwrap_or_default());
        return ExitCode::SUCCESS;
    }
    let arguments = library.map_or_else(Arguments::try_parse, library::arguments_for);
    console::exit_code(arguments.map_or_else(console::print_usage, run)).into()
}

/// Gives the exit code.
fn run(Arguments { mut command, format }: Arguments) -> u8 {
    // Before `leakgate.toml` is read, since a mistake there is none of its business.
    if let Command::Init { dir } = &command {
        return init::init(dir, format) as u8;
    }
    let (plants_bugs, shields) = (command.plants_bugs(), !matches!(command, Command::Score(_)));
    if let Some(Err((exit, error))) = command.subject().map(|it| it.open(plants_bugs, shields)) {
        print_error(error);
        return exit as u8;
    }
    let library = command.subject().and_then(|subject| subject.library());
    let report = command.report_folder().map(Path::to_owned);
    let checked =
        report.as_deref().map_or(Ok(()), gate::check_writable).map_err(|error| error.to_string());
    let known = || match command {
        Command::Bugs | Command::Score(_) | Command::Shrink { .. } => Ok(Known::default()),
        _ => Known::find(),
    };
    let known = match checked.and_then(|()| known()) {
        Ok(known) => known,
        Err(error) => {
            print_error(error);
            return Exit::BadInput as u8;
        }
    };
    let output = replaying::Output { report: report.as_deref(), format };
    let exit = match command {
        Command::Gate { dir, profile, shard, options } => {
            let settings = options.settings(profile.plan(), true, known);
            output.gate(dir.as_deref(), shard, settings)
        }
        Command::Run { files, options } => {
            output.replay_files(&files, &options.settings(Plan::FULL, false, known), true)
        }
        Command::SelfTest(options) => {
            let cases = gate::self_test(Library::dialect_of(library));
            let settings = options.settings(Plan::QUICK, true, known);
            output.replay(&cases, &Settings { suite: Suite::SelfTest, ..settings }, false)
        }
        Command::Init { .. } => unreachable!("it was handled above"),
        Command::Fuzz(options) => searching::fuzz(&options, &known, format),
        Command::Sweep(options) => sweeping::sweep(&options, &known, format),
        Command::Shrink { file, plant, out, shrink_time, subject } => {
            searching::shrink(&file, plant, &out, shrink_time, &subject, format)
        }
        Command::Score(options) => searching::score(&options, format),
        Command::Bugs => list_bugs(format),
        #[cfg(leakgate_exec)]
        Command::Exec(options) => {
            let (Ok(code) | Err(code)) = supervising::exec(&options, known, format);
            return code;
        }
        #[cfg(leakgate_exec)]
        Command::Watch(options) => {
            let (Ok(code) | Err(code)) = supervising::watch(&options, known, format);
            return code;
        }
        #[cfg(not(leakgate_exec))]
        Command::Exec(_) | Command::Watch(_) => {
            print_error("`exec` and `watch` need Linux with glibc, on x86-64 or AArch64");
            Exit::NotJudged
        }
    };
    exit as u8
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
