//! A child that holds the tracker's library and the journals open, so that neither is a file on disk.
//!
//! The command's processes find both under its `/proc/PID/fd`. If the supervisor is killed, it cleans
//! up, and stays for as long as a process might still `exec` with that path in `LD_PRELOAD`.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;
use std::{mem, thread};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::folder::Folder;
use super::journals::Journals;
use super::status;

/// The library's descriptor. That of the journals is the next, which is where the library looks.
const LIBRARY: RawFd = 3;
/// A process holds no lock in the middle of an `exec`.
const LONGEST_EXEC: Duration = Duration::from_secs(2);

pub(super) struct Keeper {
    pid: Pid,
    /// It ends with the supervisor.
    _lifeline: PipeWriter,
}

impl Keeper {
    /// Call it while the process has one thread.
    pub fn start(
        journals: &Journals,
        folder: Option<&Folder>,
        has_status: bool,
    ) -> io::Result<Self> {
        let mut library = File::from(memfd_create("leakgate-tracker", MemfdFlags::CLOEXEC)?);
        library.write_all(leakgate_preload::LIBRARY)?;
        let ((reader, lifeline), (mut is_ready, readiness)) = (io::pipe()?, io::pipe()?);
        // SAFETY: there is no other thread, and the child never returns.
        let pid = match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => {
                let reader = keep_only(&library, &journals.file, reader, readiness, has_status);
                keep(reader, journals, folder)
            }
            pid => Pid::from_raw(pid).expect("it is above zero"),
        };
        drop(readiness);
        is_ready.read_to_end(&mut Vec::new())?;
        Ok(Self { pid, _lifeline: lifeline })
    }

    pub fn library(&self) -> String {
        format!("/proc/{}/fd/{LIBRARY}", self.pid.as_raw_nonzero())
    }

    /// Some process has outlived the command.
    pub fn stay(self) {
        mem::forget(self);
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = kill_process(self.pid, Signal::KILL);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}

/// Puts the descriptors in their places and closes all others, since a reader of the command's output
/// would wait for them. `readiness` is closed last.
fn keep_only(
    library: &File,
    journals: &File,
    reader: PipeReader,
    readiness: PipeWriter,
    keeps_terminal: bool,
) -> PipeReader {
    let wanted =
        [library.as_raw_fd(), journals.as_raw_fd(), reader.as_raw_fd(), readiness.as_raw_fd()];
    let places = LIBRARY..LIBRARY + wanted.len() as RawFd;
    mem::forget((reader, readiness));
    // SAFETY: this process never returns to the owners of the descriptors that it closes or replaces.
    unsafe {
        libc::setsid();
        libc::prctl(libc::PR_SET_NAME, c"leakgate-keeper".as_ptr());
        let copies = wanted.map(|descriptor| libc::fcntl(descriptor, libc::F_DUPFD, places.end));
        copies
            .into_iter()
            .zip(places.clone())
            .for_each(|(copy, place)| _ = libc::dup2(copy, place));
        let open = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let open = Vec::from_iter(open.filter_map(|it| it.file_name().to_str()?.parse().ok()));
        let is_kept =
            |it: &RawFd| places.contains(it) || keeps_terminal && *it == libc::STDERR_FILENO;
        open.into_iter()
            .filter(|it| !is_kept(it))
            .for_each(|descriptor| _ = libc::close(descriptor));
        libc::close(places.end - 1);
        std::os::fd::FromRawFd::from_raw_fd(LIBRARY + 2)
    }
}

fn keep(mut lifeline: PipeReader, journals: &Journals, folder: Option<&Folder>) -> ! {
    let _ = lifeline.read_to_end(&mut Vec::new());
    if !journals.directory().is_closed.is_set() {
        status::give_terminal_back();
    }
    journals.directory().is_closed.set();
    folder.map(|folder| fs::remove_dir_all(folder.path()));
    // SAFETY: nothing is printed after this.
    unsafe { libc::close(libc::STDERR_FILENO) };
    // Each process that has the library holds a shared lock.
    if let Ok(file) = File::open(format!("/proc/self/fd/{}", LIBRARY + 1)) {
        while file.lock().and_then(|()| file.unlock()).is_ok() {
            thread::sleep(LONGEST_EXEC);
            if file.try_lock().is_ok() {
                break;
            }
        }
    }
    // SAFETY: no precondition.
    unsafe { libc::_exit(0) }
}
