//! Reads a program's text, however an editor saved it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::limits;

/// A program's text, with `\n` for each line end, and the name to show for it.
#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is over the limit of {} MiB for a program", limits::FILE_BYTES >> 20)]
    TooLarge,
    #[error("it is a folder; `leakgate gate` takes one")]
    Folder,
    #[error("it is a pipe, a socket or a device, and not a regular file")]
    Special,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, Unreadable> {
        if path.is_dir() {
            return Err(Unreadable::Folder);
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > limits::FILE_BYTES {
            return Err(Unreadable::TooLarge);
        }
        Ok(Self { name: path.display().to_string(), text: decode(&bytes) })
    }
}

/// Bytes that are no text become U+FFFD, which is harmless in a comment and a mistake elsewhere.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    let text = text.trim_start_matches('\u{feff}');
    text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n")
}
