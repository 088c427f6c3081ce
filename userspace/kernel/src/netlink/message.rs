//! The wire format of netlink (RFC 3549): a header, a fixed body, then attributes.

use std::io;

const HEADER: usize = 16;
const ATTRIBUTE_HEADER: usize = 4;
const NESTED: u16 = libc::NLA_F_NESTED as u16;
/// `NLMSGERR_ATTR_MSG`
const EXPLANATION: u16 = 1;

pub(super) struct Message(Vec<u8>);

impl Message {
    /// Every request is acknowledged, or ends its dump, so that its replies have a last one.
    pub(super) fn new(kind: u16, flags: libc::c_int, body: &[u8]) -> Self {
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | flags) as u16;
        Self([&[0; 4][..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat())
    }

    pub(super) fn attribute(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend(((ATTRIBUTE_HEADER + value.len()) as u16).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub(super) fn nested(self, kind: u16, inner: &[(u16, &[u8])]) -> Self {
        let add = |nest: Self, &(kind, value): &(u16, &[u8])| nest.attribute(kind, value);
        self.attribute(kind | NESTED, &inner.iter().fold(Self(Vec::new()), add).0)
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        let length = self.0.len() as u32;
        self.0[..4].copy_from_slice(&length.to_ne_bytes());
        self.0
    }
}

pub(super) enum Reply<'a> {
    Data(&'a [u8]),
    End(io::Result<()>),
}

pub(super) fn replies(mut datagram: &[u8]) -> impl Iterator<Item = Reply<'_>> {
    std::iter::from_fn(move || {
        let length = u32::from_ne_bytes(field(datagram, 0)?) as usize;
        let kind = u16::from_ne_bytes(field(datagram, 4)?);
        let body = datagram.get(HEADER..length)?;
        datagram = datagram.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(match kind.into() {
            libc::NLMSG_ERROR | libc::NLMSG_DONE => Reply::End(outcome(body)),
            _ => Reply::Data(body),
        })
    })
}

/// The value of the first attribute of this kind after a fixed part of `skip` bytes.
pub(super) fn attribute(body: &[u8], skip: usize, wanted: u16) -> Option<&[u8]> {
    let mut rest = body.get(skip..)?;
    loop {
        let length = usize::from(u16::from_ne_bytes(field(rest, 0)?));
        let value = rest.get(ATTRIBUTE_HEADER..length)?;
        if u16::from_ne_bytes(field(rest, 2)?) & !NESTED == wanted {
            return Some(value);
        }
        rest = rest.get(length.next_multiple_of(4)..)?;
    }
}

pub(super) fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

pub(super) fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value).trim_end_matches('\0').to_owned()
}

fn outcome(body: &[u8]) -> io::Result<()> {
    let error = match field(body, 0).map(i32::from_ne_bytes) {
        Some(code @ ..0) => io::Error::from_raw_os_error(-code),
        _ => return Ok(()),
    };
    match attribute(body, 4 + HEADER, EXPLANATION) {
        Some(explanation) => Err(io::Error::new(error.kind(), text(explanation))),
        None => Err(error),
    }
}
