//! `leakgate exec`, as a user runs it on small C programs.

#![cfg(target_os = "linux")]

mod command;
mod devices;
mod faults;
mod foreign;
mod forwarder;
mod growth;
mod program;
mod ran;
