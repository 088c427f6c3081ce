//! Who or what a charge is counted against.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
    str::FromStr,
    sync::Arc,
};

use ipnet::IpNet;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use sha2::{Digest as _, Sha256};

use crate::{Key, ParseError};

/// Counters are keyed by a digest, so no name can collide with another, choose a Redis hash slot
/// or take more room than the next. Stored data depends on how these digests are made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub digest: Digest,
    /// The same for an org, its users and its keys, so that their counters can live together.
    pub home: Digest,
    /// Whether credentials or the configuration vouch for it; anyone can mint the other kind.
    pub verified: bool,
    /// For people: `org acme`, `user ada of acme`, `address 192.0.2.7`.
    pub label: Arc<str>,
}

/// The first 128 bits of a SHA-256.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    SerializeDisplay,
    DeserializeFromStr,
)]
pub struct Digest(pub [u64; 2]);

/// One subscriber on the network: an IPv4 address or an IPv6 /64.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct Source(IpAddr);

impl Subject {
    const LABEL_CHARS: usize = 256;

    /// The subject for which `key` has `value`.
    pub fn new(key: &Key, value: &str) -> Self {
        let digest = Digest::of([key.to_string().as_bytes(), value.as_bytes()]);
        let label = match key {
            Key::Global => "this service".into(),
            _ => Self::label(key, value),
        };
        Self {
            digest,
            home: digest,
            verified: *key != Key::Ip && !key.is_chosen_by_caller(),
            label,
        }
    }

    pub fn org(name: &str) -> Self {
        Self::new(&Key::Org, name)
    }

    pub fn address(source: Source) -> Self {
        Self::new(&Key::Ip, &source.to_string())
    }

    /// Users of two issuers or two orgs are different users, whatever their names.
    pub fn user(issuer: &str, org: Option<&str>, name: &str) -> Self {
        let digest = Digest::of(["user", issuer, org.unwrap_or_default(), name].map(str::as_bytes));
        let home = org.map_or(digest, |org| Self::org(org).digest);
        Self { digest, home, verified: true, label: Self::label(&Key::User, name) }.of(org)
    }

    pub fn api_key(org: &str, id: &str) -> Self {
        Self { home: Self::org(org).digest, ..Self::new(&Key::ApiKey, id) }.of(Some(org))
    }

    /// The subject of a limit that counts by this and `other` together.
    pub fn and(&self, other: &Self) -> Self {
        Self {
            digest: Digest::of([b"and", &self.digest.to_bytes()[..], &other.digest.to_bytes()[..]]),
            home: self.home,
            verified: self.verified && other.verified,
            label: format!("{} and {}", self.label, other.label).into(),
        }
    }

    /// The name of the org that is `home`, from the label of the org, or of a user or key of it.
    /// Names may hold any words, so a reading counts only if its digest fits.
    pub fn org_of_label(label: &str, home: Digest) -> Option<&str> {
        let after_of = label.match_indices(" of ").map(|(at, of)| &label[at + of.len()..]);
        let rests = label.strip_prefix("org ").into_iter().chain(after_of);
        let mut names = rests.flat_map(|rest| {
            [rest].into_iter().chain(rest.match_indices(" and ").map(|(end, _)| &rest[..end]))
        });
        names.find(|name| Self::org(name).digest == home)
    }

    fn of(self, org: Option<&str>) -> Self {
        let Some(org) = org else { return self };
        Self { label: format!("{} of {}", self.label, Self::clipped(org)).into(), ..self }
    }

    fn clipped(value: &str) -> &str {
        if value.len() <= Self::LABEL_CHARS {
            return value;
        }
        &value[..value.char_indices().nth(Self::LABEL_CHARS).map_or(value.len(), |(end, _)| end)]
    }

    fn label(key: &Key, value: &str) -> Arc<str> {
        [key.noun(), " ", Self::clipped(value)].concat().into()
    }
}

impl Digest {
    /// Each part is preceded by its length, so parts cannot run into each other.
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        let hash = hash.finalize();
        Self::from(u128::from_be_bytes(std::array::from_fn(|index| hash[index])))
    }

    pub fn to_hex(self) -> [u8; 32] {
        let mut text = [0; 32];
        // The lengths match, which is all that can fail.
        let _ = hex::encode_to_slice(self.to_bytes(), &mut text);
        text
    }

    pub fn to_bytes(self) -> [u8; 16] {
        u128::from(self).to_be_bytes()
    }
}

impl From<u128> for Digest {
    fn from(bits: u128) -> Self {
        Self([(bits >> 64) as u64, bits as u64])
    }
}

impl From<Digest> for u128 {
    fn from(Digest([high, low]): Digest) -> Self {
        Self::from(high) << 64 | Self::from(low)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from(*self))
    }
}

impl FromStr for Digest {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bits = u128::from_str_radix(text, 16);
        bits.map(Self::from).map_err(|_| ParseError::new(text, "32 hexadecimal digits"))
    }
}

impl Source {
    pub fn address(self) -> IpAddr {
        self.0
    }

    pub fn network(self) -> IpNet {
        IpNet::new_assert(self.0, if self.0.is_ipv4() { 32 } else { 64 })
    }
}

impl From<IpAddr> for Source {
    fn from(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_ipv4() { self.0.fmt(f) } else { self.network().fmt(f) }
    }
}

impl FromStr for Source {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let address = text.strip_suffix("/64").unwrap_or(text).parse::<IpAddr>();
        address.map(Self::from).map_err(|_| ParseError::new(text, "an IP address"))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_label_names_its_org_whatever_the_names_hold() {
        let org = "bread and butter of old";
        let user = Subject::user("", Some(org), "ada of acme");
        let route = Subject::new(&Key::Route, "a");
        for subject in [Subject::org(org), Subject::api_key(org, "1"), user.and(&route), user] {
            assert_eq!(Subject::org_of_label(&subject.label, subject.home), Some(org));
        }
        let alone = Subject::user("", None, "ada of acme");
        assert_eq!(Subject::org_of_label(&alone.label, alone.home), None);
    }

    #[test]
    fn names_cannot_collide() {
        let subjects = [
            Subject::user("a", Some("b:c"), "d"),
            Subject::user("a", Some("b"), "c:d"),
            Subject::user("a:b", Some("c"), "d"),
            Subject::user("a", None, "d"),
            Subject::org("192.0.2.7"),
            Subject::org("{192.0.2.7}"),
            Subject::address("192.0.2.7".parse().unwrap()),
            Subject::new(&Key::Header("org".into()), "192.0.2.7"),
        ];
        let digests: HashSet<_> = subjects.iter().map(|subject| subject.digest).collect();
        assert_eq!(digests.len(), subjects.len());
    }

    #[test]
    fn a_source_is_an_ipv4_address_or_an_ipv6_network() {
        for (address, source) in [
            ("192.0.2.7", "192.0.2.7"),
            ("::ffff:192.0.2.7", "192.0.2.7"),
            ("2001:db8:1:2:3:4:5:6", "2001:db8:1:2::/64"),
        ] {
            assert_eq!(address.parse::<Source>().unwrap().to_string(), source);
        }
    }
}
