//! Samples the heap, and tells the journal.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{process, thread};

use leakgate_journal::{Change, Connection, Event, Line, Source};
use leakgate_probe::arena;
use leakgate_track::record::sampling::{self, Observer};
use leakgate_track::record::{AllocationSite, Space};

use crate::{connection, contained, exports, python, sites};

/// The stack of a smaller block is written once its site has made another.
const PUBLISHED_AT_ONCE_FROM: usize = 256 << 10;
const TICKS_PER_READING: u32 = 5;
/// A reading that takes this long puts the next one off by a tick. That keeps them under 1% of the time.
const COST_PER_TICK: Duration = Duration::from_micros(200);
/// The supervisor may search a native process's memory before it lets it go.
const EXIT_PATIENCE: Duration = Duration::from_secs(8);

static PROCESS: AtomicU32 = AtomicU32::new(0);
static NEXT_READING: AtomicU32 = AtomicU32::new(0);

pub fn start() {
    extern "C" fn in_child() {
        contained(follow_fork);
    }
    extern "C" fn at_exit() {
        contained(|| {
            wait_for_supervisor();
            stop();
        });
    }
    let Some(connection) = connection::open(None) else { return };
    PROCESS.store(process::id(), Relaxed);
    exports::has_other_malloc().then(|| connection.journal.has_other_malloc.set());
    python::look_for_interpreter();
    let on_tick = || _ = contained(on_tick);
    let on_change = |change| _ = contained(|| on_change(change));
    sampling::start(Observer { tick: &connection.directory.tick, on_tick, on_change });
    exports::hook_new_libraries();
    // SAFETY: the handlers are safe functions.
    unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
        libc::atexit(at_exit);
    }
}

fn follow_fork() {
    let parent = PROCESS.swap(process::id(), Relaxed);
    let Some(Connection { journal, .. }) = connection::current() else { return };
    let (listens, has_other_malloc) =
        (journal.gauges.listens.load(Relaxed), journal.has_other_malloc.is_set());
    connection::close();
    let Some(connection) = connection::open(Some(parent)) else { return sampling::stop() };
    connection.journal.gauges.listens.store(listens, Relaxed);
    has_other_malloc.then(|| connection.journal.has_other_malloc.set());
    NEXT_READING.store(0, Relaxed);
    python::follow_fork(connection);
    if !sampling::is_on() {
        give_up("it was forked while another thread was in the tracker");
    }
}

/// Gives the supervisor the chance to look for holders while they are still there.
pub fn wait_for_supervisor() {
    // A child of `vfork` has its parent's memory.
    let Some(Connection { directory, journal }) =
        connection::current().filter(|_| PROCESS.load(Relaxed) == process::id())
    else {
        return;
    };
    if journal.is_awaited.is_set() && !journal.has_stopped.is_set() {
        journal.is_exiting.set();
        let started = Instant::now();
        while !(journal.may_exit.is_set() || directory.is_closed.is_set())
            && started.elapsed() < EXIT_PATIENCE
        {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// What a process frees from now on is its shutdown.
pub fn stop() {
    if PROCESS.load(Relaxed) == process::id() {
        sampling::stop();
        connection::current().inspect(|connection| connection.journal.has_stopped.set());
    }
}

pub fn give_up(reason: &str) {
    connection::current().inspect(|connection| connection.write(&Line::GaveUp(reason.into())));
    stop();
}

fn on_tick() {
    let Some(connection) = connection::current() else { return };
    if connection.directory.is_closed.is_set() {
        return stop();
    }
    let tick = connection.directory.tick.load(Relaxed);
    if NEXT_READING.try_update(Relaxed, Relaxed, |next| (tick >= next).then_some(u32::MAX)).is_ok()
    {
        let (started, gauges) = (Instant::now(), &connection.journal.gauges);
        let own_bytes = leakgate_track::resident_bytes_in(arena::used_range());
        gauges.tracker_bytes.store(own_bytes, Relaxed);
        let malloc = leakgate_track::malloc_bytes();
        gauges.free_in_malloc.store(malloc.map_or(0, |bytes| bytes.free), Relaxed);
        let pause = started.elapsed().div_duration_f32(COST_PER_TICK) as u32;
        NEXT_READING.store(tick + pause.max(TICKS_PER_READING), Relaxed);
    }
    python::on_tick(connection, tick);
}

fn on_change(sampling::Change { site, start, bytes, weight, is_new }: sampling::Change) {
    let Some(connection) = connection::current() else { return };
    let source = match site.space {
        Space::Python { .. } => Source::Python,
        Space::Mapped => Source::Mapped,
        Space::Threads => Source::Thread,
        Space::Descriptors => Source::Descriptor,
        _ => Source::Malloc,
    };
    if is_new && (site.made()[1] > 0 || bytes >= PUBLISHED_AT_ONCE_FROM) {
        sites::publish(site);
    }
    let change = if is_new { how_made(site) } else { Change::Freed };
    let (site, address, bytes) = (site.number as u32, start as u64, bytes as u64);
    let (clock, launches) = ([leakgate_journal::microseconds(), 0], 0);
    connection.push(Event { site, source, change, address, bytes, weight, clock, launches });
}

fn how_made(site: &AllocationSite) -> Change {
    const LOADERS: [&str; 3] = ["_find_and_load_unlocked", "from_pretrained", "load_state_dict"];
    match site.python.iter().any(|frame| LOADERS.contains(&frame.function.as_str())) {
        false => Change::Made,
        true if site.python.iter().all(|it| it.file.starts_with("<frozen ")) => Change::Imported,
        true => Change::Loaded,
    }
}
