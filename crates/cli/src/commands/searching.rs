//! `fuzz`, `shrink` and `score`.

use std::cell::RefCell;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use leakgate_core::finding::Kind;
use leakgate_core::known::Known;
use leakgate_core::steady::Plan;
use leakgate_engine::planted::{RECORDS, Record};
use leakgate_fuzzer::program::{ProgramError, parse};
use leakgate_fuzzer::run::Outcome;
use leakgate_fuzzer::run::{CheckLevel, Profiling};
use leakgate_report::run_summary::Exit;

use super::arguments::{Format, FuzzOptions, ScoreOptions};
use super::console::{StatusLine, file_report, print, print_error, refuse, style};
use super::interrupts::{IS_INTERRUPTED, handle_interrupts};
use super::subjects::SubjectOptions;
use crate::gate::{self, Case, Fuzz, Sequence, Shard, Supervisor};
use crate::report::score;
use crate::report::search::Search;

/// Small enough to type, and for any reader of JSON.
pub(super) fn fresh_seed() -> u64 {
    fastrand::u32(..).into()
}

pub(super) fn fuzz(options: &FuzzOptions, known: &Known, format: Format) -> Exit {
    if let Err(error) = gate::check_writable(&options.out) {
        print_error(error);
        return Exit::BadInput;
    }
    handle_interrupts();
    let profiling = options.report.as_ref().map_or(Profiling::Never, |_| Profiling::Always);
    let unless_counted =
        if options.programs.is_some() { Duration::MAX } else { Duration::from_secs(60) };
    let fuzz = Fuzz {
        supervisor: Supervisor {
            profiling,
            shrink_time: options.shrink_time,
            ..options.subject.supervisor(options.plant, true)
        },
        sequence: Sequence { seed: options.seed.unwrap_or_else(fresh_seed), theme: options.family },
        shard: options.shard,
        jobs: options.jobs,
        time: options.time.unwrap_or(unless_counted),
        programs: options.programs.unwrap_or(u64::MAX),
        keeps_going: options.keep_going,
        out: Some(&options.out),
        known,
        is_interrupted: &IS_INTERRUPTED,
    };
    let (mut status, mut shown) = (StatusLine::new(), 0);
    let mut show = |search: &Search| {
        for found in search.found.iter().skip(shown).filter(|_| format == Format::Text) {
            status.clear();
            print(&found.listing(style()));
        }
        shown = search.found.len();
        status.update(|| search.status());
    };
    let search = fuzz.run(&mut show);
    show(&search);
    status.clear();
    search.failure.iter().filter(|_| !search.found.is_empty()).for_each(print_error);
    let exit = file_report(&search.run_summary(), options.report.as_deref(), format);
    print(&if format == Format::Text { search.summary() } else { format!("{:#}", search.json()) });
    exit
}

pub(super) fn shrink(
    file: &Path,
    planted: Option<&'static Record>,
    out: &Path,
    shrink_time: Duration,
    subject: &SubjectOptions,
    format: Format,
) -> Exit {
    let case = match gate::load(file) {
        Ok(case) => case,
        Err(error) => return refuse(&[error]),
    };
    if let Err(error) = gate::check_writable(out) {
        print_error(error);
        return Exit::BadInput;
    }
    handle_interrupts();
    let planted = planted.or(case.catches.first().map(|&(bug, _)| bug));
    let planted = planted.filter(|_| subject.library().is_none());
    let (supervisor, started) =
        (Supervisor { shrink_time, ..subject.supervisor(planted, true) }, Instant::now());
    let mut search = Search { planted: supervisor.planted, ..Search::default() };
    let triaged = shrink_case(&case, &supervisor, out, &mut search);
    match triaged {
        Ok(Some(program_error)) => {
            print_error(program_error.render(&case.source.name, &case.source.text));
            return Exit::BadInput;
        }
        Ok(None) => {}
        Err(error) => search.failure = Some(error.to_string()),
    }
    search.took = started.elapsed();
    search.failure.iter().filter(|_| !search.found.is_empty()).for_each(print_error);
    let (exit, conclusion) = search.conclusion();
    print(&match (format, search.found.first()) {
        (Format::Json, _) => format!("{:#}", search.brief_json()),
        (_, Some(found)) => found.listing(style()),
        _ if exit == Exit::Clean && supervisor.library.is_some() => {
            "it is clean, so there is nothing to shrink".into()
        }
        _ if exit == Exit::Clean => {
            "it is clean, so there is nothing to shrink; `--plant` gives the engine a bug".into()
        }
        _ => conclusion,
    });
    exit
}

/// Puts what it finds into `search`. `Some` is a mistake that only a late pass meets.
fn shrink_case(
    case: &Case,
    supervisor: &Supervisor,
    out: &Path,
    search: &mut Search,
) -> io::Result<Option<ProgramError>> {
    let caught = case.catches.iter().filter(|(bug, _)| Some(bug.name) == supervisor.planted);
    let named: Vec<Kind> =
        caught.map(|&(_, kind)| kind).chain(case.expects.iter().copied()).collect();
    let (mut suspect, mut undecided) = (None, None);
    // Most findings show in the brief run, and growth takes a long time under the other.
    for check_level in [CheckLevel::BRIEF, CheckLevel::Rule(Plan::QUICK)] {
        let report = match supervisor.run(case.source.text.clone(), check_level)? {
            Outcome::Judged(report) => report,
            Outcome::Skipped(reason) => return Err(io::Error::other(reason)),
            Outcome::Invalid(program_error) => return Ok(Some(program_error)),
        };
        suspect = report
            .findings()
            .iter()
            .find(|finding| named.is_empty() || named.contains(&finding.kind))
            .cloned();
        undecided = report.undecided().map(str::to_owned);
        if suspect.is_some() {
            break;
        }
    }
    search.counts.lengths[0] = 1;
    let Some(suspect) = suspect else {
        let missing =
            named.first().map(|kind| format!("it does not give `{kind}`, which its header names"));
        return undecided.or(missing).map_or(Ok(None), |reason| Err(io::Error::other(reason)));
    };
    let (status, started) = (RefCell::new(StatusLine::new()), Instant::now());
    let should_continue = || {
        status.borrow_mut().update(|| {
            format!("shrinking `{}` for {} s", suspect.kind, started.elapsed().as_secs())
        });
        !IS_INTERRUPTED.load(Relaxed)
    };
    let found = supervisor.triage(
        &parse(&case.source.text).expect("it has been loaded"),
        &suspect,
        &should_continue,
    );
    status.into_inner().clear();
    let found = found?
        .ok_or_else(|| io::Error::other(format!("a second run did not confirm `{suspect}`")))?;
    let found = search.found.push_mut(found);
    supervisor.save(found, out).map(|()| None)
}

pub(super) fn score(options: &ScoreOptions, format: Format) -> Exit {
    let fuzz = Fuzz {
        supervisor: options.subject.supervisor(None, false),
        sequence: Sequence { seed: options.seed.unwrap_or_else(fresh_seed), theme: None },
        shard: Shard::WHOLE,
        jobs: 1,
        time: options.time,
        programs: u64::MAX,
        keeps_going: false,
        out: None,
        known: &Known::default(),
        is_interrupted: &IS_INTERRUPTED,
    };
    let (sanitizer, mut status, mut rows) = (gate::leak_sanitizer(), StatusLine::new(), Vec::new());
    let bugs = RECORDS
        .iter()
        .filter(|bug| {
            options.plant.is_empty() || options.plant.iter().any(|asked| asked.bug == bug.bug)
        })
        .collect();
    if format == Format::Text {
        print(score::HEADING);
    }
    for bug in options.shard.of(bugs) {
        let mut show = |search: &Search| {
            status.update(|| format!("{}, seed {}: {}", bug.name, search.seed, search.status()))
        };
        let row = gate::score(bug, &fuzz, options.seeds, sanitizer.as_deref(), &mut show);
        status.clear();
        match row {
            Ok(row) if format == Format::Text => print(&rows.push_mut(row).line()),
            Ok(row) => rows.push(row),
            Err(error) => {
                print_error(error);
                return Exit::NotJudged;
            }
        }
    }
    print(&if format == Format::Text {
        score::summary(&rows)
    } else {
        format!("{:#}", score::json(&rows))
    });
    score::conclusion(&rows).0
}
