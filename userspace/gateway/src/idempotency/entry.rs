//! What stands in the store under a key.

use bytes::{Buf, BufMut, Bytes};
use edge_limiter_limits::{Digest, Moment};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    /// Of the request that the key was first used for.
    pub(super) fingerprint: Digest,
    pub(super) state: State,
}

#[derive(Debug, PartialEq)]
pub(super) enum State {
    /// If it still says so after `until`, its node has crashed or lost the store.
    Running {
        until: Moment,
        attempt: u128,
    },
    /// The service may have acted, and did not say.
    Unknown,
    /// The reply was too large or broke off.
    NotKept(StatusCode),
    Answered(Box<Answer>),
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Answer {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) trailers: HeaderMap,
    pub(super) body: Bytes,
}

impl Entry {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.fingerprint.to_bytes().to_vec();
        match &self.state {
            State::Running { until, attempt } => {
                bytes.put_u8(0);
                bytes.put_u64(until.0);
                bytes.put_u128(*attempt);
            }
            State::Unknown => bytes.put_u8(1),
            State::NotKept(status) => {
                bytes.put_u8(2);
                bytes.put_u16(status.as_u16());
            }
            State::Answered(answer) => {
                bytes.put_u8(3);
                bytes.put_u16(answer.status.as_u16());
                put_fields(&mut bytes, &answer.headers);
                put_fields(&mut bytes, &answer.trailers);
                bytes.put_slice(&answer.body);
            }
        }
        bytes
    }

    pub(super) fn parse(mut bytes: Bytes) -> Option<Self> {
        let fingerprint = bytes.try_get_u128().ok()?.into();
        let state = match bytes.try_get_u8().ok()? {
            0 => State::Running {
                until: Moment(bytes.try_get_u64().ok()?),
                attempt: bytes.try_get_u128().ok()?,
            },
            1 => State::Unknown,
            2 => State::NotKept(take_status(&mut bytes)?),
            3 => State::Answered(Box::new(Answer {
                status: take_status(&mut bytes)?,
                headers: take_fields(&mut bytes)?,
                trailers: take_fields(&mut bytes)?,
                body: bytes,
            })),
            _ => return None,
        };
        Some(Self { fingerprint, state })
    }
}

fn put_fields(bytes: &mut Vec<u8>, fields: &HeaderMap) {
    bytes.put_u32(fields.len() as u32);
    for text in fields.iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]) {
        bytes.put_u32(text.len() as u32);
        bytes.put_slice(text);
    }
}

fn take_status(bytes: &mut Bytes) -> Option<StatusCode> {
    bytes.try_get_u16().ok()?.try_into().ok()
}

fn take_fields(bytes: &mut Bytes) -> Option<HeaderMap> {
    let count = bytes.try_get_u32().ok()?;
    let mut text = || {
        let length = bytes.try_get_u32().ok()? as usize;
        (length <= bytes.len()).then(|| bytes.split_to(length))
    };
    let mut field = || {
        Some((
            HeaderName::from_bytes(&text()?).ok()?,
            HeaderValue::from_maybe_shared(text()?).ok()?,
        ))
    };
    (0..count).map(|_| field()).collect()
}
