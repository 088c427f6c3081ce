//! Lines of lists and logs, whether they end in LF, CRLF or CR alone.

use std::io::{self, BufRead};

pub struct Lines<R> {
    input: R,
    longest: usize,
    line: Vec<u8>,
    is_cut: bool,
    /// An LF that comes next belongs to the last line.
    ended_in_cr: bool,
}

impl<R: BufRead> Lines<R> {
    /// Only the first `longest` bytes of a line are kept.
    pub fn new(input: R, longest: usize) -> Self {
        Self { input, longest, line: Vec::new(), is_cut: false, ended_in_cr: false }
    }

    /// Moves on to the next line, and returns whether there is one.
    pub fn advance(&mut self) -> io::Result<bool> {
        self.line.clear();
        if self.is_cut {
            while self.take_piece(0)? == Piece::Middle {}
        }
        loop {
            let piece = self.take_piece(self.longest + 1 - self.line.len())?;
            self.is_cut = piece == Piece::Middle;
            if !self.is_cut || self.is_too_long() {
                return Ok(piece != Piece::EndOfInput || !self.line.is_empty());
            }
        }
    }

    /// Without its ending.
    pub fn line(&self) -> &[u8] {
        &self.line[..self.line.len().min(self.longest)]
    }

    pub fn is_too_long(&self) -> bool {
        self.line.len() > self.longest
    }

    /// Consumes what the buffer has of this line, and keeps up to `room` bytes of it.
    fn take_piece(&mut self, room: usize) -> io::Result<Piece> {
        if std::mem::take(&mut self.ended_in_cr) && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
        }
        let buffer = self.input.fill_buf()?;
        let end = memchr::memchr2(b'\n', b'\r', buffer);
        let length = end.unwrap_or(buffer.len());
        self.line.extend_from_slice(&buffer[..length.min(room)]);
        self.ended_in_cr = end.is_some_and(|end| buffer[end] == b'\r');
        self.input.consume(length + usize::from(end.is_some()));
        Ok(match end {
            Some(_) => Piece::EndOfLine,
            None if length == 0 => Piece::EndOfInput,
            None => Piece::Middle,
        })
    }
}

#[derive(PartialEq)]
enum Piece {
    Middle,
    EndOfLine,
    EndOfInput,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_wherever_the_buffer_ends() {
        for capacity in 1..30 {
            let text = b"a\r\n\r\nbcd\refghijk\r\n\nl";
            let mut lines = Lines::new(io::BufReader::with_capacity(capacity, &text[..]), 3);
            let mut seen = String::new();
            while lines.advance().unwrap() {
                seen += str::from_utf8(lines.line()).unwrap();
                seen += if lines.is_too_long() { "…|" } else { "|" };
            }
            assert_eq!(seen, "a||bcd|efg…||l|", "{capacity}");
        }
    }
}
