//! An address or a prefix, as the file and the commands take it.

use std::{fmt, net::IpAddr, str::FromStr};

use edge_limiter_limits::ParseError;
use ipnet::{IpNet, Ipv4Net};
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// Keeps any host bits, so that a typo such as `192.0.2.7/2` can be noticed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr,
)]
pub struct Network(pub IpNet);

impl Network {
    pub fn prefix(self) -> IpNet {
        self.0.trunc()
    }

    pub fn has_host_bits(self) -> bool {
        self.0 != self.prefix()
    }
}

impl FromStr for Network {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let network =
            text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        let expected = "an address or a prefix such as 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32";
        let network: IpNet = network.map_err(|_| ParseError::new(text, expected))?;
        // Dual-stack servers log IPv4 clients in their mapped form.
        Ok(Self(match (network, network.addr().to_canonical()) {
            (IpNet::V6(mapped), IpAddr::V4(address)) if mapped.prefix_len() >= 96 => {
                Ipv4Net::new_assert(address, mapped.prefix_len() - 96).into()
            }
            _ => network,
        }))
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.prefix_len() == self.0.max_prefix_len() {
            self.0.addr().fmt(f)
        } else {
            self.0.fmt(f)
        }
    }
}

edge_limiter_limits::text_schemas!(Network: ["192.0.2.7", "192.0.2.0/24", "2001:db8::/32"]);
