//! Memory must be given back when its last owner is gone.
//!
//! A storage whose block the subject can name is followed by itself. The others are judged together,
//! by a bound on the bytes in use.

use std::collections::{BTreeMap, BTreeSet};

use leakgate_core::finding::{Cause, Finding, Kind, Resource};
use leakgate_probe::{self as probe, Memory};
use leakgate_report::words::{counted, subject};
use leakgate_track::BlockWatch;

use crate::model::{Model, StorageFacts, StorageId};
use crate::program::{Capability, Device, Dialect, Op};
use crate::subject::StorageBlock;

const POOLS: [(Memory, Resource); 2] =
    [(Memory::Device, Resource::Device), (Memory::Pinned, Resource::Pinned)];

pub struct LateRelease {
    followed: BTreeMap<StorageId, Followed>,
    /// What each of `POOLS` had in use before the program began.
    before: [u64; 2],
    heap_before: i64,
    /// The Rust heap when the loop's latest pass ended.
    heap_after_pass: i64,
    /// The lines whose tensors have been reported.
    reported_lines: BTreeSet<u32>,
    /// After a finding, the bytes in use say nothing more.
    has_bounds: bool,
}

/// The memory that a finding is about.
pub enum AtIssue {
    Block(u64),
    /// All but these blocks.
    AllBut(Vec<u64>),
}

enum Link {
    Watch(BlockWatch),
    WeakReference(u64, Box<dyn Fn() -> bool + Send>),
}

impl Link {
    fn address(&self) -> u64 {
        match self {
            Self::Watch(block_watch) => block_watch.address,
            Self::WeakReference(identity, _) => *identity,
        }
    }

    fn is_held(&self) -> bool {
        match self {
            Self::Watch(block_watch) => block_watch.is_held(),
            Self::WeakReference(_, is_held) => is_held(),
        }
    }

    fn is_to_block_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Watch(own), Self::Watch(others)) => own == others,
            _ => self.address() == other.address(),
        }
    }
}

struct Followed {
    link: Link,
    storage: StorageFacts,
    made_by: Op,
    line: u32,
}

fn in_use() -> [u64; 2] {
    probe::with_pool_statistics(|statistics| {
        POOLS.map(|(memory, _)| statistics.of(memory).in_use.bytes)
    })
}

fn resource_of(device: Device) -> Resource {
    match device {
        Device::Cpu => Resource::RustHeap,
        Device::Pinned => Resource::Pinned,
        Device::Cuda(_) => Resource::Device,
        other => unreachable!("programs have no {other}"),
    }
}

impl LateRelease {
    pub fn start() -> Self {
        Self {
            followed: BTreeMap::new(),
            before: in_use(),
            heap_before: leakgate_track::heap_bytes(),
            heap_after_pass: 0,
            reported_lines: BTreeSet::new(),
            has_bounds: true,
        }
    }

    /// What the passes after the first add to the heap is growth, which has an oracle of its own.
    pub fn note_pass_end(&mut self, done: usize) {
        let now = leakgate_track::heap_bytes();
        let earlier = std::mem::replace(&mut self.heap_after_pass, now);
        if done > 1 {
            self.heap_before += (now - earlier).max(0);
        }
    }

    pub fn is_following(&self, storage: StorageId) -> bool {
        self.followed.contains_key(&storage)
    }

    /// `block` holds `storage`, which a call of `made_by` on `line` has just given.
    pub fn follow(&mut self, storage: StorageFacts, block: StorageBlock, made_by: Op, line: u32) {
        let link = match block {
            StorageBlock::RustHeap(address) => {
                Some(Link::Watch(BlockWatch::to_heap_block(address)))
            }
            StorageBlock::Pool(memory, address) => {
                BlockWatch::to_pool_block(memory, address).map(Link::Watch)
            }
            StorageBlock::WeakReference(identity, is_held) => {
                Some(Link::WeakReference(identity, is_held))
            }
        };
        self.followed
            .extend(link.map(|link| (storage.id, Followed { link, storage, made_by, line })));
    }

    /// A variable names `storage` at this moment, so its block must be held.
    pub fn freed_already(&self, storage: StorageId) -> Option<Finding> {
        let Followed { storage, made_by, line, .. } =
            self.followed.get(&storage).filter(|it| !it.link.is_held())?;
        Some(super::early_release::block_is_gone(resource_of(storage.device), *made_by, *line))
    }

    /// What is held past its time, as of the model's last sweep. A busy thread may still let go.
    pub fn overdue(&mut self, model: &Model) -> Option<Finding> {
        self.followed.retain(|&id, followed| {
            model.is_alive(id)
                || !self.reported_lines.contains(&followed.line) && followed.link.is_held()
        });
        // A library may give the same block where it need not copy. The live storage then stands for it.
        let is_shared = |dead: &Followed| {
            let mut alive = self.followed.values().filter(|it| model.is_alive(it.storage.id));
            alive.any(|alive| alive.link.is_to_block_of(&dead.link))
        };
        let dead = self.followed.values().filter(|it| !model.is_alive(it.storage.id));
        let shared = Vec::from_iter(dead.filter(|it| is_shared(it)).map(|it| it.storage.id));
        shared.iter().for_each(|id| _ = self.followed.remove(id));
        let finding = self.dead(model).map(|dead| dead.finding(model.dialect));
        finding.or_else(|| self.has_bounds.then(|| self.over_bound(model))?)
    }

    fn dead(&self, model: &Model) -> Option<&Followed> {
        self.followed.values().find(|followed| !model.is_alive(followed.storage.id))
    }

    /// Leaves what [`Self::overdue`] has just given behind, so that the next finding can come.
    pub fn dismiss(&mut self, model: &Model) -> AtIssue {
        self.has_bounds = false;
        match self.dead(model).map(|dead| (dead.line, dead.link.address())) {
            Some((line, address)) => {
                self.reported_lines.insert(line);
                AtIssue::Block(address)
            }
            None => AtIssue::AllBut(self.followed.values().map(|it| it.link.address()).collect()),
        }
    }

    fn over_bound(&self, model: &Model) -> Option<Finding> {
        let mut pools = POOLS.into_iter().zip(in_use()).zip(self.before);
        let in_pools = pools.find_map(|(((_, resource), now), before)| {
            let used = now.checked_sub(before).filter(|&used| used > 0)?;
            let allowed = model.bytes_allowed(|device| resource_of(device) == resource)?;
            excess(resource, used, allowed, "can reach only")
        });
        in_pools.or_else(|| {
            let used = u64::try_from(leakgate_track::heap_bytes() - self.heap_before).ok();
            let used = used.filter(|&used| used > model.host_overhead_allowed())?;
            excess(Resource::RustHeap, used, model.host_bytes_allowed()?, "needs at most")
        })
    }
}

fn excess(resource: Resource, used: u64, allowed: u64, verb: &str) -> Option<Finding> {
    (used > allowed).then(|| {
        let message = format!(
            "{} has {} in use, and the program {verb} {}",
            subject(&resource),
            counted(used as f64, "byte"),
            counted(allowed as f64, ""),
        );
        Finding::new(Kind::LateRelease, resource, Cause::Unknown, message)
    })
}

impl Followed {
    fn finding(&self, dialect: Dialect) -> Finding {
        let StorageFacts { device, bytes, .. } = self.storage;
        let (made_by, line) = (self.made_by.name(), self.line);
        let message = format!(
            "the tensor from `{made_by}` on line {line} has no owner left, and still holds {} on {device}",
            counted(bytes as f64, "byte"),
        );
        // What a library's graph keeps is whatever the program happened to put into it.
        let is_exact = dialect.can(Capability::ExactLifetimes);
        let cause = if is_exact { Cause::Step(made_by.into()) } else { Cause::Unknown };
        let resource = match resource_of(device) {
            Resource::RustHeap if dialect.can(Capability::WatchesStorages) => Resource::Storages,
            resource => resource,
        };
        Finding {
            made_line: Some(line),
            ..Finding::new(Kind::LateRelease, resource, cause, message)
        }
    }
}
