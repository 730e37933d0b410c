//! Outlives the signals that end the command, so that there is still a report.

use std::ffi::{c_int, c_void};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::{io, mem, ptr};

const ENDING_SIGNALS: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

static CHILD: AtomicI32 = AtomicI32::new(0);
/// A signal that came before there was a child.
static EARLY: AtomicI32 = AtomicI32::new(0);

extern "C" fn pass_on(signal: c_int, details: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel gives the details, and `kill` may be called in a handler.
    unsafe {
        match CHILD.load(SeqCst) {
            0 => EARLY.store(signal, SeqCst),
            // A terminal sends its Ctrl-C to the child as well.
            _ if (*details).si_code == libc::SI_KERNEL && signal != libc::SIGHUP => {}
            child => drop(libc::kill(child, signal)),
        }
    }
}

pub(super) fn run_passing_on(command: &mut Command) -> io::Result<ExitStatus> {
    // SAFETY: all zeros is a valid action, and the handler has the form that the flags announce.
    let earlier = ENDING_SIGNALS.map(|signal| unsafe {
        let (mut action, mut earlier): (libc::sigaction, libc::sigaction) = mem::zeroed();
        action.sa_sigaction = pass_on as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, ptr::null(), &mut earlier);
        // Under `nohup` the command must go on ignoring it.
        if earlier.sa_sigaction != libc::SIG_IGN {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
        (signal, earlier)
    });
    let status = command.spawn().and_then(|mut child| {
        CHILD.store(child.id() as i32, SeqCst);
        // SAFETY: the child has not been waited for, so the number is its own. Signal 0 does nothing.
        unsafe { libc::kill(child.id() as i32, EARLY.load(SeqCst)) };
        child.wait()
    });
    for (signal, action) in earlier {
        // SAFETY: this action was in place before.
        unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
    }
    status
}
