//! Events, which can be recorded again and again.

use leakgate_cudasim::{DriverError, EventId};

use super::{Machine, UNFINISHED, require};
use crate::entry::Result;

const DISABLE_TIMING: u32 = 2;
const ALL_FLAGS: u32 = 7;
/// How long each piece of work is said to take.
const MILLISECONDS_PER_WORK: f32 = 0.01;

#[derive(Clone, Copy)]
pub(super) struct Event {
    context: u64,
    is_timed: bool,
    latest_record: Option<EventId>,
}

impl Machine {
    pub fn create_event(&mut self, flags: u32) -> Result<u64> {
        self.current_device().and(require(flags <= ALL_FLAGS))?;
        let (handle, context) = (self.new_handle(), self.current_handle());
        let is_timed = flags & DISABLE_TIMING == 0;
        self.events.insert(handle, Event { context, is_timed, latest_record: None });
        Ok(handle)
    }

    fn event(&mut self, handle: u64) -> Result<Event> {
        let event = *self.events.get(&handle).ok_or(DriverError::INVALID_HANDLE)?;
        self.context(event.context).map(|_| event)
    }

    pub fn destroy_event(&mut self, handle: u64) -> Result {
        let event = self.events.remove(&handle).ok_or(DriverError::INVALID_HANDLE)?;
        event.latest_record.map_or(Ok(()), |record| self.gpu.destroy_event(record))
    }

    pub(super) fn clear_events_of(&mut self, context: u64) -> Result {
        let events = self.events.extract_if(.., |_, event| event.context == context);
        events
            .filter_map(|(_, event)| event.latest_record)
            .try_for_each(|record| self.gpu.destroy_event(record))
    }

    pub fn record_event(&mut self, handle: u64, stream: u64) -> Result {
        let event = self.event(handle)?;
        if self.stream(stream)?.context != event.context {
            return Err(DriverError::INVALID_HANDLE);
        }
        let stream = self.enter(stream)?;
        let latest_record = Some(self.gpu.record_event(stream)?);
        self.destroy_event(handle)?;
        self.events.insert(handle, Event { latest_record, ..event });
        Ok(())
    }

    pub fn wait_for_event(&mut self, stream: u64, handle: u64) -> Result {
        let (stream, record) = (self.enter(stream)?, self.event(handle)?.latest_record);
        record.map_or(Ok(()), |record| self.gpu.wait_for_event(stream, record))
    }

    pub fn synchronize_event(&mut self, handle: u64) -> Result {
        self.event(handle)?
            .latest_record
            .map_or(Ok(()), |record| self.gpu.synchronize_event(record))
    }

    pub fn query_event(&mut self, handle: u64) -> Result {
        match self.event(handle)?.latest_record {
            Some(record) if !self.gpu.query_event(record)? => Err(UNFINISHED),
            _ => Ok(()),
        }
    }

    pub fn milliseconds_between(&mut self, start: u64, end: u64) -> Result<f32> {
        let mut time_of = |handle| {
            let event = self.event(handle)?;
            let record = event.latest_record.filter(|_| event.is_timed);
            let time = record
                .and_then(|record| self.gpu.time_of(record))
                .ok_or(DriverError::INVALID_HANDLE)?;
            self.query_event(handle).map(|()| time as i64)
        };
        Ok((time_of(end)? - time_of(start)?) as f32 * MILLISECONDS_PER_WORK)
    }
}
