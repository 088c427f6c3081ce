//! Bounds-checked reads, in the form that the BPF verifier can follow.

#![expect(unsafe_code, reason = "the kernel hands a packet over as two addresses")]

use core::marker::PhantomData;

/// A position in a frame.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    position: usize,
    end: usize,
    /// Counted apart from `position`, because the verifier forgets what pointer differences hold.
    offset: u32,
    frame: PhantomData<&'a [u8]>,
}

impl<'a> Cursor<'a> {
    pub fn new(frame: &'a [u8]) -> Self {
        let start = frame.as_ptr().expose_provenance();
        // SAFETY: the range is that of a slice borrowed for `'a`.
        unsafe { Self::between(start, start + frame.len()) }
    }

    /// # Safety
    ///
    /// The bytes from `start` to `end` must be readable and unchanged for `'a`.
    #[inline(always)]
    pub unsafe fn between(start: usize, end: usize) -> Self {
        Self { position: start, end, offset: 0, frame: PhantomData }
    }

    #[inline(always)]
    pub(super) fn offset(&self) -> u32 {
        self.offset
    }

    #[inline(always)]
    pub(super) fn peek<const N: usize>(&self) -> Option<Header<'a, N>> {
        if self.position + N > self.end {
            return None;
        }
        // SAFETY: the `N` bytes lie inside the frame, and a byte array needs no alignment.
        Some(Header(unsafe { &*core::ptr::with_exposed_provenance(self.position) }))
    }

    #[inline(always)]
    pub(super) fn skip(&mut self, bytes: usize) {
        self.position += bytes;
        self.offset += bytes as u32;
    }
}

/// `N` bytes known to be in the frame, read in network byte order.
#[derive(Clone, Copy)]
pub(super) struct Header<'a, const N: usize>(&'a [u8; N]);

impl<const N: usize> Header<'_, N> {
    #[inline(always)]
    pub(super) fn u8<const AT: usize>(self) -> u8 {
        u8::from_be_bytes(self.field::<AT, 1>())
    }

    #[inline(always)]
    pub(super) fn u16<const AT: usize>(self) -> u16 {
        u16::from_be_bytes(self.field::<AT, 2>())
    }

    #[inline(always)]
    pub(super) fn u32<const AT: usize>(self) -> u32 {
        u32::from_be_bytes(self.field::<AT, 4>())
    }

    #[inline(always)]
    pub(super) fn u64<const AT: usize>(self) -> u64 {
        u64::from_be_bytes(self.field::<AT, 8>())
    }

    #[inline(always)]
    fn field<const AT: usize, const SIZE: usize>(self) -> [u8; SIZE] {
        const { assert!(AT + SIZE <= N) };
        // SAFETY: the assertion keeps the field inside the header.
        unsafe { self.0.as_ptr().add(AT).cast::<[u8; SIZE]>().read() }
    }
}
