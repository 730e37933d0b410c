//! The process that runs programs.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;
use std::{convert, io};

use leakgate_core::finding::Finding;
use leakgate_engine::planted::Bug;
use leakgate_fuzzer::program::parse;
use leakgate_fuzzer::run::Outcome;
use leakgate_fuzzer::run::{Bench, Rigour};
use leakgate_fuzzer::subject::{Adapter, Library};
use leakgate_probe::notice::Role;
use leakgate_report::{Report, Undecided};
use leakgate_track::{Ledger, attach_to_driver_library};

use super::DriverName;
use super::channel::{Job, Message, Page, SharedFile, Task};
use super::search::{Examined, Searcher, Sequence, new_subject};
use crate::gate::tested::Tested;
use crate::report::search::LENGTHS;

/// The command's only argument, in a worker.
pub(crate) const ARGUMENT: &str = "__worker";

pub(crate) fn work(library: Option<Library>) -> io::Result<()> {
    let shared = SharedFile::map(&io::stdin())?;
    let (job, page) = (shared.job()?, shared.page());
    let adapt =
        if job.driver == DriverName::Cuda { Ledger::beside_driver } else { convert::identity };
    let worked = Bench::with_ledger(adapt, |bench| {
        do_job(bench, library, &job, page).map_err(|error| error.to_string())
    });
    worked.flatten().or_else(|reason| {
        Message::Done(Outcome::Judged(Report::without_verdict(Undecided::because(reason)))).send()
    })
}

fn do_job(
    bench: &Bench,
    library: Option<Library>,
    job: &Job,
    page: &Page,
) -> Result<(), Box<dyn std::error::Error>> {
    let tested = match library {
        Some(library) => {
            attach_to_driver_library(Role::Worker);
            library.settle_on_this_thread();
            Tested::Library(library)
        }
        None => {
            Tested::Engine(job.driver.open()?.plant(job.planted.as_deref().and_then(Bug::named)))
        }
    };
    bench.profiling.set(job.profiling);
    bench.explains.set(job.explains);
    match &job.task {
        Task::Describe => {
            let name = library.map_or("engine", |library| library.name).into();
            Message::Described { name, gpus: tested.dialect().gpus }.send()?
        }
        Task::Run { text, rigour } => {
            run(bench, text, *rigour, &mut **new_subject(&tested)?, page)?
        }
        Task::RunToExit { text } => {
            let mut subject = ManuallyDrop::into_inner(new_subject(&tested)?);
            run(bench, text, Rigour::BRIEF, &mut *subject, page)?;
        }
        Task::Search { sequence, first, step, end, covers, audits } => {
            let mut searcher = Searcher::new(tested)?;
            (searcher.covers, searcher.audits) = (covers.clone(), *audits);
            let indices = std::iter::successors(Some(*first), |index| index.checked_add(*step));
            search(bench, *sequence, indices.take_while(|index| index < end), searcher, page)
                .send()?;
        }
    }
    Ok(())
}

fn run(
    bench: &Bench,
    text: &str,
    rigour: Rigour,
    subject: &mut dyn Adapter,
    page: &Page,
) -> io::Result<()> {
    // If this cannot be sent, neither can the outcome, and that error is reported.
    let announce = |finding: &Finding| drop(Message::Found(finding.clone()).send());
    let outcome = match parse(text) {
        Ok(program) => bench.run(&program, subject, rigour, &page.progress, &announce),
        Err(mistake) => Outcome::Mistaken(mistake),
    };
    Message::Done(outcome).send()
}

fn search(
    bench: &Bench,
    sequence: Sequence,
    indices: impl Iterator<Item = u64>,
    mut searcher: Searcher,
    page: &Page,
) -> Message {
    for index in indices {
        page.index.store(index, Relaxed);
        let program = sequence.program(index, searcher.tested.dialect());
        let examined = searcher.examine(bench, &program, &page.progress);
        if let Examined::Skipped | Examined::NotJudged = examined {
            let is_skipped = matches!(examined, Examined::Skipped);
            if is_skipped { &page.skipped } else { &page.not_judged }.fetch_add(1, Relaxed);
            continue;
        }
        page.ops.fetch_or(program.ops, Relaxed);
        page.lengths[program.statements().min(LENGTHS - 1)].fetch_add(1, Relaxed);
        match examined {
            Examined::Suspect(finding) => return Message::Found(*finding),
            Examined::Repeat => _ = page.repeats.fetch_add(1, Relaxed),
            _ => {}
        }
    }
    Message::Exhausted
}
