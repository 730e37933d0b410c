//! `leakgate exec`, as a user runs it on small C programs.

#![cfg(leakgate_exec)]

mod command;
mod devices;
mod faults;
mod foreign;
mod forwarder;
mod growth;
mod inside;
mod program;
mod ran;
mod stand_ins;
