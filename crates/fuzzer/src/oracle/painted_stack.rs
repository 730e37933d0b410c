//! Reads how deep a stack has been, by painting it first.

use std::hint::black_box;

const PAINT: usize = 0x5ca1_ab1e;
const WORD: usize = size_of::<usize>();
const STRIDE: usize = 16;
/// Room for the frames of this code itself.
const MARGIN: usize = 4096;

/// Measures how far down this thread's stack has been written.
pub struct PaintedStack {
    top: usize,
    bottom: usize,
}

#[inline(always)]
fn stack_pointer() -> usize {
    let local = 0_usize;
    black_box(&raw const local).expose_provenance()
}

impl PaintedStack {
    /// # Safety
    /// This thread has more than `bytes` of stack left, and this is used on no other.
    pub unsafe fn paint(bytes: usize) -> Self {
        let top = stack_pointer();
        let painted_stack = Self { top, bottom: top - bytes / WORD * WORD };
        painted_stack.paint_down_to(painted_stack.bottom);
        painted_stack
    }

    #[inline(never)]
    fn paint_down_to(&self, lowest: usize) {
        // Downwards, since some systems commit a stack one page at a time.
        let mut address = stack_pointer() - MARGIN;
        while address >= lowest {
            // SAFETY: it is on this thread's stack, and below every live frame.
            unsafe {
                std::ptr::with_exposed_provenance_mut::<usize>(address).write_volatile(PAINT)
            };
            address -= WORD;
        }
    }

    /// The greatest depth since the last reading. `None` if it came near the end of the paint.
    #[inline(never)]
    pub fn read(&self) -> Option<usize> {
        let (mut address, unpainted) = (self.bottom, stack_pointer() - MARGIN);
        let smudge = |address| {
            // SAFETY: each address below is on this thread's stack, and has been written.
            PAINT ^ unsafe { std::ptr::with_exposed_provenance::<usize>(address).read_volatile() }
        };
        // Most of the paint is untouched, so it is first read with one branch for many words.
        while address + STRIDE * WORD <= unpainted
            && (0..STRIDE).fold(0, |all, word| all | smudge(address + word * WORD)) == 0
        {
            address += STRIDE * WORD;
        }
        while address < unpainted && smudge(address) == 0 {
            address += WORD;
        }
        self.paint_down_to(address);
        (address - self.bottom > 4 * MARGIN).then_some(self.top - address)
    }
}
