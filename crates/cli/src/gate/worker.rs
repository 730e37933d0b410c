//! The process that runs programs.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;
use std::{convert, io};

use leakgate_core::finding::Finding;
use leakgate_engine::planted::Bug;
use leakgate_fuzzer::generate::Corpus;
use leakgate_fuzzer::program::parse;
use leakgate_fuzzer::run::Outcome;
use leakgate_fuzzer::run::{CheckLevel, Runner};
use leakgate_fuzzer::subject::{Adapter, Library};
use leakgate_probe::driver_event::Role;
use leakgate_report::{Report, Undecided};
use leakgate_track::{Counters, attach_to_driver_library};

use super::DriverName;
use super::channel::{Job, Message, Page, SharedFile, Task};
use super::search::{Examined, Searcher, Sequence, new_subject};
use crate::gate::tested::Tested;
use crate::report::search::LENGTHS;

/// The command's only argument, in a worker.
pub(crate) const ARGUMENT: &str = "__worker";

pub(crate) fn work(library: Option<Library>) -> io::Result<()> {
    let mut shared = SharedFile::map(&io::stdin())?;
    let (job, (page, corpus)) = (shared.job()?, shared.parts());
    let adapt =
        if job.driver == DriverName::Cuda { Counters::beside_driver } else { convert::identity };
    let worked = Runner::with_counters(adapt, |runner| {
        do_job(runner, library, &job, page, corpus).map_err(|error| error.to_string())
    });
    worked.flatten().or_else(|reason| {
        Message::Done(Outcome::Judged(Report::without_verdict(Undecided::because(reason)))).send()
    })
}

fn do_job(
    runner: &Runner,
    library: Option<Library>,
    job: &Job,
    page: &Page,
    corpus: &mut Corpus,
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
    runner.profiling.set(job.profiling);
    runner.explains.set(job.explains);
    match &job.task {
        Task::Describe => {
            let name = library.map_or("engine", |library| library.name).into();
            Message::Described { name, gpus: tested.dialect().gpus }.send()?
        }
        Task::Sweep { .. } => unreachable!("a sweep has workers of its own"),
        Task::Run { text, check_level } => {
            run(runner, text, *check_level, &mut **new_subject(&tested)?, page)?
        }
        Task::RunToExit { text } => {
            let mut subject = ManuallyDrop::into_inner(new_subject(&tested)?);
            run(runner, text, CheckLevel::BRIEF, &mut *subject, page)?;
        }
        Task::Search { sequence, first, step, end, dedup_keys, audits } => {
            let mut searcher = Searcher::new(tested)?;
            (searcher.dedup_keys, searcher.audits) = (dedup_keys.clone(), *audits);
            let indices = std::iter::successors(Some(*first), |index| index.checked_add(*step));
            search(
                runner,
                *sequence,
                indices.take_while(|index| index < end),
                searcher,
                page,
                corpus,
            )
            .send()?;
        }
    }
    Ok(())
}

fn run(
    runner: &Runner,
    text: &str,
    check_level: CheckLevel,
    subject: &mut dyn Adapter,
    page: &Page,
) -> io::Result<()> {
    // If this cannot be sent, neither can the outcome, and that error is reported.
    let announce = |finding: &Finding| drop(Message::Found(finding.clone()).send());
    let outcome = match parse(text) {
        Ok(program) => runner.run(&program, subject, check_level, &page.progress, &announce),
        Err(program_error) => Outcome::Invalid(program_error),
    };
    Message::Done(outcome).send()
}

fn search(
    runner: &Runner,
    sequence: Sequence,
    indices: impl Iterator<Item = u64>,
    mut searcher: Searcher,
    page: &Page,
    corpus: &mut Corpus,
) -> Message {
    for index in indices {
        page.index.store(index, Relaxed);
        let program = sequence.program(index, searcher.tested.dialect(), corpus);
        let examined = searcher.examine(runner, &program, &page.progress);
        if let Examined::Skipped | Examined::NotJudged = examined {
            let is_skipped = matches!(examined, Examined::Skipped);
            if is_skipped { &page.skipped } else { &page.not_judged }.fetch_add(1, Relaxed);
            continue;
        }
        program.ops.iter().for_each(|op| page.ops[op as usize].store(1, Relaxed));
        page.lengths[program.statements().min(LENGTHS - 1)].fetch_add(1, Relaxed);
        match examined {
            Examined::Suspect(finding) => return Message::Found(*finding),
            Examined::Repeat => _ = page.repeats.fetch_add(1, Relaxed),
            _ => {}
        }
    }
    Message::Exhausted
}
