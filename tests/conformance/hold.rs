//! Keeps a stream busy for as long as a test needs, so that no test depends on a device's speed.

use std::ffi::c_void;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use cudarc::driver::sys::{CUresult, CUstream};

pub const PATIENCE: Duration = Duration::from_secs(20);

/// Allocate and load before making one: either may wait for the whole device. Hold one stream at a
/// time, since a driver may run all host functions on one thread.
pub struct Hold(Sender<()>);

impl Hold {
    pub fn on(stream: CUstream) -> Self {
        let (sender, receiver) = channel::<()>();
        let receiver = Box::into_raw(Box::new(receiver));
        call!(cuLaunchHostFunc(stream, Some(wait_for_release), receiver.cast()));
        Self(sender)
    }

    /// Fails if the hold has timed out, which shows that a call waited for the stream.
    #[track_caller]
    pub fn release(self) {
        assert!(self.0.send(()).is_ok(), "a call blocked on the held stream");
    }
}

unsafe extern "C" fn wait_for_release(receiver: *mut c_void) {
    // SAFETY: `Hold::on` gave up this box, and the driver calls a host function once.
    let receiver = unsafe { Box::from_raw(receiver.cast::<Receiver<()>>()) };
    let _ = receiver.recv_timeout(PATIENCE);
}

/// Asks long and often enough for work that is wrongly free to run to finish.
#[track_caller]
pub fn assert_stays_busy(stream: CUstream) {
    let start = Instant::now();
    let mut queries = 0;
    while queries < 1000 || start.elapsed() < Duration::from_millis(20) {
        assert_eq!(code!(cuStreamQuery(stream)), CUresult::CUDA_ERROR_NOT_READY);
        queries += 1;
    }
}
