//! One run of `leakgate exec`.

use std::process::{Command, Output};

use serde_json::{Value, json};

pub const LEAKGATE: &str = env!("CARGO_BIN_EXE_leakgate");

pub fn exec(arguments: &[&str]) -> Command {
    let mut command = Command::new(LEAKGATE);
    command.arg("exec").args(arguments);
    command
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub errors: String,
}

impl Ran {
    pub fn of(mut command: Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn report(&self) -> Value {
        let line = self.out.lines().last().unwrap_or_default();
        serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The findings of a program that got to its end, each call having given what it expected.
    #[track_caller]
    pub fn findings(&self) -> Vec<Value> {
        assert!(self.out.lines().any(|line| line == "done"), "{self:?}");
        self.report()["findings"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn assert_clean(&self, code: i32) {
        assert!(self.findings().is_empty(), "{self:?}");
        assert_eq!((self.code, &self.report()["exit_code"]), (code, &json!(code)), "{self:?}");
    }

    #[track_caller]
    pub fn only_finding(&self) -> Value {
        let mut findings = self.findings();
        assert_eq!(findings.len(), 1, "{self:?}");
        assert_eq!((self.code, &self.report()["exit_code"]), (1, &json!(1)), "{self:?}");
        findings.remove(0)
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap_or_else(|| panic!("exec died: {}", output.status)),
            out: text(output.stdout),
            errors: text(output.stderr),
        }
    }
}
