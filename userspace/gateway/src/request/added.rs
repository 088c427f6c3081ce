//! The headers that the gateway adds to a request, already in HTTP/1's form.

use bytes::{BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue};

/// Ten headers cost far less as text than as entries of a map that is written out at once.
#[derive(Default)]
pub(crate) struct Added(Vec<u8>);

impl Added {
    pub(super) fn new() -> Self {
        Self(Vec::with_capacity(512))
    }

    /// `value` must be a valid header value, and the request must not have this header.
    #[inline]
    pub(super) fn push(&mut self, name: &'static str, value: impl AsRef<[u8]>) {
        write_field(&mut self.0, name, value.as_ref());
    }

    pub(crate) fn lines(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn put_in(&self, headers: &mut HeaderMap) {
        let (text, mut start) = (Bytes::copy_from_slice(&self.0), 0);
        headers.reserve(10);
        for end in memchr::memchr_iter(b'\r', &text) {
            let colon = start + memchr::memchr(b':', &text[start..end]).unwrap_or_default();
            let name = HeaderName::from_lowercase(&text[start..colon]);
            if let (Ok(name), Ok(value)) =
                (name, HeaderValue::from_maybe_shared(text.slice(colon + 2..end)))
            {
                headers.insert(name, value);
            }
            start = end + 2;
        }
    }
}

/// One header line. The `http` crate's names and values cannot hold a line break.
#[inline]
pub(crate) fn write_field(text: &mut impl BufMut, name: &str, value: &[u8]) {
    for part in [name.as_bytes(), b": ", value, b"\r\n"] {
        text.put_slice(part);
    }
}
