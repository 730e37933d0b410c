//! Host functions in streams. One thread runs them all, in the order in which they were queued.

use std::collections::VecDeque;
use std::sync::PoisonError;
use std::thread;

use leakgate_cudasim::{DriverError, EventId, Moment};

use super::{CHANGED, MACHINE, Machine};
use crate::entry::{Result, lock};

#[derive(Default)]
pub(super) struct Queue {
    waiting: VecDeque<HostFunction>,
    has_thread: bool,
}

struct HostFunction {
    after: EventId,
    hold: Moment,
    run: Box<dyn FnOnce() + Send>,
}

impl Machine {
    pub fn queue_host_function(
        &mut self,
        stream: u64,
        run: impl FnOnce() + Send + 'static,
    ) -> Result {
        let stream = self.enter(stream)?;
        if !self.host_functions.has_thread {
            thread::Builder::new().spawn(serve).map_err(|_| DriverError::OUT_OF_MEMORY)?;
            self.host_functions.has_thread = true;
        }
        let (after, hold) = (self.gpu.record_event(stream)?, self.gpu.hold(stream)?);
        self.host_functions.waiting.push_back(HostFunction { after, hold, run: Box::new(run) });
        CHANGED.notify_all();
        Ok(())
    }
}

fn serve() {
    let mut machine = lock(&MACHINE);
    loop {
        let Some(HostFunction { after, hold, run }) = machine.host_functions.waiting.pop_front()
        else {
            machine = CHANGED.wait(machine).unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        let reached = machine.gpu.synchronize_event(after).and(machine.gpu.destroy_event(after));
        reached.expect("only earlier functions could be in the way, and they have returned");
        drop(machine);
        run();
        machine = lock(&MACHINE);
        machine.gpu.let_go(hold);
        CHANGED.notify_all();
    }
}
