//! Allocating and freeing through `Heap`: counting beside the system allocator, and recording beside
//! heaptrack.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use criterion::Criterion;

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

const SERVE: &str = "--serve";
/// heaptrack prints lines of its own.
const ANSWER: &str = "nanoseconds ";
const BLOCKS: usize = 64;
const FRAMES: usize = 16;

/// The least that counts bytes and blocks: two sums for each thread, which no other can read.
struct BareCounter;

thread_local!(static LIVE: [Cell<usize>; 2] = const { [Cell::new(0), Cell::new(0)] });

impl BareCounter {
    fn add(bytes: isize, count: isize) {
        LIVE.with(|[all_bytes, blocks]| {
            all_bytes.update(|sum| sum.wrapping_add_signed(bytes));
            blocks.update(|sum| sum.wrapping_add_signed(count));
        });
    }
}

// SAFETY: it passes each call on.
unsafe impl GlobalAlloc for BareCounter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        Self::add(layout.size() as isize, 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        Self::add(-(layout.size() as isize), -1);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Each round makes 64 blocks of 16 to 1,024 bytes, and frees them.
#[inline(never)]
fn churn(allocator: &impl GlobalAlloc, rounds: u64) -> Duration {
    let layouts: [_; BLOCKS] =
        std::array::from_fn(|at| Layout::from_size_align(16 * (1 + at * 37 % BLOCKS), 8).unwrap());
    let started = Instant::now();
    for _ in 0..rounds {
        // SAFETY: no size is zero.
        let blocks = black_box(layouts.map(|layout| unsafe { allocator.alloc(layout) }));
        for (block, layout) in blocks.into_iter().zip(layouts) {
            // SAFETY: it was made above with this layout.
            unsafe { allocator.dealloc(block, layout) };
        }
    }
    LIVE.with(|live| _ = black_box(live));
    started.elapsed()
}

fn churn_on(threads: usize, allocator: &(impl GlobalAlloc + Sync), rounds: u64) -> Duration {
    thread::scope(|scope| {
        let threads =
            Vec::from_iter((0..threads).map(|_| scope.spawn(|| churn(allocator, rounds))));
        threads.into_iter().map(|thread| thread.join().unwrap()).max().unwrap()
    })
}

#[inline(never)]
fn below(frames: usize, work: &dyn Fn() -> Duration) -> Duration {
    if frames == 0 { work() } else { black_box(below(black_box(frames - 1), work)) }
}

/// For each count of rounds that it reads, it prints their time.
fn serve(threads: usize) {
    for rounds in io::stdin().lines() {
        let rounds = rounds.unwrap().parse().unwrap();
        let work = || below(FRAMES, &|| churn(&HEAP, rounds));
        let took = thread::scope(|scope| {
            let threads = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
            threads.into_iter().map(|thread| thread.join().unwrap()).max().unwrap()
        });
        println!("{ANSWER}{}", took.as_nanos());
    }
}

fn measure_server(criterion: &mut Criterion, side: &str, threads: usize, server: &mut Command) {
    server.args([SERVE, &threads.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let Ok(mut server) = server.spawn() else { return eprintln!("{side} is not installed") };
    let lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let mut answers = lines.filter_map(|line| line.unwrap().strip_prefix(ANSWER)?.parse().ok());
    let mut time_of = |rounds: u64| {
        writeln!(server.stdin.as_ref().unwrap(), "{rounds}").unwrap();
        Duration::from_nanos(answers.next().unwrap())
    };
    // heaptrack stalls while its reader starts.
    time_of(5000);
    let mut group = criterion.benchmark_group(format!("recording-{threads}"));
    // In a short sample the threads hardly overlap, and heaptrack's pipe never fills.
    group.warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(400));
    group.bench_function(side, |timer| timer.iter_custom(&mut time_of));
    assert!(server.wait().unwrap().success());
}

fn main() {
    if let [_, mode, threads] = &Vec::from_iter(env::args())[..]
        && mode == SERVE
    {
        return serve(threads.parse().unwrap());
    }
    let criterion = &mut Criterion::default().configure_from_args();
    let (own, folder) = (env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    for threads in [1, 2] {
        criterion
            .benchmark_group(format!("counting-{threads}"))
            .bench_function("leakgate", |it| it.iter_custom(|n| churn_on(threads, &HEAP, n)))
            .bench_function("system", |it| it.iter_custom(|n| churn_on(threads, &System, n)))
            .bench_function("bare", |it| it.iter_custom(|n| churn_on(threads, &BareCounter, n)));
        let mut recorder = Command::new(&own);
        measure_server(criterion, "leakgate", threads, recorder.env("LEAKGATE_RECORD", "1"));
        let mut peer = Command::new("heaptrack");
        peer.arg("--output").arg(folder.path().join("trace")).arg(&own);
        measure_server(criterion, "heaptrack", threads, &mut peer);
    }
}
