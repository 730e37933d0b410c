//! The options of `Check`, and what a report says.

use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::thread::sleep;
use std::time::Duration;

use leakgate::{Check, Kind, Report, Resource};

fn kinds(report: &Report) -> Vec<(Kind, Resource)> {
    report.findings().iter().map(|finding| (finding.kind, finding.resource.clone())).collect()
}

#[leakgate::test]
fn a_clean_report_gives_passes_and_levels() {
    let mut kept = Vec::new();
    let report = leakgate::check(|| kept.resize(1000, 0_u8));
    let text = report.to_string();
    assert!(text.starts_with("steady: nothing grows\n  after 4,096 passes:\n"), "{text}");
    let heap = text.lines().find(|line| line.contains("Rust heap")).unwrap();
    assert!(heap.ends_with("+1,000 since the start"), "{text}");
}

#[leakgate::test]
fn warmup_and_passes_set_the_pass_numbers() {
    let mut numbers = Vec::with_capacity(100);
    let report = Check::new().warmup(5).passes(20).run(|pass| numbers.push(pass));
    assert!(report.is_clean(), "{report}");
    assert_eq!((report.passes(), numbers), (20, (0..25).collect()));
}

#[leakgate::test]
fn a_small_leak_does_not_end_the_run_for_a_gibibyte_that_it_does_not_explain() {
    let passes_with = |bytes: usize| {
        let (mut kept, mut buffer) = (Vec::new(), Vec::<u8>::new());
        let report = Check::new().passes(2048).run(|pass| {
            kept.push(Vec::<u8>::with_capacity(bytes));
            if pass == 200 {
                black_box(&mut buffer).reserve(5 << 28);
            }
        });
        assert_eq!(kinds(&report)[0], (Kind::Growth, Resource::RustHeap), "{report}");
        report.passes()
    };
    assert_eq!(passes_with(24), 2048);
    assert!(passes_with(4 << 20) < 400);
}

#[leakgate::test]
fn too_few_passes_are_never_a_pass() {
    for passes in [0, 1, 7] {
        let report = Check::new().passes(passes).run(|_| ());
        assert!(report.undecided().unwrap().contains("at least 8 passes"), "{report}");
        assert!(!report.is_clean());
    }
}

#[leakgate::test]
fn at_the_time_limit_a_leak_is_growth_from_16_passes_and_undecided_before() {
    let run = |last_pass, leaks| {
        let (time, mut log) = (Duration::from_millis(500), Vec::with_capacity(100));
        Check::new().max_time(time).run(|pass| {
            log.truncate(if leaks { usize::MAX } else { 0 });
            log.push(Box::new(pass));
            if pass == last_pass {
                sleep(time);
            }
        })
    };
    assert!(run(15, false).is_clean() && !run(14, false).is_clean());
    assert_eq!(kinds(&run(15, true)), [(Kind::Growth, Resource::RustHeap)]);
    let report = run(14, true);
    let text = report.to_string();
    assert!(!report.is_clean() && report.findings().is_empty(), "{text}");
    assert!(text.contains("the Rust heap was rising by 8 bytes in 1 block a pass"), "{text}");
    assert!(text.contains("raise `Check::max_time`"), "{text}");
    assert!(
        text.contains("log.push(Box::new(pass));") && text.contains("held by: a local"),
        "{text}"
    );
}

#[leakgate::test]
fn max_retained_bounds_what_start_up_keeps() {
    let retain = |check: Check| {
        let mut kept = Vec::new();
        check.passes(16).run(|_| kept.resize(5000, 0_u8))
    };
    let over = retain(Check::new().max_retained(4999));
    assert_eq!(kinds(&over), [(Kind::Residue, Resource::RustHeap)], "{over}");
    assert!(retain(Check::new().max_retained(5000)).is_clean());
    assert!(retain(Check::new().max_retained(0).warmup(1)).is_clean());
}

#[leakgate::test]
fn max_peak_sees_inside_a_pass() {
    let peak = |limit| {
        let check = Check::new().warmup(1000).passes(16).max_peak(limit);
        check.run(|_| drop(black_box(vec![0_u8; 50_000])))
    };
    let over = peak(49_999);
    assert_eq!(kinds(&over), [(Kind::LateRelease, Resource::RustHeap)], "{over}");
    assert!(peak(50_000).is_clean());
}

#[leakgate::test]
fn the_settle_hook_runs_before_each_reading() {
    let in_flight = RefCell::new(Vec::new());
    let submit = |pass| in_flight.borrow_mut().push(Box::new(pass));
    Check::new().settle(|| in_flight.borrow_mut().clear()).assert_steady(submit);
    Check::new().assert_grows(submit);
}

#[leakgate::test]
fn a_counter_of_ones_own_is_held_to_the_rule() {
    let handles = Cell::new(0_usize);
    let check = || Check::new().counter("handles", || handles.get());
    check().assert_steady(|pass| handles.set(pass % 10));
    let report = check().run(|pass| handles.set(3 * pass));
    assert_eq!(kinds(&report), [(Kind::Growth, Resource::Counter("handles".into()))]);
    assert_eq!(report.findings()[0].message, "the counter `handles` grows by 3 a pass");
}

#[leakgate::test]
fn a_counter_named_like_a_resource_is_spelled_apart_from_it() {
    let last = Cell::new(0_usize);
    let check = Check::new().counter("events", || last.get()).counter("jobs", || last.get());
    let report = check.run(|pass| last.set(pass));
    let names: Vec<_> = report.findings().iter().map(|it| it.resource.name()).collect();
    assert_eq!(names, ["counter:events", "jobs"]);
}

#[leakgate::test]
fn a_steady_report_names_a_counter_that_rose_late() {
    let text = |period| {
        let last = Cell::new(0_usize);
        let check = Check::new().passes(512).counter("epochs", || last.get());
        let report = check.run(|pass| last.set(usize::from(pass >= period)));
        assert!(report.is_clean(), "{report}");
        report.to_string()
    };
    assert!(text(300).contains("the counter `epochs` rose in the last half"));
    assert!(!text(100).contains("last half"));
}

#[leakgate::test]
fn measure_returns_the_readings() {
    let mut kept = Vec::with_capacity(4);
    let readings = Check::new().passes(4).measure(|_| kept.push(Box::new(0_u32))).unwrap();
    let bytes = readings.bytes(Resource::RustHeap).unwrap();
    assert_eq!(bytes.iter().map(|level| level - bytes[0]).collect::<Vec<_>>(), [0, 4, 8, 12]);
    assert_eq!((readings.passes(), readings.bytes(Resource::Threads)), (4, None));
}

#[leakgate::test]
#[should_panic(expected = "growth: the Rust heap grows by 8 bytes in 1 block a pass")]
fn assert_steady_fails_with_the_report() {
    leakgate::assert_steady(|| std::mem::forget(black_box(Box::new(0_u64))));
}

#[leakgate::test]
#[should_panic(expected = "expected growth, and found none")]
fn assert_grows_fails_on_a_steady_body() {
    leakgate::assert_grows(|| ());
}

#[leakgate::test]
fn a_warm_up_for_a_cache_does_not_hide_a_list_of_losses() {
    let mut losses = Vec::new();
    let mut report = |kept| {
        Check::new().warmup(2500).run(|_| {
            losses.truncate(kept);
            losses.push(1_f32);
        })
    };
    assert!(report(0).is_clean());
    let report = report(usize::MAX);
    let finding = report.findings().first().map(|found| (found.kind, &found.resource));
    assert_eq!(finding, Some((Kind::Growth, &Resource::RustHeap)), "{report}");
}
