//! Spells the commands that run something again.

use std::env;
use std::path::Path;

use leakgate_fuzzer::subject::python::Installation;
use leakgate_report::words::quoted_for_shell;

use super::{DriverName, Supervisor};

impl Supervisor<'_> {
    /// What `--subject` calls it. A Rust library has no such name.
    pub(super) fn subject_name(&self) -> Option<&'static str> {
        match self.library {
            None => Some("engine"),
            Some(library) => library.installation().map(|it| it.package.name()),
        }
    }

    /// The options that pick this subject and this driver.
    pub(crate) fn subject_options(&self) -> String {
        let driver = if self.driver == DriverName::Cuda { " --driver cuda" } else { "" };
        let Some(Installation { package, runtime }) = self.installation() else {
            return driver.into();
        };
        let python = runtime
            .given
            .iter()
            .map(|path| format!(" --python {}", quoted_for_shell(&path.to_string_lossy())));
        format!(" --subject {}{}{driver}", package.name(), String::from_iter(python))
    }

    pub(crate) fn command_name(&self) -> String {
        let own = self.library.and_then(|_| env::args_os().next());
        let name = own.as_deref().map(Path::new).and_then(Path::file_name);
        name.map_or("leakgate".into(), |name| quoted_for_shell(&name.to_string_lossy()))
    }

    /// The command that runs the program at `path` as this does.
    pub(crate) fn replay_command(&self, path: &str) -> String {
        let path = quoted_for_shell(&if path.starts_with('-') {
            format!("./{path}")
        } else {
            path.into()
        });
        self.command_line(&format!("run {path}"))
    }

    /// `action`, with the options that give this subject.
    pub(crate) fn command_line(&self, action: &str) -> String {
        let planted = self.planted.map_or(String::new(), |bug| format!(" --plant {bug}"));
        let exec = if env::var_os(leakgate_track::LIBRARY_VARIABLE).is_some() {
            "leakgate exec -- "
        } else {
            ""
        };
        format!("{exec}{} {action}{planted}{}", self.command_name(), self.subject_options())
    }
}
