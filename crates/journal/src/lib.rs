//! What passes between the supervisor of `watch` or `exec` and the processes of its command.
//!
//! They share one file in memory: a [`Directory`], and then a [`Journal`] for each process. A journal is
//! whole at every moment, so a process that is killed loses nothing.

mod clock;
mod event;
mod line;
mod settings;
mod shared;

pub use clock::*;
pub use event::*;
pub use line::*;
pub use settings::*;
pub use shared::*;
