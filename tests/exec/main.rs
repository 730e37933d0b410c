//! `leakgate exec`, as a user runs it on small C programs.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod command;
mod devices;
mod faults;
mod fingerprints;
mod foreign;
mod forwarder;
mod growth;
mod inside;
mod lookup;
mod program;
mod ran;
#[path = "../fingerprints/mod.rs"]
mod released;
mod stubs;
mod virtual_memory;
