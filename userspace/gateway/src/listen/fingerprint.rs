//! JA3 and JA4: names for a TLS client's software, from its ClientHello.

use md5::Md5;
use sha2::{Digest, Sha256};

/// rustls refuses a longer handshake message, so there is no use in waiting for one.
const LONGEST_HELLO: usize = 0xffff;
/// A hello cut into more records than this is passed on unread.
const MOST_RECORDS: usize = 1024;

const SERVER_NAME: u16 = 0;
const GROUPS: u16 = 10;
const POINT_FORMATS: u16 = 11;
const SIGNATURES: u16 = 13;
const ALPN: u16 = 16;
const VERSIONS: u16 = 43;

pub(crate) struct Fingerprints {
    pub(crate) ja3: String,
    pub(crate) ja4: String,
}

/// The parts of a ClientHello, without GREASE values (RFC 8701).
struct Hello<'a> {
    version: u16,
    ciphers: Vec<u16>,
    extensions: Vec<(u16, &'a [u8])>,
}

struct Reader<'a>(&'a [u8]);

/// The first handshake message of a connection, joined from its records. `None` until all of it
/// has come, and empty if the bytes are no handshake.
pub(super) fn client_hello(bytes: &[u8]) -> Option<Vec<u8>> {
    let (mut records, mut message) = (Reader(bytes), Vec::new());
    for _ in 0..MOST_RECORDS {
        if records.number(1)? != 22 {
            break;
        }
        records.take(2)?;
        message.extend(records.field(2)?);
        match message.get(1..).and_then(|rest| Reader(rest).number(3)) {
            Some(length) if length > LONGEST_HELLO => break,
            Some(length) if message.len() >= 4 + length => return Some(message),
            _ => {}
        }
    }
    Some(Vec::new())
}

impl Fingerprints {
    pub(super) fn of(message: &[u8]) -> Option<Self> {
        Hello::parse(message).map(|hello| Self { ja3: hello.ja3(), ja4: hello.ja4() })
    }
}

impl<'a> Hello<'a> {
    fn parse(message: &'a [u8]) -> Option<Self> {
        let mut body = Reader(Reader(message.strip_prefix(&[1])?).field(3)?);
        let version = body.number(2)? as u16;
        let (_random, _session) = (body.take(32)?, body.field(1)?);
        let (ciphers, _compression) = (codes(body.field(2)?), body.field(1)?);
        let (mut list, mut extensions) = (Reader(body.field(2).unwrap_or_default()), Vec::new());
        while let Some(kind) = list.number(2) {
            extensions.push((kind as u16, list.field(2)?));
        }
        extensions.retain(|&(kind, _)| !is_grease(kind));
        Some(Self { version, ciphers, extensions })
    }

    fn ja3(&self) -> String {
        let formats = self.list(POINT_FORMATS, 1).iter().map(|&format| format.into()).collect();
        let lists = [
            vec![self.version],
            self.ciphers.clone(),
            self.kinds(),
            codes(self.list(GROUPS, 2)),
            formats,
        ];
        let text = lists
            .map(|list| list.iter().map(u16::to_string).collect::<Vec<_>>().join("-"))
            .join(",");
        hex::encode(Md5::digest(text))
    }

    fn ja4(&self) -> String {
        let version = match codes(self.list(VERSIONS, 1)).into_iter().max().unwrap_or(self.version)
        {
            0x0304 => "13",
            0x0303 => "12",
            0x0302 => "11",
            0x0301 => "10",
            0x0300 => "s3",
            _ => "00",
        };
        let (mut ciphers, mut kinds) = (self.ciphers.clone(), self.kinds());
        let target = if kinds.contains(&SERVER_NAME) { 'd' } else { 'i' };
        let counts = format!("{:02}{:02}", ciphers.len().min(99), kinds.len().min(99));
        let protocol = match Reader(self.list(ALPN, 2))
            .field(1)
            .and_then(|name| name.first().zip(name.last()))
        {
            None => "00".to_owned(),
            Some((&first, &last))
                if first.is_ascii_alphanumeric() && last.is_ascii_alphanumeric() =>
            {
                [first, last].map(char::from).iter().collect()
            }
            Some((first, last)) => format!("{:x}{:x}", first >> 4, last & 15),
        };
        kinds.retain(|&kind| kind != SERVER_NAME && kind != ALPN);
        ciphers.sort_unstable();
        kinds.sort_unstable();
        let signatures = codes(self.list(SIGNATURES, 2));
        format!(
            "t{version}{target}{counts}{protocol}_{}_{}",
            short_hash(&ciphers, &[]),
            short_hash(&kinds, &signatures)
        )
    }

    fn kinds(&self) -> Vec<u16> {
        self.extensions.iter().map(|&(kind, _)| kind).collect()
    }

    /// The list that an extension holds, after a length of `width` bytes.
    fn list(&self, wanted: u16, width: usize) -> &'a [u8] {
        let extension = self.extensions.iter().find(|&&(kind, _)| kind == wanted);
        extension.and_then(|&(_, data)| Reader(data).field(width)).unwrap_or_default()
    }
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn field(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.number(width)?;
        self.take(length)
    }
}

fn codes(bytes: &[u8]) -> Vec<u16> {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|&pair| u16::from_be_bytes(pair))
        .filter(|&code| !is_grease(code))
        .collect()
}

fn is_grease(code: u16) -> bool {
    let [high, low] = code.to_be_bytes();
    high == low && low & 15 == 10
}

fn short_hash(first: &[u16], second: &[u16]) -> String {
    if first.is_empty() {
        return "0".repeat(12);
    }
    let in_hex =
        |list: &[u16]| list.iter().map(|code| format!("{code:04x}")).collect::<Vec<_>>().join(",");
    let lists: Vec<_> =
        [first, second].into_iter().filter(|list| !list.is_empty()).map(in_hex).collect();
    hex::encode(&Sha256::digest(lists.join("_"))[..6])
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn sent_by_rustls() -> Vec<u8> {
        let roots = rustls::RootCertStore::empty();
        let builder = rustls::ClientConfig::builder_with_provider(crate::tls::provider());
        let config = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut client =
            rustls::ClientConnection::new(Arc::new(config), "example.com".try_into().unwrap())
                .unwrap();
        let mut bytes = Vec::new();
        client.write_tls(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn a_hello_may_span_records_and_segments() {
        let whole = client_hello(&sent_by_rustls()).unwrap();
        assert!(Fingerprints::of(&whole).unwrap().ja4.starts_with("t13d"));
        let records: Vec<u8> = whole
            .chunks(3)
            .flat_map(|piece| [&[22, 3, 1, 0, piece.len() as u8], piece].concat())
            .collect();
        assert!((0..records.len()).step_by(7).all(|end| client_hello(&records[..end]).is_none()));
        assert_eq!(client_hello(&records), Some(whole));
        assert_eq!(client_hello(b"GET / HTTP/1.1"), Some(Vec::new()));
    }

    proptest! {
        #![proptest_config(edge_limiter_fuzz::seeded())]

        #[test]
        fn a_damaged_hello_gets_a_well_formed_name_or_none(changes in vec((0..300_usize, any::<u8>()), 1..8)) {
            let mut bytes = sent_by_rustls();
            let length = bytes.len();
            changes.into_iter().for_each(|(at, byte)| bytes[at % length] = byte);
            if let Some(names) = client_hello(&bytes).and_then(|message| Fingerprints::of(&message)) {
                prop_assert_eq!((names.ja3.len(), names.ja4.len()), (32, 36));
            }
        }
    }
}
