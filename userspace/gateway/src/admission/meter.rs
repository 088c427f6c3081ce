//! Reads how much a reply used from a header, or from JSON as it streams past.

use bytes::Bytes;
use edge_limiter_limits::MAX_COUNT;
use http::{HeaderMap, HeaderName, header};
use hyper::body::Frame;

/// The most of a key, a number and the nesting that is remembered. Memory never depends on the reply.
const LONGEST_WORD: usize = 256;
const DEEPEST: usize = 32;

pub(super) enum Meter {
    /// It may also come as a trailer.
    Header(HeaderName, Option<u64>),
    Json(Scanner),
    Events(Scanner, EventLine),
}

/// Where an event stream is within its line.
#[derive(Clone, Copy)]
pub(super) enum EventLine {
    /// This much of `data:` has been seen.
    Start(usize),
    /// A CR has ended the line, and an LF may follow as part of that end.
    Return,
    Data,
    Ignored,
}

/// Finds numbers by JSON Pointer in any run of JSON documents, one byte at a time. A parser would
/// hold each whole token, and a reply may be one string of many megabytes.
#[derive(Default)]
pub(super) struct Scanner {
    /// Each pointer's steps, and the latest number found there. Streams report running totals.
    wanted: Vec<(Vec<Vec<u8>>, Option<u64>)>,
    path: Vec<Step>,
    /// Levels below the deepest that `path` holds.
    hidden: usize,
    word: Vec<u8>,
    in_string: bool,
    is_escaped: bool,
}

enum Step {
    Member(Vec<u8>),
    Item(usize),
}

impl Meter {
    pub(super) fn in_header(name: &HeaderName, headers: &HeaderMap) -> Self {
        Self::Header(name.clone(), headers.get(name).and_then(|value| amount(value.as_bytes())))
    }

    pub(super) fn in_body(pointers: &[String], headers: &HeaderMap) -> Self {
        let steps = |pointer: &String| {
            pointer
                .split('/')
                .skip(1)
                .map(|step| step.replace("~1", "/").replace("~0", "~").into())
                .collect()
        };
        let scanner = Scanner {
            wanted: pointers.iter().map(|pointer| (steps(pointer), None)).collect(),
            ..Scanner::default()
        };
        match headers.get(header::CONTENT_TYPE) {
            Some(kind)
                if kind.as_bytes().to_ascii_lowercase().starts_with(b"text/event-stream") =>
            {
                Self::Events(scanner, EventLine::Start(0))
            }
            _ => Self::Json(scanner),
        }
    }

    pub(super) fn read(&mut self, frame: &Frame<Bytes>) {
        let bytes = frame.data_ref().into_iter().flatten().copied();
        match self {
            Self::Header(name, found) => {
                *found = frame
                    .trailers_ref()
                    .and_then(|trailers| amount(trailers.get(&*name)?.as_bytes()))
                    .or(*found)
            }
            Self::Json(scanner) => bytes.for_each(|byte| scanner.read(byte)),
            Self::Events(scanner, line) => bytes.for_each(|byte| *line = line.after(byte, scanner)),
        }
    }

    pub(super) fn amount(&self) -> Option<u64> {
        match self {
            Self::Header(_, found) => *found,
            Self::Json(scanner) | Self::Events(scanner, _) => {
                scanner.wanted.iter().filter_map(|(_, found)| *found).reduce(u64::saturating_add)
            }
        }
    }

    /// Whether the rest of the reply cannot add to the amount.
    pub(super) fn is_final(&self) -> bool {
        matches!(self, Self::Header(..))
    }
}

impl EventLine {
    fn after(self, byte: u8, scanner: &mut Scanner) -> Self {
        match (self, byte) {
            (Self::Return, b'\n') => Self::Start(0),
            (Self::Return, _) => Self::Start(0).after(byte, scanner),
            (_, b'\r') => {
                self.after(b'\n', scanner);
                Self::Return
            }
            // A stream may open with a byte-order mark.
            (Self::Start(0), 0xef | 0xbb | 0xbf) => self,
            // A blank line ends the event, whole or not.
            (Self::Start(0), b'\n') => {
                *scanner =
                    Scanner { wanted: std::mem::take(&mut scanner.wanted), ..Scanner::default() };
                self
            }
            (Self::Data, _) => {
                scanner.read(byte);
                if byte == b'\n' { Self::Start(0) } else { self }
            }
            (_, b'\n') => Self::Start(0),
            (Self::Start(4), b':') => Self::Data,
            (Self::Start(seen), _) if b"data".get(seen) == Some(&byte) => Self::Start(seen + 1),
            _ => Self::Ignored,
        }
    }
}

impl Scanner {
    #[inline]
    fn read(&mut self, byte: u8) {
        if self.in_string {
            self.in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            if self.in_string {
                self.keep(byte);
            }
            return;
        }
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' => {}
            b'"' => self.in_string = true,
            b'{' | b'[' | b':' | b',' | b'}' | b']' => {
                self.punctuate(byte);
                self.word.clear();
            }
            _ => self.keep(byte),
        }
    }

    fn keep(&mut self, byte: u8) {
        if self.word.len() < LONGEST_WORD {
            self.word.push(byte);
        }
    }

    fn punctuate(&mut self, mark: u8) {
        if matches!(mark, b',' | b'}' | b']') && self.hidden == 0 {
            self.end_value();
        }
        let is_deepest = self.path.len() == DEEPEST;
        match (mark, self.path.last_mut()) {
            (b'{' | b'[', _) if is_deepest => self.hidden += 1,
            (b'}' | b']', _) if self.hidden > 0 => self.hidden -= 1,
            (b'{', _) => self.path.push(Step::Member(Vec::new())),
            (b'[', _) => self.path.push(Step::Item(0)),
            (b'}' | b']', _) => drop(self.path.pop()),
            _ if self.hidden > 0 => {}
            (b':', Some(Step::Member(name))) if self.word.contains(&b'\\') => {
                *name = unescaped(&self.word);
            }
            (b':', Some(Step::Member(name))) => name.clone_from(&self.word),
            (b',', Some(Step::Item(index))) => *index += 1,
            _ => {}
        }
    }

    fn end_value(&mut self) {
        let is_at = |(step, wanted): (&Step, &Vec<u8>)| match step {
            Step::Member(name) => name == wanted,
            Step::Item(index) => index.to_string().as_bytes() == wanted,
        };
        for (steps, found) in &mut self.wanted {
            if steps.len() == self.path.len() && self.path.iter().zip(&*steps).all(is_at) {
                *found = amount(&self.word).or(*found);
            }
        }
    }
}

/// Some encoders escape every slash, or all that is not ASCII.
fn unescaped(name: &[u8]) -> Vec<u8> {
    let quoted = [b"\"", name, b"\""].concat();
    serde_json::from_slice(&quoted).map_or(quoted, String::into_bytes)
}

/// A fraction counts as the next whole unit.
fn amount(text: &[u8]) -> Option<u64> {
    let number: f64 = str::from_utf8(text).ok()?.trim().parse().ok()?;
    (number.is_finite() && number >= 0.0).then(|| (number.ceil() as u64).min(MAX_COUNT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_is_found_however_the_reply_is_split() {
        let events = "text/event-stream; charset=utf-8";
        let deep =
            format!(r#"{{"a": {}1{}, "usage": {{"total": 3}}}}"#, "[".repeat(99), "]".repeat(99));
        let rows = [
            (
                "application/json",
                "/usage/total",
                r#"{"text": "\"usage\": {\"total\": 1}\\", "usage": {"total": 42}}"#,
                Some(42),
            ),
            (
                "application/json",
                "/usage/total",
                r#"{"a": {"usage": {"total": 1}}, "usage": null}"#,
                None,
            ),
            ("application/json", "/usage/total", &deep, Some(3)),
            (
                "application/json",
                "/items/1/n",
                r#"{"items": [{"n": 1}, {"n": 2.5}, {"n": 9}]}"#,
                Some(3),
            ),
            ("application/json", "/in~1é", r#"{"in\/\u00e9": 4}"#, Some(4)),
            (events, "/n", "\u{feff}data: {\"n\": 6}\n\n", Some(6)),
            (events, "/n", "event: a\rdata: {\"n\": 8}\r\r", Some(8)),
            ("application/x-ndjson", "/count", "{\"count\": 1}\n{\"count\": 7}\n{}\n", Some(7)),
            (
                events,
                "/usage/total",
                ": {\"\r\n\r\ndata: half \"\r\n\r\ndata: {\"usage\":\r\ndata:{\"total\":5}}\r\n\r\ndata: [DONE]\r\n\r\n",
                Some(5),
            ),
            (
                events,
                "/start/in /out",
                "event: a\ndata: {\"start\":{\"in\":10}}\n\ndata: {\"out\":1}\n\ndata: {\"out\":4}\n\n",
                Some(14),
            ),
        ];
        for (kind, pointers, body, expected) in rows {
            let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, kind.parse().unwrap())]);
            let pointers: Vec<_> = pointers.split(' ').map(str::to_owned).collect();
            for size in 1..=body.len() {
                let mut meter = Meter::in_body(&pointers, &headers);
                body.as_bytes()
                    .chunks(size)
                    .for_each(|piece| meter.read(&Frame::data(Bytes::copy_from_slice(piece))));
                assert_eq!(meter.amount(), expected, "{body} in pieces of {size}");
            }
        }
    }
}

#[cfg(test)]
mod fuzz;
