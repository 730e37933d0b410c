//! Linux: reads a process's memory through the kernel, so that a bad address is an error and no crash.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::Region;
use super::linux::page_bytes;
use super::memory::range_of;

const WORD: usize = size_of::<usize>();

pub struct ProcessMemory {
    folder: String,
    contents: Option<File>,
    except: Range<usize>,
    regions: OnceCell<Vec<Region>>,
}

impl ProcessMemory {
    /// The memory at `except` is the tracker's, and is left out.
    pub fn of(process: u32, except: Range<usize>) -> Self {
        Self::in_folder(format!("/proc/{process}"), except)
    }

    pub fn own() -> Self {
        Self::in_folder("/proc/self".into(), leakgate_probe::arena::whole_range())
    }

    fn in_folder(folder: String, except: Range<usize>) -> Self {
        let contents = File::open(format!("{folder}/mem")).ok();
        Self { folder, contents, except, regions: OnceCell::new() }
    }

    /// As they were when this was first asked, in the order of their addresses.
    pub fn regions(&self) -> &[Region] {
        self.regions.get_or_init(|| {
            let maps = fs::read(format!("{}/maps", self.folder)).unwrap_or_default();
            let region = |line: &str| {
                let fields = Vec::from_iter(line.splitn(6, ' '));
                let name = fields.get(5).map_or("", |name| name.trim_start()).into();
                Some(Region { range: range_of(line)?, rights: fields.get(1)?.to_string(), name })
            };
            // The kernel joins neighbours that are alike, so the tracker's may be a part of one.
            let around_tracker = |Region { range, rights, name }| {
                let Range { start, end } = range;
                let parts = [start..end.min(self.except.start), start.max(self.except.end)..end];
                let parts = parts.into_iter().filter(|part| !part.is_empty());
                parts.map(move |range| Region { range, rights: rights.clone(), name: name.clone() })
            };
            let maps = String::from_utf8_lossy(&maps);
            maps.lines().filter_map(region).flat_map(around_tracker).collect()
        })
    }

    /// Gives `visit` the words of all resident, writable memory but the main stack, in pieces, for as
    /// long as it says yes. Says whether it came to the end.
    pub fn scan(&self, mut visit: impl FnMut(&[usize]) -> bool) -> bool {
        const PAGES_AT_ONCE: usize = 64;
        const PRESENT_OR_SWAPPED: u8 = 3 << 6;
        let page = page_bytes() as usize;
        let Ok(pages) = File::open(format!("{}/pagemap", self.folder)) else { return false };
        let mut words = vec![0; PAGES_AT_ONCE * page / WORD];
        let mut writable =
            self.regions().iter().filter(|it| it.rights == "rw-p" && it.name != "[stack]");
        writable.all(|Region { range, .. }| {
            range.clone().step_by(PAGES_AT_ONCE * page).all(|start| {
                let count = PAGES_AT_ONCE.min((range.end - start) / page);
                let (entries, words) =
                    (&mut [0; 8 * PAGES_AT_ONCE][..8 * count], &mut words[..count * page / WORD]);
                let is_used = pages.read_exact_at(entries, (start / page * 8) as u64).is_ok()
                    && entries.chunks(8).any(|entry| entry[7] & PRESENT_OR_SWAPPED != 0);
                !(is_used && self.read(start, words)) || visit(words)
            })
        })
    }

    /// Says whether it has filled `words`.
    pub fn read(&self, address: usize, words: &mut [usize]) -> bool {
        // SAFETY: any bytes make a word.
        let bytes = unsafe { words.align_to_mut().1 };
        self.contents.as_ref().is_some_and(|file| file.read_exact_at(bytes, address as u64).is_ok())
    }

    /// The size of the glibc chunk that starts at `pointer`, if it looks like one in use of up to
    /// `most` bytes.
    pub fn chunk_bytes(&self, pointer: usize, most: usize) -> Option<usize> {
        const IS_PREVIOUS_IN_USE: usize = 1;
        const IS_MMAPPED: usize = 2;
        pointer.is_multiple_of(16).then_some(())?;
        let regions = self.regions();
        let region = regions.get(regions.partition_point(|it| it.range.end <= pointer))?;
        let is_heap = region.rights == "rw-p" && ["", "[heap]"].contains(&region.name.as_str());
        (is_heap && region.range.start < pointer).then_some(())?;
        let word_at = |address| {
            let mut word = [0];
            self.read(address, &mut word).then_some(word[0])
        };
        let header = word_at(pointer - WORD)?;
        let size = Some(header & !7).filter(|size| (32..=most).contains(size) && size % 16 == 0)?;
        if header & IS_MMAPPED != 0 {
            let is_whole_pages = ((pointer - 2 * WORD) | size).is_multiple_of(4096);
            return is_whole_pages.then_some(size - 2 * WORD);
        }
        (word_at(pointer - WORD + size)? & IS_PREVIOUS_IN_USE != 0).then_some(size - WORD)
    }
}
