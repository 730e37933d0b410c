//! The fuzzer with no supervisor, for libFuzzer and proptest.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::{Mutex, mpsc};
use std::time::Instant;
use std::{env, io, thread};

use clap::ValueEnum;
use leakgate_core::known::Known;
use leakgate_engine::EngineOptions;
use leakgate_engine::planted::Record;
use leakgate_fuzzer::generate::{Theme, generate};
use leakgate_fuzzer::model::dry_run;
use leakgate_fuzzer::program::{Dialect, Features, decode, parse};
use leakgate_fuzzer::run::{Progress, Runner};
use leakgate_fuzzer::subject::{Library, Subject};
use leakgate_probe::lock;
use leakgate_probe::private::untracked;
use leakgate_report::style::Style;

use super::dedup::Novelty;
use super::search::{Examined, Searcher, run_on_new_subject};
use super::suite::bug_named;
use super::triage::{RunMode, SHRINK_TIME, Triage, Triaged};
use crate::gate::tested::Tested;
use crate::report::search::Found;

/// A search that shrinks and confirms in this process.
pub(super) struct Target {
    searcher: Searcher,
    library: Option<Library>,
    planted: Option<&'static Record>,
    known: Known,
    /// Whether a confirmed finding gets its holder, which takes a search of the whole heap.
    pub explains: bool,
    /// The known findings that it has met.
    seen: Vec<String>,
}

fn simulator_with(planted: Option<&Record>) -> Tested {
    Tested::Engine(EngineOptions::default().plant(planted.map(|record| record.bug)))
}

impl Target {
    pub fn new(library: Option<Library>, planted: Option<&'static Record>, known: Known) -> Self {
        let tested = library.map_or_else(|| simulator_with(planted), Tested::Library);
        let searcher = Searcher::new(tested).expect("the simulator always starts");
        Self { searcher, library, planted, known, explains: true, seen: Vec::new() }
    }

    /// The finding of the program that `choices` make, unless it is a known one.
    pub fn examine(&mut self, runner: &Runner, theme: Theme, choices: &[u8]) -> Option<Found> {
        let (tested, progress) = (self.searcher.tested.clone(), Progress::default());
        let program = generate(theme, tested.dialect(), choices);
        let Examined::Suspect(suspect) = self.searcher.examine(runner, &program, &progress) else {
            return None;
        };
        let run = |text: String, check_level, mode| {
            let tested = if mode == RunMode::WithoutBug { &simulator_with(None) } else { &tested };
            let program = parse(&text).expect("a printed program parses");
            runner.explains.set(mode == RunMode::Explained && self.explains);
            io::Result::Ok(run_on_new_subject(runner, tested, &program, check_level, &progress))
        };
        let novelty = self.searcher.dedup_keys.of_suspect(&suspect, Features::of(&program));
        let (started, triage) = (
            Instant::now(),
            Triage {
                run: &run,
                library: self.library,
                planted: self.planted.map(|record| record.name),
                should_continue: &|| true,
                shrink_time: SHRINK_TIME,
                seen: &self.seen,
                is_audit: novelty != Novelty::New,
            },
        );
        let triaged = triage.triage(&program, &suspect).expect("it starts no process");
        runner.explains.set(false);
        self.searcher.audits.charge(novelty, started);
        let dedup_key = match triaged {
            Triaged::New(mut found, dedup_key) => {
                self.known.mark(&mut found.report.findings);
                if !found.finding().is_known() {
                    return Some(*found);
                }
                self.seen.push(found.finding().fingerprint.clone());
                dedup_key
            }
            Triaged::Seen(dedup_key) => dedup_key?,
            Triaged::Unconfirmed => return None,
        };
        self.searcher.dedup_keys.add(dedup_key);
        None
    }
}

type Channels = (mpsc::SyncSender<(Theme, Vec<u8>)>, mpsc::Receiver<Result<(), String>>);

/// One runner serves all inputs, since the caller's own thread has too little stack.
fn start_runner(target: impl FnOnce() -> Result<Target, String> + Send + 'static) -> Channels {
    let ((ask, inputs), (answer, answers)) =
        (mpsc::sync_channel::<(Theme, Vec<u8>)>(1), mpsc::sync_channel(1));
    let print_error = answer.clone();
    let serve = move |runner: &Runner| {
        let mut target = target()?;
        runner.explains.set(false);
        for (theme, choices) in inputs {
            let failure = target.examine(runner, theme, &choices).map(|found| {
                let code = found.reproducer.iter().flatten().map(|it| format!("\n{}", it.text));
                code.fold(found.listing(Style::default()), |listing, code| listing + &code)
            });
            answer.send(failure.map_or(Ok(()), Err)).expect("the asker waits for its answer");
        }
        Ok(())
    };
    thread::spawn(move || print_error.send(Runner::with(serve).flatten()));
    (ask, answers)
}

/// `key` tells one subject from another.
#[track_caller]
fn ask_runner(
    key: Option<(TypeId, usize)>,
    target: impl FnOnce() -> Result<Target, String> + Send + 'static,
    input: (Theme, &[u8]),
) {
    static RUNNERS: Mutex<BTreeMap<Option<(TypeId, usize)>, Channels>> =
        Mutex::new(BTreeMap::new());
    let answer = untracked(|| {
        let mut runners = lock(&RUNNERS);
        let (ask, answers) = runners.entry(key).or_insert_with(|| start_runner(target));
        // A runner that could not start has left its reason.
        let _ = ask.send((input.0, input.1.to_vec()));
        answers.recv().unwrap_or(Err("the search has ended with an earlier error".into()))
    });
    if let Err(failure) = answer {
        panic!("{failure}");
    }
}

/// Runs the program that `choices` make on `subject`. It is the body of a proptest or a fuzz target.
///
/// About 500 random bytes make a good program. The process must have `Heap` as its
/// allocator and run nothing else, as under `#[leakgate::test]`. Findings that
/// `leakgate.toml` lists are passed over; for those about memory, a fuzz target needs
/// `LEAKGATE_RECORD=1` in its environment.
///
/// # Panics
/// With the finding, a shrunk `.leak` program and its reproducer. Also if it cannot start.
#[track_caller]
pub fn examine<S: Subject>(subject: &'static S, choices: &[u8]) {
    let key = (TypeId::of::<S>(), std::ptr::from_ref(subject) as usize);
    let target = move || Ok(Target::new(Some(Library::new(subject)?), None, Known::find()?));
    ask_runner(Some(key), target, (Theme::Graph, choices));
}

/// The body of a fuzz target for the engine. `LEAKGATE_PLANT` names a bug to plant.
///
/// # Panics
/// With the finding and a `.leak` program, if `choices` make a program that has one.
pub fn fuzz_programs(theme: &str, choices: &[u8]) {
    let theme = Theme::from_str(theme, false).expect("a target is named after a theme");
    let target = || {
        let name = env::var("LEAKGATE_PLANT").ok().filter(|name| !name.is_empty());
        let planted = name.map(|name| bug_named(&name)).transpose();
        let planted = planted.map_err(|help| format!("LEAKGATE_PLANT names no bug; {help}"))?;
        Ok(Target::new(None, planted, Known::find()?))
    };
    ask_runner(None, target, (theme, choices));
}

/// The body of the fuzz target for the parser.
///
/// # Panics
/// If printing and then parsing changes a program, or the parser or the model panics.
pub fn fuzz_parser(bytes: &[u8]) {
    let text = decode(bytes);
    let checked = parse(&text).and_then(|program| {
        let printed = program.to_string();
        let reparsed = parse(&printed).unwrap_or_else(|program_error| {
            panic!("{}", program_error.render("printed", &printed))
        });
        assert_eq!(reparsed.meaning(), program.meaning(), "it was printed as:\n{printed}");
        dry_run(&program, Dialect::WHOLE)
    });
    if let Err(program_error) = checked {
        assert!(program_error.render("input", &text).contains('^'));
    }
}
