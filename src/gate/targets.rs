//! The fuzzer with no supervisor, for libFuzzer and proptest.

use std::sync::{LazyLock, Mutex, PoisonError, mpsc};
use std::{env, thread};

use clap::ValueEnum;

use super::pursuit::as_regression;
use super::search::{Examined, Searcher, new_subject, rigours_for, same_fault};
use super::suite::bug_named;
use crate::engine::EngineOptions;
use crate::engine::planted::Record;
use crate::finding::Finding;
use crate::generate::{Theme, generate, shrink};
use crate::model::dry_run;
use crate::probe::private::unseen;
use crate::program::{Program, decode, parse};
use crate::run::{Bench, Progress};

/// A confirmed finding, and the text of a small program that gives it.
pub(super) type Failure = (Finding, String);

fn simulator_with(planted: Option<&Record>) -> EngineOptions {
    EngineOptions::default().plant(planted.map(|record| record.bug))
}

pub(super) fn searcher_for(planted: Option<&Record>) -> Searcher {
    Searcher::new(&simulator_with(planted)).expect("the simulator always starts")
}

/// Examines the program that `choices` make, and shrinks and confirms a suspect in this process.
pub(super) fn examine(
    bench: &Bench,
    searcher: &mut Searcher,
    planted: Option<&'static Record>,
    (theme, choices): (Theme, &[u8]),
) -> Option<Failure> {
    let program = generate(theme, choices);
    let Examined::Suspect(suspect) = searcher.examine(bench, &program, &Progress::default()) else {
        return None;
    };
    *searcher = searcher_for(planted);
    let run = |program: &Program, rigour| {
        let mut subject = new_subject(&simulator_with(planted)).ok()?;
        same_fault(
            bench.run(program, &mut *subject, rigour, &Progress::default(), &|_| {}),
            &suspect,
        )
    };
    let [quick, sure] = rigours_for(&suspect);
    let small = shrink(&program, &mut |candidate| Some(run(candidate, quick).is_some()));
    [small, program].iter().find_map(|candidate| {
        let text = as_regression(candidate, &suspect, planted.map(|record| record.name));
        Some((run(&parse(&text).expect("a printed program parses"), sure)?, text))
    })
}

type Channels = (mpsc::SyncSender<(Theme, Vec<u8>)>, mpsc::Receiver<Option<Failure>>);

/// One bench serves all inputs, since libFuzzer's own thread has too little stack.
fn start_bench() -> Mutex<Channels> {
    let planted = env::var("LEAKGATE_PLANT").ok().filter(|name| !name.is_empty()).map(|name| {
        bug_named(&name).unwrap_or_else(|help| {
            eprintln!("error: LEAKGATE_PLANT names no bug; {help}");
            std::process::exit(2)
        })
    });
    let ((ask, inputs), (answer, answers)) =
        (mpsc::sync_channel::<(Theme, Vec<u8>)>(1), mpsc::sync_channel(1));
    let serve = move |bench: &Bench| {
        let mut searcher = searcher_for(planted);
        for (theme, choices) in inputs {
            let failure = examine(bench, &mut searcher, planted, (theme, &choices));
            answer.send(failure).expect("the asker waits for its answer");
        }
    };
    thread::spawn(|| Bench::with(serve).expect("a fuzz target has `Heap` as its allocator"));
    Mutex::new((ask, answers))
}

/// The body of a fuzz target. `LEAKGATE_PLANT` names a bug to plant.
///
/// # Panics
/// With the finding and a `.leak` program, if `choices` make a program that has one.
pub fn fuzz_programs(theme: &str, choices: &[u8]) {
    static BENCH: LazyLock<Mutex<Channels>> = LazyLock::new(start_bench);
    let theme = Theme::from_str(theme, false).expect("a target is named after a theme");
    let failure = unseen(|| {
        let (ask, answers) = &*BENCH.lock().unwrap_or_else(PoisonError::into_inner);
        ask.send((theme, choices.to_vec())).ok().and_then(|()| answers.recv().ok())
    });
    if let Some((finding, text)) = failure.expect("the bench is running") {
        panic!("{finding}\n\n{text}");
    }
}

/// The body of the fuzz target for the parser.
///
/// # Panics
/// If printing and then parsing changes a program, or the parser or the model panics.
pub fn fuzz_parser(bytes: &[u8]) {
    let text = decode(bytes);
    let checked = parse(&text).and_then(|program| {
        let printed = program.to_string();
        let reparsed = parse(&printed)
            .unwrap_or_else(|mistake| panic!("{}", mistake.render("printed", &printed)));
        assert_eq!(reparsed.meaning(), program.meaning(), "it was printed as:\n{printed}");
        dry_run(&program)
    });
    if let Err(mistake) = checked {
        assert!(mistake.render("input", &text).contains('^'));
    }
}
