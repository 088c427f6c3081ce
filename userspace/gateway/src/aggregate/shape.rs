//! Picks and renames fields. What is kept is copied as it was written, so no number loses a digit.

use edge_limiter_config::Shape;
use smallvec::{SmallVec, smallvec};

use crate::json::{self, Cursor};

/// Appends what `shape` keeps of `value`, which must be valid JSON.
pub(super) fn write(out: &mut Vec<u8>, shape: &Shape, value: &[u8]) {
    match descend(Cursor::new(value), &shape.from) {
        Some(cursor) => write_picked(out, shape, cursor),
        None => out.extend_from_slice(b"null"),
    }
}

fn write_picked(out: &mut Vec<u8>, shape: &Shape, mut cursor: Cursor) {
    let Some(pick) = &shape.pick else { return out.extend_from_slice(cursor.take_value()) };
    if !cursor.skip_token(b'[') {
        return write_object(out, pick, &mut cursor);
    }
    out.push(b'[');
    while cursor.next_entry() {
        write_object(out, pick, &mut cursor);
        out.push(b',');
    }
    json::close(out, b']');
}

/// What is no object has none of the fields, and passing it on could show what was not picked.
fn write_object(out: &mut Vec<u8>, pick: &[(String, Shape)], cursor: &mut Cursor) {
    if !cursor.skip_token(b'{') {
        cursor.take_value();
        return out.extend_from_slice(b"null");
    }
    let mut found: SmallVec<[Option<&[u8]>; 8]> = smallvec![None; pick.len()];
    while cursor.next_entry() {
        let (name, value) = (cursor.take_name(), cursor.take_value());
        for (place, (_, shape)) in found.iter_mut().zip(pick) {
            if shape.from.first().is_some_and(|wanted| *wanted.as_bytes() == *name) {
                place.get_or_insert(value);
            }
        }
    }
    out.push(b'{');
    for ((name, shape), member) in pick.iter().zip(found) {
        let steps = shape.from.get(1..).unwrap_or_default();
        if let Some(cursor) = member.and_then(|member| descend(Cursor::new(member), steps)) {
            json::write_string(out, name);
            out.push(b':');
            write_picked(out, shape, cursor);
            out.push(b',');
        }
    }
    json::close(out, b'}');
}

/// Stops in front of the value that `steps` lead to, and reads nothing beyond.
fn descend<'a>(mut cursor: Cursor<'a>, steps: &[String]) -> Option<Cursor<'a>> {
    for step in steps {
        let index = match cursor.skip_token(b'[') {
            true => Some(step.parse::<usize>().ok()?),
            false => cursor.skip_token(b'{').then_some(None)?,
        };
        for position in 0.. {
            cursor.next_entry().then_some(())?;
            if index.map_or_else(|| *cursor.take_name() == *step.as_bytes(), |it| it == position) {
                break;
            }
            cursor.take_value();
        }
    }
    Some(cursor)
}
