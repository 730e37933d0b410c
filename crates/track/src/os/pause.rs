//! Linux: pauses every other thread in a signal handler, where it only saves its registers.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, mem, ptr, slice, thread};

use leakgate_probe::arena;

use super::linux::{thread_count, thread_id};
use super::{LoadedFile, ThreadView};
use crate::unwind;

/// A thread that blocks the signal never answers, and one on a crowded machine answers late.
const PATIENCE: Duration = Duration::from_secs(3);

const ASKED: u8 = 0;
const ANSWERING: u8 = 1;
const PAUSED: u8 = 2;
const GIVEN_UP: u8 = 3;

struct ThreadSlot {
    thread: i32,
    name: String,
    state: AtomicU8,
    /// The handler's while it answers, and then the asker's.
    view: UnsafeCell<ThreadView>,
}

/// In the order of their threads.
static SLOTS: AtomicPtr<Vec<ThreadSlot>> = AtomicPtr::new(ptr::null_mut());
static IS_HOLDING: AtomicU32 = AtomicU32::new(0);
static IN_HANDLER: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static LANDMARK: u8 = const { 0 };
}

fn landmark() -> usize {
    LANDMARK.with(|byte| ptr::from_ref(byte) as usize)
}

extern "C" fn answer(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    IN_HANDLER.fetch_add(1, SeqCst);
    // SAFETY: the slots outlive every handler that has seen them, and the state gives this one the
    // view. The kernel gives the context. Nothing here allocates or locks.
    unsafe {
        let (error, me) = (*libc::__errno_location(), thread_id() as i32);
        if let Some(slots) = SLOTS.load(SeqCst).as_ref()
            && let Ok(place) = slots.binary_search_by_key(&me, |slot| slot.thread)
            && slots[place].state.compare_exchange(ASKED, ANSWERING, SeqCst, SeqCst).is_ok()
        {
            let view = &mut *slots[place].view.get();
            let registers = &(*context.cast::<libc::ucontext_t>()).uc_mcontext;
            let words = slice::from_raw_parts(
                ptr::from_ref(registers).cast::<usize>(),
                view.registers.len().min(size_of_val(registers) / 8),
            );
            view.registers[..words.len()].copy_from_slice(words);
            view.landmark = landmark();
            _ = slots[place].state.compare_exchange(ANSWERING, PAUSED, SeqCst, SeqCst);
            while IS_HOLDING.load(SeqCst) == 1 {
                libc::syscall(libc::SYS_futex, IS_HOLDING.as_ptr(), libc::FUTEX_WAIT, 1, 0_usize);
            }
        }
        *libc::__errno_location() = error;
    }
    IN_HANDLER.fetch_sub(1, SeqCst);
}

fn signal_number() -> c_int {
    libc::SIGRTMAX() - 2
}

fn signal(thread: i32, number: c_int) -> bool {
    // SAFETY: it is sent within this process, which has a handler. Signal 0 only asks for the thread.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, number) == 0 }
}

/// The other threads of the process. Only one of these may pause them at a time.
pub struct Others {
    slots: Vec<ThreadSlot>,
    /// What the signal did before.
    action: Option<libc::sigaction>,
}

impl Others {
    pub fn list() -> Self {
        let me = thread_id() as i32;
        let tasks = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        let slots = tasks.filter_map(|task| {
            let thread = task.file_name().to_str()?.parse().ok().filter(|&thread| thread != me)?;
            let name = fs::read_to_string(task.path().join("comm")).ok()?.trim_end().to_owned();
            let name = if thread as u32 == std::process::id() { "main".into() } else { name };
            let view =
                ThreadView { name: name.clone(), id: thread as u32, ..ThreadView::default() };
            Some(ThreadSlot { thread, name, state: AtomicU8::new(ASKED), view: view.into() })
        });
        let mut slots: Vec<_> = slots.collect();
        slots.sort_by_key(|slot| slot.thread);
        Self { slots, action: None }
    }

    /// Gives `work` this thread and those that have paused, and the names of those that would not.
    /// They may hold any lock but the arena's, so `work` must take none, nor call `malloc`.
    pub fn pause_for<T>(
        mut self,
        own_name: String,
        files: &[LoadedFile],
        work: impl FnOnce(&[&ThreadView], Vec<String>) -> T,
    ) -> T {
        let mut own = ThreadView { name: own_name, landmark: landmark(), ..ThreadView::default() };
        own.frames = own_frames();
        IS_HOLDING.store(1, SeqCst);
        SLOTS.store(ptr::from_ref(&self.slots).cast_mut(), SeqCst);
        arena::locked(|| self.ask_all());
        let (mut views, mut missing) = (vec![&own], Vec::new());
        for slot in &self.slots {
            match slot.state.load(SeqCst) {
                PAUSED => {
                    // SAFETY: its handler is done with it.
                    let view = unsafe { &mut *slot.view.get() };
                    view.frames = unwind::walk_paused(view, files);
                    missing.extend(view.frames.is_empty().then(|| slot.name.clone()));
                    views.push(view);
                }
                _ => missing.extend(signal(slot.thread, 0).then(|| slot.name.clone())),
            }
        }
        if thread_count().is_ok_and(|count| count as usize > views.len() + missing.len()) {
            missing.push("started meanwhile".into());
        }
        work(&views, missing)
    }

    fn ask_all(&mut self) {
        let number = signal_number();
        // SAFETY: all zeros is a valid action, and the handler has the form that the flags announce.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = answer as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(number, &action, self.action.insert(mem::zeroed()));
        }
        self.slots.iter().for_each(|slot| _ = signal(slot.thread, number));
        let started = Instant::now();
        for slot in &self.slots {
            while slot.state.load(SeqCst) != PAUSED {
                let is_hopeless = !signal(slot.thread, 0) || started.elapsed() > PATIENCE;
                if is_hopeless {
                    _ = slot
                        .state
                        .try_update(SeqCst, SeqCst, |it| (it != PAUSED).then_some(GIVEN_UP));
                    break;
                }
                thread::yield_now();
            }
        }
    }
}

impl Drop for Others {
    fn drop(&mut self) {
        SLOTS.store(ptr::null_mut(), SeqCst);
        IS_HOLDING.store(0, SeqCst);
        // SAFETY: it only wakes those who wait on this word.
        unsafe { libc::syscall(libc::SYS_futex, IS_HOLDING.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
        if let Some(action) = &self.action {
            // SAFETY: ignoring the signal discards it where it is still pending, and `action` is the earlier one.
            unsafe {
                libc::signal(signal_number(), libc::SIG_IGN);
                libc::sigaction(signal_number(), action, ptr::null_mut());
            }
        }
        while IN_HANDLER.load(SeqCst) > 0 {
            thread::yield_now();
        }
    }
}

#[inline(never)]
fn own_frames() -> Vec<(usize, usize)> {
    let mut frames = Vec::new();
    unwind::walk(|address, bottom| {
        frames.push((address, bottom));
        true
    });
    frames
}
