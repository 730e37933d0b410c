//! Writes the stacks of sites into the journal, each once.

use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{path, ptr};

use leakgate_journal::{Connection, Frame, Line};
use leakgate_probe::lock;
use leakgate_track::LoadedFile;
use leakgate_track::python::PythonFrame;
use leakgate_track::record::AllocationSite;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::connection;

#[derive(Default)]
struct Published {
    sites: FxHashSet<usize>,
    /// In the order of their lines.
    files: Vec<LoadedFile>,
    /// The number of each, by its address.
    python_frames: FxHashMap<usize, usize>,
}

/// A forked child gets a new one, since another thread may have held the lock.
static PUBLISHED: AtomicPtr<Mutex<Published>> = AtomicPtr::new(ptr::null_mut());

pub fn forget_published() {
    PUBLISHED.store(Box::leak(Box::default()), Release);
}

pub fn publish(site: &AllocationSite) {
    // SAFETY: it is null, or has been leaked.
    let published = unsafe { PUBLISHED.load(Acquire).as_ref() };
    let Some((published, connection)) = published.zip(connection::current()) else { return };
    if !lock(published).sites.insert(site.number) {
        return;
    }
    let own = publish as fn(_) as usize;
    let native = site.addresses.iter().filter_map(|&at| frame_at(at, own, published, connection));
    let native = native.collect();
    let mut published = lock(published);
    let python = site.python.iter().map(|&frame| {
        let next = published.python_frames.len();
        *published.python_frames.entry(ptr::from_ref(frame) as usize).or_insert_with(|| {
            let PythonFrame { file, function, line } = frame.clone();
            connection.write(&Line::PythonFrame { file, function, line });
            next
        })
    });
    connection.write(&Line::Site { number: site.number as u32, native, python: python.collect() });
}

/// `None` for one in the file that has the address `own`, or in no file.
fn frame_at(
    address: usize,
    own: usize,
    published: &Mutex<Published>,
    connection: &Connection,
) -> Option<Frame> {
    let find = |files: &[LoadedFile]| files.iter().rposition(|it| it.segment_of(address).is_some());
    let mut known = lock(published);
    let number = match find(&known.files) {
        Some(number) => number,
        None => {
            // A thread that holds the loader's lock may be waiting for ours.
            drop(known);
            let file = leakgate_track::file_at(address)?;
            // `realpath` would call `malloc`, whose lock this thread may hold.
            let path = path::absolute(&file.path).unwrap_or(file.path.clone());
            known = lock(published);
            connection.write(&Line::File(path.to_string_lossy().into()));
            known.files.push(file);
            known.files.len() - 1
        }
    };
    let file = &known.files[number];
    file.segment_of(own).is_none().then_some((number, (address - file.bias) as u64))
}
