//! Link and network headers.

use super::{Class, Cursor, Framing, Packet, Shape, transport};
use crate::address::Address;

const IPV4: u16 = 0x0800;
const ARP: u16 = 0x0806;
const IPV6: u16 = 0x86dd;
const VLAN: u16 = 0x8100;
const PROVIDER_VLAN: u16 = 0x88a8;

/// Linux strips any number of priority tags, so a deeper stack cannot be passed unread.
const MAX_TAGS: usize = 4;
/// RFC 8200, section 4.1, leaves room for five of the headers below; RFC 8504, section 5.3,
/// lets a host refuse long chains.
const MAX_EXTENSION_HEADERS: usize = 6;

const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;

#[inline(always)]
pub(super) fn parse(packet: &mut Packet, mut frame: Cursor<'_>, framing: Framing) -> Shape {
    let ether_type = match framing {
        Framing::Ethernet => skip_ethernet(&mut frame),
        Framing::BareIp => frame.peek::<20>().map(|first| match first.u8::<0>() >> 4 {
            4 => IPV4,
            6 => IPV6,
            _ => 0,
        }),
    };
    packet.network_offset = frame.offset();
    match ether_type {
        Some(IPV4) => ipv4(packet, frame),
        Some(IPV6) => ipv6(packet, frame),
        Some(ARP) => arp(packet, frame),
        Some(VLAN | PROVIDER_VLAN) | None => Shape::Unreadable,
        Some(_) => Shape::NotIp,
    }
}

#[inline(always)]
fn skip_ethernet(frame: &mut Cursor<'_>) -> Option<u16> {
    let mut ether_type = frame.peek::<14>()?.u16::<12>();
    frame.skip(14);
    for _ in 0..MAX_TAGS {
        if !matches!(ether_type, VLAN | PROVIDER_VLAN) {
            break;
        }
        ether_type = frame.peek::<4>()?.u16::<2>();
        frame.skip(4);
    }
    Some(ether_type)
}

#[inline(always)]
fn arp(packet: &mut Packet, frame: Cursor<'_>) -> Shape {
    let Some(header) = frame.peek::<28>() else { return Shape::Unreadable };
    packet.source = Address::ipv4(header.u32::<14>());
    packet.class = Class::Arp;
    Shape::Message
}

#[inline(always)]
fn ipv4(packet: &mut Packet, mut frame: Cursor<'_>) -> Shape {
    const MORE_FRAGMENTS: u16 = 0x2000;
    const FRAGMENT_OFFSET: u16 = 0x1fff;

    let Some(header) = frame.peek::<20>() else { return Shape::Unreadable };
    packet.source = Address::ipv4(header.u32::<12>());
    packet.destination = Address::ipv4(header.u32::<16>());
    packet.protocol = header.u8::<9>();

    let fragment = header.u16::<6>();
    if fragment & (MORE_FRAGMENTS | FRAGMENT_OFFSET) != 0 {
        packet.is_fragment = true;
        packet.fragment_id = u32::from(header.u16::<4>());
        if fragment & FRAGMENT_OFFSET != 0 {
            return transport::later_fragment(packet);
        }
    }
    let length = usize::from(header.u8::<0>() & 0x0f) * 4;
    if length < 20 {
        return Shape::Malformed;
    }
    frame.skip(length);
    transport::parse(packet, frame)
}

#[inline(always)]
fn ipv6(packet: &mut Packet, mut frame: Cursor<'_>) -> Shape {
    const FRAGMENT_OFFSET: u16 = 0xfff8;

    let Some(header) = frame.peek::<40>() else { return Shape::Unreadable };
    // A multicast source is invalid (RFC 4291, section 2.7) and could pose as an IPv4 one.
    if header.u8::<8>() == 0xff {
        return Shape::Unreadable;
    }
    packet.source = Address { high: header.u64::<8>(), low: header.u64::<16>() };
    packet.destination = Address { high: header.u64::<24>(), low: header.u64::<32>() };
    packet.protocol = header.u8::<6>();
    // The largest hop limit (RFC 4861, section 3.1), or a link's own multicast group.
    packet.is_from_link = header.u8::<7>() == u8::MAX || header.u16::<24>() == 0xff02;
    frame.skip(40);

    for _ in 0..MAX_EXTENSION_HEADERS {
        if !is_extension(packet.protocol) {
            break;
        }
        let Some(extension) = frame.peek::<8>() else { return Shape::Malformed };
        let is_fragment = packet.protocol == FRAGMENT;
        packet.protocol = extension.u8::<0>();
        if is_fragment {
            packet.is_fragment = true;
            packet.fragment_id = extension.u32::<4>();
            if extension.u16::<2>() & FRAGMENT_OFFSET != 0 {
                return transport::later_fragment(packet);
            }
        }
        // A fragment header has a reserved byte where the others have their length.
        let units = extension.u8::<1>() & u8::from(is_fragment).wrapping_sub(1);
        frame.skip(8 + usize::from(units) * 8);
    }
    if is_extension(packet.protocol) {
        return Shape::Malformed;
    }
    transport::parse(packet, frame)
}

#[inline(always)]
fn is_extension(protocol: u8) -> bool {
    matches!(protocol, HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS)
}
