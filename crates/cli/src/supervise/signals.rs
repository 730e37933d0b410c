//! Outlives the signals that are meant for the command, so that there is still a report.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{mem, ptr};

use rustix::process::Signal;

const CAUGHT: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

/// A bit for each signal that a process has sent, and the same for the terminal.
static PENDING: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];

pub(super) struct Caught {
    pub signal: Signal,
    /// The command has had it too.
    pub is_from_terminal: bool,
}

/// What each signal did before.
pub(super) struct Signals([(c_int, libc::sigaction); CAUGHT.len()]);

extern "C" fn note(signal: c_int, details: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel gives the details.
    let is_from_terminal =
        unsafe { (*details).si_code } == libc::SI_KERNEL && signal != libc::SIGHUP;
    PENDING[usize::from(is_from_terminal)].fetch_or(1 << signal, SeqCst);
}

impl Signals {
    pub fn catch() -> Self {
        // SAFETY: all zeros is a valid action, and the handler has the form that the flags announce.
        Self(CAUGHT.map(Signal::as_raw).map(|signal| unsafe {
            let (mut action, mut earlier): (libc::sigaction, libc::sigaction) = mem::zeroed();
            action.sa_sigaction = note as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, ptr::null(), &mut earlier);
            // Under `nohup` the command must go on ignoring it.
            if earlier.sa_sigaction != libc::SIG_IGN {
                libc::sigaction(signal, &action, ptr::null_mut());
            }
            (signal, earlier)
        }))
    }

    pub fn take(&self) -> impl Iterator<Item = Caught> + use<> {
        [false, true].into_iter().flat_map(|is_from_terminal| {
            let bits = PENDING[usize::from(is_from_terminal)].swap(0, SeqCst);
            let pending = CAUGHT.into_iter().filter(move |it| bits & 1 << it.as_raw() != 0);
            pending.map(move |signal| Caught { signal, is_from_terminal })
        })
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (signal, action) in &self.0 {
            // SAFETY: this action was in place before.
            unsafe { libc::sigaction(*signal, action, ptr::null_mut()) };
        }
    }
}
