//! Some libraries refuse by panicking, many times a second, so their panics are caught in silence.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, Once};

use leakgate_probe::lock;
use leakgate_probe::private::untracked;

use super::Failure;
use super::error::on_one_line;

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

static LATEST_PLACE: Mutex<(String, u32)> = Mutex::new((String::new(), 0));

#[derive(Debug)]
pub struct Panic {
    pub message: String,
    pub file: String,
    pub line: u32,
}

impl Panic {
    pub fn words_of(payload: &(dyn Any + Send)) -> &str {
        let owned = payload.downcast_ref::<String>().map(String::as_str);
        owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or("with no message")
    }
}

fn install_hook() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |info| match info.location().filter(|_| IS_CATCHING.get()) {
        Some(place) => {
            *lock(&LATEST_PLACE) = (untracked(|| place.file().into()), place.line());
        }
        None => usual(info),
    }));
}

pub(super) fn catching<T>(work: impl FnOnce() -> super::Result<T>) -> Result<T, Failure> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| untracked(install_hook));
    IS_CATCHING.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(false);
    untracked(|| match result {
        Ok(result) => Ok(result?),
        Err(payload) => {
            let mut place = lock(&LATEST_PLACE);
            let (file, line) = std::mem::take(&mut *place);
            let message = on_one_line(Panic::words_of(&*payload));
            Err(Failure::Panic(Panic { message, file, line }))
        }
    })
}
