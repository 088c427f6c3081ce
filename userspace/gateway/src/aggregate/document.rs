//! The JSON object that an aggregate answers with. Large values are sent from where they were read.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::{json, reply::Content};

/// A smaller value is cheaper to copy than to send as a piece of its own.
const LARGE: usize = 16 << 10;

pub(super) struct Document {
    pieces: VecDeque<Bytes>,
    /// What follows them.
    text: Vec<u8>,
}

impl Document {
    pub(super) fn for_values<'a>(values: impl Iterator<Item = &'a Bytes>) -> Self {
        let copied: usize = values.map(Bytes::len).filter(|&size| size < LARGE).sum();
        let mut text = Vec::with_capacity(copied + 256);
        text.push(b'{');
        Self { pieces: VecDeque::new(), text }
    }

    pub(super) fn add(&mut self, name: &str, value: &[u8]) {
        self.open(name);
        self.text.extend_from_slice(value);
        self.text.push(b',');
    }

    pub(super) fn add_shared(&mut self, name: &str, value: &Bytes) {
        if value.len() < LARGE {
            return self.add(name, value);
        }
        self.open(name);
        let before = std::mem::replace(&mut self.text, vec![b',']);
        self.pieces.extend([before.into(), value.clone()]);
    }

    pub(super) fn finish(mut self) -> Content {
        json::close(&mut self.text, b'}');
        self.text.push(b'\n');
        if self.pieces.is_empty() {
            return Content::Whole(self.text.into());
        }
        self.pieces.push_back(self.text.into());
        Content::Pieces(self.pieces)
    }

    fn open(&mut self, name: &str) {
        json::write_string(&mut self.text, name);
        self.text.push(b':');
    }
}
