//! Proto3 JSON to the wire format, in one pass.
//!
//! Values are written even when they are defaults. A reader merges what it is given and lets the
//! last value win, so a request is its pieces one after the other: query, body, path.

use std::{borrow::Cow, fmt};

use prost_reflect::{DeserializeOptions, DynamicMessage, prost::Message as _};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, IntoDeserializer, MapAccess, SeqAccess, Visitor},
};
use smallvec::{SmallVec, smallvec};

use super::{
    scalar::Scalar,
    schema::{Field, Message, Schema, Shape},
    wire::{Layout, delimited},
};

#[derive(Clone, Copy)]
pub(super) struct Encoder<'a> {
    pub(super) schema: &'a Schema,
    pub(super) ignores_unknown: bool,
}

/// Appends what it reads as one `Part` of a message.
struct Writer<'a, Part> {
    encoder: Encoder<'a>,
    part: Part,
    out: &'a mut Vec<u8>,
}

/// All of a message's fields.
struct Fields<'a>(&'a Message);
/// A field with its key, or keys. It yields whether the field was set.
struct Member<'a>(&'a Field);
/// A single value, or one of a list or map, with its key unless it is packed.
struct Item<'a> {
    field: &'a Field,
    is_packed: bool,
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl Encoder<'_> {
    /// `json` is the whole of `message`, or its field at `position`.
    pub(super) fn json(
        self,
        out: &mut Vec<u8>,
        message: &Message,
        position: Option<usize>,
        json: &str,
    ) -> serde_json::Result<()> {
        let json = &mut serde_json::Deserializer::from_str(json);
        match position {
            None => self.writer(out, Fields(message)).deserialize(json),
            Some(at) => self.writer(out, Member(&message.fields[at])).deserialize(json).map(drop),
        }
    }

    /// Sets the field at `path`, or adds to it if it is a list.
    pub(super) fn text(
        self,
        out: &mut Vec<u8>,
        message: &Message,
        path: &[usize],
        text: &str,
    ) -> serde_json::Result<()> {
        let Some((&first, rest)) = path.split_first() else { return Ok(()) };
        let field = &message.fields[first];
        field.layout.write_key(out, field.number);
        match self.schema.type_of(field) {
            Some(inner) if !rest.is_empty() => {
                delimited(out, |out| self.text(out, inner, rest, text))
            }
            Some(inner) if inner.is_wrapper() => {
                delimited(out, |out| self.text(out, inner, &[0], text))
            }
            Some(inner) if inner.is_reflected => delimited(out, |out| {
                self.writer(out, Fields(inner)).deserialize(text.into_deserializer())
            }),
            _ => Scalar { field, out }.text(text),
        }
    }

    fn writer<'a, Part>(self, out: &'a mut Vec<u8>, part: Part) -> Writer<'a, Part>
    where
        Self: 'a,
    {
        Writer { encoder: self, part, out }
    }
}

impl<'de> DeserializeSeed<'de> for Writer<'_, Fields<'_>> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        let message = self.part.0;
        if !message.is_reflected {
            return json.deserialize_map(self);
        }
        let options = DeserializeOptions::new().deny_unknown_fields(!self.encoder.ignores_unknown);
        let value =
            DynamicMessage::deserialize_with_options(message.descriptor.clone(), json, &options)?;
        value.encode(self.out).map_err(D::Error::custom)
    }
}

impl<'de> Visitor<'de> for Writer<'_, Fields<'_>> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "an object with the fields of {}", self.part.0.descriptor.name())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let Self { encoder, part: Fields(message), out } = self;
        // One for each field, and then one for each oneof.
        let mut is_set: SmallVec<[bool; 64]> =
            smallvec![false; message.fields.len() + message.oneofs];
        while let Some(Name(name)) = object.next_key()? {
            let position = match message.position(&name) {
                Err(_) if encoder.ignores_unknown => {
                    object.next_value::<IgnoredAny>()?;
                    continue;
                }
                found => found.map_err(A::Error::custom)?,
            };
            let field = &message.fields[position];
            let place = field.oneof.map_or(position, |oneof| message.fields.len() + oneof);
            if object.next_value_seed(encoder.writer(out, Member(field)))?
                && std::mem::replace(&mut is_set[place], true)
            {
                let cause =
                    if field.oneof.is_some() { ", or with another of its oneof" } else { "" };
                return Err(A::Error::custom(format!("`{name}` is given twice{cause}")));
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Writer<'_, Member<'_>> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<bool, D::Error> {
        json.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Writer<'_, Member<'_>> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let field = self.part.0;
        let wanted = if field.shape == Shape::Map { "an object" } else { "an array" };
        write!(f, "{wanted} for `{}`", field.name)
    }

    fn visit_none<E: Error>(self) -> Result<bool, E> {
        let field = self.part.0;
        match matches!(field.shape, Shape::Plain | Shape::Optional) && field.takes_null() {
            true => self.visit_some(().into_deserializer()),
            false => Ok(false),
        }
    }

    fn visit_some<D: Deserializer<'de>>(self, json: D) -> Result<bool, D::Error> {
        let field = self.part.0;
        match field.shape {
            Shape::List { .. } => json.deserialize_seq(self),
            Shape::Map => json.deserialize_map(self),
            _ => self
                .encoder
                .writer(self.out, Item { field, is_packed: false })
                .deserialize(json)
                .map(|()| true),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<bool, A::Error> {
        let Self { encoder, part: Member(field), out } = self;
        let is_packed = field.shape == Shape::List { is_packed: true };
        let mut items = |out: &mut Vec<u8>| {
            while list.next_element_seed(encoder.writer(out, Item { field, is_packed }))?.is_some()
            {
            }
            Ok(())
        };
        if is_packed {
            Layout::Delimited.write_key(out, field.number);
            delimited(out, items)?;
        } else {
            items(out)?;
        }
        Ok(true)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<bool, A::Error> {
        let Self { encoder, part: Member(field), out } = self;
        let Some([key, value]) = encoder.schema.type_of(field).map(|entry| &entry.fields[..])
        else {
            return Err(A::Error::custom(format!("`{}` is no map", field.name)));
        };
        while let Some(Name(name)) = map.next_key()? {
            Layout::Delimited.write_key(out, field.number);
            delimited(out, |out| {
                key.layout.write_key(out, key.number);
                Scalar { field: key, out }.text(&name)?;
                map.next_value_seed(encoder.writer(out, Item { field: value, is_packed: false }))
            })?;
        }
        Ok(true)
    }
}

impl<'de> DeserializeSeed<'de> for Writer<'_, Item<'_>> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        let Self { encoder, part: Item { field, is_packed }, out } = self;
        if !is_packed {
            field.layout.write_key(out, field.number);
        }
        match encoder.schema.type_of(field) {
            Some(inner) => {
                delimited(out, |out| encoder.writer(out, Fields(inner)).deserialize(json))
            }
            None => json.deserialize_any(Scalar { field, out }),
        }
    }
}
