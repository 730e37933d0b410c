//! `exec` and `watch`.

use std::io::{self, ErrorKind, Write};

use leakgate_core::finding::printable;
use leakgate_core::known::Known;
use leakgate_report::run_summary::Exit;
use leakgate_report::style::Style;
use serde_json::Value;

use super::arguments::{ExecOptions, Format, WatchOptions};
use super::console::{print, print_error, print_to};
use crate::gate::DriverName;
use crate::report::watch::Watch;
use crate::supervise::{Backend, Supervision, SupervisionError, Verdicts, Watching, real_driver};

/// Each error has been printed, and is the exit code.
type Outcome<T> = Result<T, u8>;

fn backend(
    driver: DriverName,
    devices: Option<u8>,
    memory: Option<usize>,
    seed: Option<u64>,
) -> Outcome<Backend> {
    match driver {
        DriverName::Sim => Ok(Backend::Simulate {
            devices: devices.map_or(2, usize::from),
            capacity: memory.unwrap_or(16 << 30),
            seed: seed.unwrap_or(0),
        }),
        DriverName::Cuda if devices.is_some() || memory.is_some() || seed.is_some() => {
            print_error(
                "`--devices`, `--memory` and `--seed` are for the simulator, not for `--driver cuda`",
            );
            Err(Exit::BadInput as u8)
        }
        DriverName::Cuda => real_driver().map(Backend::Forward).ok_or_else(|| {
            print_error(
                "no CUDA driver was found (libcuda.so.1); install NVIDIA's driver, or leave out `--driver cuda`",
            );
            Exit::NotJudged as u8
        }),
    }
}

fn run(supervision: &Supervision) -> Outcome<Verdicts> {
    supervision.run().inspect_err(|error| print_error(error)).map_err(|error| match error {
        // As shells say it.
        SupervisionError::Start { cause, .. } if cause.kind() == ErrorKind::NotFound => 127,
        SupervisionError::Start { .. } => 126,
        SupervisionError::Folder(_) | SupervisionError::Sharing(_) => Exit::NotJudged as u8,
    })
}

/// Standard output is the command's, so text goes to standard error.
fn show(
    format: Format,
    json: impl FnOnce() -> Value,
    write: impl FnOnce(&mut String, Style) -> std::fmt::Result,
) {
    match format {
        Format::Text => {
            let mut text = String::new();
            let _ = write(&mut text, Style::of(&io::stderr()));
            print_to(io::stderr(), &text);
        }
        // The command's own output may not have ended its line.
        Format::Json => print(&format!("\n{}", json())),
    }
}

pub(super) fn exec(options: &ExecOptions, known: Known, format: Format) -> Outcome<u8> {
    let ExecOptions { driver, devices, memory, seed, leak_check, .. } = *options;
    let (command, backend) = (&options.command, Some(backend(driver, devices, memory, seed)?));
    let supervision =
        Supervision { command, backend, checks_leaks: leak_check, watching: None, known };
    let execution = run(&supervision)?.execution;
    if options.no_check {
        return Ok(execution.own_code());
    }
    show(format, || execution.json(), |text, style| execution.write_text(text, style));
    Ok(execution.exit_code())
}

pub(super) fn watch(options: &WatchOptions, known: Known, format: Format) -> Outcome<u8> {
    let warmup = options.warmup.unwrap_or_default();
    if options.time.is_some_and(|time| time <= warmup) {
        print_error("`--time` counts from the start, so it must be longer than `--warmup`");
        return Err(Exit::BadInput as u8);
    }
    let supervision = Supervision {
        command: &options.command,
        backend: options.driver.map(|driver| backend(driver, None, None, None)).transpose()?,
        checks_leaks: false,
        watching: Some(Watching {
            time: options.time,
            warmup,
            min_growth: options.min_growth as f64,
            step: options.step.clone(),
            shows_samples: options.samples,
        }),
        known,
    };
    let watch = Watch::of(run(&supervision)?, options.driver.is_some(), options.step.as_deref());
    let mut code = watch.exit_code();
    show(format, || watch.json(), |text, style| watch.write_text(text, style));
    if let Some(folder) = &options.report {
        let summary = watch.run_summary();
        match summary.write_files(folder).and_then(|()| summary.github_commands()) {
            Ok(mut lines) => {
                lines.push(format!(
                    "report: {}",
                    printable(&folder.join("index.html").display().to_string())
                ));
                lines.iter().for_each(|line| _ = writeln!(io::stderr(), "{line}"));
            }
            Err(error) => {
                print_error(error);
                code = if code == 0 { Exit::NotJudged as u8 } else { code };
            }
        }
    }
    Ok(code)
}
