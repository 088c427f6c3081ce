//! Interfaces and their XDP programs.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use xdp_limiter_common::packet::Framing;

use super::{
    Netlink,
    message::{Message, attribute, field, text},
};

/// The size of `struct ifinfomsg`.
const BODY: usize = 16;

// Attributes inside IFLA_XDP, and their flags, from <linux/if_link.h>.
const XDP_FD: u16 = 1;
const XDP_FLAGS: u16 = 3;
const XDP_DRIVER_PROGRAM: u16 = 5;
const XDP_GENERIC_PROGRAM: u16 = 6;
const XDP_OFFLOADED_PROGRAM: u16 = 7;
const ONLY_IF_VACANT: u32 = 1;
const ARPHRD_RAWIP: u16 = 519;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum XdpMode {
    Generic = 2,
    Native = 4,
    Offloaded = 8,
}

pub(crate) struct Link {
    pub(crate) index: u32,
    pub(crate) name: String,
    /// `None` for a link header that the filter cannot read.
    pub(crate) framing: Option<Framing>,
    pub(crate) mtu: u32,
    /// The attached program's mode and id.
    pub(crate) xdp: Option<(XdpMode, u32)>,
}

impl Netlink {
    pub(crate) fn links(&mut self) -> io::Result<Vec<Link>> {
        let mut links = Vec::new();
        let request = Message::new(libc::RTM_GETLINK, libc::NLM_F_DUMP, &[0; BODY]);
        self.exchange(request, |body| links.extend(Link::parse(body)))?;
        Ok(links)
    }

    /// Attaches, replaces or (with `None`) removes a program. It never replaces one that
    /// appeared after `link` was read with none.
    pub(crate) fn set_xdp(
        &mut self,
        link: &Link,
        mode: XdpMode,
        program: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        let mut body = [0; BODY];
        body[4..8].copy_from_slice(&link.index.to_ne_bytes());
        let descriptor = program.map_or(-1, |program| program.as_raw_fd());
        let flags = mode as u32 | if link.xdp.is_none() { ONLY_IF_VACANT } else { 0 };
        let request = Message::new(libc::RTM_SETLINK, 0, &body).nested(
            libc::IFLA_XDP,
            &[(XDP_FD, &descriptor.to_ne_bytes()), (XDP_FLAGS, &flags.to_ne_bytes())],
        );
        self.exchange(request, |_| {})
    }
}

impl Link {
    fn parse(body: &[u8]) -> Option<Self> {
        let number = |value: &[u8]| field(value, 0).map(u32::from_ne_bytes);
        let xdp = attribute(body, BODY, libc::IFLA_XDP).unwrap_or_default();
        let modes = [
            (XdpMode::Native, XDP_DRIVER_PROGRAM),
            (XdpMode::Generic, XDP_GENERIC_PROGRAM),
            (XdpMode::Offloaded, XDP_OFFLOADED_PROGRAM),
        ];
        Some(Self {
            index: u32::from_ne_bytes(field(body, 4)?),
            name: text(attribute(body, BODY, libc::IFLA_IFNAME)?),
            framing: match u16::from_ne_bytes(field(body, 2)?) {
                libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK => Some(Framing::Ethernet),
                libc::ARPHRD_NONE | libc::ARPHRD_PPP | ARPHRD_RAWIP => Some(Framing::BareIp),
                _ => None,
            },
            mtu: number(attribute(body, BODY, libc::IFLA_MTU)?)?,
            xdp: modes.iter().find_map(|&(mode, id)| Some((mode, number(attribute(xdp, 0, id)?)?))),
        })
    }
}
