//! Loops that leak. Each has a twin that does the same work and gives everything back.

use std::cell::RefCell;
use std::hint::black_box;
use std::rc::Rc;
use std::sync::mpsc;
use std::{mem, thread};

use leakgate::probe::{self, Memory};
use leakgate::{Check, Finding, Kind, Resource};

/// Runs the twin and then the leak, and returns the leak's first finding.
#[track_caller]
fn caught(resource: Resource, mut body: impl FnMut(usize, bool)) -> Finding {
    Check::new().assert_steady(|pass| body(pass, false));
    let report = Check::new().run(|pass| body(pass, true));
    let Some(finding) = report.findings().first() else { panic!("missed:\n{report}") };
    assert_eq!((finding.kind, &finding.resource), (Kind::Growth, &resource), "{report}");
    assert!(!report.is_clean());
    finding.clone()
}

fn forget_if<T>(leak: bool, value: T) {
    let value = black_box(value);
    if leak {
        mem::forget(value);
    }
}

#[leakgate::test]
fn one_byte_a_pass() {
    let finding = caught(Resource::RustHeap, |_, leak| forget_if(leak, Box::new(0_u8)));
    assert_eq!(finding.message, "the Rust heap grows by 1 byte in 1 block a pass");
    assert_eq!((finding.bytes_per_pass, finding.count_per_pass), (Some(1.0), Some(1.0)));
}

#[leakgate::test]
fn a_vec_that_doubles() {
    let mut log = Vec::new();
    let finding = caught(Resource::RustHeap, |pass, leak| {
        if !leak {
            log.clear();
        }
        log.push(pass as u8);
    });
    assert_eq!(finding.count_per_pass, None);
}

#[leakgate::test]
fn a_leak_on_every_200th_pass() {
    let finding = caught(Resource::RustHeap, |pass, leak| {
        forget_if(leak && pass % 200 == 199, Box::new([0_u8; 200]));
    });
    assert!((0.95..1.05).contains(&finding.bytes_per_pass.unwrap()), "{finding}");
}

#[leakgate::test]
#[cfg_attr(leakgate_sanitized, ignore = "the sanitizer takes milliseconds over each buffer")]
fn a_small_leak_beside_a_big_buffer_that_shrinks() {
    let mut buffer = Vec::<u8>::new();
    let finding = caught(Resource::RustHeap, |pass, leak| {
        buffer = Vec::with_capacity((8_usize << 20).saturating_sub(256 * pass));
        forget_if(leak, Box::new(0_u64));
    });
    assert_eq!(finding.count_per_pass, Some(1.0));
    black_box(buffer);
}

/// `ci/soak` counts how many seeds catch each.
fn at_random(check: impl Fn() -> Check<'static>, one_in: usize) {
    let seed = std::env::var("LEAKGATE_SEED").map_or(0, |seed| seed.parse().unwrap());
    let run = |most| {
        let (mut rng, mut kept) = (fastrand::Rng::with_seed(seed), Vec::new());
        check().run(|_| {
            kept.extend((rng.usize(..one_in) == 0).then(|| vec![1_u8; 1_000_000]));
            kept.truncate(most);
        })
    };
    assert!(run(0).is_clean());
    let report = run(usize::MAX);
    let finding = report.findings().first().map(|it| (it.kind, &it.resource));
    assert_eq!(finding, Some((Kind::Growth, &Resource::RustHeap)), "{report}");
}

#[leakgate::test]
fn random_1_in_500() {
    at_random(Check::new, 500);
}

#[leakgate::test]
fn random_1_in_1000() {
    at_random(Check::new, 1000);
}

#[leakgate::test]
fn random_1_in_40_over_512_passes() {
    at_random(|| Check::new().passes(512), 40);
}

#[leakgate::test]
fn an_rc_cycle() {
    struct Link(RefCell<Option<Rc<Link>>>);
    let finding = caught(Resource::RustHeap, |_, leak| {
        let first = Rc::new(Link(RefCell::new(None)));
        let second = Rc::new(Link(RefCell::new(Some(first.clone()))));
        *first.0.borrow_mut() = leak.then_some(black_box(second));
    });
    assert_eq!(finding.count_per_pass, Some(2.0));
}

#[leakgate::test]
fn a_leak_on_another_thread() {
    let (orders, inbox) = mpsc::sync_channel(0);
    thread::spawn(move || inbox.iter().for_each(|leak| forget_if(leak, Box::new(0_u64))));
    let finding = caught(Resource::RustHeap, |_, leak| orders.send(leak).unwrap());
    assert_eq!(finding.bytes_per_pass.map(f64::round), Some(8.0));
}

#[leakgate::test]
fn a_block_of_a_pool() {
    let finding = caught(Resource::Device, |pass, leak| {
        let address = 512 * pass as u64;
        probe::gave_out(Memory::Device, address, 100);
        if !leak {
            probe::took_back(Memory::Device, address);
        }
    });
    assert_eq!(finding.bytes_per_pass, Some(100.0));
}

#[leakgate::test]
fn a_leak_of_100_mib_a_pass_is_stopped_early() {
    let report = leakgate::check(|| forget_if(true, vec![1_u8; 100 << 20]));
    assert_eq!(report.findings().len(), 1, "{report}");
    assert_eq!(report.findings()[0].bytes_per_pass, Some((100 << 20) as f64));
    assert_eq!(report.passes(), 12);
}

#[cfg(all(target_os = "linux", not(leakgate_portable)))]
mod on_linux {
    use super::*;

    #[leakgate::test]
    #[cfg_attr(leakgate_sanitized, ignore = "the sanitizer has its own `malloc`")]
    fn through_malloc() {
        // SAFETY: the block is freed at most once.
        let finding = caught(Resource::CHeap, |_, leak| unsafe {
            let block = black_box(libc::malloc(1));
            if !leak {
                libc::free(block);
            }
        });
        assert_eq!((finding.bytes_per_pass, finding.count_per_pass), (Some(1.0), Some(1.0)));
        assert_eq!(finding.growth_cause(), Some(leakgate::GrowthCause::Lost));
    }

    #[leakgate::test]
    #[cfg_attr(leakgate_sanitized, ignore = "mapped memory is not watched under a sanitizer")]
    fn through_mmap() {
        // SAFETY: the mapping is new, and unmapped at most once.
        let finding = caught(Resource::Mapped, |_, leak| unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let pages = libc::mmap(std::ptr::null_mut(), 1 << 16, libc::PROT_READ, flags, -1, 0);
            if !leak {
                libc::munmap(pages, 1 << 16);
            }
        });
        assert_eq!(finding.bytes_per_pass, Some(65_536.0));
    }

    #[leakgate::test]
    fn a_thread() {
        let finding = caught(Resource::Threads, |_, leak| {
            let (keep_waiting, inbox) = mpsc::channel::<()>();
            let waiter = thread::spawn(move || inbox.recv().ok());
            forget_if(leak, keep_waiting);
            if !leak {
                waiter.join().unwrap();
            }
        });
        assert_eq!(finding.message, "the thread count grows by 1 a pass");
    }

    #[leakgate::test]
    fn a_descriptor() {
        let open = || std::fs::File::open("/dev/null").unwrap();
        let finding = caught(Resource::Descriptors, |_, leak| forget_if(leak, open()));
        assert_eq!(finding.count_per_pass, Some(1.0));
    }

    #[leakgate::test]
    #[cfg_attr(leakgate_sanitized, ignore = "the sanitizer has its own `malloc`")]
    fn a_rust_leak_is_not_blamed_on_the_c_heap() {
        #[repr(align(256))]
        struct Aligned(#[expect(dead_code)] [u8; 256]);
        let report = leakgate::check(|| {
            forget_if(true, Vec::<u8>::with_capacity(fastrand::usize(1..3000)));
            forget_if(true, Box::new(Aligned([0; 256])));
            forget_if(
                fastrand::u8(..) < 4,
                Vec::<u8>::with_capacity(fastrand::usize(2 << 20..3 << 20)),
            );
        });
        let resources: Vec<_> = report.findings().iter().map(|finding| &finding.resource).collect();
        assert_eq!(resources, [&Resource::RustHeap], "{report}");
    }
}
