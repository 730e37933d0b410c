//! Streams as queues that run as late as they may, with vector clocks for what orders them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::{ptr, slice};

use super::DriverError;
use super::kernel::{Kernel, Launch};

/// A full queue runs its older half, as a driver blocks the caller when its own is full.
const QUEUED_MAX: usize = 1024;
/// Past this, an upload runs at once instead of waiting in a copy of its data.
const STAGED_BYTES_MAX: usize = 32 << 20;
/// A lazy queue must move under polling, or a loop that polls would never end.
const QUERIES_BEFORE_PROGRESS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId(pub u64);

/// The point after a stream's first `tick` pieces of work.
#[derive(Clone, Copy)]
pub struct Moment {
    pub stream: StreamId,
    pub tick: u64,
}

/// A moment, with the tick of each other stream that is ordered before it.
#[derive(Clone)]
pub(super) struct Mark {
    pub moment: Moment,
    pub time: u64,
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
    Fill(Range<u64>, [u8; 4]),
    /// Work that the simulator does not do itself.
    Elsewhere,
    Wait(Moment),
    /// A function that the host has yet to run.
    Hold,
    /// A very long kernel.
    Stall,
    /// The place of an event in the order.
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
    /// When its work so far ends, if each piece takes one unit and streams run side by side.
    time: u64,
    queries: u32,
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
    /// Those with work that the host has not seen finish, so that idle streams cost nothing.
    busy: BTreeSet<StreamId>,
    created: u64,
    random: u64,
    /// The latest time that the host has waited for.
    host_time: u64,
    staged_bytes: usize,
}

impl Streams {
    pub fn new(seed: u64) -> Self {
        Self {
            streams: BTreeMap::new(),
            busy: BTreeSet::new(),
            created: 0,
            random: seed,
            host_time: 0,
            staged_bytes: 0,
        }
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
            .ok_or(DriverError::INVALID_HANDLE)
    }

    pub fn enqueue(&mut self, id: StreamId, work: Work) -> Result<Moment, DriverError> {
        let host_time = self.host_time;
        let staged = if let Work::Upload { staged, .. } = &work { staged.len() } else { 0 };
        let stream = self.get(id)?;
        let takes_time = !matches!(work, Work::Wait(_) | Work::Nothing);
        stream.time = stream.time.max(host_time) + u64::from(takes_time);
        stream.queue.push_back(work);
        let now = Moment { stream: id, tick: stream.ticks_queued() };
        let is_full = stream.queue.len() > QUEUED_MAX;
        if stream.ticks_seen + 1 == now.tick {
            self.busy.insert(id);
        }
        self.staged_bytes += staged;
        if is_full {
            let half = Moment { tick: now.tick - QUEUED_MAX as u64 / 2, ..now };
            self.run_until(vec![half], Stalls::End);
        }
        if staged > 0 && self.staged_bytes > STAGED_BYTES_MAX {
            self.run_until(vec![now], Stalls::Hold);
        }
        Ok(now)
    }

    /// Ends the [`Work::Hold`] that was queued at `hold`.
    pub fn let_go(&mut self, hold: Moment) {
        let stream = self.streams.get_mut(&hold.stream).expect("a stream with work is kept");
        stream.queue[(hold.tick - stream.ticks_run - 1) as usize] = Work::Nothing;
    }

    fn mark(&mut self, id: StreamId) -> Result<Mark, DriverError> {
        let host_time = self.host_time;
        let stream = self.get(id)?;
        let moment = Moment { stream: id, tick: stream.ticks_queued() };
        Ok(Mark { moment, time: stream.time.max(host_time), after: stream.after.clone() })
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
        let stream = self.get(id)?;
        (stream.after, stream.time) = (after, stream.time.max(mark.time));
        Ok(())
    }

    /// Orders the later work of `id` after all that `awaited` has, unless it is already.
    pub fn order(&mut self, id: StreamId, awaited: StreamId) -> Result<(), DriverError> {
        self.get(id)?;
        let end = Moment { stream: awaited, tick: self.get(awaited)?.ticks_queued() };
        if self.host_saw(end) || self.tick_known_to(id, awaited) >= end.tick {
            return Ok(());
        }
        self.mark(awaited).and_then(|mark| self.wait(id, &mark))
    }

    /// Says whether `mark` has been reached, and if so lets the host know.
    pub fn query(&mut self, mark: &Mark, queries: &mut u32) -> bool {
        *queries = queries.saturating_add(1);
        if *queries > QUERIES_BEFORE_PROGRESS {
            self.run_until(vec![mark.moment], Stalls::Hold);
        }
        self.has_run(mark.moment) && self.synchronize(mark).is_ok()
    }

    pub fn query_stream(&mut self, id: StreamId) -> Result<bool, DriverError> {
        let (mark, mut queries) = (self.mark(id)?, self.get(id)?.queries);
        let is_done = self.query(&mark, &mut queries);
        self.get(id)?.queries = if is_done { 0 } else { queries };
        Ok(is_done)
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
    pub fn synchronize(&mut self, mark: &Mark) -> Result<(), DriverError> {
        self.run_until(vec![mark.moment], Stalls::End);
        if !self.has_run(mark.moment) {
            return Err(DriverError::NOT_READY);
        }
        self.host_time = self.host_time.max(mark.time);
        mark.moments().for_each(|moment| self.let_host_see(moment));
        Ok(())
    }

    pub fn synchronize_stream(&mut self, id: StreamId) -> Result<(), DriverError> {
        self.mark(id).and_then(|mark| self.synchronize(&mark))
    }

    pub fn synchronize_all(&mut self) -> Result<(), DriverError> {
        self.run_all(Stalls::End);
        if self.busy.iter().any(|id| !self.streams[id].queue.is_empty()) {
            return Err(DriverError::NOT_READY);
        }
        self.host_time =
            self.busy.iter().fold(self.host_time, |time, id| time.max(self.streams[id].time));
        self.ends().into_iter().for_each(|moment| self.let_host_see(moment));
        Ok(())
    }

    pub fn run_all(&mut self, stalls: Stalls) {
        self.run_until(self.ends(), stalls);
    }

    fn ends(&self) -> Vec<Moment> {
        let end = |&stream| Moment { stream, tick: self.streams[&stream].ticks_queued() };
        self.busy.iter().map(end).collect()
    }

    fn let_host_see(&mut self, moment: Moment) {
        let Some(stream) = self.streams.get_mut(&moment.stream) else { return };
        stream.ticks_seen = stream.ticks_seen.max(moment.tick);
        if stream.ticks_seen == stream.ticks_queued() {
            self.busy.remove(&moment.stream);
            if stream.destroyed {
                self.streams.remove(&moment.stream);
            }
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
    /// work queued before it, so this ends. False if that work is held back.
    fn step_towards(&mut self, mut id: StreamId, stalls: Stalls) -> bool {
        while let Some(&Work::Wait(moment)) = self.streams[&id].queue.front()
            && !self.has_run(moment)
        {
            id = moment.stream;
        }
        let stream = self.streams.get_mut(&id).expect("a stream with work is kept");
        if let (Some(Work::Hold), _) | (Some(Work::Stall), Stalls::Hold) =
            (stream.queue.front(), stalls)
        {
            return false;
        }
        stream.ticks_run += 1;
        // SAFETY: the ranges were checked when the work was queued, and pages outlast their uses.
        unsafe {
            match stream.queue.pop_front().expect("the goal lies ahead") {
                Work::Launch(kernel, launch) => kernel.run_on_host(&launch),
                Work::Copy { to, from, bytes } => {
                    ptr::copy(from as *const u8, to as *mut u8, bytes)
                }
                Work::Upload { to, staged } => {
                    self.staged_bytes -= staged.len();
                    ptr::copy(staged.as_ptr(), to as *mut u8, staged.len())
                }
                Work::Fill(Range { start, end }, pattern) => {
                    let bytes = slice::from_raw_parts_mut(start as *mut u8, (end - start) as usize);
                    let (words, rest) = bytes.as_chunks_mut();
                    words.fill(pattern);
                    rest.copy_from_slice(&pattern[..rest.len()]);
                }
                Work::Elsewhere | Work::Wait(_) | Work::Hold | Work::Stall | Work::Nothing => {}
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
