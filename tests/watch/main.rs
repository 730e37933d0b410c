//! `leakgate watch`, on the programs in `programs/`.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod command;
mod native;
mod program;
mod python;
#[allow(dead_code)]
#[path = "../exec/ran.rs"]
mod ran;
