//! The process that runs programs.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;

use super::channel::{Message, Page, SharedFile, Task};
use super::search::{Examined, Searcher, Sequence};
use crate::engine::planted::Bug;
use crate::finding::Finding;
use crate::probe::private::seen;
use crate::program::parse;
use crate::report::campaign::Outcome;
use crate::report::search::LENGTHS;
use crate::report::{Report, Undecided};
use crate::run::{Bench, Rigour};
use crate::subject::Embedded;

/// The command's only argument, in a worker.
pub(crate) const ARGUMENT: &str = "__worker";

pub(crate) fn work() -> io::Result<()> {
    let worked = Bench::with(|bench| {
        let shared = SharedFile::map(&io::stdin())?;
        let (job, page) = (shared.job()?, shared.page());
        let planted = job.planted.as_deref().and_then(Bug::named);
        match job.task {
            // After a finding, the subject may be in no state to be dropped.
            Task::Run { text, rigour } => run(bench, &text, rigour, planted, page).map(drop),
            Task::RunToExit { text } => run(bench, &text, Rigour::BRIEF, planted, page)
                .map(ManuallyDrop::into_inner)
                .map(drop),
            Task::Search { sequence, first, step, end } => {
                let indices = std::iter::successors(Some(first), |index| index.checked_add(step));
                search(bench, sequence, indices.take_while(|&index| index < end), planted, page)
                    .send()
            }
        }
    });
    worked.unwrap_or_else(|reason| {
        Message::Done(Outcome::Judged(Report::without_verdict(Undecided::because(reason)))).send()
    })
}

fn run(
    bench: &Bench,
    text: &str,
    rigour: Rigour,
    planted: Option<Bug>,
    page: &Page,
) -> io::Result<ManuallyDrop<Embedded>> {
    let mut subject = ManuallyDrop::new(seen(|| Embedded::new(planted)));
    // If this cannot be sent, neither can the outcome, and that error is reported.
    let announce = |finding: &Finding| drop(Message::Found(finding.clone()).send());
    let outcome = match parse(text) {
        Ok(program) => bench.run(&program, &mut *subject, rigour, &page.progress, &announce),
        Err(mistake) => Outcome::Mistaken(mistake),
    };
    Message::Done(outcome).send().map(|()| subject)
}

fn search(
    bench: &Bench,
    sequence: Sequence,
    indices: impl Iterator<Item = u64>,
    planted: Option<Bug>,
    page: &Page,
) -> Message {
    let mut searcher = Searcher::new(planted);
    for index in indices {
        page.index.store(index, Relaxed);
        let program = sequence.program(index);
        let examined = searcher.examine(bench, &program, &page.progress);
        if let Examined::NotJudged = examined {
            page.not_judged.fetch_add(1, Relaxed);
            continue;
        }
        page.ops.fetch_or(program.ops, Relaxed);
        page.lengths[program.statements().min(LENGTHS - 1)].fetch_add(1, Relaxed);
        if let Examined::Suspect(finding) = examined {
            return Message::Found(finding);
        }
    }
    Message::Exhausted
}
