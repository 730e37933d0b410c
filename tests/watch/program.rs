//! A program from `programs/`, with its twin.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::{fs, thread};

use serde_json::{Value, json};

use crate::ran::{LEAKGATE, Ran};

pub struct Program {
    pub words: Vec<String>,
    source: &'static str,
}

pub fn watch(options: &[&str]) -> Command {
    let mut command = Command::new(LEAKGATE);
    command.args(["watch", "--format=json"]).args(options).arg("--").env("LEAKGATE_CONFIG", "");
    command
}

fn compiled(compiler: &str, source: &str, name: &str, flags: &[&str]) -> String {
    let path = format!("{}/{name}", env!("CARGO_TARGET_TMPDIR"));
    let mut cc = Command::new(compiler);
    cc.args(["-g", "-O0", "-fno-builtin", "-pthread", "-Wall", "-Werror", source, "-o", &path]);
    assert!(cc.args(flags).status().unwrap().success());
    path
}

const DAEMON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/watch/programs/daemon.c");
const SERVICE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/watch/programs/service.py");

pub fn daemon() -> Program {
    static PATH: OnceLock<String> = OnceLock::new();
    Program {
        words: vec![PATH.get_or_init(|| compiled("cc", DAEMON, "daemon", &[])).clone()],
        source: DAEMON,
    }
}

pub fn static_daemon() -> Program {
    Program { words: vec![compiled("cc", DAEMON, "static-daemon", &["-static"])], source: DAEMON }
}

pub fn registry() -> Program {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/watch/programs/registry.cpp");
    Program { words: vec![compiled("c++", source, "registry", &[])], source }
}

/// `LEAKGATE_PYTHON` names another interpreter.
pub fn service() -> Program {
    let python = std::env::var("LEAKGATE_PYTHON").unwrap_or("python3".into());
    Program { words: vec![python, SERVICE.into()], source: SERVICE }
}

/// Gives the results in the order of the cases. They mostly sleep, so they run side by side.
pub fn each<T: Sync, R: Send>(cases: &[T], run: impl Fn(&T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(cases.iter().map(|case| scope.spawn(|| run(case))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[track_caller]
pub fn assert_steady(ran: &Ran) {
    assert_eq!((ran.code, &ran.report()["findings"]), (0, &json!([])), "{ran:?}");
}

#[track_caller]
pub fn first_finding(ran: &Ran) -> Value {
    assert_eq!(ran.code, 1, "{ran:?}");
    let mut finding = ran.report()["findings"][0].take();
    // The rest would fill the screen.
    finding["origins"].as_array_mut().unwrap().truncate(1);
    finding
}

impl Program {
    pub fn command(&self, options: &[&str], words: &str) -> Command {
        let mut command = watch(options);
        command.args(&self.words).args(words.split(' '));
        command
    }

    pub fn run(&self, options: &[&str], words: &str) -> Ran {
        Ran::of(self.command(options, words))
    }

    /// The first finding of the fault. Its twin must be steady.
    #[track_caller]
    pub fn catch(&self, options: &[&str], words: &str) -> Value {
        let ran = each(&["", " fault"], |fault| self.run(options, &format!("{words}{fault}")));
        assert_steady(&ran[0]);
        let finding = first_finding(&ran[1]);
        assert_eq!(finding["kind"], "growth", "{finding:#}");
        finding
    }

    /// The user's innermost frame of its largest origin is the marked line of `function`.
    #[track_caller]
    pub fn assert_blames(&self, finding: &Value, function: &str) {
        let frames = finding["origins"][0]["frames"].as_array().expect("an origin");
        let frame = frames.iter().find(|frame| frame["code"] == "user").expect("a frame");
        let (text, line) =
            (fs::read_to_string(self.source).unwrap(), frame["line"].as_u64().unwrap());
        let file = Path::new(frame["file"].as_str().unwrap());
        assert_eq!(file.file_name(), Path::new(self.source).file_name(), "{finding:#}");
        assert_eq!(frame["function"], function, "{finding:#}");
        assert!(text.lines().nth(line as usize - 1).unwrap().ends_with("culprit"), "{finding:#}");
    }
}
