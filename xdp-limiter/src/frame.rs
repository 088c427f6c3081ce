//! Parses the frame that a program was called with.

use core::{arch::asm, ptr};

use xdp_limiter_common::packet::{Cursor, Framing, Packet};

use crate::maps::PARSED;

/// `start` and `end` are a context's `data` and `data_end`.
///
/// The result lives in a map, whose contents the verifier does not track. On the stack, it would
/// check the rest of the program once for every way through the parser.
#[inline(always)]
pub fn parse(start: usize, end: usize, framing: Framing) -> Option<&'static Packet> {
    let packet = PARSED.get_ptr_mut(0)?;
    // SAFETY: the kernel keeps the frame in place. The value is this CPU's own, and both hooks
    // run with bottom halves off, so one program ends before the next begins.
    unsafe {
        (*packet).read(Cursor::between(opaque(start), opaque(end)), framing);
        Some(&*ptr::with_exposed_provenance(opaque(packet.expose_provenance())))
    }
}

/// Hides what LLVM knows about a value. It would otherwise narrow the context's pointers to the
/// 32 bits that they are declared with, or bound a number in a way that the verifier cannot see.
#[inline(always)]
pub fn opaque(mut value: usize) -> usize {
    // SAFETY: the instruction changes nothing. Without one, the line table would be invalid.
    unsafe { asm!("{0} = {0}", inout(reg) value, options(nostack)) };
    value
}
