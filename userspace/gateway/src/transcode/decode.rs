//! The wire format to proto3 JSON.

use base64::{Engine, prelude::BASE64_STANDARD};
use edge_limiter_config::JsonStyle;
use prost_reflect::{DynamicMessage, Kind, SerializeOptions};
use smallvec::{SmallVec, smallvec};

use super::{
    schema::{Field, Message, Schema, Shape},
    wire::{self, Layout, Malformed, Raw},
};
use crate::{
    json::{self, DEEPEST, write_plain_string as quoted},
    upstream::BodyError,
};

pub(super) struct Decoder<'a> {
    schema: &'a Schema,
    style: JsonStyle,
    out: &'a mut Vec<u8>,
    depth: u32,
}

/// Each value of a message, with the position of its field, in the order of the fields.
type Values<'a> = SmallVec<[(usize, Raw<'a>); 12]>;
type Result<T = ()> = std::result::Result<T, BodyError>;

impl<'a> Decoder<'a> {
    pub(super) fn new(schema: &'a Schema, style: JsonStyle, out: &'a mut Vec<u8>) -> Self {
        Self { schema, style, out, depth: 0 }
    }

    pub(super) fn message(&mut self, message: &Message, bytes: &[u8]) -> Result {
        if message.is_reflected {
            return self.reflected(message, bytes);
        }
        if self.depth == DEEPEST {
            return Err(format!("it {}", json::Flaw::TooDeep).into());
        }
        self.depth += 1;
        self.out.push(b'{');
        let mut values = Values::new();
        gather(message, bytes, &mut values)?;
        let mut rest = &values[..];
        for (position, field) in message.fields.iter().enumerate() {
            let own;
            (own, rest) = rest.split_at(rest.iter().take_while(|(at, _)| *at == position).count());
            let is_empty = |(_, raw): &(usize, Raw)| raw.number == 0 && raw.bytes.is_empty();
            let is_shown = match field.shape {
                Shape::Optional => !own.is_empty(),
                _ if self.style.print_defaults => true,
                Shape::Plain => !own.last().is_none_or(is_empty),
                Shape::List { .. } | Shape::Map => {
                    !own.iter().all(|it| is_packed(field, it.1) && is_empty(it))
                }
            };
            if is_shown {
                self.out.extend_from_slice(&field.labels[usize::from(self.style.proto_names)]);
                self.field(field, own)?;
                self.out.push(b',');
            }
        }
        json::close(self.out, b'}');
        self.depth -= 1;
        Ok(())
    }

    /// Only the field at `position`.
    pub(super) fn field_of(&mut self, message: &Message, position: usize, bytes: &[u8]) -> Result {
        let mut values = Values::new();
        gather(message, bytes, &mut values)?;
        values.retain(|(at, _)| *at == position);
        self.field(&message.fields[position], &values)
    }

    fn field(&mut self, field: &Field, values: &[(usize, Raw)]) -> Result {
        match field.shape {
            Shape::List { .. } => self.list(field, values),
            Shape::Map => self.map(field, values),
            // A message that comes in pieces is their merger.
            _ if values.len() > 1 && field.message.is_some() => {
                let pieces: Vec<_> = values.iter().map(|(_, raw)| raw.bytes).collect();
                self.value(field, Raw { bytes: &pieces.concat(), ..values[0].1 })
            }
            _ => self.value(field, values.last().map_or(field.layout.zero(), |(_, raw)| *raw)),
        }
    }

    fn list(&mut self, field: &Field, values: &[(usize, Raw)]) -> Result {
        self.out.push(b'[');
        for &(_, raw) in values {
            if !is_packed(field, raw) {
                self.value(field, raw)?;
                self.out.push(b',');
                continue;
            }
            let mut rest = raw.bytes;
            while !rest.is_empty() {
                self.value(field, field.layout.read(&mut rest)?)?;
                self.out.push(b',');
            }
        }
        json::close(self.out, b']');
        Ok(())
    }

    fn map(&mut self, field: &Field, entries: &[(usize, Raw)]) -> Result {
        let entry = self.schema.type_of(field).ok_or(Malformed)?;
        let [key, value] = &entry.fields[..] else { return Err(Malformed.into()) };
        self.out.push(b'{');
        for (_, raw) in entries {
            let mut values = Values::new();
            gather(entry, raw.bytes, &mut values)?;
            let (keys, values) = values.split_at(values.partition_point(|(at, _)| *at == 0));
            let start = self.out.len();
            self.field(key, keys)?;
            if self.out[start] != b'"' {
                self.out.insert(start, b'"');
                self.out.push(b'"');
            }
            self.out.push(b':');
            self.field(value, values)?;
            self.out.push(b',');
        }
        json::close(self.out, b'}');
        Ok(())
    }

    fn value(&mut self, field: &Field, Raw { layout, number, bytes }: Raw) -> Result {
        if layout != field.layout {
            return Err(Malformed.into());
        }
        let zigzag = |bits: u64| (bits >> 1).cast_signed() ^ -(bits & 1).cast_signed();
        let out = &mut *self.out;
        match &field.kind {
            Kind::Message(_) => {
                self.message(self.schema.type_of(field).ok_or(Malformed)?, bytes)?
            }
            Kind::String => json::write_string(out, str::from_utf8(bytes)?),
            Kind::Bytes => quoted(out, &BASE64_STANDARD.encode(bytes)),
            Kind::Bool => out.extend_from_slice(if number == 0 { b"false" } else { b"true" }),
            Kind::Int32 | Kind::Sfixed32 => integer(out, number as i32),
            Kind::Uint32 | Kind::Fixed32 => integer(out, number as u32),
            Kind::Sint32 => integer(out, zigzag((number as u32).into())),
            Kind::Int64 | Kind::Sfixed64 => long(out, number.cast_signed()),
            Kind::Uint64 | Kind::Fixed64 => long(out, number),
            Kind::Sint64 => long(out, zigzag(number)),
            Kind::Double => float(out, f64::from_bits(number))?,
            Kind::Float => float(out, f32::from_bits(number as u32))?,
            Kind::Enum(_) if field.takes_null() => out.extend_from_slice(b"null"),
            Kind::Enum(values) => match values.get_value(number as i32) {
                Some(value) => quoted(out, value.name()),
                None => integer(out, number as i32),
            },
        }
        Ok(())
    }

    fn reflected(&mut self, message: &Message, bytes: &[u8]) -> Result {
        let options = SerializeOptions::new()
            .use_proto_field_name(self.style.proto_names)
            .skip_default_fields(!self.style.print_defaults);
        let value = DynamicMessage::decode(message.descriptor.clone(), bytes)?;
        Ok(value
            .serialize_with_options(&mut serde_json::Serializer::new(&mut *self.out), &options)?)
    }
}

/// Fields may come in any order, and the last of a oneof's wins.
fn gather<'a>(message: &Message, bytes: &'a [u8], values: &mut Values<'a>) -> Result {
    let mut chosen: SmallVec<[usize; 4]> = smallvec![0; message.oneofs];
    wire::each_field(bytes, |number, raw| {
        if let Ok(position) = message.fields.binary_search_by_key(&number, |field| field.number) {
            values.push((position, raw));
            message.fields[position].oneof.into_iter().for_each(|oneof| chosen[oneof] = position);
        }
    })?;
    if message.oneofs > 0 {
        values.retain(|(at, _)| message.fields[*at].oneof.is_none_or(|oneof| chosen[oneof] == *at));
    }
    if !values.is_sorted_by_key(|(position, _)| *position) {
        values.sort_by_key(|(position, _)| *position);
    }
    Ok(())
}

fn is_packed(field: &Field, raw: Raw) -> bool {
    raw.layout == Layout::Delimited && field.layout != Layout::Delimited
}

fn integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// In quotes, since JavaScript's numbers would round it.
fn long(out: &mut Vec<u8>, value: impl itoa::Integer) {
    quoted(out, itoa::Buffer::new().format(value));
}

fn float(out: &mut Vec<u8>, value: impl Into<f64> + Copy + serde::Serialize) -> Result {
    match value.into() {
        f64::INFINITY => quoted(out, "Infinity"),
        f64::NEG_INFINITY => quoted(out, "-Infinity"),
        wide if wide.is_nan() => quoted(out, "NaN"),
        _ => serde_json::to_writer(out, &value)?,
    }
    Ok(())
}
