//! The `leakgate` command, as a user runs it.

mod bad_input;
#[cfg(target_os = "linux")]
mod fingerprints;
mod formats;
mod founding;
mod fuzz;
mod gate;
#[cfg(target_os = "linux")]
mod holders;
mod init;
#[cfg(target_os = "linux")]
mod limits;
mod manual;
#[cfg(target_os = "linux")]
#[path = "../fingerprints/mod.rs"]
mod released;
#[cfg(target_os = "linux")]
mod reports;
#[cfg(target_os = "linux")]
mod supervision;

use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leakgate"));
    command.args(arguments).current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

#[derive(Debug)]
struct Ran {
    code: i32,
    out: String,
    errors: String,
}

impl Ran {
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap(),
            out: text(output.stdout),
            errors: text(output.stderr),
        }
    }
}

fn leakgate(arguments: &[&str]) -> Ran {
    command(arguments).output().unwrap().into()
}

/// The whole gate takes long, so two tests share one run.
#[cfg(target_os = "linux")]
static SHORT_GATE: std::sync::LazyLock<Ran> = std::sync::LazyLock::new(short_gate);

#[cfg(target_os = "linux")]
fn short_gate() -> Ran {
    leakgate(&["gate", "--passes=128", "--format=json"])
}

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

/// Runs the command in a folder that holds `files`.
fn leakgate_among(files: &[(&str, &str)], arguments: &[&str]) -> Ran {
    let folder = folder(files);
    command(arguments).current_dir(folder.path()).output().unwrap().into()
}
