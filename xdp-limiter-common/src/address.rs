//! IPv4 and IPv6 addresses in one form that fits two registers.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// IPv4 lives in `ffff:ffff::/32`. That is multicast space, so no IPv6 sender can own it.
const IPV4_SPACE: u64 = 0xffff_ffff_0000_0000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub high: u64,
    pub low: u64,
}

impl Address {
    #[inline(always)]
    pub fn ipv4(bits: u32) -> Self {
        Self { high: IPV4_SPACE | u64::from(bits), low: 0 }
    }

    #[inline(always)]
    pub fn is_ipv4(self) -> bool {
        self.source().is_ipv4()
    }

    #[inline(always)]
    pub fn source(self) -> Source {
        Source(self.high)
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => Self::ipv4(address.to_bits()),
            IpAddr::V6(address) => {
                Self { high: (address.to_bits() >> 64) as u64, low: address.to_bits() as u64 }
            }
        }
    }
}

/// What one sender is taken to control: an IPv4 address or an IPv6 /64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Source(pub u64);

impl Source {
    #[inline(always)]
    pub fn is_ipv4(self) -> bool {
        self.0 >= IPV4_SPACE
    }

    /// The /24 or /48 around this source.
    #[inline(always)]
    pub fn prefix(self) -> u64 {
        if self.is_ipv4() { self.0 & !0xff } else { self.0 & !0xffff }
    }

    /// The first address and the prefix length.
    pub fn network(self) -> (IpAddr, u8) {
        if self.is_ipv4() {
            (Ipv4Addr::from_bits(self.0 as u32).into(), 32)
        } else {
            (Ipv6Addr::from_bits(u128::from(self.0) << 64).into(), 64)
        }
    }
}

impl From<IpAddr> for Source {
    fn from(address: IpAddr) -> Self {
        Address::from(address).source()
    }
}
