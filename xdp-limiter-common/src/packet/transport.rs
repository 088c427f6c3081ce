//! Transport headers, and the class that they put a packet in.

use super::{ACK, Class, Cursor, ICMP, ICMPV6, Packet, RST, SYN, Shape, TCP, UDP};

#[inline(always)]
pub(super) fn parse(packet: &mut Packet, frame: Cursor<'_>) -> Shape {
    packet.transport_offset = frame.offset();
    match packet.protocol {
        UDP => udp(packet, frame),
        TCP => tcp(packet, frame),
        ICMP | ICMPV6 => icmp(packet, frame),
        _ => Shape::Portless,
    }
}

#[inline(always)]
pub(super) fn later_fragment(packet: &mut Packet) -> Shape {
    packet.class = match packet.protocol {
        UDP => Class::Udp,
        TCP => Class::Tcp,
        ICMP | ICMPV6 => Class::Icmp,
        _ => Class::Other,
    };
    Shape::LaterFragment
}

#[inline(always)]
fn tcp(packet: &mut Packet, frame: Cursor<'_>) -> Shape {
    let Some(header) = frame.peek::<20>() else { return Shape::Malformed };
    packet.source_port = header.u16::<0>();
    packet.destination_port = header.u16::<2>();
    packet.sequence = header.u32::<4>();
    packet.acknowledgement = header.u32::<8>();
    packet.tcp_flags = header.u8::<13>();
    packet.class =
        if packet.tcp_flags & (SYN | ACK | RST) == SYN { Class::Syn } else { Class::Tcp };
    Shape::Tcp
}

#[inline(always)]
fn udp(packet: &mut Packet, frame: Cursor<'_>) -> Shape {
    let Some(header) = frame.peek::<8>() else { return Shape::Malformed };
    packet.source_port = header.u16::<0>();
    packet.destination_port = header.u16::<2>();
    packet.class = match (packet.destination_port, packet.source_port) {
        (67 | 68, 67 | 68) | (546 | 547, 546 | 547) => Class::Dhcp,
        _ => Class::Udp,
    };
    Shape::Udp
}

#[inline(always)]
fn icmp(packet: &mut Packet, frame: Cursor<'_>) -> Shape {
    let Some(header) = frame.peek::<8>() else { return Shape::Malformed };
    let (class, shape) = match (packet.protocol, header.u8::<0>(), header.u8::<1>()) {
        (ICMP, 8, _) | (ICMPV6, 128, _) => (Class::Icmp, Shape::EchoRequest),
        (ICMP, 0, _) | (ICMPV6, 129, _) => (Class::Icmp, Shape::EchoReply),
        (ICMP, 3, 4) | (ICMPV6, 2, _) => (Class::PacketTooBig, Shape::Message),
        // Multicast listener messages too: without them, switches stop delivering solicitations.
        // A flood from beyond the link must not spend this budget, or the router would be lost.
        (ICMPV6, 130..=137 | 143, _) if packet.is_from_link => {
            (Class::NeighbourDiscovery, Shape::Message)
        }
        _ => (Class::Icmp, Shape::Message),
    };
    packet.source_port = header.u16::<4>();
    packet.destination_port = packet.source_port;
    packet.class = class;
    shape
}
