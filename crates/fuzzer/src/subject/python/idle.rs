//! Waits for a loader's threads and processes. They offer no handshake, so the kernel is asked.

use std::path::{Path, PathBuf};
use std::{fs, thread};

/// Adds how often each thread of `process` and of its children has stopped running. `None` if one runs.
fn count_stops(process: &Path, own: &Path, stops: &mut Vec<String>) -> Option<()> {
    for task in fs::read_dir(process.join("task")).into_iter().flatten().flatten() {
        let read = |name| fs::read_to_string(task.path().join(name)).unwrap_or_default();
        if Some(&*task.file_name()) != own.file_name() {
            let status = read("status");
            if status.contains("State:\tR") || status.contains("State:\tD") {
                return None;
            }
            stops.extend(status.lines().filter(|line| line.contains("ctxt")).map(String::from));
        }
        for child in read("children").split_whitespace() {
            count_stops(&Path::new("/proc").join(child), own, stops)?;
        }
    }
    Some(())
}

/// Returns once all others have slept through two looks. Call it without the interpreter's lock.
pub(super) fn wait_for_others() {
    let own: PathBuf = fs::read_link("/proc/thread-self").unwrap_or_default();
    let look = || {
        let mut stops = Vec::new();
        count_stops("/proc/self".as_ref(), &own, &mut stops).map(|()| stops)
    };
    while look().is_none_or(|first| Some(first) != look()) {
        thread::yield_now();
    }
}
