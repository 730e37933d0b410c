//! `exec`.

use leakgate_core::known::Known;
use leakgate_report::run_summary::Exit;

use super::arguments::{ExecOptions, Format};
use super::console::print_error;

#[cfg(leakgate_exec)]
pub(super) fn exec(options: &ExecOptions, known: Known, format: Format) -> u8 {
    use std::io::{self, ErrorKind, Write};

    use crate::gate::DriverName;
    use crate::gate::exec::{Backend, Exec, ExecError, real_driver};

    let ExecOptions { devices, memory, seed, .. } = *options;
    let backend = match options.driver {
        DriverName::Sim => Backend::Simulate {
            devices: devices.map_or(2, usize::from),
            capacity: memory.unwrap_or(16 << 30),
            seed: seed.unwrap_or(0),
        },
        DriverName::Cuda if devices.is_some() || memory.is_some() || seed.is_some() => {
            print_error(
                "`--devices`, `--memory` and `--seed` are for the simulator, not for `--driver cuda`",
            );
            return Exit::BadInput as u8;
        }
        DriverName::Cuda => {
            let Some(driver) = real_driver() else {
                print_error(
                    "no CUDA driver was found (libcuda.so.1); install NVIDIA's driver, or leave out `--driver cuda` to use the simulated one",
                );
                return Exit::NotJudged as u8;
            };
            Backend::Forward(driver)
        }
    };
    let ran =
        Exec { command: &options.command, backend, checks_leaks: options.leak_check, known }.run();
    match ran.inspect_err(|error| print_error(error)) {
        Ok(execution) => {
            match format {
                Format::Text => {
                    let mut text = String::new();
                    let _ = execution
                        .write_text(&mut text, leakgate_report::style::Style::of(&io::stderr()));
                    let _ = writeln!(io::stderr(), "{text}");
                }
                // The command's own output may not have ended its line.
                Format::Json => super::console::print(&format!("\n{}", execution.json())),
            }
            execution.exit_code()
        }
        // As shells say it.
        Err(ExecError::Start { cause, .. }) if cause.kind() == ErrorKind::NotFound => 127,
        Err(ExecError::Start { .. }) => 126,
        Err(ExecError::Folder(_)) => Exit::NotJudged as u8,
    }
}

#[cfg(not(leakgate_exec))]
pub(super) fn exec(_: &ExecOptions, _: Known, _: Format) -> u8 {
    print_error("`exec` needs Linux with glibc, on x86-64 or AArch64");
    Exit::NotJudged as u8
}
