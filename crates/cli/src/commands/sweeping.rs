//! `sweep`.

use std::path::Path;

use leakgate_core::finding::printable;
use leakgate_core::known::Known;
use leakgate_fuzzer::subject::python::Runtime;
use leakgate_report::run_summary::Exit;

use super::arguments::{Format, SweepOptions};
use super::console::{StatusLine, file_report, print, print_error, style};
use super::interrupts::{IS_INTERRUPTED, handle_interrupts};
use super::searching::fresh_seed;
use crate::gate::{self, Supervisor};
use crate::report::sweep::{Swept, listing};
use crate::sweep::{BUILT_IN, Catalogue, Failure, Sweep};

fn source_of(given: &str) -> Result<String, String> {
    if BUILT_IN.contains(&given) {
        return Ok(given.into());
    }
    let shown = printable(given);
    match Path::new(given).canonicalize() {
        Ok(path) if path.is_file() => Ok(path.to_string_lossy().into()),
        Ok(_) => {
            Err(format!("`{shown}` is no file; a catalogue is `torch`, `numpy` or a Python file"))
        }
        Err(error) => Err(format!(
            "cannot read `{shown}`: {error}; a catalogue is `torch`, `numpy` or a Python file"
        )),
    }
}

pub(super) fn sweep(options: &SweepOptions, known: &Known, format: Format) -> Exit {
    run(options, known, format).unwrap_or_else(|failure| {
        let (exit, error) = match failure {
            Failure::BadInput(error) => (Exit::BadInput, error),
            Failure::Other(error) => (Exit::NotJudged, error),
        };
        print_error(error);
        exit
    })
}

fn run(options: &SweepOptions, known: &Known, format: Format) -> Result<Exit, Failure> {
    let source = source_of(&options.catalogue).map_err(Failure::BadInput)?;
    gate::check_writable(&options.out).map_err(|error| Failure::BadInput(error.to_string()))?;
    let runtime = Runtime::find(options.python.as_deref()).map_err(Failure::Other)?;
    let catalogue = Catalogue { runtime, source };
    handle_interrupts();
    let supervisor = Supervisor::new(options.step_timeout);
    let sweep = Sweep {
        supervisor: Supervisor { shields: true, catalogue: Some(&catalogue), ..supervisor },
        seed: options.seed.unwrap_or_else(fresh_seed),
        only: options.only.as_deref(),
        shard: options.shard,
        jobs: options.jobs,
        time: options.time,
        out: &options.out,
        known,
        is_interrupted: &IS_INTERRUPTED,
    };
    let (mut status, mut shown) = (StatusLine::new(), 0);
    let mut show = |swept: &Swept| {
        for found in swept.search.found.iter().skip(shown).filter(|_| format == Format::Text) {
            status.clear();
            print(&listing(found, style()));
        }
        shown = swept.search.found.len();
        status.update(|| swept.status());
    };
    let swept = sweep.run(&mut show).inspect(show);
    status.clear();
    let swept = swept?;
    swept.search.failure.iter().filter(|_| !swept.search.found.is_empty()).for_each(print_error);
    let exit = file_report(&swept.search.run_summary(), options.report.as_deref(), format);
    print(&if format == Format::Text { swept.summary() } else { format!("{:#}", swept.json()) });
    Ok(exit)
}
