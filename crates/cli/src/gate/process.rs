//! A running worker, whether it was spawned or forked, and the end of what it printed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::process::{Child, ExitStatus};

use leakgate_core::finding::printable;

pub(super) trait Worker {
    fn has_ended(&mut self) -> io::Result<Option<ExitStatus>>;

    fn stop(&mut self) -> io::Result<()>;
}

impl Worker for Child {
    fn has_ended(&mut self) -> io::Result<Option<ExitStatus>> {
        self.try_wait()
    }

    fn stop(&mut self) -> io::Result<()> {
        self.kill()?;
        self.wait().map(drop)
    }
}

pub(super) fn tail(file: &mut File, bytes: u64) -> io::Result<String> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
    let mut tail = Vec::new();
    file.read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).into_owned())
}

pub(super) fn last_lines(text: &str) -> Vec<String> {
    const KEPT: usize = 6;
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let last = &lines[lines.len().saturating_sub(KEPT)..];
    last.iter().map(|line| format!("it printed: {}", printable(line))).collect()
}
