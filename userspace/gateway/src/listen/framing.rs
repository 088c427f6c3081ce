//! Notices a `Content-Length` in an HTTP/1 request's head.
//!
//! Beside a `Transfer-Encoding`, hyper removes that header before the gateway sees the request.
//! That is safe, but such a request is a smuggling attempt and gets a 400 (RFC 9112, 6.3).

const NAME: &[u8] = b"content-length:";

#[derive(Clone, Copy, Default)]
pub(super) struct HeadScan {
    line_start: [u8; NAME.len()],
    line_length: usize,
    pub(super) is_over: bool,
    pub(super) saw_length: bool,
}

impl HeadScan {
    pub(super) fn read(&mut self, mut bytes: &[u8]) {
        while !self.is_over {
            let end = memchr::memchr(b'\n', bytes);
            let room = &mut self.line_start[self.line_length..];
            let kept = room.len().min(end.unwrap_or(bytes.len()));
            room[..kept].copy_from_slice(&bytes[..kept]);
            self.line_length += kept;
            let Some(end) = end else { return };
            let line = &self.line_start[..std::mem::take(&mut self.line_length)];
            self.saw_length |= line.eq_ignore_ascii_case(NAME);
            self.is_over = matches!(line, b"" | b"\r");
            bytes = &bytes[end + 1..];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_head_counts_however_it_is_split() {
        let rows = [
            ("POST / HTTP/1.1\r\nCONTENT-Length: 4\r\n\r\n", true),
            ("POST / HTTP/1.1\r\nX-Content-Length: 4\r\n\r\n", false),
            ("POST / HTTP/1.1\r\nHost: a\r\n\r\n14\r\nContent-Length: 4\r\n", false),
        ];
        for (request, expected) in rows {
            for size in 1..=request.len() {
                let mut scan = HeadScan::default();
                request.as_bytes().chunks(size).for_each(|piece| scan.read(piece));
                assert_eq!(scan.saw_length, expected, "{request:?} in pieces of {size}");
            }
        }
    }
}
