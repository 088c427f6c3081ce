//! Reads a reply (RFC 9112). Any doubt about where it ends is an error.

use std::{
    mem::MaybeUninit,
    pin::pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use httparse::{ParserConfig, Status};
use hyper::body::Frame;
use smallvec::SmallVec;
use tokio::io::AsyncReadExt;

use super::{BodyError, Transport};
use crate::transport::BUFFER_BYTES;

const BROKE_OFF: &str = "the connection closed within the reply";
const MOST_HEADERS: usize = 256;
const SMALL_READ: usize = 4096;
/// Room for the headers that the gateway adds to most replies.
const ADDED_HEADERS: usize = 4;

#[derive(Default)]
pub(super) struct Reader {
    unread: BytesMut,
    /// Doubles while reads fill the buffer.
    read_size: usize,
    stage: Stage,
    keeps_alive: bool,
    /// Whether a body of a stated length is to come in one piece, so that it need not be joined.
    pub(super) gathers: bool,
    pub(super) spare_headers: HeaderMap,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    End,
    Head {
        is_bodiless: bool,
    },
    /// With the bytes that are left.
    Body(u64),
    BodyUntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
}

impl Reader {
    pub(super) fn start(&mut self, is_bodiless: bool) {
        (self.stage, self.gathers) = (Stage::Head { is_bodiless }, false);
    }

    pub(super) fn remaining(&self) -> Option<u64> {
        match self.stage {
            Stage::End => Some(0),
            Stage::Body(left) => Some(left),
            _ => None,
        }
    }

    pub(super) fn wind_up(&mut self) -> bool {
        let is_reusable = self.stage == Stage::End && self.keeps_alive && self.unread.is_empty();
        if std::mem::take(&mut self.read_size) > SMALL_READ {
            self.unread = BytesMut::new();
        }
        is_reusable
    }

    pub(super) fn into_unread(self) -> Bytes {
        self.unread.freeze()
    }

    pub(super) fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        transport: &mut Transport,
    ) -> Poll<Result<Response<()>, BodyError>> {
        loop {
            let head = if self.unread.is_empty() { None } else { self.take_head()? };
            match head {
                // The final reply follows an interim one.
                Some(_) if matches!(self.stage, Stage::Head { .. }) => {}
                Some(head) => return Poll::Ready(Ok(head)),
                None if ready!(self.poll_more(cx, transport))? => {}
                None => return Poll::Ready(Err("the connection closed before a reply".into())),
            }
        }
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        transport: &mut Transport,
    ) -> Poll<Result<Option<Frame<Bytes>>, BodyError>> {
        if self.missing() > 0 {
            if !ready!(self.poll_more(cx, transport))? {
                return Poll::Ready(Err(BROKE_OFF.into()));
            }
            // An empty piece shows that the upstream has not fallen silent.
            return Poll::Ready(Ok(Some(Frame::data(Bytes::new()))));
        }
        loop {
            match self.take_frame()? {
                frame if frame.is_some() || self.stage == Stage::End => {
                    return Poll::Ready(Ok(frame));
                }
                _ if ready!(self.poll_more(cx, transport))? => {}
                _ if self.stage == Stage::BodyUntilClose => self.stage = Stage::End,
                _ => return Poll::Ready(Err(BROKE_OFF.into())),
            }
        }
    }

    /// What a body that is being gathered still lacks.
    fn missing(&self) -> usize {
        match self.stage {
            Stage::Body(length) if self.gathers => {
                (length as usize).saturating_sub(self.unread.len())
            }
            _ => 0,
        }
    }

    /// Returns whether there was more, and not the end of the connection.
    fn poll_more(
        &mut self,
        cx: &mut Context<'_>,
        transport: &mut Transport,
    ) -> Poll<Result<bool, BodyError>> {
        let size = match self.stage {
            Stage::Body(_) if self.gathers => self.missing(),
            Stage::Body(left) => left.min(BUFFER_BYTES as u64) as usize,
            _ if self.unread.len() < BUFFER_BYTES => self.read_size.max(SMALL_READ),
            _ => {
                return Poll::Ready(Err(
                    "the reply's head or trailers are larger than 256 KiB".into()
                ));
            }
        };
        self.read_size = size.max(self.read_size).max(SMALL_READ);
        self.unread.reserve(size);
        let Poll::Ready(read) = pin!(transport.read_buf(&mut self.unread)).poll(cx)? else {
            // Given back, a large buffer serves the next reply while it is still in the caches.
            if size > SMALL_READ && self.unread.is_empty() {
                self.unread = BytesMut::new();
            }
            return Poll::Pending;
        };
        if read >= self.read_size {
            self.read_size = (2 * self.read_size).min(BUFFER_BYTES);
        }
        Poll::Ready(Ok(read > 0))
    }

    fn take_head(&mut self) -> Result<Option<Response<()>>, BodyError> {
        let mut fields = [const { MaybeUninit::uninit() }; MOST_HEADERS];
        let mut parsed = httparse::Response::new(&mut []);
        let Status::Complete(length) = ParserConfig::default().parse_response_with_uninit_headers(
            &mut parsed,
            &self.unread,
            &mut fields,
        )?
        else {
            return Ok(None);
        };
        let status = StatusCode::from_u16(parsed.code.unwrap_or_default())?;
        let is_old = parsed.version == Some(0);
        let (mut keeps_alive, mut closes) = (!is_old, false);
        let (mut stated_length, mut is_chunked) = (None, false);
        let mut kept = SmallVec::<[_; 16]>::new();
        for field in parsed.headers.iter() {
            let name = HeaderName::from_bytes(field.name.as_bytes())?;
            if name == header::TRANSFER_ENCODING {
                if std::mem::replace(&mut is_chunked, true)
                    || !field.value.eq_ignore_ascii_case(b"chunked")
                {
                    return Err("the reply has a Transfer-Encoding other than chunked".into());
                }
                continue;
            } else if name == header::CONTENT_LENGTH {
                let length = decimal(field.value)
                    .filter(|&length| stated_length.is_none_or(|earlier| earlier == length));
                if stated_length
                    .replace(length.ok_or("the reply's Content-Length is not one number")?)
                    .is_some()
                {
                    continue;
                }
            } else if name == header::CONNECTION {
                let options = || field.value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
                closes |= options().any(|option| option.eq_ignore_ascii_case(b"close"));
                keeps_alive |= options().any(|option| option.eq_ignore_ascii_case(b"keep-alive"));
                if field.value.eq_ignore_ascii_case(b"keep-alive") {
                    continue;
                }
            }
            let start =
                field.value.as_ptr().addr().saturating_sub(self.unread.as_ptr().addr()).min(length);
            kept.push((name, start..start + field.value.len()));
        }

        let (text, mut response) = (self.unread.split_to(length).freeze(), Response::new(()));
        *response.status_mut() = status;
        let mut headers = std::mem::take(&mut self.spare_headers);
        headers.reserve(kept.len() + ADDED_HEADERS);
        for (name, range) in kept {
            headers.append(name, HeaderValue::from_maybe_shared(text.slice(range))?);
        }
        let has_both = is_chunked
            && stated_length.is_some()
            && headers.remove(header::CONTENT_LENGTH).is_some();
        *response.headers_mut() = headers;

        self.stage = match (status.as_u16(), stated_length) {
            (101 | 204 | 304, _) => Stage::End,
            (100..200, _) => self.stage,
            _ if self.stage == (Stage::Head { is_bodiless: true }) => Stage::End,
            _ if is_chunked => Stage::ChunkSize,
            (_, Some(0)) => Stage::End,
            (_, Some(length)) => Stage::Body(length),
            (_, None) => Stage::BodyUntilClose,
        };
        self.keeps_alive = keeps_alive
            && !closes
            && !has_both
            && (!is_chunked || !is_old)
            && status != StatusCode::SWITCHING_PROTOCOLS
            && self.stage != Stage::BodyUntilClose;
        Ok(Some(response))
    }

    /// `None` at the end, and when more must be read.
    fn take_frame(&mut self) -> Result<Option<Frame<Bytes>>, BodyError> {
        while !self.unread.is_empty() {
            match self.stage {
                Stage::End | Stage::Head { .. } => break,
                Stage::BodyUntilClose => {
                    return Ok(Some(Frame::data(self.unread.split().freeze())));
                }
                Stage::Body(left) => {
                    return Ok(Some(self.take_data(left, Stage::Body, Stage::End)));
                }
                Stage::Chunk(left) => {
                    return Ok(Some(self.take_data(left, Stage::Chunk, Stage::ChunkEnd)));
                }
                Stage::ChunkSize => {
                    let size = httparse::parse_chunk_size(&self.unread)
                        .ok()
                        .filter(|_| self.unread[0].is_ascii_hexdigit());
                    let Status::Complete((length, size)) =
                        size.ok_or("a chunk's size is malformed")?
                    else {
                        break;
                    };
                    self.unread.advance(length);
                    self.stage = if size == 0 { Stage::Trailers } else { Stage::Chunk(size) };
                }
                Stage::ChunkEnd => match self.unread[..] {
                    [b'\r'] => break,
                    [b'\r', b'\n', ..] => {
                        self.unread.advance(2);
                        self.stage = Stage::ChunkSize;
                    }
                    _ => return Err("a chunk is longer than its size".into()),
                },
                Stage::Trailers => return self.take_trailers(),
            }
        }
        Ok(None)
    }

    fn take_data(&mut self, left: u64, within: fn(u64) -> Stage, after: Stage) -> Frame<Bytes> {
        let length = left.min(self.unread.len() as u64);
        self.stage = if length == left { after } else { within(left - length) };
        Frame::data(self.unread.split_to(length as usize).freeze())
    }

    fn take_trailers(&mut self) -> Result<Option<Frame<Bytes>>, BodyError> {
        let mut fields = if self.unread.starts_with(b"\r\n") {
            Vec::new()
        } else {
            vec![httparse::EMPTY_HEADER; MOST_HEADERS]
        };
        let Status::Complete((length, fields)) =
            httparse::parse_headers(&self.unread, &mut fields)?
        else {
            return Ok(None);
        };
        let mut trailers = HeaderMap::new();
        for field in fields {
            trailers.append(
                HeaderName::from_bytes(field.name.as_bytes())?,
                HeaderValue::from_bytes(field.value)?,
            );
        }
        self.unread.advance(length);
        self.stage = Stage::End;
        Ok((!trailers.is_empty()).then(|| Frame::trailers(trailers)))
    }
}

/// Digits only: `str::parse` would also take a sign.
fn decimal(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The status, body and trailers that arrive whole, and whether the connection can be used again.
    pub(super) fn read(reply: &[u8], piece_size: usize) -> Result<String, BodyError> {
        let (mut reader, mut seen) = (Reader::default(), String::new());
        reader.start(false);
        for piece in reply.chunks(piece_size) {
            reader.unread.extend_from_slice(piece);
            while matches!(reader.stage, Stage::Head { .. })
                && let Some(head) = reader.take_head()?
            {
                seen = format!("{} ", head.status().as_str());
            }
            while let Some(frame) = reader.take_frame()? {
                seen += &frame.data_ref().map_or_else(
                    || format!("{:?}", frame.trailers_ref().unwrap()),
                    |data| data.escape_ascii().to_string(),
                );
            }
        }
        Ok(seen + if reader.wind_up() { "|reused" } else { "|closed" })
    }

    #[test]
    fn a_reply_reads_the_same_however_it_is_split() {
        let rows = [
            ("HTTP/1.1 200 OK\nContent-Length: 2\n\nhi", Some("200 hi|reused")),
            (
                "HTTP/1.1 200\nEmpty:\nContent-Length: 2\nContent-Length: 2\n\nhi",
                Some("200 hi|reused"),
            ),
            (
                "HTTP/1.1 103 Early Hints\nLink: </a>\n\nHTTP/1.1 204 No Content\n\n",
                Some("204 |reused"),
            ),
            ("HTTP/1.1 304 Not Modified\nContent-Length: 9\n\n", Some("304 |reused")),
            (
                "HTTP/1.1 200 OK\nTransfer-Encoding: Chunked\n\n1;a=b\nh\nA\n0123456789\n0\n\n",
                Some("200 h0123456789|reused"),
            ),
            (
                "HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n0\nSum: 1\n\n",
                Some("200 {\"sum\": \"1\"}|reused"),
            ),
            ("HTTP/1.0 200 OK\nConnection: Keep-Alive\nContent-Length: 0\n\n", Some("200 |reused")),
            (
                "HTTP/1.0 200 OK\nConnection: keep-alive\nTransfer-Encoding: chunked\n\n0\n\n",
                Some("200 |closed"),
            ),
            ("HTTP/1.0 200 OK\nContent-Length: 0\n\n", Some("200 |closed")),
            ("HTTP/1.1 200 OK\nConnection: x, close\nContent-Length: 0\n\n", Some("200 |closed")),
            ("HTTP/1.1 200 OK\n\nuntil the end", Some("200 until the end|closed")),
            ("HTTP/1.1 200 OK\nContent-Length: 2\n\nhiHTTP/1.1 200 OK\n\n", Some("200 hi|closed")),
            (
                "HTTP/1.1 200 OK\nContent-Length: 1\nTransfer-Encoding: chunked\n\n2\nhi\n0\n\n",
                Some("200 hi|closed"),
            ),
            ("HTTP/1.1 200 OK\nContent-Length: 1\nContent-Length: 2\n\nhi", None),
            ("HTTP/1.1 200 OK\nContent-Length: +2\n\nhi", None),
            ("HTTP/1.1 200 OK\nTransfer-Encoding: gzip, chunked\n\n0\n\n", None),
            ("HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n1\nhi\n0\n\n", None),
            ("HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n\n\n", None),
            ("SSH-2.0-OpenSSH\n", None),
        ];
        for (reply, expected) in rows {
            let reply = reply.replace('\n', "\r\n");
            for size in 1..=reply.len() {
                assert_eq!(
                    read(reply.as_bytes(), size).ok().as_deref(),
                    expected,
                    "{reply:?} in pieces of {size}"
                );
            }
        }
    }
}

#[cfg(test)]
mod fuzz;
