//! Linux: resident memory and its limits.

use std::fs;
use std::ops::Range;
use std::path::Path;

use super::ProcessMemory;
use super::linux::{first_number, page_bytes};

/// The number after `key` on the line that starts with it.
pub fn field(text: &str, key: &str) -> Option<i64> {
    first_number(text.lines().find_map(|line| line.strip_prefix(key))?)
}

/// How many more bytes this process can get, by the machine and by its cgroups.
pub fn available_memory() -> Option<i64> {
    let machine = field(&fs::read_to_string("/proc/meminfo").ok()?, "MemAvailable:")? << 10;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    Some(
        cgroup_room(Path::new("/sys/fs/cgroup"), &groups).map_or(machine, |room| room.min(machine)),
    )
}

/// The page cache counts as room, since the kernel gives it up.
fn cgroup_room(root: &Path, groups: &str) -> Option<i64> {
    let rooms = groups.lines().flat_map(|line| {
        let (folder, path, limit, used) = match Vec::from_iter(line.splitn(3, ':'))[..] {
            [_, "", path] => ("", path, "memory.max", "anon "),
            [_, "memory", path] => ("memory", path, "memory.limit_in_bytes", "total_rss "),
            _ => return Vec::new(),
        };
        let room = |group: &Path| {
            let read = |name| fs::read_to_string(root.join(folder).join(group).join(name)).ok();
            Some(first_number(&read(limit)?)? - field(&read("memory.stat")?, used)?)
        };
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(room).collect()
    });
    rooms.min()
}

/// For each page of `range`, whether it is resident.
fn residency(range: &Range<usize>) -> Vec<u8> {
    let mut pages = vec![0; range.len().div_ceil(page_bytes() as usize)];
    // SAFETY: there is a byte for each page. A range that is not mapped is an error, and leaves zeros.
    unsafe { libc::mincore(range.start as _, range.len(), pages.as_mut_ptr()) };
    pages
}

pub fn resident_bytes_in(range: Range<usize>) -> i64 {
    residency(&range).iter().filter(|&&page| page & 1 != 0).count() as i64 * page_bytes()
}

/// That of the mapping which a line of `maps` or `smaps` starts, if it starts one.
pub(super) fn range_of(line: &str) -> Option<Range<usize>> {
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

/// The bytes that a process shares with no other, apart from the mapping at the address `except`, and
/// the address space of its data.
pub fn private_and_data_bytes(process: u32, except: usize) -> Option<(i64, i64)> {
    let read = |name| {
        Some(
            String::from_utf8_lossy(&fs::read(format!("/proc/{process}/{name}")).ok()?)
                .into_owned(),
        )
    };
    let (mut private, mut is_counted) = (0, true);
    for line in read("smaps")?.lines() {
        is_counted = range_of(line).map_or(is_counted, |range| !range.contains(&except));
        private += field(line, "Private_Dirty:").filter(|_| is_counted).unwrap_or(0);
    }
    Some((private << 10, field(&read("status")?, "VmData:")? << 10))
}

/// Has `malloc` give its free pages back to the system.
pub fn trim_malloc() {
    #[cfg(target_env = "gnu")]
    // SAFETY: no precondition.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// The resident bytes of the large `malloc` blocks that are only partly resident. Filling such a
/// block, as a replay buffer is filled, raises RSS with no allocation.
pub fn partly_filled_bytes() -> i64 {
    const IS_MMAPPED: usize = 2;
    let (page, memory) = (page_bytes() as usize, ProcessMemory::own());
    // `madvise` splits one block's mapping.
    let mut anonymous: Vec<Range<usize>> = Vec::new();
    let regions = memory.regions().iter().filter(|it| it.rights == "rw-p" && it.name.is_empty());
    for range in regions.map(|region| region.range.clone()) {
        match anonymous.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => anonymous.push(range),
        }
    }
    let mut filled = 0;
    for range in anonymous {
        let (pages, mut at) = (residency(&range), 0);
        while at < pages.len() {
            // glibc starts the mapping with the chunk's header.
            let mut header = [0; 2];
            let is_read = pages[at] & 1 != 0 && memory.read(range.start + at * page, &mut header);
            let length = header[1] / page;
            let is_chunk =
                is_read && header[0] == 0 && header[1] % page == IS_MMAPPED && length > 0;
            let Some(chunk) = pages.get(at..at + length).filter(|_| is_chunk) else {
                at += 1;
                continue;
            };
            let resident = chunk.iter().filter(|&&page| page & 1 != 0).count();
            filled += if resident < length { resident * page } else { 0 };
            at += length;
        }
    }
    filled as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_above_a_process_is_its_limit() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("a/b/memory.max", "max\n"),
            ("a/b/memory.stat", "anon 10\n"),
            ("a/memory.max", "1000\n"),
            ("a/memory.stat", "anon 300\nfile 600\nanon_thp 5\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
            ("memory/memory.stat", "rss 1\ntotal_rss 100\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        assert_eq!(cgroup_room(root.path(), "0::/a/b\n"), Some(700));
        assert_eq!(cgroup_room(root.path(), "5:cpu:/a\n4:memory:/docker/1\n"), Some(400));
        assert_eq!(cgroup_room(root.path(), "0::/\n"), None);
    }
}
