//! Checks JSON that is passed on as it is. A parser would build what nobody reads, and
//! `serde_json` skips a value without minding its depth.

use std::borrow::Cow;

use edge_limiter_limits::text::without_bom;

/// The deepest nesting of arrays and objects, in requests and in replies.
pub(crate) const DEEPEST: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("is not valid JSON (at byte {0})")]
    Invalid(usize),
    #[error("is nested more than {DEEPEST} levels deep")]
    TooDeep,
}

/// Returns the one value in `bytes`, without a byte-order mark or the white space around it.
pub(crate) fn checked(bytes: &[u8]) -> Result<&str, Flaw> {
    let bytes = without_bom(bytes);
    let text = str::from_utf8(bytes).map_err(|error| Flaw::Invalid(error.valid_up_to()))?;
    let mut cursor = Cursor::new(bytes);
    cursor.value()?;
    cursor.token();
    cursor.require(cursor.at > bytes.len())?;
    Ok(text.trim_ascii())
}

/// Appends `text` as a JSON string.
pub(crate) fn write_string(out: &mut Vec<u8>, text: &str) {
    // With no early exit, this looks at many bytes at once.
    let is_special = |byte: u8| (byte < 0x20) | (byte == b'"') | (byte == b'\\');
    if text.bytes().fold(false, |so_far, byte| so_far | is_special(byte)) {
        // Writing a string to a vector cannot fail.
        return drop(serde_json::to_writer(out, text));
    }
    write_plain_string(out, text);
}

/// For text that needs no escapes.
pub(crate) fn write_plain_string(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

/// Ends an array or an object whose entries were each written with a comma after them.
pub(crate) fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

pub(crate) struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

/// For walking through JSON that has been [`checked`].
impl<'a> Cursor<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// Moves to the next entry of an array or object, or else past its end.
    pub(crate) fn next_entry(&mut self) -> bool {
        match self.token() {
            b',' => true,
            b']' | b'}' | 0 => false,
            _ => {
                self.at -= 1;
                true
            }
        }
    }

    /// Without its quotes and escapes.
    pub(crate) fn take_name(&mut self) -> Cow<'a, [u8]> {
        let quoted = self.take_value();
        self.token();
        match quoted {
            [_, name @ .., _] if !name.contains(&b'\\') => name.into(),
            _ => serde_json::from_slice::<String>(quoted).unwrap_or_default().into_bytes().into(),
        }
    }

    #[inline]
    pub(crate) fn take_value(&mut self) -> &'a [u8] {
        let is_string = self.skip_token(b'"');
        let start = self.at - usize::from(is_string);
        let _checked_before = if is_string { self.string() } else { self.value() };
        self.bytes.get(start..self.at).unwrap_or_default()
    }

    pub(crate) fn skip_token(&mut self, wanted: u8) -> bool {
        let is_wanted = self.token() == wanted;
        self.at -= usize::from(!is_wanted);
        is_wanted
    }
}

impl Cursor<'_> {
    fn value(&mut self) -> Result<(), Flaw> {
        // A bit for each open bracket, set for an object, with the innermost lowest.
        let (mut open, mut depth) = (0_u128, 0);
        loop {
            match self.token() {
                b'"' => self.string()?,
                b'{' | b'[' if depth == DEEPEST => return Err(Flaw::TooDeep),
                b'{' if !self.skip_token(b'}') => {
                    (open, depth) = (open << 1 | 1, depth + 1);
                    self.name()?;
                    continue;
                }
                b'[' if !self.skip_token(b']') => {
                    (open, depth) = (open << 1, depth + 1);
                    continue;
                }
                b'{' | b'[' => {}
                b't' => self.expect(b"rue")?,
                b'f' => self.expect(b"alse")?,
                b'n' => self.expect(b"ull")?,
                first => self.number(first)?,
            }
            loop {
                if depth == 0 {
                    return Ok(());
                }
                match (self.token(), open & 1 == 1) {
                    (b',', true) => break self.name()?,
                    (b',', false) => break,
                    (b'}', true) | (b']', false) => (open, depth) = (open >> 1, depth - 1),
                    _ => return Err(self.invalid()),
                }
            }
        }
    }

    #[inline(always)]
    fn name(&mut self) -> Result<(), Flaw> {
        let first = self.token();
        self.require(first == b'"')?;
        self.string()?;
        let next = self.token();
        self.require(next == b':')
    }

    #[inline(always)]
    fn string(&mut self) -> Result<(), Flaw> {
        const ONES: u64 = u64::MAX / 255;
        loop {
            // Eight bytes at a time, up to a quote, a backslash or a control character.
            while let Some(word) = self.bytes.get(self.at..).and_then(<[u8]>::first_chunk) {
                let word = u64::from_le_bytes(*word);
                let below = |word: u64, bound: u64| word.wrapping_sub(ONES * bound) & !word;
                let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
                let stops = (equal(b'"') | equal(b'\\') | below(word, 0x20)) & (ONES << 7);
                if stops != 0 {
                    self.at += stops.trailing_zeros() as usize / 8;
                    break;
                }
                self.at += 8;
            }
            match self.next() {
                b'"' => return Ok(()),
                b'\\' => self.escape()?,
                ..0x20 => return Err(self.invalid()),
                _ => {}
            }
        }
    }

    fn escape(&mut self) -> Result<(), Flaw> {
        let is_valid = match self.next() {
            b'u' => (0..4).all(|_| self.next().is_ascii_hexdigit()),
            letter => b"\"\\/bfnrt".contains(&letter),
        };
        self.require(is_valid)
    }

    #[inline(always)]
    fn number(&mut self, first: u8) -> Result<(), Flaw> {
        match if first == b'-' { self.next() } else { first } {
            b'0' => {}
            b'1'..=b'9' => drop(self.digits()),
            _ => return Err(self.invalid()),
        }
        let is_valid = (!self.skip(b'.') || self.digits())
            && (!(self.skip(b'e') || self.skip(b'E')) || {
                let _has_sign = self.skip(b'+') || self.skip(b'-');
                self.digits()
            });
        self.require(is_valid)
    }

    /// Returns whether there were any.
    fn digits(&mut self) -> bool {
        let start = self.at;
        while self.peek().is_ascii_digit() {
            self.at += 1;
        }
        self.at > start
    }

    fn expect<const N: usize>(&mut self, rest: &[u8; N]) -> Result<(), Flaw> {
        self.require(self.bytes.get(self.at..).and_then(<[u8]>::first_chunk) == Some(rest))?;
        self.at += N;
        Ok(())
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn token(&mut self) -> u8 {
        loop {
            match self.next() {
                b' ' | b'\n' | b'\r' | b'\t' => {}
                byte => return byte,
            }
        }
    }

    fn skip(&mut self, wanted: u8) -> bool {
        let is_wanted = self.peek() == wanted;
        self.at += usize::from(is_wanted);
        is_wanted
    }

    fn next(&mut self) -> u8 {
        let byte = self.peek();
        self.at += 1;
        byte
    }

    /// Past the end it is 0, which is valid nowhere.
    fn peek(&self) -> u8 {
        self.bytes.get(self.at).copied().unwrap_or(0)
    }

    fn require(&self, is_valid: bool) -> Result<(), Flaw> {
        if is_valid { Ok(()) } else { Err(self.invalid()) }
    }

    fn invalid(&self) -> Flaw {
        Flaw::Invalid(self.at.min(self.bytes.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_accepts_just_what_serde_json_accepts() {
        let samples = [
            r#" {"a long name é": [1, -0.5e+10, 20E3, true, false, null, {}, [ ]], "b": {"c": "\u00e9\n\\"}} "#,
            r#"["0123456789\"0123456789", 0, ""]"#,
            "-12.0",
        ];
        let (mut random, mut valid) = (fastrand::Rng::with_seed(7), 0);
        for _ in 0..30_000 {
            let mut bytes = random.choice(samples).unwrap().as_bytes().to_vec();
            for _ in 0..random.u8(..3) {
                let at = random.usize(..bytes.len());
                let byte = *random.choice(b"{}[]\",:\\u0019.eE+- \n\0\x0c\x1f\x7f\xc3tn").unwrap();
                match random.u8(..3) {
                    0 => bytes[at] = byte,
                    1 => bytes.insert(at + 1, byte),
                    _ => drop(bytes.remove(at)),
                }
            }
            let expected = serde_json::from_slice::<&serde_json::value::RawValue>(&bytes);
            let text = String::from_utf8_lossy(&bytes);
            assert_eq!(checked(&bytes).ok(), expected.ok().map(|raw| raw.get()), "{text}");
            valid += usize::from(checked(&bytes).is_ok());
        }
        assert!((5000..25_000).contains(&valid), "{valid}");
    }

    #[test]
    fn depth_is_bounded() {
        let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
        assert!(checked(nested(100).as_bytes()).is_ok());
        assert_eq!(checked(nested(101).as_bytes()), Err(Flaw::TooDeep));
    }
}

#[cfg(test)]
pub(crate) mod fuzz;
