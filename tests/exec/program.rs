//! A program from `programs/`. Its `scenario.h` says what the arguments are.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::ran::{Ran, exec};

pub struct Program {
    pub path: String,
    source: PathBuf,
    /// What stands between `leakgate exec` and `--format json -- PROGRAM`.
    options: Vec<&'static str>,
    _folder: TempDir,
}

impl Program {
    pub fn linked(name: &str) -> Self {
        Self::compiled(name, &["-lcuda"])
    }

    /// Also links the stubs with these file names.
    pub fn linked_with(name: &str, libraries: &[&str]) -> Self {
        let flags: Vec<_> = libraries.iter().map(|library| format!("-l:{library}")).collect();
        Self::compiled(name, &Vec::from_iter(flags.iter().map(String::as_str).chain(["-lcuda"])))
    }

    /// Gets its functions from `library` at run time.
    pub fn looking_up(name: &str, library: &str) -> Self {
        Self::compiled(name, &[&format!("-DLIBRARY=\"{library}\""), "-ldl"])
    }

    fn compiled(name: &str, flags: &[&str]) -> Self {
        let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/exec/programs");
        let (source, folder) = (programs.join(format!("{name}.c")), tempfile::tempdir().unwrap());
        let path = folder.path().join(name).to_str().unwrap().to_owned();
        let mut compile =
            exec(&["--no-check", "--", "cc", "-g", "-O0", "-Wall", "-Wextra", "-Werror"]);
        compile.arg(&source).args(["-o", &path]).args(flags);
        let ran = Ran::of(compile);
        assert_eq!(ran.code, 0, "{}", ran.errors);
        Self { path, source, options: Vec::new(), _folder: folder }
    }

    pub fn under(self, options: &[&'static str]) -> Self {
        Self { options: options.to_vec(), ..self }
    }

    /// `words` are the scenario and its options.
    pub fn command(&self, words: &str) -> Command {
        let mut command = exec(&self.options);
        command.args(["--format", "json", "--", &self.path]).args(words.split_whitespace());
        command
    }

    pub fn run(&self, words: &str) -> Ran {
        Ran::of(self.command(words))
    }

    /// The one finding of the scenario's fault. Its twin must be clean.
    #[track_caller]
    pub fn catch(&self, words: &str, kind: &str, resource: &str) -> Value {
        self.run(words).assert_clean(0);
        let finding = self.run(&format!("{words} fault")).only_finding();
        self.assert_blames(&finding, words.split(' ').next().unwrap(), kind, resource);
        finding
    }

    #[track_caller]
    pub fn assert_blames(&self, finding: &Value, function: &str, kind: &str, resource: &str) {
        let facts = json!([finding["kind"], finding["resource"]]);
        assert_eq!(facts, json!([kind, resource]), "{finding:#}");
        self.assert_starts_at(&finding["stacks"][0], function, "culprit");
    }

    /// The innermost frame is the line of `function` whose comment is `mark`.
    #[track_caller]
    pub fn assert_starts_at(&self, stack: &Value, function: &str, mark: &str) {
        let text = std::fs::read_to_string(&self.source).unwrap();
        let (heading, comment) = (format!("static void {function}("), format!("// {mark}"));
        let from_heading =
            text.lines().zip(1..).skip_while(|(line, _)| !line.starts_with(&heading));
        let mut body = from_heading.take_while(|(line, _)| *line != "}");
        let (_, line) = body.find(|(line, _)| line.ends_with(&comment)).unwrap();

        let frame = &stack["frames"][0];
        let place = json!([frame["function"], frame["line"]]);
        assert_eq!(place, json!([function, line]), "{stack:#}");
        let file = Path::new(frame["file"].as_str().unwrap());
        assert_eq!(file.file_name(), self.source.file_name(), "{stack:#}");
        assert_eq!(stack["frames"][1]["function"], "main", "{stack:#}");
    }
}
