//! A fixed set-associative table: one cache line a lookup, whatever the traffic.

use crate::word::Word;

const SET_BITS: u32 = 16;
pub const WAYS: usize = 4;

#[repr(C)]
pub struct Table {
    sets: [Set; 1 << SET_BITS],
}

#[derive(Default)]
#[repr(C, align(64))]
pub struct Set {
    pub slots: [Slot; WAYS],
}

#[derive(Default)]
#[repr(C)]
pub struct Slot {
    /// The whole hash of the key. The key itself is not kept.
    pub tag: Word,
    pub time: Word,
}

impl Table {
    #[inline(always)]
    pub fn set(&self, tag: u64) -> &Set {
        &self.sets[(tag >> (64 - SET_BITS)) as usize]
    }
}

impl Set {
    #[inline(always)]
    pub fn find(&self, tag: u64) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.tag.get() == tag)
    }
}
