//! IP packets with correct checksums, in the family of their addresses.

use std::net::{IpAddr, SocketAddr};

use etherparse::{
    IpFragOffset, IpHeaders, IpNumber, Ipv6FragmentHeader, PacketBuilder, PacketBuilderStep,
    TcpHeader, TcpOptionElement,
};

const TTL: u8 = 64;
const BUILDS: &str = "a small packet can be written to memory";

/// The flags and numbers of a TCP segment.
#[derive(Clone, Copy, Debug)]
pub enum Segment {
    Syn { sequence: u32 },
    SynAck { sequence: u32, acknowledgement: u32 },
    Ack { sequence: u32, acknowledgement: u32 },
    Reset { sequence: u32 },
}

pub fn udp(from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    ip(from.ip(), to.ip()).udp(from.port(), to.port()).write(&mut packet, payload).expect(BUILDS);
    packet
}

pub fn tcp(from: SocketAddr, to: SocketAddr, segment: Segment) -> Vec<u8> {
    let (sequence, acknowledgement) = match segment {
        Segment::Syn { sequence } | Segment::Reset { sequence } => (sequence, None),
        Segment::SynAck { sequence, acknowledgement }
        | Segment::Ack { sequence, acknowledgement } => (sequence, Some(acknowledgement)),
    };
    let mut header = TcpHeader::new(from.port(), to.port(), sequence, 64_240);
    header.syn = matches!(segment, Segment::Syn { .. } | Segment::SynAck { .. });
    header.rst = matches!(segment, Segment::Reset { .. });
    header.ack = acknowledgement.is_some();
    header.acknowledgment_number = acknowledgement.unwrap_or(0);
    if header.syn {
        header.set_options(&[TcpOptionElement::MaximumSegmentSize(1460)]).expect(BUILDS);
    }
    let mut packet = Vec::new();
    ip(from.ip(), to.ip()).tcp_header(header).write(&mut packet, &[]).expect(BUILDS);
    packet
}

pub fn icmp(from: IpAddr, to: IpAddr, kind: u8, code: u8, rest: [u8; 4]) -> Vec<u8> {
    let mut packet = Vec::new();
    match from {
        IpAddr::V4(_) => ip(from, to).icmpv4_raw(kind, code, rest).write(&mut packet, &[0; 24]),
        IpAddr::V6(_) => ip(from, to).icmpv6_raw(kind, code, rest).write(&mut packet, &[0; 24]),
    }
    .expect(BUILDS);
    packet
}

pub fn echo_request(from: IpAddr, to: IpAddr) -> Vec<u8> {
    icmp(from, to, if from.is_ipv4() { 8 } else { 128 }, 0, [0, 1, 0, 1])
}

/// A packet of any protocol, with `payload` straight after the IP header.
pub fn raw(from: IpAddr, to: IpAddr, protocol: u8, payload: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    ip(from, to).write(&mut packet, IpNumber(protocol), payload).expect(BUILDS);
    packet
}

/// A part of UDP datagram `id` that starts `offset` bytes in and is not the last.
pub fn fragment(from: IpAddr, to: IpAddr, id: u16, offset: u16, payload: &[u8]) -> Vec<u8> {
    let offset = IpFragOffset::try_new(offset / 8).expect(BUILDS);
    let mut headers = headers(from, to);
    match &mut headers {
        IpHeaders::Ipv4(header, _) => {
            (header.identification, header.fragment_offset) = (id, offset);
            (header.dont_fragment, header.more_fragments) = (false, true);
        }
        IpHeaders::Ipv6(_, extensions) => {
            extensions.fragment =
                Some(Ipv6FragmentHeader::new(IpNumber::UDP, offset, true, id.into()));
        }
    }
    let mut packet = Vec::new();
    PacketBuilder::ip(headers).write(&mut packet, IpNumber::UDP, payload).expect(BUILDS);
    packet
}

/// Puts an Ethernet header, and a VLAN tag of each given type, in front of an IP packet.
pub fn ethernet(tags: &[u16], packet: &[u8]) -> Vec<u8> {
    let mut frame = vec![2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2];
    for tag in tags {
        frame.extend(tag.to_be_bytes());
        frame.extend(7u16.to_be_bytes());
    }
    frame.extend(if packet[0] >> 4 == 4 { [0x08, 0x00] } else { [0x86, 0xdd] });
    frame.extend(packet);
    frame
}

fn ip(from: IpAddr, to: IpAddr) -> PacketBuilderStep<IpHeaders> {
    PacketBuilder::ip(headers(from, to))
}

fn headers(from: IpAddr, to: IpAddr) -> IpHeaders {
    match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            let header =
                etherparse::Ipv4Header::new(0, TTL, IpNumber::UDP, from.octets(), to.octets());
            IpHeaders::Ipv4(header.expect(BUILDS), Default::default())
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            let (source, destination) = (from.octets(), to.octets());
            let header = etherparse::Ipv6Header {
                source,
                destination,
                hop_limit: TTL,
                ..Default::default()
            };
            IpHeaders::Ipv6(header, Default::default())
        }
        _ => panic!("{from} and {to} are of different families"),
    }
}
