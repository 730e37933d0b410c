//! Writes a finding on a library as a Rust program that uses that library alone.
//!
//! The program fails if the fault is there. It comes from the same lowering as the run did.

mod helpers;
mod rounds;
mod transcript;

use leakgate_core::finding::{Finding, Kind, Resource, printable};
use transcript::Transcript;

use super::script::script;
use super::short_run::shortened;
use crate::program::{Halt, Op, Program, walk};
use crate::subject::{CallRecorder, Code, Library, Subject};

/// For a Python library it is a script, and `passes` is how many the finding took. The error says why there can be none.
pub fn reproducer(
    library: Library,
    program: &Program,
    finding: &Finding,
    passes: usize,
) -> Result<String, String> {
    if let Some(installation) = library.installation() {
        return script(library, installation.package, program, finding, passes);
    }
    let call_recorder = CallRecorder::new(library);
    let imports = call_recorder.spelled(Code::Imports).map_err(|error| error.to_string())?;
    if !matches!(finding.resource, Resource::RustHeap | Resource::Stack | Resource::Subject) {
        return Err(format!("a program of its own could not count the {}", finding.resource));
    }
    if program.ops.contains(Op::PassShape) {
        return Err("its shapes change with the pass".into());
    }
    let mut transcript = Transcript::new(&call_recorder, library.dialect, finding);
    let program = if transcript.unrolls() { &shortened(program) } else { program };
    match walk(program, &mut transcript) {
        Ok(()) => {}
        Err(Halt::ProgramError(program_error)) => return Err(program_error.message),
        Err(_) => return Err("the rounds of a loop never become alike".into()),
    }
    if finding.kind == Kind::Residue {
        call_recorder.empty_cache().map_err(|error| error.to_string())?;
    }
    let mut body = std::mem::take(&mut call_recorder.script().lines);
    if finding.kind == Kind::Residue {
        body = helpers::measured(body);
    }
    let mut text = format!(
        "//! {}: {}\n//!\n//! This program fails if the fault is there.\n\n#![allow(unused)]\n\n{}\n\n{}",
        printable(library.name),
        printable(&finding.to_string()),
        imports.trim(),
        helpers::RESULT,
    );
    body.push("Ok(())".into());
    let opener = format!(
        "fn {}() -> Outcome<()>",
        if finding.kind == Kind::StackDepth { "run" } else { "main" }
    );
    text = format!("{text}\n{}\n", helpers::block(&opener, body).join("\n"));
    Ok(helpers::added_to(text))
}
