//! A 64-bit word that several CPUs and the loader update at once.

#![expect(unsafe_code, reason = "memory shared between BPF programs and userspace")]

use core::cell::UnsafeCell;

/// A relaxed atomic. `AtomicU64` has no read-modify-write operations on the BPF target.
#[derive(Default)]
#[repr(transparent)]
pub struct Word(UnsafeCell<u64>);

// SAFETY: every access is a single atomic instruction.
unsafe impl Sync for Word {}

#[cfg(target_arch = "bpf")]
mod operations {
    use core::intrinsics::{AtomicOrdering::Relaxed, atomic_cxchg, atomic_xadd};

    impl super::Word {
        #[inline(always)]
        pub fn get(&self) -> u64 {
            // SAFETY: the cell is valid, and BPF loads an aligned word in one instruction.
            unsafe { self.0.get().read_volatile() }
        }

        #[inline(always)]
        pub fn set(&self, value: u64) {
            // SAFETY: the cell is valid, and BPF stores an aligned word in one instruction.
            unsafe { self.0.get().write_volatile(value) }
        }

        #[inline(always)]
        pub fn add(&self, amount: u64) {
            // SAFETY: the cell is valid and aligned.
            unsafe { atomic_xadd::<u64, u64, { Relaxed }>(self.0.get(), amount) };
        }

        /// Stores `new` if the word holds `old`, and returns what it held.
        #[inline(always)]
        pub fn replace_if(&self, old: u64, new: u64) -> u64 {
            // SAFETY: the cell is valid and aligned.
            unsafe { atomic_cxchg::<u64, { Relaxed }, { Relaxed }>(self.0.get(), old, new).0 }
        }
    }
}

#[cfg(not(target_arch = "bpf"))]
mod operations {
    use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

    impl super::Word {
        pub fn get(&self) -> u64 {
            self.atomic().load(Relaxed)
        }

        pub fn set(&self, value: u64) {
            self.atomic().store(value, Relaxed);
        }

        pub fn add(&self, amount: u64) {
            self.atomic().fetch_add(amount, Relaxed);
        }

        /// Stores `new` if the word holds `old`, and returns what it held.
        pub fn replace_if(&self, old: u64, new: u64) -> u64 {
            self.atomic().compare_exchange(old, new, Relaxed, Relaxed).unwrap_or_else(|held| held)
        }

        fn atomic(&self) -> &AtomicU64 {
            // SAFETY: the cell is aligned, outlives the borrow and is only accessed atomically.
            unsafe { AtomicU64::from_ptr(self.0.get()) }
        }
    }
}
