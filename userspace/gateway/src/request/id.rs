//! Request ids, and the trace that each request belongs to.

use std::{
    cell::RefCell,
    hash::{BuildHasher, RandomState},
};

use http::HeaderValue;

/// Two generators, since one has only 64 bits of state.
pub(crate) struct Ids(RefCell<[fastrand::Rng; 2]>);

/// 32 hexadecimal digits, kept inside the `traceparent` of a trace that has them as its id.
pub(crate) struct RequestId([u8; 55]);

const TRACE_ID: std::ops::Range<usize> = 3..35;
const PARENT_ID: std::ops::Range<usize> = 36..52;
const NEW_TRACE: [u8; 55] = *b"00-00000000000000000000000000000000-0000000000000000-01";

impl Ids {
    pub(crate) fn new() -> Self {
        // The standard library keys its hashers from the operating system's randomness.
        Self(
            [0, 1]
                .map(|index: u8| fastrand::Rng::with_seed(RandomState::new().hash_one(index)))
                .into(),
        )
    }

    pub(crate) fn next(&self) -> RequestId {
        self.starting_with(0, 0)
    }

    /// An id whose first `length` bits are `start`.
    pub(crate) fn starting_with(&self, start: u128, length: u32) -> RequestId {
        let [first, second] = &mut *self.0.borrow_mut();
        let random = u128::from(first.u64(..)) << 64 | u128::from(second.u64(..));
        let id = start.unbounded_shl(128 - length) | random >> length;
        let mut text = NEW_TRACE;
        for (start, bits) in
            [(3, (id >> 64) as u64), (19, id as u64), (PARENT_ID.start, second.u64(1..))]
        {
            // The lengths match, which is all that can fail.
            let _ = hex::encode_to_slice(bits.to_be_bytes(), &mut text[start..start + 16]);
        }
        RequestId(text)
    }
}

impl RequestId {
    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(&self.0[TRACE_ID]).unwrap_or_default()
    }

    pub(crate) fn header(&self) -> Option<HeaderValue> {
        let mut header = HeaderValue::from_bytes(&self.0[TRACE_ID]).ok()?;
        // It never repeats, so it would only push other headers out of HTTP/2's table.
        header.set_sensitive(true);
        Some(header)
    }

    pub(crate) fn new_trace(&self) -> &[u8] {
        &self.0
    }
}

/// W3C Trace Context, 3.2. A later version may add fields.
pub(crate) fn is_traceparent(text: &[u8]) -> bool {
    let Some((known, rest)) = text.split_first_chunk::<55>() else { return false };
    let fits = |(byte, model): (&u8, u8)| {
        if model == b'-' { *byte == b'-' } else { matches!(byte, b'0'..=b'9' | b'a'..=b'f') }
    };
    let ends_well = rest.is_empty() || !known.starts_with(b"00") && rest.starts_with(b"-");
    let has_ids = [TRACE_ID, PARENT_ID].into_iter().all(|id| known[id.clone()] != NEW_TRACE[id]);
    known.iter().zip(NEW_TRACE).all(fits) && !known.starts_with(b"ff") && ends_well && has_ids
}
