//! Reads a request's key, and tells whether two requests are the same.

use edge_limiter_limits::Digest;
use http::{HeaderMap, HeaderName, header, request::Parts};

use crate::refusal::{Code, Refusal};

pub(super) const KEY: HeaderName = HeaderName::from_static("idempotency-key");
const LONGEST: usize = 255;
/// Found in the names of headers that commonly carry credentials.
const CREDENTIALS: [&str; 6] = ["auth", "cookie", "key", "secret", "session", "token"];

/// A key is the same whether it is bare or a quoted string (RFC 9651, 3.3.3).
pub(super) fn read(headers: &HeaderMap) -> Result<Vec<u8>, Refusal> {
    let mut lines = headers.get_all(KEY).iter();
    let key = lines.next().filter(|_| lines.next().is_none()).and_then(|line| {
        match line.as_bytes().trim_ascii() {
            [b'"', quoted @ ..] => unquote(quoted),
            bare => Some(bare.to_vec()),
        }
    });
    key.filter(|key| (1..=LONGEST).contains(&key.len())).ok_or_else(|| {
        Code::InvalidIdempotencyKey.because(format!(
            "The request must have one Idempotency-Key of 1 to {LONGEST} characters, such as a UUID."
        ))
    })
}

/// Anonymous callers at one address may still be different people to the service, so whatever
/// looks like a credential of theirs counts as part of the request.
pub(super) fn fingerprint(head: &Parts, body: &[u8], is_anonymous: bool) -> Digest {
    let is_credential = |name: &HeaderName| {
        is_anonymous && name != KEY && CREDENTIALS.iter().any(|word| name.as_str().contains(word))
    };
    let mut credentials: Vec<_> = head.headers.iter().filter(|(it, _)| is_credential(it)).collect();
    credentials.sort_by_key(|(name, _)| name.as_str());
    // Nodes of a fleet may be called by their addresses, so only a host's name counts.
    let host = head.headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let name = host.and_then(|host| host.split(':').next()).unwrap_or_default();
    let is_address = name.starts_with('[') || name.parse::<std::net::Ipv4Addr>().is_ok();
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    let line = [head.method.as_str(), if is_address { "" } else { name }, target];
    let credentials = credentials.iter().flat_map(|(name, it)| [name.as_ref(), it.as_bytes()]);
    Digest::of(line.map(str::as_bytes).into_iter().chain([body]).chain(credentials))
}

/// `quoted` is what follows the opening quote.
fn unquote(quoted: &[u8]) -> Option<Vec<u8>> {
    let (mut key, mut bytes) = (Vec::new(), quoted.iter().copied());
    loop {
        match bytes.next()? {
            b'"' => return bytes.next().is_none().then_some(key),
            b'\\' => key.push(bytes.next().filter(|byte| b"\"\\".contains(byte))?),
            byte => key.push(byte),
        }
    }
}
