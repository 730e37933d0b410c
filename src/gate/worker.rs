//! The process that runs one program.

use std::io;
use std::mem::ManuallyDrop;

use super::channel::{Message, SharedFile};
use crate::engine::planted::Bug;
use crate::finding::Finding;
use crate::probe::private::{seen, unseen};
use crate::program::parse;
use crate::report::campaign::Outcome;
use crate::run::run;
use crate::subject::Embedded;

/// The command's only argument, in a worker.
pub(crate) const ARGUMENT: &str = "__worker";

pub(crate) fn work() -> io::Result<()> {
    unseen(|| {
        let shared = SharedFile::map(&io::stdin())?;
        let job = shared.job()?;
        let planted = job.planted.as_deref().and_then(Bug::named);
        // After a finding it may be in no state to be dropped.
        let mut subject = ManuallyDrop::new(seen(|| Embedded::new(planted)));
        // If this cannot be sent, neither can the outcome, and that error is reported.
        let announce = |finding: &Finding| drop(Message::Found(finding.clone()).send());
        let outcome = match parse(&job.text) {
            Ok(program) => run(&program, &mut *subject, job.plan, shared.progress(), &announce),
            Err(mistake) => Outcome::Mistaken(mistake),
        };
        Message::Done(outcome).send()
    })
}
