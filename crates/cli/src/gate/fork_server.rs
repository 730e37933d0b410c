//! The fork server for a Python library. Importing it takes seconds, so one process does that, and forks.
//!
//! The supervisor writes a line with its own descriptors for a worker's input, output and errors. The
//! fork server answers with the worker's process id, and later with how it ended.

use std::cell::RefCell;
use std::env;
use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{ExitStatusExt, parent_id};
use std::process::{Child, Command, ExitStatus};

use leakgate_fuzzer::subject::Library;
use leakgate_fuzzer::subject::python::{Installation, Interpreter, Runtime};
use leakgate_probe::driver_event::Role;
use leakgate_track::attach_to_driver_library;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use rustix::stdio;
use serde::{Deserialize, Serialize};

use super::process::{Worker, last_lines, tail};
use super::worker;
use crate::sweep::{self, Catalogue};

/// The command's first argument, in a fork server. The second is what it preloads.
pub(crate) const ARGUMENT: &str = "__fork-server";

const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// A pool of threads would not survive the fork, and small tensors need none.
const POOL_SIZES: [&str; 3] = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"];

#[derive(Serialize, Deserialize)]
pub(super) enum Preloaded {
    Subject(Installation),
    Sweep(Catalogue),
}

impl Preloaded {
    pub fn runtime(&self) -> &Runtime {
        match self {
            Self::Subject(installation) => &installation.runtime,
            Self::Sweep(catalogue) => &catalogue.runtime,
        }
    }
}

struct ForkServer {
    process: Child,
    socket: UnixStream,
    errors: File,
}

thread_local! {
    /// One ends with the thread that started it, so no other may use it.
    static IDLE: RefCell<Vec<ForkServer>> = const { RefCell::new(Vec::new()) };
}

impl ForkServer {
    fn start(mut command: Command, preloaded: &Preloaded) -> io::Result<Self> {
        let ((socket, theirs), errors) = (UnixStream::pair()?, tempfile::tempfile()?);
        if let Preloaded::Sweep(_) = preloaded {
            sweep::worker::prepare(&mut command);
        }
        if let Some(folder) = preloaded.runtime().conda_libraries() {
            let earlier = env::var_os(SEARCH_PATH).filter(|folders| !folders.is_empty());
            let folders = earlier.iter().flat_map(env::split_paths).chain([folder.into()]);
            command.env(SEARCH_PATH, env::join_paths(folders).map_err(io::Error::other)?);
        }
        command.args([ARGUMENT, &serde_json::to_string(preloaded)?]);
        command
            .stdin(OwnedFd::from(theirs))
            .stdout(errors.try_clone()?)
            .stderr(errors.try_clone()?);
        Ok(Self {
            process: command.envs(POOL_SIZES.map(|name| (name, "1"))).spawn()?,
            socket,
            errors,
        })
    }

    /// Its next answer, or else why it has ended.
    fn answer(&mut self) -> io::Result<i32> {
        let mut bytes = [0; 4];
        if self.socket.read_exact(&mut bytes).is_ok() {
            return Ok(i32::from_ne_bytes(bytes));
        }
        let (status, words) = (self.process.wait()?, tail(&mut self.errors, 4096)?);
        Err(io::Error::other(match (status.code(), words.trim_end().lines().last()) {
            (Some(REFUSED), Some(reason)) => reason.to_owned(),
            _ => {
                let words = last_lines(&words).join("\n");
                format!("the interpreter ended with {status} before it ran a program\n{words}")
            }
        }))
    }
}

/// A fork server's exit code when its last line says what is missing.
const REFUSED: i32 = 3;

pub(super) struct Forked {
    /// There until the worker has ended.
    fork_server: Option<ForkServer>,
    process: Pid,
}

impl Forked {
    /// `command` starts this program, if a new fork server is needed.
    pub fn start(command: Command, preloaded: &Preloaded, files: [&File; 3]) -> io::Result<Self> {
        let idle = IDLE.with_borrow_mut(|idle| {
            idle.retain_mut(|fork_server| matches!(fork_server.process.try_wait(), Ok(None)));
            idle.pop()
        });
        let mut fork_server = idle.map_or_else(|| ForkServer::start(command, preloaded), Ok)?;
        let [input, output, errors] = files.map(File::as_raw_fd);
        // If it has ended, its answer says why.
        let _ = writeln!(fork_server.socket, "{input} {output} {errors}");
        Ok(Self {
            process: Pid::from_raw(fork_server.answer()?).expect("a child has an id"),
            fork_server: Some(fork_server),
        })
    }

    fn wait(&mut self) -> io::Result<ExitStatus> {
        let mut fork_server = self.fork_server.take().expect("a worker ends once");
        let status = ExitStatus::from_raw(fork_server.answer()?);
        IDLE.with_borrow_mut(|idle| idle.push(fork_server));
        Ok(status)
    }
}

impl Worker for Forked {
    fn has_ended(&mut self) -> io::Result<Option<ExitStatus>> {
        let socket = &self.fork_server.as_ref().expect("a worker ends once").socket;
        let ready = poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&Timespec::default()))
            .unwrap_or(0);
        (ready > 0).then(|| self.wait()).transpose()
    }

    fn stop(&mut self) -> io::Result<()> {
        // The fork server keeps the id taken until it is asked for another worker.
        let _ = process::kill_process(self.process, Signal::KILL);
        self.wait().map(drop)
    }
}

/// The fork server's own work. It returns when the supervisor has gone.
pub(crate) fn serve(preloaded: &str) -> io::Result<()> {
    fn or_refuse<T>(started: Result<T, String>) -> T {
        started.unwrap_or_else(|reason| {
            eprintln!("\n{reason}");
            std::process::exit(REFUSED)
        })
    }
    match serde_json::from_str(preloaded)? {
        Preloaded::Subject(installation) => {
            let interpreter = or_refuse(Interpreter::start(&installation));
            fork_on_request(&|| worker::work(Some(Library::in_interpreter(interpreter))))
        }
        Preloaded::Sweep(catalogue) => {
            let loaded = or_refuse(sweep::worker::load(&catalogue));
            fork_on_request(&|| sweep::worker::work(&loaded))
        }
    }
}

fn fork_on_request(work: &dyn Fn() -> io::Result<()>) -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    for request in io::BufReader::new(&socket).lines() {
        let open = |number| {
            File::options()
                .read(true)
                .write(true)
                .open(format!("/proc/{}/fd/{number}", parent_id()))
        };
        let files = request?.split(' ').map(open).collect::<io::Result<Vec<_>>>()?;
        // Reaps the worker before this one, if there was one.
        let _ = process::wait(WaitOptions::NOHANG);
        // SAFETY: we start no thread here, and `POOL_SIZES` keeps the library's pools from starting.
        match unsafe { Runtime::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => {
                // SAFETY: this process never uses the socket again, and never returns to drop it.
                unsafe { rustix::io::close(socket.as_raw_fd()) };
                work_as_child(work, files)
            }
            child => {
                (&socket).write_all(&child.to_ne_bytes())?;
                (&socket).write_all(&wait_without_reaping(child)?.to_ne_bytes())?;
            }
        }
    }
    Ok(())
}

/// Its status, as `waitpid` would give it.
fn wait_without_reaping(child: libc::pid_t) -> io::Result<i32> {
    let child = WaitId::Pid(Pid::from_raw(child).expect("a child has an id"));
    let ended = process::waitid(child, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)?;
    let status =
        ended.and_then(|it| it.terminating_signal().or(it.exit_status().map(|code| code << 8)));
    Ok(status.expect("it has been waited for"))
}

fn work_as_child(work: &dyn Fn() -> io::Result<()>, files: Vec<File>) -> ! {
    #[cfg(target_os = "linux")]
    let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
    let redirects = [stdio::dup2_stdin::<File>, stdio::dup2_stdout, stdio::dup2_stderr];
    redirects.into_iter().zip(files).for_each(|(redirect, file)| _ = redirect(file));
    // Before the library looks for GPUs.
    attach_to_driver_library(Role::Worker);
    work().expect("the supervisor gives a worker its job and its output");
    // SAFETY: no precondition. The library's own exit handlers would only take time.
    unsafe { libc::_exit(0) }
}
