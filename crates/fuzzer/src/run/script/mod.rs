//! Writes a finding on a Python library as a script that uses that library alone.
//!
//! The script fails if the fault is there. Its definitions are copies of those that the run called.

mod definitions;
mod structured;
mod unrolled;

use leakgate_core::finding::{Finding, Kind, Resource, printable};

use super::short_run::shortened;
use crate::program::{Op, Program, Value};
use crate::subject::Library;
use crate::subject::python::{Package, python_dtype, python_name};

const INDENT: &str = "    ";

/// `passes` is how many it took to see the fault. The error says why there can be no script.
pub(super) fn script(
    library: Library,
    package: Package,
    program: &Program,
    finding: &Finding,
    passes: usize,
) -> Result<String, String> {
    use Resource::*;
    let sources = [package.operations(), include_str!("../../../python/_subjects/script.py")];
    let definitions = definitions::Definitions::of(sources);
    let body = match (finding.kind, &finding.resource) {
        (Kind::Race | Kind::Allocator, _) | (Kind::EarlyRelease, Device | Pinned) => {
            return Err("only the simulated driver sees this".into());
        }
        (Kind::LateRelease, _) if finding.made_line.is_none() => {
            return Err("no step gave the memory to the program".into());
        }
        (
            Kind::Growth | Kind::Residue,
            Mapped | Streams | Events | Pinned | PinnedReserved | ChildMemory,
        ) => {
            return Err(format!("a script of its own could not count the {}", finding.resource));
        }
        (Kind::Growth | Kind::Residue | Kind::StackDepth | Kind::Crash, _) => {
            structured::lines(program, finding, passes, &definitions)
        }
        _ => unrolled::lines(&shortened(program), library.dialect, finding)?,
    };
    let ending = match finding.kind {
        Kind::StackDepth => "on_thread(main)".into(),
        Kind::Residue => format!("for _ in measured(256):\n{INDENT}main()\n{INDENT}empty_cache()"),
        _ => "main()".into(),
    };
    let main = format!("def main():\n{}\n\n\n{ending}\n", indented(body).join("\n"));
    let fails = if finding.kind == Kind::StackDepth { "dies of SIGSEGV" } else { "fails" };
    Ok(format!(
        "# {}, {}\n# This script {fails} if the fault is there.\n\n{}\n\n\n{main}",
        printable(library.name),
        printable(&finding.to_string()),
        definitions.needed_by(&main),
    ))
}

fn indented(mut lines: Vec<String>) -> Vec<String> {
    if lines.is_empty() {
        lines.push("pass".into());
    }
    lines.into_iter().map(|line| format!("{INDENT}{line}")).collect()
}

/// JSON's strings are Python's too.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn number(number: f64) -> String {
    if number.is_finite() { format!("{number:?}") } else { format!("float(\"{number}\")") }
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

fn dict<'a>(entries: impl IntoIterator<Item = (&'a String, String)>) -> String {
    let entries = entries.into_iter().map(|(key, value)| format!("{}: {value}", quoted(key)));
    format!("{{{}}}", Vec::from_iter(entries).join(", "))
}

/// `name` gives the variable for a handle's number.
fn spelled(value: &Value, name: &dyn Fn(usize) -> String) -> String {
    match value {
        Value::None => "None".into(),
        Value::Bool(flag) => if *flag { "True" } else { "False" }.into(),
        Value::Int(whole) => whole.to_string(),
        Value::Float(decimal) => number(*decimal),
        Value::Device(device) => quoted(&device.to_string()),
        Value::DType(dtype) => quoted(python_dtype(*dtype)),
        Value::Function(op) => python_name(*op).into(),
        Value::List(items) => list(items.iter().map(|item| spelled(item, name))),
        Value::Map(entries) => dict(entries.iter().map(|(key, value)| (key, spelled(value, name)))),
        Value::Handle(handle) => name(handle.id),
    }
}

/// `arguments` has `None` for a default.
fn call(op: Op, arguments: impl IntoIterator<Item = Option<String>>) -> String {
    let given = op.parameters().iter().zip(arguments).filter_map(|(parameter, argument)| {
        let keyword = parameter.default.map_or(String::new(), |_| format!("{}=", parameter.name));
        Some(keyword + &argument?)
    });
    format!("{}({})", python_name(op), Vec::from_iter(given).join(", "))
}
