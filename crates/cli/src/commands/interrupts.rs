//! Ctrl-C and SIGTERM, for the commands that have something to keep.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::console::print_error;

pub(super) static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// The first signal ends the work, and keeps what it has found. A second ends the process.
pub(super) fn handle_interrupts() {
    const AS_SHELLS_SAY_IT: i32 = 130;
    let handler = || {
        if IS_INTERRUPTED.swap(true, Relaxed) {
            std::process::exit(AS_SHELLS_SAY_IT);
        }
        let notice = "interrupted; the findings so far will be reported (Ctrl-C again to quit)";
        let _ = writeln!(io::stderr(), "\n{notice}");
    };
    if let Err(error) = ctrlc::set_handler(handler) {
        print_error(format_args!("Ctrl-C will lose the findings so far: {error}"));
    }
}
