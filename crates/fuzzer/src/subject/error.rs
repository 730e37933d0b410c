//! Why an adapter did not make a call.

use std::fmt;

use super::Failure;

/// What a [`Subject`](super::Subject) gives back.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call was not made. `?` turns any `std::error::Error` into one; for a `String`, a boxed
/// error or anyhow's, write `.map_err(Error::new)?`.
#[derive(Debug)]
pub struct Error {
    reason: String,
    is_unsupported: bool,
}

impl Error {
    /// The library refused. That is a finding if the call was valid.
    pub fn new(reason: impl fmt::Display) -> Self {
        Self { reason: on_one_line(&reason.to_string()), is_unsupported: false }
    }

    /// The library has no such call, or documents that it refuses it. The program is skipped.
    pub fn unsupported(reason: impl fmt::Display) -> Self {
        Self { is_unsupported: true, ..Self::new(reason) }
    }
}

/// Without the backtrace that some errors end in.
pub(super) fn on_one_line(message: &str) -> String {
    let lines = message.lines().take_while(|line| !line.trim_start().starts_with("0: "));
    Vec::from_iter(lines.flat_map(str::split_whitespace)).join(" ")
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl From<Error> for Failure {
    fn from(Error { reason, is_unsupported }: Error) -> Self {
        if is_unsupported { Self::Unsupported(reason) } else { Self::Error(reason) }
    }
}
