//! Linux: pauses every other thread in a signal handler, where it records its stack.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, mem, ptr, slice, thread};

use super::{ThreadView, walk_stack};
use leakgate_probe::arena;

/// A thread that blocks the signal never answers, and one on a crowded machine answers late.
const PATIENCE: Duration = Duration::from_secs(3);
const FRAMES_MAX: usize = 256;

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
    // SAFETY: the seats outlive every handler that has seen them, and the state gives this one the
    // view. The kernel gives the context. Nothing here allocates. An old unwinder takes the
    // loader's lock, and may then wait until the pause is over.
    unsafe {
        let (error, me) = (*libc::__errno_location(), libc::syscall(libc::SYS_gettid) as i32);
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
            walk_stack(&mut |address, bottom| {
                // Below the context there is only this handler.
                view.frames.extend((bottom > context as usize).then_some((address, bottom)));
                view.frames.len() < FRAMES_MAX
            });
            _ = slots[place].state.compare_exchange(ANSWERING, PAUSED, SeqCst, SeqCst);
            while IS_HOLDING.load(SeqCst) == 1 {
                libc::syscall(libc::SYS_futex, IS_HOLDING.as_ptr(), libc::FUTEX_WAIT, 1, 0_usize);
            }
        }
        *libc::__errno_location() = error;
    }
    IN_HANDLER.fetch_sub(1, SeqCst);
}

fn signal(thread: i32, number: c_int) -> bool {
    // SAFETY: it is sent within this process, which has a handler. Signal 0 only asks for the thread.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, number) == 0 }
}

/// The other threads of the process. Only one of these may pause them at a time.
pub struct Others(Vec<ThreadSlot>);

impl Others {
    pub fn list() -> Self {
        // SAFETY: no precondition.
        let me = unsafe { libc::syscall(libc::SYS_gettid) } as i32;
        let tasks = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        let slots = tasks.filter_map(|task| {
            let thread = task.file_name().to_str()?.parse().ok().filter(|&thread| thread != me)?;
            let name = fs::read_to_string(task.path().join("comm")).ok()?.trim_end().to_owned();
            let name = if thread as u32 == std::process::id() { "main".into() } else { name };
            let view = ThreadView {
                name: name.clone(),
                frames: Vec::with_capacity(FRAMES_MAX),
                ..ThreadView::default()
            };
            Some(ThreadSlot { thread, name, state: AtomicU8::new(ASKED), view: view.into() })
        });
        let mut slots: Vec<_> = slots.collect();
        slots.sort_by_key(|slot| slot.thread);
        Self(slots)
    }

    /// Gives `work` this thread and those that have paused, and the names of those that would not.
    /// They may hold any lock but the arena's, so `work` must take none, nor call `malloc`.
    pub fn pause_for<T>(
        self,
        own_name: String,
        work: impl FnOnce(&[&ThreadView], Vec<String>) -> T,
    ) -> T {
        let mut own = ThreadView { name: own_name, landmark: landmark(), ..ThreadView::default() };
        walk_stack(&mut |address, bottom| {
            own.frames.push((address, bottom));
            true
        });
        IS_HOLDING.store(1, SeqCst);
        SLOTS.store(ptr::from_ref(&self.0).cast_mut(), SeqCst);
        arena::locked(|| self.ask_all());
        let (mut views, mut missing) = (vec![&own], Vec::new());
        for slot in &self.0 {
            match slot.state.load(SeqCst) {
                // SAFETY: its handler is done with it.
                PAUSED => views.push(unsafe { &*slot.view.get() }),
                _ => missing.extend(signal(slot.thread, 0).then(|| slot.name.clone())),
            }
        }
        work(&views, missing)
    }

    fn ask_all(&self) {
        let number = libc::SIGRTMAX() - 2;
        // SAFETY: all zeros is a valid action, and the handler has the form that the flags announce.
        // It stays, since a thread may get its signal late.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = answer as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(number, &action, ptr::null_mut());
        }
        self.0.iter().for_each(|slot| _ = signal(slot.thread, number));
        let started = Instant::now();
        for slot in &self.0 {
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
        while IN_HANDLER.load(SeqCst) > 0 {
            thread::yield_now();
        }
    }
}
