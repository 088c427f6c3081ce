//! Picks and renames fields. What is kept is copied as it was written, so no number loses a digit.

use std::{borrow::Cow, fmt};

use edge_limiter_config::Shape;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;
use smallvec::{SmallVec, smallvec};

use crate::json;

/// Appends what `shape` keeps of `value`, which must be valid JSON.
pub(super) fn write(out: &mut Vec<u8>, shape: &Shape, value: &str) {
    write_picked(out, shape, descend(value, &shape.from).unwrap_or("null"));
}

fn write_picked(out: &mut Vec<u8>, shape: &Shape, value: &str) {
    let Some(pick) = &shape.pick else { return out.extend_from_slice(value.as_bytes()) };
    if !value.starts_with('[') {
        return write_object(out, pick, value);
    }
    out.push(b'[');
    for item in items(value) {
        write_object(out, pick, item.get());
        out.push(b',');
    }
    json::close(out, b']');
}

/// What is no object has none of the fields, and passing it on could show what was not picked.
fn write_object(out: &mut Vec<u8>, pick: &[(String, Shape)], value: &str) {
    let names = pick.iter().map(|(_, shape)| shape.from.first().map_or("", String::as_str));
    let Some(found) = members(value, names) else { return out.extend_from_slice(b"null") };
    out.push(b'{');
    for ((name, shape), member) in pick.iter().zip(found) {
        if let Some(value) = member.and_then(|member| descend(member, shape.from.get(1..)?)) {
            json::write_string(out, name);
            out.push(b':');
            write_picked(out, shape, value);
            out.push(b',');
        }
    }
    json::close(out, b'}');
}

fn descend<'a>(value: &'a str, steps: &[String]) -> Option<&'a str> {
    steps.iter().try_fold(value, |value, step| match value.starts_with('[') {
        true => items(value).get(step.parse::<usize>().ok()?).copied().map(RawValue::get),
        false => members(value, [step.as_str()].into_iter())?[0],
    })
}

fn items(array: &str) -> Vec<&RawValue> {
    serde_json::from_str(array).unwrap_or_default()
}

type Found<'a> = SmallVec<[Option<&'a str>; 8]>;

/// The value of each of `names`, in one pass. `None` if it is no object.
fn members<'a, 'n>(
    object: &'a str,
    names: impl ExactSizeIterator<Item = &'n str> + Clone,
) -> Option<Found<'a>> {
    serde_json::Deserializer::from_str(object).deserialize_map(Wanted(names)).ok()
}

struct Wanted<Names>(Names);

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, 'n, Names: ExactSizeIterator<Item = &'n str> + Clone> Visitor<'de> for Wanted<Names> {
    type Value = Found<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Found<'de>, A::Error> {
        let mut found: Found = smallvec![None; self.0.len()];
        while let Some(Name(name)) = map.next_key()? {
            if self.0.clone().all(|wanted| wanted != name) {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let value = map.next_value::<&RawValue>()?.get();
            let places = found.iter_mut().zip(self.0.clone());
            places
                .filter(|(_, wanted)| *wanted == name)
                .for_each(|(place, _)| *place = Some(value));
        }
        Ok(found)
    }
}
