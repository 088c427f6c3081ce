//! What comes before the first request: a PROXY header, a TLS handshake, the choice of protocol.

use std::{io, net::IpAddr, sync::Arc};

use bytes::Buf;
use ppp::{PartialResult, v1, v2};
use tokio_rustls::TlsAcceptor;

use super::fingerprint::{self, Fingerprints};
use crate::{
    identity::Caller,
    transport::{Socket, Transport},
};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";
const LONGEST_PROXY_LINE: usize = 107;

pub(super) struct Greeting {
    pub(super) transport: Transport,
    pub(super) is_http2: bool,
    pub(super) tls: Option<Box<TlsFacts>>,
}

pub(crate) struct TlsFacts {
    pub(crate) fingerprints: Option<Fingerprints>,
    /// Whom a verified client certificate names.
    pub(crate) holder: Option<Arc<Caller>>,
}

/// The client that a PROXY header names, or `None` if the proxy speaks for itself.
pub(super) async fn proxied_client(socket: &mut Socket) -> io::Result<Option<IpAddr>> {
    let (length, client) =
        socket.look_ahead(proxy_header).await?.ok_or(io::ErrorKind::InvalidData)?;
    socket.ahead.advance(length);
    Ok(client.map(|address| address.to_canonical()))
}

pub(super) async fn plain(mut socket: Socket) -> io::Result<Greeting> {
    let is_http2 = |bytes: &[u8]| match bytes.starts_with(HTTP2_PREFACE) {
        false if HTTP2_PREFACE.starts_with(bytes) => None,
        is_http2 => Some(is_http2),
    };
    let is_http2 = socket.look_ahead(is_http2).await?;
    Ok(Greeting { transport: Transport::Plain(socket), is_http2, tls: None })
}

pub(super) async fn secure(mut socket: Socket, acceptor: &TlsAcceptor) -> io::Result<Greeting> {
    let hello = socket.look_ahead(fingerprint::client_hello).await?;
    let stream = acceptor.accept(socket).await?;
    let session = stream.get_ref().1;
    let certificate = session.peer_certificates().and_then(<[_]>::first);
    let facts = TlsFacts {
        fingerprints: Fingerprints::of(&hello),
        holder: certificate
            .and_then(|certificate| Caller::of_certificate(certificate))
            .map(Arc::new),
    };
    let is_http2 = session.alpn_protocol() == Some(b"h2");
    Ok(Greeting {
        transport: Transport::Tls(Box::new(stream.into())),
        is_http2,
        tls: Some(facts.into()),
    })
}

/// `None` until there are enough bytes, and then a valid header's length and client.
fn proxy_header(bytes: &[u8]) -> Option<Option<(usize, Option<IpAddr>)>> {
    if *bytes.first()? == b'P' {
        let Some(end) = memchr::memchr(b'\n', bytes) else {
            return (bytes.len() > LONGEST_PROXY_LINE).then_some(None);
        };
        let client =
            v1::Header::try_from(&bytes[..=end]).ok().map(|header| match header.addresses {
                v1::Addresses::Tcp4(ends) => Some(ends.source_address.into()),
                v1::Addresses::Tcp6(ends) => Some(ends.source_address.into()),
                v1::Addresses::Unknown => None,
            });
        return Some(client.map(|client| (end + 1, client)));
    }
    match v2::Header::try_from(bytes) {
        Err(error) => error.is_complete().then_some(None),
        Ok(header) => {
            let client = match (header.command, header.addresses) {
                (v2::Command::Proxy, v2::Addresses::IPv4(ends)) => Some(ends.source_address.into()),
                (v2::Command::Proxy, v2::Addresses::IPv6(ends)) => Some(ends.source_address.into()),
                _ => None,
            };
            Some(Some((header.len(), client)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_header_is_read_however_it_is_split() {
        let binary =
            b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x07\x0a\0\0\x01\x30\x39\x01\xbb";
        for header in [&b"PROXY TCP4 192.0.2.7 10.0.0.1 12345 443\r\n"[..], binary] {
            assert!((0..header.len()).all(|end| proxy_header(&header[..end]).is_none()));
            let client = Some(IpAddr::from([192, 0, 2, 7]));
            assert_eq!(
                proxy_header(&[header, b"GET /"].concat()),
                Some(Some((header.len(), client)))
            );
        }
        assert_eq!(proxy_header(b"POST / HTTP/1.1\r\n"), Some(None));
        assert_eq!(proxy_header(b"GET / HTTP/1.1\r\nHost: a\r\n"), Some(None));
    }
}

#[cfg(test)]
mod fuzz {
    use edge_limiter_fuzz::*;

    use super::*;

    /// Either version, written by hand from the specification.
    fn header() -> impl Strategy<Value = (Vec<u8>, IpAddr)> {
        let parts = (address(), any::<u16>(), prop::option::of(0..20_u8));
        parts.prop_map(|(client, port, padding)| {
            let (version, family, octets) = match client {
                IpAddr::V4(address) => (4, 0x11, address.octets().to_vec()),
                IpAddr::V6(address) => (6, 0x21, address.octets().to_vec()),
            };
            let Some(padding) = padding else {
                let server = if version == 4 { "192.0.2.1" } else { "2001:db8::1" };
                let line = format!("PROXY TCP{version} {client} {server} {port} 443\r\n");
                return (line.into_bytes(), client);
            };
            let (server, ports) = (vec![1; octets.len()], [port.to_be_bytes(), [1, 187]].concat());
            let rest =
                [octets, server, ports, vec![4, 0, padding], vec![0; padding.into()]].concat();
            let start = b"\r\n\r\n\0\r\nQUIT\n\x21";
            ([start, &[family, 0, rest.len() as u8][..], &rest].concat(), client)
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_header_gives_its_client_and_leaves_what_follows(
            (header, client) in header(),
            after: Vec<u8>,
        ) {
            prop_assert!((0..header.len()).all(|end| proxy_header(&header[..end]).is_none()));
            let read = proxy_header(&[&header[..], &after].concat());
            prop_assert_eq!(read, Some(Some((header.len(), Some(client)))));
        }

        #[test]
        fn a_verdict_on_a_damaged_header_stands_whatever_follows(
            bytes in damaged(header().prop_map(|(header, _)| header)),
        ) {
            let first = (0..=bytes.len()).find_map(|end| proxy_header(&bytes[..end]));
            prop_assert_eq!(first, proxy_header(&bytes));
            prop_assert!(first.flatten().is_none_or(|(length, _)| length <= bytes.len()));
        }
    }
}
