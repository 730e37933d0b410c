//! A line at the bottom of the terminal, outside the region in which the command's output scrolls.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use leakgate_core::finding::printable;
use leakgate_report::words::{counted, size, time};
use rustix::process::getpgrp;
use rustix::termios::{LocalModes, tcgetattr, tcgetpgrp, tcgetwinsize};

use super::process::Process;

const REDRAW_EVERY: Duration = Duration::from_millis(500);
/// The trend is over so many of the latest redraws.
const TREND_READINGS: usize = 20;
const SAVE: &str = "\x1b7";
const RESTORE: &str = "\x1b8";

pub(super) struct StatusLine {
    /// Zero while no line is reserved.
    rows: u16,
    readings: Vec<(Duration, i64)>,
}

/// One write, so that the command's own cannot come in between.
fn send(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Erases the line, and lets the whole screen scroll again.
pub(super) fn give_terminal_back() {
    send(&format!("{SAVE}\x1b[r\x1b[9999;1H\x1b[2K{RESTORE}"));
}

impl StatusLine {
    pub fn open() -> Option<Self> {
        let is_dumb = std::env::var_os("TERM").is_none_or(|terminal| terminal == "dumb");
        (io::stderr().is_terminal() && !is_dumb).then_some(Self { rows: 0, readings: Vec::new() })
    }

    pub fn update(&mut self, elapsed: Duration, processes: &[Process]) {
        let last = self.readings.last().map_or(Duration::ZERO, |reading| reading.0);
        if elapsed < last + REDRAW_EVERY {
            return;
        }
        let hosts = || processes.iter().filter_map(|process| process.host.as_ref());
        let resident: i64 = hosts().map(|host| host.reading.resident).sum();
        self.readings.drain(..self.readings.len().saturating_sub(TREND_READINGS));
        self.readings.push((elapsed, resident));
        let mut text =
            format!("leakgate: {}, RSS {}", time(elapsed.as_secs_f64()), size(resident as f64));
        if let [(since, before), _, ..] = self.readings[..] {
            let rate = (resident - before) as f64 / (elapsed - since).as_secs_f64();
            text +=
                &format!(" ({}{} a second)", if rate < 0.0 { "" } else { "+" }, size(rate.round()));
        }
        if processes.len() > 1 {
            text += &format!(" in {}", counted(processes.len() as f64, "process"));
        }
        let suspects = hosts().filter_map(|host| host.searches.suspect.as_ref());
        text += &match suspects.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, place)) => format!("; suspect: {}", printable(place)),
            None => "; no suspect".into(),
        };
        self.draw(&text);
    }

    fn draw(&mut self, text: &str) {
        let terminal = io::stderr();
        // A program that reads single keys, as an editor or a prompt does, has the screen to itself.
        let is_ours = tcgetpgrp(&terminal) == Ok(getpgrp())
            && tcgetattr(&terminal).is_ok_and(|it| it.local_modes.contains(LocalModes::ICANON));
        let size = tcgetwinsize(&terminal).ok().filter(|size| is_ours && size.ws_row > 2);
        let Some(size) = size else { return self.close() };
        let (rows, mut commands) = (size.ws_row, String::new());
        if std::mem::replace(&mut self.rows, rows) != rows {
            // Down and up again, which scrolls if the cursor is on the last line, and keeps its column.
            commands += &format!("\x1bD\x1b[A{SAVE}\x1b[1;{}r{RESTORE}", rows - 1);
        }
        let text = String::from_iter(text.chars().take(usize::from(size.ws_col).saturating_sub(1)));
        send(&format!("{commands}{SAVE}\x1b[{rows};1H\x1b[0m\x1b[2K\x1b[7m{text}\x1b[0m{RESTORE}"));
    }

    fn close(&mut self) {
        if std::mem::take(&mut self.rows) > 0 {
            give_terminal_back();
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.close();
    }
}
