//! Walks the stack, quickly enough to do so for each allocation.

pub(super) use platform::capture;

pub(super) const DEPTH_MAX: usize = 96;

#[inline(always)]
fn mixed(hash: u64, address: usize) -> u64 {
    (hash.rotate_left(23) ^ address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Working out a frame's rule from `.eh_frame` takes microseconds, so each is kept.
#[cfg(all(target_os = "linux", target_arch = "x86_64", not(leakgate_portable)))]
mod platform {
    use std::arch::asm;
    use std::slice;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use gimli::{
        BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindContext,
        UnwindSection, X86_64,
    };

    use super::{DEPTH_MAX, mixed};
    use crate::os;

    /// A slot has the rest of an address above a rule, so that it is read and written whole.
    static RULES: [AtomicU64; 1 << INDEX_BITS] = [const { AtomicU64::new(0) }; 1 << INDEX_BITS];
    const INDEX_BITS: u32 = 18;
    const RULE_BITS: u32 = 34;

    /// A rule has the frame's size in its low bits. Above are where it saved `rbp`, in words below its
    /// top, and whether the size counts from `rbp`. Zero is the rule of a frame with no known caller.
    const SIZE_BITS: u32 = 25;
    const FROM_FRAME_POINTER: u64 = 1 << 33;

    /// Gives how many addresses it wrote, and a hash of them.
    #[inline(never)]
    pub fn capture(addresses: &mut [usize; DEPTH_MAX]) -> (usize, u64) {
        let (mut address, mut stack, mut frame): (usize, usize, usize);
        // SAFETY: it only reads registers.
        unsafe {
            asm!("lea {}, [rip]", "mov {}, rsp", "mov {}, rbp", out(reg) address, out(reg) stack, out(reg) frame, options(nomem, nostack, preserves_flags));
        }
        let (mut depth, mut hash) = (0, 0);
        // This loop is plain, since in a debug build each call in it would be made.
        while depth < DEPTH_MAX {
            let (slot, tag) =
                (&RULES[address & ((1 << INDEX_BITS) - 1)], (address >> INDEX_BITS) as u64);
            let mut rule = slot.load(Relaxed);
            if rule >> RULE_BITS != tag {
                rule = tag << RULE_BITS | rule_at(address).unwrap_or(0);
                slot.store(rule, Relaxed);
            }
            let (size, saved) =
                (rule as usize & ((1 << SIZE_BITS) - 1), (rule >> SIZE_BITS) as usize & 0xff);
            let top = size + if rule & FROM_FRAME_POINTER == 0 { stack } else { frame };
            if top <= stack {
                break;
            }
            // SAFETY: the compiler's own table says that these are in the frame. A kept rule is right
            // unless its library was unloaded and another has a call at the very same address.
            unsafe {
                address = *((top - 8) as *const usize);
                if saved != 0 {
                    frame = *((top - 8 * saved) as *const usize);
                }
            }
            if address == 0 {
                break;
            }
            // A return address lies after its call, perhaps in another line or function.
            (address, stack) = (address - 1, top);
            (addresses[depth], hash) = (address, mixed(hash, address));
            depth += 1;
        }
        (depth, hash)
    }

    #[cold]
    #[inline(never)]
    fn rule_at(address: usize) -> Option<u64> {
        let file =
            os::loaded_files().into_iter().find(|file| file.segment_of(address).is_some())?;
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
            .then_some(base | u64::from(saved) << SIZE_BITS | offset as u64)
    }
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", not(leakgate_portable))))]
mod platform {
    use super::{DEPTH_MAX, mixed};
    use crate::os;

    pub fn capture(addresses: &mut [usize; DEPTH_MAX]) -> (usize, u64) {
        let (mut depth, mut hash) = (0, 0);
        os::walk_stack(&mut |address, _| {
            (addresses[depth], hash) = (address, mixed(hash, address));
            depth += 1;
            depth < DEPTH_MAX
        });
        (depth, hash)
    }
}
