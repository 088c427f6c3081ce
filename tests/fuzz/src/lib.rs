//! Seeded input, whole and damaged, for the tests of parsers.
//!
//! For a longer search: `PROPTEST_CASES=100000 cargo test --lib fuzz`.

use std::net::IpAddr;

pub use proptest::{self, prelude::*};
use proptest::{collection::vec, sample::Index, test_runner::RngSeed};

/// Every run sees the same cases, so a failure needs no file to repeat it.
pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() }
}

/// Never an IPv4 address in its mapped form, which readers turn back.
pub fn address() -> impl Strategy<Value = IpAddr> {
    any::<IpAddr>().prop_map(|address| address.to_canonical())
}

/// Mostly `valid` input with a few bytes changed, added, lost or repeated, and sometimes noise.
pub fn damaged(valid: impl Strategy<Value: Into<Vec<u8>>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), proptest::sample::select(b"\0\t\n\r \"+,-./09:;=[\\]{}")];
    let edits = vec((0..6_u8, any::<[Index; 2]>(), byte), 1..4);
    let edited = (valid, edits).prop_map(|(valid, edits)| {
        let mut bytes = valid.into();
        for (kind, places, byte) in edits {
            let [at, other] = places.map(|place| place.index(bytes.len() + 1));
            let (next, span) = (bytes.len().min(at + 1), at.min(other)..at.max(other));
            let (range, replacement) = match kind {
                0 => (at..next, vec![byte]),
                1 => (at..at, vec![byte]),
                2 => (at..next, Vec::new()),
                3 => (at..at, vec![b'9'; other % 24]),
                4 => (span, Vec::new()),
                _ => (at..at, bytes[span].to_vec()),
            };
            bytes.splice(range, replacement);
        }
        bytes
    });
    prop_oneof![9 => edited, 1 => vec(any::<u8>(), 0..64)]
}

pub fn damaged_text(valid: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    damaged(valid).prop_map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}
