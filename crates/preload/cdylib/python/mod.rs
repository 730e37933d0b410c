//! Attaches to a CPython interpreter, and gives `_agent.py` its turns.
//!
//! Python code may run only between two bytecodes, so each turn is a pending call of the main thread.

mod functions;
mod sources;

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Once, OnceLock};
use std::time::Duration;
use std::{ptr, thread};

use leakgate_journal::{Connection, Line};
use leakgate_track::python::api::{self, Gil, Object, Raw, api};
use leakgate_track::record::sampling;

use crate::{connection, contained, exports, host};

const TICKS_PER_TURN: u32 = 5;
/// After this, the main thread is taken to be blocked, and a request gets a thread of its own.
const TICKS_OF_WAITING: u32 = 25;

static IS_PYTHON: AtomicBool = AtomicBool::new(false);
static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);
static IS_PENDING: AtomicBool = AtomicBool::new(false);
static IS_SERVING: AtomicBool = AtomicBool::new(false);
static LATEST_TURN: AtomicU32 = AtomicU32::new(u32::MAX / 2);
static AGENT: OnceLock<Object> = OnceLock::new();
/// The lines that a forked child's journal needs too.
static INHERITED: OnceLock<Line> = OnceLock::new();

fn this_thread() -> usize {
    // SAFETY: no precondition.
    unsafe { libc::pthread_self() as usize }
}

pub fn look_for_interpreter() {
    IS_PYTHON.store(api::bind_to_process().is_some(), SeqCst);
    MAIN_THREAD.store(this_thread(), SeqCst);
}

pub fn follow_fork(connection: &Connection) {
    MAIN_THREAD.store(this_thread(), SeqCst);
    IS_PENDING.store(false, SeqCst);
    IS_SERVING.store(false, SeqCst);
    INHERITED.get().inspect(|line| connection.write(line));
}

fn is_running() -> bool {
    // SAFETY: it may be called at any time.
    IS_PYTHON.load(SeqCst) && unsafe { (api().Py_IsInitialized)() } != 0
}

/// Under `exec`, where only the frames are wanted.
pub fn attach_once() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        if !sampling::is_on() {
            look_for_interpreter();
            is_running().then(ask_for_turn);
        }
    });
}

fn ask_for_turn() {
    if !IS_PENDING.swap(true, SeqCst) {
        // SAFETY: it may be called without the GIL, and `turn` has the type that it takes.
        let is_queued = unsafe { (api().Py_AddPendingCall)(turn, ptr::null_mut()) } == 0;
        IS_PENDING.fetch_and(is_queued, SeqCst);
    }
}

pub fn on_tick(connection: &Connection, tick: u32) {
    if !is_running() {
        // The frames of a finalised interpreter must not be read.
        return AGENT.get().map_or((), |_| host::stop());
    }
    let request = &connection.journal.request;
    let is_asked = request.made.load(SeqCst) != request.accepted.load(SeqCst);
    let waited = tick.wrapping_sub(LATEST_TURN.load(SeqCst));
    if this_thread() == MAIN_THREAD.load(SeqCst) {
        if is_asked || waited >= TICKS_PER_TURN {
            ask_for_turn();
        }
    } else if is_asked && waited >= TICKS_OF_WAITING && !IS_SERVING.swap(true, SeqCst) {
        let started = thread::Builder::new().stack_size(8 << 20).spawn(|| {
            contained(|| serve(&Gil::take()).ok());
            IS_SERVING.store(false, SeqCst);
        });
        IS_SERVING.fetch_and(started.is_ok(), SeqCst);
    }
}

extern "C" fn turn(_: Raw) -> c_int {
    let raised = contained(|| {
        let gil = Gil::take();
        let error = take_turn(&gil).err().filter(|error| !is_own_fault(&gil, error));
        error.map(|error| gil.raise(&error))
    });
    let tick = connection::current().map_or(0, |it| it.directory.tick.load(SeqCst));
    LATEST_TURN.store(tick, SeqCst);
    IS_PENDING.store(false, SeqCst);
    -c_int::from(raised.flatten().is_some())
}

fn take_turn(gil: &Gil) -> Result<(), Object> {
    let Some(agent) = AGENT.get() else {
        let agent = sources::start_agent(gil)?;
        AGENT.get_or_init(|| agent);
        return Ok(());
    };
    if !sampling::is_on() {
        return Ok(());
    }
    exports::hook_new_libraries();
    let may_import = agent.get(gil, "take_turn")?.call(gil, [])?.number(gil) > 0.0;
    if may_import && !IS_SERVING.swap(true, SeqCst) {
        let served = serve(gil);
        IS_SERVING.store(false, SeqCst);
        return served;
    }
    Ok(())
}

/// A signal handler of the program runs inside our code too, and what it raises must get through.
fn is_own_fault(gil: &Gil, error: &Object) -> bool {
    let Some(agent) = AGENT.get() else {
        note_failure(gil, "attaching to Python", error);
        return sources::is_exception(gil, error);
    };
    let verdict = agent.get(gil, "is_own").and_then(|it| it.call(gil, [error.share(gil)]));
    verdict.map_or(true, |verdict| verdict.number(gil) > 0.0)
}

/// Only the error's type is told, since its words may have the program's data.
fn note_failure(gil: &Gil, task: &str, error: &Object) {
    let kind = error.get(gil, "__class__").and_then(|kind| kind.get(gil, "__name__"));
    let note = format!("{task} raised `{}`", kind.map_or(String::new(), |it| it.to_text(gil)));
    connection::current().inspect(|connection| connection.write(&Line::Note(note)));
}

/// Answers the supervisor's request, if it has made one.
fn serve(gil: &Gil) -> Result<(), Object> {
    let Some((connection, agent)) = connection::current().zip(AGENT.get()) else {
        return Ok(());
    };
    let request = &connection.journal.request;
    let number = request.made.load(SeqCst);
    if request.accepted.swap(number, SeqCst) == number {
        return Ok(());
    }
    let answer = agent.get(gil, "explain").and_then(|it| it.call(gil, []));
    match &answer {
        Ok(answer) => connection.write(&Line::Answer(answer.to_text(gil))),
        Err(error) => note_failure(gil, "the search for holders", error),
    }
    request.answered.store(number, SeqCst);
    answer.map(drop)
}

/// Python's `atexit` calls it last of all, while the modules are still whole.
fn at_exit(gil: &Gil) {
    // A thread that asked for the GIL after this would be ended in the middle of our code.
    while IS_SERVING.swap(true, SeqCst) {
        gil.released(|| thread::sleep(Duration::from_millis(1)));
    }
    host::wait_for_supervisor();
    let _ = serve(gil);
    host::stop();
}
