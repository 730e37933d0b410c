//! What a check sees beyond the Rust heap, and what it leaves alone.

use std::hint::black_box;
use std::process::Command;
use std::time::Duration;
use std::{mem, ptr, thread};

use leakgate::{Check, GrowthCause, Kind, Resource};

const MIB: usize = 1 << 20;

fn map(bytes: usize, rights: i32) -> *mut u8 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new anonymous mapping disturbs nothing.
    unsafe { libc::mmap(ptr::null_mut(), bytes, rights, flags, -1, 0) }.cast()
}

/// The report of the leak has the line whose comment is `mark`.
#[track_caller]
fn assert_blamed(resource: Resource, mark: &str, mut body: impl FnMut(bool)) {
    Check::new().passes(16).assert_steady(|_| body(false));
    let report = Check::new().passes(16).run(|_| body(true));
    let finding = report.findings().first().map(|it| (it.kind, &it.resource));
    assert_eq!(finding, Some((Kind::Growth, &resource)), "{report}");
    assert!(report.to_string().contains(&format!("// {mark}")), "{report}");
}

#[leakgate::test]
fn malloc_descriptors_and_threads_get_their_lines_in_16_passes() {
    // SAFETY: the block is freed at most once.
    assert_blamed(Resource::CHeap, "malloc", |leaks| unsafe {
        let block = black_box(libc::strdup(c"a name".as_ptr())); // malloc
        libc::free(if leaks { ptr::null_mut() } else { block.cast() });
    });
    assert_blamed(Resource::Descriptors, "open", |leaks| {
        let file = std::fs::File::open("/dev/null").unwrap(); // open
        mem::forget(leaks.then_some(file));
    });
    assert_blamed(Resource::Threads, "spawn", |leaks| {
        let worker = thread::spawn(move || leaks.then(thread::park)); // spawn
        (!leaks).then(|| worker.join());
    });
}

#[leakgate::test]
fn reserved_address_space_does_not_stop_a_loop() {
    let report = Check::new().passes(64).run(|_| _ = black_box(map(256 * MIB, libc::PROT_NONE)));
    assert_eq!((report.passes(), &report.findings()[0].resource), (64, &Resource::Mapped));
    assert!(report.to_string().contains("mapping in `system::map`"), "{report}");
}

#[leakgate::test]
fn children_that_are_never_reaped() {
    let run = |reaps: bool| {
        Check::new().passes(32).run(|_| {
            let mut child = Command::new("true").spawn();
            reaps.then(|| child.as_mut().unwrap().wait());
        })
    };
    assert!(run(true).is_clean());
    assert_eq!(run(false).findings()[0].message, "the child process count grows by 1 a pass");
}

#[leakgate::test]
fn pages_of_a_mapping_from_before_the_check() {
    let run = |stride: usize| {
        let pages = map(64 * MIB, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: 128 strides lie within the mapping.
        Check::new()
            .passes(128)
            .run(|pass| unsafe { pages.add(pass * stride).write_bytes(1, MIB / 2) })
    };
    assert!(run(0).is_clean());
    assert_eq!(run(MIB / 2).findings()[0].growth_cause(), Some(GrowthCause::Untracked));
}

#[leakgate::test]
fn a_steady_verdict_says_where_64_mib_went() {
    let run = |count| {
        let mut kept = Vec::new();
        Check::new()
            .passes(64)
            .run(|_| kept.extend((kept.len() < count).then(|| vec![1_u8; 8 * MIB])))
    };
    assert_eq!(run(2).warnings(), [""; 0]);
    let report = run(11);
    let headline = report.to_string().lines().next().unwrap().to_owned();
    assert!(
        report.is_clean() && headline.starts_with("steady, but live memory settled 80 MiB"),
        "{report}"
    );
    assert!(headline.contains("system.rs:"), "{report}");
}

#[leakgate::test]
fn the_hooks_and_the_signal_handler_are_put_back() {
    let state = || {
        // SAFETY: it only asks for the signal's action.
        let handler = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGRTMAX() - 2, ptr::null(), &mut action);
            action.sa_sigaction
        };
        (black_box(libc::calloc as *const () as usize), handler)
    };
    let (state, mut during) = (black_box(&state as &dyn Fn() -> _), None);
    let before = state();
    Check::new().passes(16).assert_grows(|_| {
        during = Some(state());
        black_box(vec![1_u8; 10]).leak();
    });
    assert!(state() == before && during != Some(before));
}

#[leakgate::test]
fn a_child_that_is_forked_beside_busy_threads_can_allocate() {
    for _ in 0..2 {
        thread::spawn(|| {
            loop {
                black_box(Vec::from_iter((0..100).map(Box::new)));
            }
        });
    }
    // SAFETY: the child only allocates, and ends.
    let readings = Check::new().passes(64).measure(|_| unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::alarm(20);
            black_box(Vec::from_iter((0..100).map(|_| vec![0_u8; 70_000])));
            libc::_exit(0);
        }
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    });
    assert_eq!(readings.unwrap().passes(), 64);
}

fn run_fixture(name: &str) -> (bool, String) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let ran = command
        .args([&format!("system::fixtures::{name}"), "--ignored", "--exact"])
        .output()
        .unwrap();
    (ran.status.success(), String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap())
}

#[test]
fn a_body_that_ends_the_process_fails_its_test() {
    for (name, words) in [
        ("exits", "exits in the middle of a check"),
        ("exits_under_a_bare_test", "exits in the middle of a check"),
        ("exits_at_once", "before the end of the test"),
    ] {
        let (passed, output) = run_fixture(name);
        assert!(!passed && output.contains(words), "{output}");
    }
}

#[test]
fn a_body_that_hangs_is_reported_with_its_stack() {
    let (_, output) = run_fixture("hangs");
    assert!(output.contains("pass 0 has not returned"), "{output}");
    assert!(output.contains("wait_for_ever` at tests/check/system.rs:"), "{output}");
}

#[test]
fn a_bare_test_gets_the_line_with_no_environment_variable() {
    let (passed, output) = run_fixture("leaks_under_a_bare_test");
    assert!(!passed && output.contains("// bare"), "{output}");
}

mod fixtures {
    use super::*;

    #[leakgate::test]
    #[ignore = "a fixture"]
    fn exits() {
        leakgate::assert_steady(|| std::process::exit(0));
    }

    #[test]
    #[ignore = "a fixture"]
    fn exits_under_a_bare_test() {
        leakgate::assert_steady(|| std::process::exit(0));
    }

    #[leakgate::test]
    #[ignore = "a fixture"]
    fn exits_at_once() {
        // SAFETY: no precondition.
        leakgate::assert_steady(|| unsafe { libc::_exit(0) });
    }

    #[leakgate::test]
    #[ignore = "a fixture"]
    fn hangs() {
        #[inline(never)]
        fn wait_for_ever() {
            thread::sleep(Duration::from_millis(3500));
            black_box(());
        }
        Check::new().max_time(Duration::ZERO).assert_steady(|_| wait_for_ever());
    }

    #[test]
    #[ignore = "a fixture"]
    fn leaks_under_a_bare_test() {
        Check::new().passes(16).assert_steady(|_| {
            black_box(vec![1_u8; 10]).leak(); // bare
        });
    }
}
