//! Streams as queues that run as late as they may, with vector clocks for what orders them.

use std::collections::{BTreeMap, VecDeque};
use std::ptr;

use super::DriverError;
use super::kernel::{Kernel, Launch};

/// A full queue runs its older half, as a driver blocks the caller when its own is full.
const QUEUED_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StreamId(pub u64);

/// The point after a stream's first `tick` pieces of work.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub stream: StreamId,
    pub tick: u64,
}

/// A moment, with the tick of each other stream that is ordered before it.
#[derive(Clone)]
pub(super) struct Mark {
    pub moment: Moment,
    after: BTreeMap<StreamId, u64>,
}

pub(super) enum Work {
    Launch(Kernel, Box<Launch>),
    Copy {
        to: u64,
        from: u64,
        bytes: usize,
    },
    Upload {
        to: u64,
        staged: Vec<u8>,
    },
    Wait(Moment),
    /// A very long kernel.
    Stall,
    /// The place in the order of an event, or of a copy that the host makes itself.
    Nothing,
}

/// What becomes of a stall that is in the way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stalls {
    /// Time merely passes.
    Hold,
    /// The host waits for as long as it takes.
    End,
}

#[derive(Default)]
struct Stream {
    queue: VecDeque<Work>,
    ticks_run: u64,
    /// How far the host has seen this stream get. Work that merely ran orders nothing.
    ticks_seen: u64,
    after: BTreeMap<StreamId, u64>,
    destroyed: bool,
}

impl Stream {
    fn ticks_queued(&self) -> u64 {
        self.ticks_run + self.queue.len() as u64
    }
}

pub(super) struct Streams {
    /// A destroyed stream stays until the host has seen all its work finish.
    streams: BTreeMap<StreamId, Stream>,
    created: u64,
    random: u64,
}

impl Streams {
    pub fn new(seed: u64) -> Self {
        Self { streams: BTreeMap::new(), created: 0, random: seed }
    }

    pub fn create(&mut self) -> StreamId {
        self.created += 1;
        self.streams.insert(StreamId(self.created), Stream::default());
        StreamId(self.created)
    }

    pub fn destroy(&mut self, id: StreamId) -> Result<(), DriverError> {
        let stream = self.get(id)?;
        stream.destroyed = true;
        let seen = Moment { stream: id, tick: stream.ticks_seen };
        self.let_host_see(seen);
        Ok(())
    }

    pub fn open_count(&self) -> usize {
        self.streams.values().filter(|stream| !stream.destroyed).count()
    }

    fn get(&mut self, id: StreamId) -> Result<&mut Stream, DriverError> {
        self.streams
            .get_mut(&id)
            .filter(|stream| !stream.destroyed)
            .ok_or(DriverError::InvalidHandle)
    }

    pub fn enqueue(&mut self, id: StreamId, work: Work) -> Result<Moment, DriverError> {
        let stream = self.get(id)?;
        stream.queue.push_back(work);
        let tick = stream.ticks_queued();
        if stream.queue.len() > QUEUED_MAX {
            let half = Moment { stream: id, tick: tick - QUEUED_MAX as u64 / 2 };
            self.run_until(vec![half], Stalls::End);
        }
        Ok(Moment { stream: id, tick })
    }

    pub fn mark(&mut self, id: StreamId) -> Result<Mark, DriverError> {
        let stream = self.get(id)?;
        let moment = Moment { stream: id, tick: stream.ticks_queued() };
        Ok(Mark { moment, after: stream.after.clone() })
    }

    /// A mark for an event. It takes a place in a busy queue, which bounds the unfinished events.
    pub fn record(&mut self, id: StreamId) -> Result<Mark, DriverError> {
        if !self.get(id)?.queue.is_empty() {
            self.enqueue(id, Work::Nothing)?;
        }
        self.mark(id)
    }

    /// Orders the later work of `id` after `mark`.
    pub fn wait(&mut self, id: StreamId, mark: &Mark) -> Result<(), DriverError> {
        self.enqueue(id, Work::Wait(mark.moment))?;
        let mut after = std::mem::take(&mut self.get(id)?.after);
        for Moment { stream, tick } in mark.moments() {
            let known = after.entry(stream).or_default();
            *known = tick.max(*known);
        }
        after.retain(|&stream, &mut tick| !self.host_saw(Moment { stream, tick }));
        self.get(id)?.after = after;
        Ok(())
    }

    pub fn has_run(&self, moment: Moment) -> bool {
        self.streams.get(&moment.stream).is_none_or(|stream| stream.ticks_run >= moment.tick)
    }

    pub fn host_saw(&self, moment: Moment) -> bool {
        self.streams.get(&moment.stream).is_none_or(|stream| stream.ticks_seen >= moment.tick)
    }

    /// The last tick of `other` that is ordered before what `id` is given next.
    pub fn tick_known_to(&self, id: StreamId, other: StreamId) -> u64 {
        self.streams[&id].after.get(&other).copied().unwrap_or(0)
    }

    /// Runs up to `mark`, and lets the host know.
    pub fn synchronize(&mut self, mark: &Mark) {
        self.run_until(vec![mark.moment], Stalls::End);
        mark.moments().for_each(|moment| self.let_host_see(moment));
    }

    pub fn synchronize_all(&mut self) {
        self.run_all(Stalls::End);
        self.ends().into_iter().for_each(|moment| self.let_host_see(moment));
    }

    pub fn run_all(&mut self, stalls: Stalls) {
        self.run_until(self.ends(), stalls);
    }

    fn ends(&self) -> Vec<Moment> {
        let end = |(&id, stream): (_, &Stream)| Moment { stream: id, tick: stream.ticks_queued() };
        self.streams.iter().map(end).collect()
    }

    fn let_host_see(&mut self, moment: Moment) {
        let Some(stream) = self.streams.get_mut(&moment.stream) else { return };
        stream.ticks_seen = stream.ticks_seen.max(moment.tick);
        if stream.destroyed && stream.ticks_seen == stream.ticks_queued() {
            self.streams.remove(&moment.stream);
        }
    }

    /// Runs what the `goals` need and no more, interleaved as the seed says.
    pub fn run_until(&mut self, mut goals: Vec<Moment>, stalls: Stalls) {
        while !goals.is_empty() {
            // Knuth's MMIX generator.
            self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let chosen = (self.random >> 33) as usize % goals.len();
            if self.has_run(goals[chosen]) || !self.step_towards(goals[chosen].stream, stalls) {
                goals.swap_remove(chosen);
            }
        }
    }

    /// Runs the next piece of work of `id`, or of the stream that it waits for. A wait is for
    /// work queued before it, so this ends. False if a stall holds that work back.
    fn step_towards(&mut self, mut id: StreamId, stalls: Stalls) -> bool {
        while let Some(&Work::Wait(moment)) = self.streams[&id].queue.front()
            && !self.has_run(moment)
        {
            id = moment.stream;
        }
        let stream = self.streams.get_mut(&id).expect("a stream with work is kept");
        if stalls == Stalls::Hold && matches!(stream.queue.front(), Some(Work::Stall)) {
            return false;
        }
        stream.ticks_run += 1;
        // SAFETY: the ranges were checked when the work was queued, and freeing runs all queues.
        unsafe {
            match stream.queue.pop_front().expect("the goal lies ahead") {
                Work::Launch(kernel, launch) => kernel.run_on_host(&launch),
                Work::Copy { to, from, bytes } => {
                    ptr::copy(from as *const u8, to as *mut u8, bytes)
                }
                Work::Upload { to, staged } => {
                    ptr::copy(staged.as_ptr(), to as *mut u8, staged.len())
                }
                Work::Wait(_) | Work::Stall | Work::Nothing => {}
            }
        }
        true
    }
}

impl Mark {
    fn moments(&self) -> impl Iterator<Item = Moment> {
        self.after.iter().map(|(&stream, &tick)| Moment { stream, tick }).chain([self.moment])
    }
}
