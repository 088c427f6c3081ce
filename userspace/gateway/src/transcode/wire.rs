//! The Protocol Buffers wire format.

use bytes::Buf;
use prost_reflect::{
    Kind,
    prost::encoding::{
        DecodeContext, WireType, decode_key, decode_varint, encode_varint, skip_field,
    },
};

/// A wire type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    Varint = 0,
    Fixed64 = 1,
    Delimited = 2,
    Fixed32 = 5,
}

/// One value as it stands on the wire: `bytes` if it is delimited, and else `number`.
#[derive(Clone, Copy)]
pub(super) struct Raw<'a> {
    pub(super) layout: Layout,
    pub(super) number: u64,
    pub(super) bytes: &'a [u8],
}

#[derive(Debug, thiserror::Error)]
#[error("it is not a message of the type in `protos`")]
pub(super) struct Malformed;

impl Layout {
    pub(super) fn of(kind: &Kind) -> Self {
        match kind {
            Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => Self::Fixed64,
            Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => Self::Fixed32,
            Kind::String | Kind::Bytes | Kind::Message(_) => Self::Delimited,
            _ => Self::Varint,
        }
    }

    /// The value of a field that is absent.
    pub(super) fn zero(self) -> Raw<'static> {
        Raw { layout: self, number: 0, bytes: &[] }
    }

    #[inline]
    pub(super) fn read<'a>(self, rest: &mut &'a [u8]) -> Result<Raw<'a>, Malformed> {
        let number = match self {
            Self::Varint | Self::Delimited => decode_varint(rest).ok(),
            Self::Fixed64 => rest.try_get_u64_le().ok(),
            Self::Fixed32 => rest.try_get_u32_le().ok().map(u64::from),
        };
        let number = number.ok_or(Malformed)?;
        if self != Self::Delimited {
            return Ok(Raw { number, ..self.zero() });
        }
        let bytes = usize::try_from(number).ok().and_then(|length| rest.split_off(..length));
        Ok(Raw { bytes: bytes.ok_or(Malformed)?, ..self.zero() })
    }

    pub(super) fn write_key(self, out: &mut Vec<u8>, number: u32) {
        write_varint(out, u64::from(number) << 3 | self as u64);
    }

    pub(super) fn write_number(self, out: &mut Vec<u8>, number: u64) {
        match self {
            Self::Varint | Self::Delimited => write_varint(out, number),
            Self::Fixed64 => out.extend_from_slice(&number.to_le_bytes()),
            Self::Fixed32 => out.extend_from_slice(&(number as u32).to_le_bytes()),
        }
    }
}

/// Shows `visit` each field of a message but its groups.
pub(super) fn each_field<'a>(
    mut rest: &'a [u8],
    mut visit: impl FnMut(u32, Raw<'a>),
) -> Result<(), Malformed> {
    while !rest.is_empty() {
        let (number, kind) = decode_key(&mut rest).map_err(|_| Malformed)?;
        let layout = match kind {
            WireType::Varint => Layout::Varint,
            WireType::SixtyFourBit => Layout::Fixed64,
            WireType::LengthDelimited => Layout::Delimited,
            WireType::ThirtyTwoBit => Layout::Fixed32,
            WireType::StartGroup | WireType::EndGroup => {
                skip_field(kind, number, &mut rest, DecodeContext::default())
                    .map_err(|_| Malformed)?;
                continue;
            }
        };
        visit(number, layout.read(&mut rest)?);
    }
    Ok(())
}

/// Appends a message, less one field. `numbers` are those of the fields around it, then its own.
pub(super) fn copy_without(
    out: &mut Vec<u8>,
    mut rest: &[u8],
    numbers: &[u32],
) -> Result<(), Malformed> {
    while !rest.is_empty() {
        let start = rest;
        let (number, kind) = decode_key(&mut rest).map_err(|_| Malformed)?;
        let mut value = rest;
        skip_field(kind, number, &mut rest, DecodeContext::default()).map_err(|_| Malformed)?;
        match numbers.strip_prefix(&[number]) {
            None => out.extend_from_slice(&start[..start.len() - rest.len()]),
            Some([]) => {}
            Some(inner) => {
                let message = Layout::Delimited.read(&mut value)?.bytes;
                Layout::Delimited.write_key(out, number);
                delimited(out, |out| copy_without(out, message, inner))?;
            }
        }
    }
    Ok(())
}

/// Puts a length in front of what `write` appends.
#[inline]
pub(super) fn delimited<E>(
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    out.push(0);
    let start = out.len();
    write(out)?;
    match out.len() - start {
        length @ ..0x80 => out[start - 1] = length as u8,
        length => {
            let mut prefix = Vec::new();
            write_varint(&mut prefix, length as u64);
            out.splice(start - 1..start, prefix);
        }
    }
    Ok(())
}

#[inline]
fn write_varint(out: &mut Vec<u8>, number: u64) {
    match number {
        ..0x80 => out.push(number as u8),
        _ => encode_varint(number, out),
    }
}
