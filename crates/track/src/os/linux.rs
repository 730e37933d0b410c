//! Linux: `/proc`, and glibc's `mallinfo2`.

use std::ffi::{CStr, CString, OsStr, c_void};
use std::fs::{self, File};
use std::hint::black_box;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::NonNull;
use std::sync::OnceLock;

use super::{MallocBytes, Usage};

/// What `block` adds to [`MallocBytes::in_use`].
///
/// # Safety
/// `block` is live and from `malloc`.
pub unsafe fn chunk_bytes(block: *mut u8) -> usize {
    const WORD: usize = size_of::<usize>();
    // SAFETY: the caller's promise.
    let usable = unsafe { libc::malloc_usable_size(block.cast()) };
    // A chunk in a heap has one word of header, which makes its size a multiple of 16.
    if (usable + WORD).is_multiple_of(16) {
        return usable + WORD;
    }
    // A chunk with a mapping of its own counts as the whole mapping. It ends at a page boundary,
    // and its two words of header lie in the first page.
    usable + (block as usize - 2 * WORD) % 4096 + 2 * WORD
}

/// glibc's `struct mallinfo2`. It is looked up at run time, as glibc has it only from 2.33.
#[repr(C)]
struct MallInfo {
    _heaps: [usize; 4],
    hblkhd: usize,
    _fast_bins: [usize; 2],
    uordblks: usize,
    fordblks: usize,
    _top: usize,
}

pub fn malloc_bytes() -> Option<MallocBytes> {
    static MALLINFO: OnceLock<Option<extern "C" fn() -> MallInfo>> = OnceLock::new();
    let mallinfo = MALLINFO.get_or_init(|| {
        // SAFETY: the symbol has this signature, and a null pointer is `None`.
        unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"mallinfo2".as_ptr());
            std::mem::transmute::<*mut c_void, Option<extern "C" fn() -> MallInfo>>(symbol)
        }
    });
    let info = (*mallinfo)?();
    Some(MallocBytes {
        in_use: (info.uordblks + info.hblkhd) as i64,
        mapped: info.hblkhd as i64,
        free: info.fordblks as i64,
    })
}

/// False when a sanitizer or another allocator has replaced `malloc`, and `mallinfo2` is blind.
pub fn has_countable_malloc() -> bool {
    const BYTES: usize = 1 << 16;
    // SAFETY: the block is freed once, and never read.
    unsafe {
        let block = black_box(libc::malloc(BYTES));
        let seen = malloc_bytes().is_some_and(|bytes| bytes.in_use >= BYTES as i64);
        libc::free(block);
        seen
    }
}

/// Files that stay open, so that a reading needs no new descriptor.
pub struct Process {
    stat: File,
    descriptors: File,
    page_bytes: i64,
}

impl Process {
    pub fn open() -> io::Result<Self> {
        let open =
            |path| File::open(path).map_err(|error| io::Error::other(format!("`{path}`: {error}")));
        Ok(Self {
            stat: open("/proc/self/statm")?,
            descriptors: open("/proc/self/fd")?,
            page_bytes: page_bytes(),
        })
    }

    pub fn usage(&self) -> io::Result<Usage> {
        let mut text = [0; 128];
        let length = self.stat.read_at(&mut text, 0)?;
        let mut numbers =
            str::from_utf8(&text[..length]).unwrap_or("").split(' ').map(first_number);
        let [Some(pages), Some(resident), Some(shared)] = [(); 3].map(|()| numbers.next()?) else {
            return Err(io::Error::other("`/proc/self/statm` has no size"));
        };
        // From Linux 6.2 the size of this folder is the number of descriptors.
        let descriptors = match self.descriptors.metadata()?.len() {
            0 => fs::read_dir("/proc/self/fd")?.count() as u64 - 1,
            count => count,
        };
        Ok(Usage {
            threads: thread_count()? as i64,
            descriptors: descriptors as i64 - 2,
            mapped_bytes: pages * self.page_bytes - main_heap_bytes(),
            resident_bytes: (resident - shared) * self.page_bytes,
        })
    }
}

/// It does not call `malloc`.
pub(super) fn thread_count() -> io::Result<u64> {
    // The folder has two links, and one more for each thread.
    Ok(fs::metadata("/proc/self/task")?.nlink() - 2)
}

/// It reaps none, and takes far less time than listing them.
pub fn has_children() -> bool {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: it only fills the struct.
    unsafe { libc::waitid(libc::P_ALL, 0, &mut std::mem::zeroed(), flags) == 0 }
}

pub fn thread_id() -> u32 {
    // SAFETY: no precondition.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub fn is_open(descriptor: usize) -> bool {
    // SAFETY: it only asks.
    unsafe { libc::fcntl(descriptor as i32, libc::F_GETFD) >= 0 }
}

pub fn at_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    // SAFETY: the handlers are safe functions.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// Has `exit` call `handler`, which may give another status to end with at once.
pub fn at_exit(handler: fn() -> Option<i32>) {
    static HANDLER: OnceLock<fn() -> Option<i32>> = OnceLock::new();
    extern "C" fn call() {
        if let Some(status) = HANDLER.get().and_then(|handler| handler()) {
            // SAFETY: no precondition.
            unsafe { libc::_exit(status) };
        }
    }
    if HANDLER.set(handler).is_ok() {
        // SAFETY: it is a safe function.
        unsafe { libc::atexit(call) };
    }
}

fn main_heap_bytes() -> i64 {
    static START: OnceLock<Option<i64>> = OnceLock::new();
    // `start_brk` is the 47th field.
    let start = START.get_or_init(|| stat_field("/proc/self/stat", 47)?.parse().ok());
    // SAFETY: an increment of zero only reads the break.
    start.map_or(0, |start| unsafe { libc::sbrk(0) } as i64 - start)
}

pub(super) fn first_number(text: &str) -> Option<i64> {
    text.split_whitespace().next()?.parse().ok()
}

/// A field of a `stat` file, numbered as in proc(5). The second, the name, may hold spaces.
pub fn stat_field(path: impl AsRef<std::path::Path>, number: usize) -> Option<String> {
    let stat = fs::read(path).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3).map(str::to_owned)
}

/// The threads that have not begun to exit. A joined thread stays listed for a moment.
pub fn running_threads() -> Option<usize> {
    const PF_EXITING: u64 = 4;
    let tasks = fs::read_dir("/proc/self/task").ok()?.flatten();
    let flags = tasks.filter_map(|task| stat_field(task.path().join("stat"), 9)?.parse().ok());
    Some(flags.filter(|flags: &u64| flags & PF_EXITING == 0).count())
}

/// Zombies too. It is empty for a process that is gone.
pub fn children_of(process: u32) -> Vec<u32> {
    let tasks = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists = tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
    let joined = Vec::from_iter(lists).join(" ");
    joined.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// The processes that descend from this one, zombies too. `None` if the kernel lists none.
pub fn descendants() -> Option<Vec<u32>> {
    static IS_LISTED: OnceLock<bool> = OnceLock::new();
    IS_LISTED.get_or_init(|| fs::metadata("/proc/thread-self/children").is_ok()).then_some(())?;
    let peek = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: it fills the struct, and reaps nothing. It fails at once if there is no child.
    if unsafe { libc::waitid(libc::P_ALL, 0, &mut std::mem::zeroed(), peek) } != 0 {
        return Some(Vec::new());
    }
    let (mut all, mut done) = (children_of(std::process::id()), 0);
    while let Some(&child) = all.get(done) {
        all.extend(children_of(child));
        done += 1;
    }
    Some(all)
}

/// The address space of another process's data.
pub fn data_bytes(process: u32) -> i64 {
    let sizes = fs::read_to_string(format!("/proc/{process}/statm")).unwrap_or_default();
    let bytes = sizes.split_whitespace().nth(5).and_then(first_number).unwrap_or(0) * page_bytes();
    // A forked child has our private mapping too.
    let ours = leakgate_probe::mapping::SPARSE_BYTES_MAX as i64;
    bytes - if bytes >= ours { ours } else { 0 }
}

pub fn page_bytes() -> i64 {
    // SAFETY: no precondition.
    (unsafe { libc::sysconf(libc::_SC_PAGESIZE) }) as i64
}

pub fn main_thread_is_busy() -> bool {
    let state = stat_field(format!("/proc/self/task/{}/stat", std::process::id()), 3);
    matches!(state.as_deref(), Some("R" | "D"))
}

/// The soft limit of this name in `/proc/self/limits`.
fn soft_limit(name: &str) -> Option<i64> {
    let limits = fs::read_to_string("/proc/self/limits").ok()?;
    first_number(limits.lines().find_map(|line| line.strip_prefix(name))?)
}

pub fn descriptor_limit() -> i64 {
    soft_limit("Max open files").unwrap_or(i64::MAX)
}

pub fn thread_limit() -> i64 {
    let setting = |path: &str| first_number(&fs::read_to_string(path).ok()?);
    let limits = [
        soft_limit("Max processes"),
        setting("/proc/sys/kernel/threads-max"),
        setting("/proc/sys/kernel/pid_max"),
        setting("/sys/fs/cgroup/pids.max"),
        // A Rust thread maps a stack, a signal stack and a guard for each.
        setting("/proc/sys/vm/max_map_count").map(|mappings| mappings / 4),
    ];
    limits.into_iter().flatten().min().unwrap_or(i64::MAX)
}

pub fn loaded_gpu_libraries() -> Vec<&'static str> {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let libraries = ["libcuda", "libamdhip64", "libOpenCL", "libvulkan", "libze_loader"];
    libraries.into_iter().filter(|name| maps.contains(&format!("/{name}.so"))).collect()
}

/// A symbol of a library, which is loaded if need be and then stays.
pub fn library_symbol(library: &OsStr, name: &CStr) -> Option<NonNull<c_void>> {
    let library = CString::new(library.as_encoded_bytes()).ok()?;
    // SAFETY: both are C strings, and a handle that is not null is valid.
    unsafe {
        let handle = NonNull::new(libc::dlopen(library.as_ptr(), libc::RTLD_LAZY))?;
        NonNull::new(libc::dlsym(handle.as_ptr(), name.as_ptr()))
    }
}

/// Has the child killed when the thread that starts it ends, so that none is left behind.
pub fn die_with_parent(command: &mut Command) {
    // SAFETY: `prctl` is safe to call between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
}
