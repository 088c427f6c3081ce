//! A piece of a reply, which keeps its connection busy until it has been written.

use std::rc::Rc;

use bytes::{Buf, Bytes};

use crate::listen::Activity;

pub(crate) struct Piece {
    bytes: Bytes,
    activity: Rc<Activity>,
}

impl Piece {
    pub(super) fn new(bytes: Bytes, activity: &Rc<Activity>) -> Self {
        activity.unwritten_pieces.update(|count| count + 1);
        Self { bytes, activity: activity.clone() }
    }
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.activity.unwritten_pieces.update(|count| count - 1);
    }
}
