//! Reads one number, string, boolean or enum, from JSON or from the text of a path or query.

use std::fmt;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use prost_reflect::Kind;
use serde::de::{Error, Unexpected, Visitor};

use super::{schema::Field, wire::Layout};

const ANY_PADDING: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
const BASE64: [GeneralPurpose; 2] = [
    GeneralPurpose::new(&alphabet::STANDARD, ANY_PADDING),
    GeneralPurpose::new(&alphabet::URL_SAFE, ANY_PADDING),
];
/// From here on, a float may not be the whole number that was written.
const INEXACT: f64 = (1_u64 << 53) as f64;

/// Appends the value, without a key.
pub(super) struct Scalar<'a> {
    pub(super) field: &'a Field,
    pub(super) out: &'a mut Vec<u8>,
}

impl Scalar<'_> {
    /// As a JSON string, except that a boolean has no other way to be written here.
    pub(super) fn text<E: Error>(self, text: &str) -> Result<(), E> {
        match (&self.field.kind, text.parse()) {
            (Kind::Bool, Ok(flag)) => self.visit_bool(flag),
            _ => self.visit_str(text),
        }
    }

    fn integer(&self, value: i128) -> Option<u64> {
        let zigzag = |value: i64| (value << 1 ^ value >> 63).cast_unsigned();
        let narrow = || i32::try_from(value).ok().map(i64::from);
        match self.field.kind {
            Kind::Int32 | Kind::Sfixed32 | Kind::Enum(_) => narrow().map(i64::cast_unsigned),
            Kind::Int64 | Kind::Sfixed64 => i64::try_from(value).ok().map(i64::cast_unsigned),
            Kind::Uint32 | Kind::Fixed32 => u32::try_from(value).ok().map(u64::from),
            Kind::Uint64 | Kind::Fixed64 => u64::try_from(value).ok(),
            Kind::Sint32 => narrow().map(zigzag),
            Kind::Sint64 => i64::try_from(value).ok().map(zigzag),
            Kind::Double | Kind::Float => self.float(value as f64),
            _ => None,
        }
    }

    fn float(&self, value: f64) -> Option<u64> {
        match self.field.kind {
            Kind::Double => Some(value.to_bits()),
            Kind::Float if value.is_finite() && (value as f32).is_infinite() => None,
            Kind::Float => Some((value as f32).to_bits().into()),
            _ if value.fract() == 0.0 && value.abs() < INEXACT => self.integer(value as i128),
            _ => None,
        }
    }

    fn number_in(&self, text: &str) -> Option<u64> {
        if let Kind::Enum(values) = &self.field.kind
            && let Some(value) = values.get_value_by_name(text)
        {
            return self.integer(value.number().into());
        }
        match (text, text.parse()) {
            (_, Ok(integer)) if integer != 0 => self.integer(integer),
            ("NaN" | "Infinity" | "-Infinity", _) => self.float(text.parse().ok()?),
            _ => self.float(text.parse().ok().filter(|value: &f64| value.is_finite())?),
        }
    }

    fn put<E: Error>(self, number: Option<u64>, sent: Unexpected) -> Result<(), E> {
        let number = number.ok_or_else(|| E::invalid_value(sent, &self))?;
        self.field.layout.write_number(self.out, number);
        Ok(())
    }

    fn put_bytes(self, bytes: &[u8]) {
        Layout::Delimited.write_number(self.out, bytes.len() as u64);
        self.out.extend_from_slice(bytes);
    }
}

impl Visitor<'_> for Scalar<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.field.kind {
            Kind::Enum(values) => write!(f, "a value of {}", values.name()),
            Kind::Message(message) => write!(f, "a message of type {}", message.name()),
            Kind::Bytes => f.write_str("base64"),
            kind => write!(f, "a value of type {kind:?}"),
        }?;
        write!(f, " for `{}`", self.field.name)
    }

    fn visit_bool<E: Error>(self, flag: bool) -> Result<(), E> {
        let number = matches!(self.field.kind, Kind::Bool).then_some(flag.into());
        self.put(number, Unexpected::Bool(flag))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        let number = self.integer(value.into());
        self.put(number, Unexpected::Signed(value))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        let number = self.integer(value.into());
        self.put(number, Unexpected::Unsigned(value))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        let number = self.float(value);
        self.put(number, Unexpected::Float(value))
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        let number = self.field.takes_null().then_some(0);
        self.put(number, Unexpected::Unit)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        let sent = if text.len() > 64 { Unexpected::Other("text") } else { Unexpected::Str(text) };
        match self.field.kind {
            Kind::String => self.put_bytes(text.as_bytes()),
            Kind::Bytes => {
                let bytes = BASE64.iter().find_map(|engine| engine.decode(text).ok());
                let bytes = bytes.ok_or_else(|| E::invalid_value(sent, &self))?;
                self.put_bytes(&bytes);
            }
            _ => {
                let number = self.number_in(text);
                return self.put(number, sent);
            }
        }
        Ok(())
    }
}
