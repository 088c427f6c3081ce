//! A path's normal form, and the other ways in which common servers read it.

use std::borrow::Cow;

use percent_encoding::{percent_decode, percent_decode_str};
use smallvec::SmallVec;

/// Decoded.
pub(super) type Segments<'a> = SmallVec<[Cow<'a, [u8]>; 8]>;

/// In lower case, with no final slash.
pub(super) struct Reading {
    pub(super) segments: Segments<'static>,
    /// Whether it met a `..` that the normal form does not have.
    pub(super) climbs: bool,
}

/// What a server may do to a path before it looks it up.
#[derive(Clone, Copy)]
enum Habit {
    /// Tomcat and Spring drop `;name=value`.
    DropParameters,
    /// nginx and WSGI servers take `%2F` for a separator.
    DecodeFirst,
    /// IIS, and Node's URL parser, take `\` for `/`.
    Backslashes,
    MergeSlashes,
}

/// RFC 3986, 6.2.2: unreserved characters decoded and dot segments removed. Nothing else changes.
/// `None` if an escape is broken.
pub(crate) fn normal_path(path: &str) -> Option<Cow<'_, str>> {
    if !has_pair(path, |before, byte| (byte == b'%') | (before == b'/') & (byte == b'.')) {
        return Some(path.into());
    }
    let mut pieces = path.split('%');
    let mut decoded = pieces.next()?.to_owned();
    for piece in pieces {
        let mut byte = [0];
        hex::decode_to_slice(piece.get(..2)?, &mut byte).ok()?;
        if byte[0].is_ascii_alphanumeric() || b"-._~".contains(&byte[0]) {
            decoded.push(byte[0].into());
            decoded += &piece[2..];
        } else {
            decoded.extend(["%", piece]);
        }
    }
    let (kept, _) = without_dots(decoded.split('/').skip(1).map(str::as_bytes));
    let normal = String::from_utf8([b"/".to_vec(), kept.join(&b'/')].concat()).ok()?;
    Some(if normal == path { path.into() } else { normal.into() })
}

pub(super) fn decode(segment: &str) -> Cow<'_, [u8]> {
    percent_decode_str(segment).into()
}

#[inline]
pub(super) fn segments(path: &str) -> Segments<'_> {
    let pieces = path.as_bytes().split(|&byte| byte == b'/').skip(1);
    pieces.map(|piece| percent_decode(piece).into()).collect()
}

pub(super) fn has_one_reading(path: &str) -> bool {
    let is_odd = |before: u8, byte: u8| {
        byte.is_ascii_uppercase()
            | matches!(byte, b'%' | b';' | b'\\')
            | (before == b'/') & (byte == b'/')
    };
    path == "/" || !path.ends_with('/') && !has_pair(path, is_odd)
}

/// Tries each byte with the one before it. With no early exit, this looks at many at once.
fn has_pair(path: &str, test: impl Fn(u8, u8) -> bool) -> bool {
    let [first, rest @ ..] = path.as_bytes() else { return false };
    let pairs = path.bytes().zip(rest);
    pairs.fold(test(0, *first), |so_far, (before, &byte)| so_far | test(before, byte))
}

/// One for each set of habits that could change this path.
pub(super) fn readings(path: &str) -> impl Iterator<Item = Reading> {
    let path = path.to_ascii_lowercase();
    let has = |spellings: &[&str]| spellings.iter().any(|spelling| path.contains(spelling));
    let mut habits = [
        (Habit::DropParameters, has(&[";", "%3b"])),
        (Habit::DecodeFirst, has(&["%2f", "%5c", "%3b"])),
        (Habit::Backslashes, has(&["\\", "%5c"])),
        (Habit::MergeSlashes, has(&["//"])),
    ];
    // Any of the others can leave two slashes side by side.
    habits[3].1 = habits.iter().any(|&(_, matters)| matters);
    let relevant =
        habits.iter().fold(0, |set, &(habit, matters)| set | u8::from(matters) << habit as u8);
    (0..=relevant)
        .filter(move |set| set & !relevant == 0)
        .map(move |set| read(&path, |habit| set >> habit as u8 & 1 == 1))
}

fn read(path: &str, has: impl Fn(Habit) -> bool) -> Reading {
    let text = if has(Habit::DecodeFirst) { decode(path) } else { path.as_bytes().into() };
    let pieces =
        text.split(|&byte| byte == b'/' || byte == b'\\' && has(Habit::Backslashes)).skip(1);
    let pieces = pieces.map(|piece| match memchr::memchr(b';', piece) {
        Some(end) if has(Habit::DropParameters) => &piece[..end],
        _ => piece,
    });
    let (mut kept, climbs) =
        without_dots(pieces.filter(|piece| !piece.is_empty() || !has(Habit::MergeSlashes)));
    kept.pop_if(|last| last.is_empty());
    let decoded = |piece: &[u8]| match has(Habit::DecodeFirst) {
        true => piece.to_vec(),
        false => percent_decode(piece).collect(),
    };
    Reading { segments: kept.into_iter().map(|piece| decoded(piece).into()).collect(), climbs }
}

/// Also returns whether any segment was `..`.
fn without_dots<'a>(segments: impl Iterator<Item = &'a [u8]>) -> (Vec<&'a [u8]>, bool) {
    let (mut kept, mut climbs, mut ends_in_dots) = (Vec::new(), false, false);
    for segment in segments {
        ends_in_dots = matches!(segment, b"." | b"..");
        if segment == b".." {
            climbs = true;
            kept.pop();
        } else if !ends_in_dots {
            kept.push(segment);
        }
    }
    kept.extend(ends_in_dots.then_some(&b""[..]));
    (kept, climbs)
}
