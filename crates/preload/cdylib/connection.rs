//! Finds the supervisor's shared file, and takes a journal in it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{process, ptr};

use leakgate_journal::{Connection, Directory, Journal, Line, offset_of_journal};
use leakgate_probe::arena;
use memmap2::MmapOptions;

use crate::sites;

/// The library is `/proc/PID/fd/N`, and the file is the next descriptor. No variable names it, so one
/// supervisor can run inside another.
static PATH: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let own = leakgate_track::file_at(open as fn(_) -> _ as usize)?.path;
    let descriptor: u32 = own.file_name()?.to_str()?.parse().ok()?;
    Some(own.with_file_name((descriptor + 1).to_string()))
});

static CURRENT: AtomicPtr<Connection> = AtomicPtr::new(ptr::null_mut());

/// The descriptor is closed again, since a program may close those that it did not open.
///
/// # Safety
/// A `T` lies there, which takes any bytes and may be changed from outside.
unsafe fn map<T>(offset: u64) -> Option<&'static T> {
    let file = File::options().read(true).write(true).open(PATH.as_ref()?).ok()?;
    // The mapping keeps the lock, which tells the keeper that the library is still needed.
    let _ = file.try_lock_shared();
    let mapping = MmapOptions::new().offset(offset).len(size_of::<T>()).map_raw(&file).ok()?;
    // SAFETY: the caller's promise, and the mapping is never dropped.
    Some(unsafe { &*std::mem::ManuallyDrop::new(mapping).as_ptr().cast() })
}

/// `None` once the supervisor is gone.
pub fn directory() -> Option<&'static Directory> {
    // SAFETY: the file starts with it.
    static DIRECTORY: LazyLock<Option<&Directory>> = LazyLock::new(|| unsafe { map(0) });
    DIRECTORY.filter(|directory| !directory.is_closed.is_set())
}

#[inline]
pub fn current() -> Option<&'static Connection> {
    // SAFETY: it is null, or has been leaked.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

/// For a forked child, which must not write in its parent's journal.
pub fn close() {
    // SAFETY: as above. No other thread is left to use the mapping.
    unsafe {
        if let Some(old) = CURRENT.swap(ptr::null_mut(), Acquire).as_ref() {
            libc::munmap(ptr::from_ref(old.journal) as _, size_of::<Journal>());
        }
    }
}

pub fn open(forked_from: Option<u32>) -> Option<&'static Connection> {
    let directory = directory()?;
    // SAFETY: the file has a journal there.
    let journal: &Journal = unsafe { map(offset_of_journal(directory.claim(process::id())?))? };
    let connection = Box::leak(Box::new(Connection { directory, journal }));
    journal.serial.store(directory.serials.fetch_add(1, Relaxed), Relaxed);
    journal.forked_from.store(forked_from.unwrap_or(0), Relaxed);
    journal.tracker_range[0].store(arena::whole_range().start as u64, Relaxed);
    journal.tracker_range[1].store(arena::whole_range().end as u64, Relaxed);
    let arguments = fs::read("/proc/self/cmdline").unwrap_or_default();
    let command = String::from_utf8_lossy(&arguments).trim_end_matches('\0').replace('\0', " ");
    connection.write(&Line::Command(command));
    let program = fs::read_link("/proc/self/exe").unwrap_or_default();
    connection.write(&Line::Program(program.to_string_lossy().into()));
    sites::forget_published();
    journal.is_open.set();
    CURRENT.store(connection, Release);
    Some(connection)
}
