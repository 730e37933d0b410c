//! Walks the stack, quickly enough to do so for each allocation.

pub(crate) use platform::*;

/// Working out a frame's rule from `.eh_frame` takes microseconds, so each is kept.
#[cfg(all(target_os = "linux", target_arch = "x86_64", not(leakgate_portable)))]
mod platform {
    use std::arch::asm;
    use std::hint::cold_path;
    use std::slice;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use gimli::{
        BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindContext,
        UnwindSection, X86_64,
    };

    use crate::os::{self, LoadedFile, ThreadView};

    /// A slot has the rest of an address above a rule, so that it is read and written whole.
    static RULES: [AtomicU64; 1 << INDEX_BITS] = [const { AtomicU64::new(0) }; 1 << INDEX_BITS];
    const INDEX_BITS: u32 = 18;
    const RULE_BITS: u32 = 34;

    /// A rule has the frame's size in its low bits. Above are whether its file can be unloaded, where it
    /// saved `rbp`, in words below its top, and whether the size counts from `rbp`. A frame with no
    /// known caller has no size.
    const SIZE_BITS: u32 = 24;
    const CAN_BE_UNLOADED: u64 = 1 << SIZE_BITS;
    const SAVED_SHIFT: u32 = 25;
    const FROM_FRAME_POINTER: u64 = 1 << 33;

    /// How many files the loader had unloaded when the rules were last cleared.
    static UNLOADS: AtomicU64 = AtomicU64::new(0);

    struct Registers {
        /// A return address. It lies after its call, perhaps in another line or function.
        after: usize,
        stack: usize,
        frame: usize,
    }

    impl Registers {
        fn address(&self) -> usize {
            self.after - 1
        }

        /// Moves to the caller, and says whether there is one.
        ///
        /// # Safety
        /// `rule` is that of the address, and the stack stands still.
        #[inline(always)]
        unsafe fn step(&mut self, rule: u64) -> bool {
            let (size, saved) =
                (rule as usize & ((1 << SIZE_BITS) - 1), (rule >> SAVED_SHIFT) as usize & 0xff);
            let top = size.wrapping_add(if rule & FROM_FRAME_POINTER == 0 {
                self.stack
            } else {
                // Each frame waits for the one before, and a conditional move would add to that.
                cold_path();
                self.frame
            });
            // Code that switches stacks may have anything in `rbp`.
            if top <= self.stack || top - self.stack >= 1 << SIZE_BITS {
                return false;
            }
            // SAFETY: the compiler's own table says that these are in the frame.
            unsafe {
                self.after = *((top - 8) as *const usize);
                if saved != 0 {
                    self.frame = *((top - 8 * saved) as *const usize);
                }
            }
            self.stack = top;
            self.after != 0
        }
    }

    /// Gives `visit` an address within each call and the bottom of its frame, for as long as it says yes.
    /// It is inlined so that the variables of `visit` stay in registers, and so skips its caller's frame.
    #[inline(always)]
    pub fn walk(mut visit: impl FnMut(usize, usize) -> bool) {
        let mut at = Registers { after: 0, stack: 0, frame: 0 };
        // SAFETY: it only reads registers.
        unsafe {
            asm!("lea {}, [rip + 1]", "mov {}, rsp", "mov {}, rbp", out(reg) at.after, out(reg) at.stack, out(reg) at.frame, options(nomem, nostack, preserves_flags));
        }
        let mut has_checked_unloads = false;
        loop {
            let (slot, tag) =
                (&RULES[at.after & ((1 << INDEX_BITS) - 1)], (at.after >> INDEX_BITS) as u64);
            let mut rule = slot.load(Relaxed);
            if rule & CAN_BE_UNLOADED != 0 && !has_checked_unloads {
                cold_path();
                has_checked_unloads = true;
                forget_unloaded();
                continue;
            }
            if rule >> RULE_BITS != tag {
                rule = tag << RULE_BITS | rule_at(at.address());
                slot.store(rule, Relaxed);
            }
            // SAFETY: this is our own stack, and a file with a frame on it stays loaded.
            if !unsafe { at.step(rule) } || !visit(at.address(), at.stack) {
                return;
            }
        }
    }

    /// The frames of a paused thread. It takes no lock, since that thread may hold the loader's.
    pub fn walk_paused(thread: &ThreadView, files: &[LoadedFile]) -> Vec<(usize, usize)> {
        const DEPTH_MAX: usize = 256;
        let [address, stack, frame] =
            [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(|it| thread.registers[it as usize]);
        let (mut at, mut frames) =
            (Registers { after: address.saturating_add(1), stack, frame }, vec![(address, stack)]);
        while frames.len() < DEPTH_MAX
            && let Some(rule) = files.iter().find_map(|file| rule_in(file, at.address()))
            // SAFETY: the thread is paused.
            && unsafe { at.step(rule) }
        {
            frames.push((at.address(), at.stack));
        }
        frames
    }

    /// Another file may since have been loaded at the same addresses.
    #[inline(never)]
    fn forget_unloaded() {
        let (_, unloads) = os::loads_and_unloads();
        if UNLOADS.load(Relaxed) != unloads {
            let stale = RULES.iter().filter(|slot| slot.load(Relaxed) & CAN_BE_UNLOADED != 0);
            stale.for_each(|slot| slot.store(0, Relaxed));
            UNLOADS.store(unloads, Relaxed);
        }
    }

    #[cold]
    #[inline(never)]
    fn rule_at(address: usize) -> u64 {
        let Some(file) = os::file_at(address) else { return CAN_BE_UNLOADED };
        let path = file.path.to_string_lossy();
        let stays =
            ["/proc/self/exe", "/libc.so", "/libpython"].iter().any(|name| path.contains(name))
                || file.segment_of(rule_at as fn(_) -> _ as usize).is_some();
        rule_in(&file, address).unwrap_or(0) | if stays { 0 } else { CAN_BE_UNLOADED }
    }

    fn rule_in(file: &LoadedFile, address: usize) -> Option<u64> {
        file.segment_of(address)?;
        let from = |start| {
            let bytes = file.segment_of(start)?.end - start;
            // SAFETY: the rest of a loaded segment can be read.
            Some(unsafe { slice::from_raw_parts(start as *const u8, bytes) })
        };
        let index_start = file.unwind_index?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_start as u64);
        let index = EhFrameHdr::new(from(index_start)?, NativeEndian).parse(&bases, 8).ok()?;
        let table_start = index.eh_frame_ptr().direct().ok()?;
        let (table, bases) = (
            EhFrame::new(from(table_start as usize)?, NativeEndian),
            bases.set_eh_frame(table_start),
        );
        let mut context = Box::new(UnwindContext::new());
        let row = index
            .table()?
            .unwind_info_for_address(
                &table,
                &bases,
                &mut context,
                address as u64,
                EhFrame::cie_from_offset,
            )
            .ok()?;
        let (&CfaRule::RegisterAndOffset { register, offset }, Some(RegisterRule::Offset(-8))) =
            (row.cfa(), row.register(X86_64::RA))
        else {
            return None;
        };
        let saved = match row.register(X86_64::RBP) {
            Some(RegisterRule::Offset(below)) => u8::try_from(-below / 8).ok()?,
            None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => 0,
            _ => return None,
        };
        let base = match register {
            X86_64::RSP => 0,
            X86_64::RBP => FROM_FRAME_POINTER,
            _ => return None,
        };
        (1..1 << SIZE_BITS)
            .contains(&offset)
            .then_some(base | u64::from(saved) << SAVED_SHIFT | offset as u64)
    }
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", not(leakgate_portable))))]
mod platform {
    use crate::os::{self, LoadedFile, ThreadView};

    pub fn walk(mut visit: impl FnMut(usize, usize) -> bool) {
        os::walk_stack(&mut visit);
    }

    /// The system's unwinder walks only its own thread.
    #[cfg_attr(any(leakgate_portable, not(target_os = "linux")), allow(dead_code))]
    pub fn walk_paused(_thread: &ThreadView, _files: &[LoadedFile]) -> Vec<(usize, usize)> {
        Vec::new()
    }
}
