//! Pointers from outside the heap, and what each one's place is called.

use std::path::PathBuf;
use std::rc::Rc;

use leakgate_core::finding::{Allocation, Code, Frame, OwnCrate, Root, RootKind};

use super::GivenRoot;
use super::allocations::Allocations;
use super::graph::{Index, Node};
use crate::record::AllocationSite;
use crate::{LoadedFile, ThreadView};

/// `malloc` points just before its free chunks, and so into the blocks that lie there. The other
/// is a driver, which has every device address.
const NOT_SCANNED: [&str; 2] = ["/libc.so", "/libcuda.so"];

/// Where a pointer lies.
pub(super) enum Slot {
    Given(usize),
    Static {
        file: Rc<PathBuf>,
        address: usize,
    },
    ThreadLocal {
        file: Rc<PathBuf>,
        offset: usize,
        thread: Rc<Calls>,
    },
    /// A register has no frame.
    Stack {
        thread: Rc<Calls>,
        frame: Option<usize>,
    },
}

/// A thread's name, and an address within each of its calls.
pub(super) struct Calls(String, Vec<usize>);

/// # Safety
/// `files` are loaded, `threads` stand still, and the memory of `given` is live.
pub(super) unsafe fn scan(
    index: &Index,
    files: &[LoadedFile],
    threads: &[&ThreadView],
    given: &[GivenRoot],
) -> Vec<(Node, Slot)> {
    let mut rooted = Vec::new();
    let mut scan = |range, slot_at: &dyn Fn(usize) -> Slot| {
        // SAFETY: each range is a part of `files`, `threads` or `given`.
        unsafe { index.scan(range, &mut |place, node| rooted.push((node, slot_at(place)))) };
    };
    for (number, GivenRoot { memory: range, .. }) in given.iter().enumerate() {
        scan(range.clone(), &|_| Slot::Given(number));
    }
    let is_scanned = |file: &&LoadedFile| {
        !NOT_SCANNED.iter().any(|name| file.path.to_string_lossy().contains(name))
    };
    for LoadedFile { path, bias, writable, .. } in files.iter().filter(is_scanned) {
        let file = Rc::new(path.clone());
        for range in writable {
            scan(range.clone(), &|place| Slot::Static {
                file: file.clone(),
                address: place - bias,
            });
        }
    }
    // The thread-locals of the file that has our own lie alike around that one, in every thread.
    let own_landmark = threads.first().map_or(0, |own| own.landmark);
    let locals = files.iter().find_map(|file| {
        let range = file.thread_locals.clone().filter(|range| range.contains(&own_landmark))?;
        Some((Rc::new(file.path.clone()), own_landmark - range.start, range.len()))
    });
    for view in threads {
        let thread = Rc::new(Calls(
            view.name.clone(),
            view.frames.iter().map(|&(address, _)| address).collect(),
        ));
        if let Some((file, before, bytes)) = &locals {
            let start = view.landmark - before;
            scan(start..start + bytes, &|place| Slot::ThreadLocal {
                file: file.clone(),
                offset: place - start,
                thread: thread.clone(),
            });
        }
        let registers = view.registers.as_ptr_range();
        scan(registers.start as usize..registers.end as usize, &|_| Slot::Stack {
            thread: thread.clone(),
            frame: None,
        });
        for (frame, pair) in view
            .frames
            .windows(2)
            .enumerate()
            .filter(|(_, pair)| is_one_frame(pair[0].1, pair[1].1))
        {
            scan(pair[0].1..pair[1].1, &|_| Slot::Stack {
                thread: thread.clone(),
                frame: Some(frame),
            });
        }
    }
    rooted
}

/// Where a library has switched stacks, two frames have unmapped memory between them.
fn is_one_frame(bottom: usize, top: usize) -> bool {
    const FRAME_BYTES_MAX: usize = 256 << 10;
    top > bottom && top - bottom <= FRAME_BYTES_MAX
}

/// Inlined functions share a frame, and it goes to the outermost. But that may only have been handed
/// a closure: then it goes to what the closure called, if the block was made under that call.
fn likeliest_owner<'a>(inlined: &[&'a Frame], made: &Allocation) -> Option<&'a Frame> {
    let mut heads = inlined.split(|frame| frame.is_closure()).filter_map(|calls| calls.last());
    let made_it = |head: &&&Frame| made.frames.iter().any(|frame| frame.path() == head.path());
    heads.clone().find(made_it).or(heads.next_back()).or(inlined.first()).copied()
}

/// How many calls out the function is that owns a pointer on a stack, and its path.
pub(super) type StackOwner = (usize, Option<String>);

fn owner_among(
    calls: &[usize],
    target: &AllocationSite,
    allocations: &mut Allocations,
) -> Option<StackOwner> {
    let made = allocations.describe(target);
    let mut first_of = |code| {
        calls.iter().enumerate().find_map(|(depth, &address)| {
            let frames = allocations.frames_at(address);
            let inlined = Vec::from_iter(frames.iter().filter(|it| it.code == code));
            Some((depth, likeliest_owner(&inlined, &made)?.path()))
        })
    };
    first_of(Code::User).or_else(|| first_of(Code::Library))
}

impl Slot {
    /// The root, and whether the pointer surely belongs to it. `None` for one that only the harness
    /// or the runtime has, which is a stale copy. `target` made the block that it points to.
    pub fn root(
        &self,
        target: &AllocationSite,
        given: &[GivenRoot],
        allocations: &mut Allocations,
    ) -> Option<(Root, bool)> {
        let (kind, name, thread, is_sure) = match self {
            Self::Given(number) => return Some((given[*number].root.clone(), true)),
            Self::Static { file, address } => (
                RootKind::Static,
                allocations.symbols.variable_at(file, false, *address as u64),
                None,
                true,
            ),
            Self::ThreadLocal { file, offset, thread } => (
                RootKind::ThreadLocal,
                allocations.symbols.variable_at(file, true, *offset as u64),
                Some(thread),
                true,
            ),
            Self::Stack { thread, frame } => {
                // A function keeps its values in its own frame, or in those of the calls it has made.
                let outwards = &thread.1[frame.unwrap_or(0)..];
                let key = (target.number, outwards.to_vec());
                if !allocations.stack_owners.contains_key(&key) {
                    let owner = owner_among(outwards, target, allocations);
                    allocations.stack_owners.insert(key.clone(), owner);
                }
                let (depth, owner) = allocations.stack_owners[&key].clone()?;
                (RootKind::Stack, owner, Some(thread), depth == 0 && frame.is_some())
            }
        };
        let is_ours = kind != RootKind::Stack
            && name
                .as_deref()
                .and_then(OwnCrate::of_symbol)
                .is_some_and(|own| own != OwnCrate::Engine);
        // libFuzzer keeps the operands of recent comparisons there, and many are addresses.
        let is_fuzzers = matches!(name.as_deref(), Some("fuzzer::TPC" | "_ZN6fuzzer3TPCE"));
        (!is_ours && !is_fuzzers).then(|| {
            (Root { thread: thread.map(|it| it.0.clone()), ..Root::new(kind, name) }, is_sure)
        })
    }
}
