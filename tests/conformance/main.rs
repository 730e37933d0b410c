//! What a CUDA driver must do, on hardware and on the simulator alike. `docs/driver-rules.md` gives
//! the source of each rule, and how to run the suite.

#[macro_use]
mod calls;

mod contexts;
mod copies;
mod entry_points;
mod errors;
mod events;
mod faults;
mod handles;
mod hold;
mod launches;
mod memory;
mod peers;
mod process;
mod streams;
mod unpromised;
