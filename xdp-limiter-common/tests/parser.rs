//! The parser against etherparse, and against arbitrary bytes.

#![expect(clippy::unwrap_used, reason = "a failure here is a failed test")]

use std::net::IpAddr;

use etherparse::*;
use proptest::{
    collection::vec,
    option,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use xdp_limiter_common::{
    address::Address,
    packet::{ACK, Cursor, Framing, Packet, RST, SYN, Shape},
};

fn parse(frame: &[u8], framing: Framing) -> Packet {
    let mut packet = Packet::default();
    packet.read(Cursor::new(frame), framing);
    packet
}

fn fragment_offset() -> impl Strategy<Value = IpFragOffset> {
    prop_oneof![4 => Just(0), 1 => 1..8000u16]
        .prop_map(|offset| IpFragOffset::try_new(offset).unwrap())
}

fn ipv4() -> impl Strategy<Value = IpHeaders> {
    (any::<([u8; 4], [u8; 4])>(), 0..=10usize, fragment_offset()).prop_map(
        |((from, to), words, offset)| {
            let mut header = Ipv4Header::new(0, 64, IpNumber::UDP, from, to).unwrap();
            header.options = vec![1; words * 4].as_slice().try_into().unwrap();
            header.fragment_offset = offset;
            IpHeaders::Ipv4(header, Ipv4Extensions::default())
        },
    )
}

fn ipv6() -> impl Strategy<Value = IpHeaders> {
    let extension = || {
        option::of((0..20usize).prop_map(|units| {
            Ipv6RawExtHeader::new_raw(IpNumber::UDP, &vec![0; 6 + units * 8]).unwrap()
        }))
    };
    let addresses = any::<([u8; 16], [u8; 16])>()
        .prop_filter("unicast", |(from, to)| from[0] != 0xff && to[0] != 0xff);
    (addresses, extension(), extension(), extension(), option::of(fragment_offset())).prop_map(
        |((source, destination), hop_by_hop_options, destination_options, routing, fragment)| {
            let extensions = Ipv6Extensions {
                hop_by_hop_options,
                destination_options,
                routing: routing.map(|routing| Ipv6RoutingExtensions {
                    routing,
                    final_destination_options: None,
                }),
                fragment: fragment
                    .map(|offset| Ipv6FragmentHeader::new(IpNumber::UDP, offset, false, 7)),
                auth: None,
            };
            IpHeaders::Ipv6(Ipv6Header { source, destination, ..Ipv6Header::default() }, extensions)
        },
    )
}

prop_compose! {
    fn valid_frame()(
        tags in 0..3,
        ip in prop_oneof![ipv4(), ipv6()],
        transport in 0..4,
        (from, to, sequence, acknowledgement) in any::<(u16, u16, u32, u32)>(),
        (syn, ack, rst) in any::<(bool, bool, bool)>(),
        payload in vec(any::<u8>(), 0..40),
    ) -> Vec<u8> {
        let is_ipv4 = matches!(ip, IpHeaders::Ipv4(..));
        let (link, tag) = (PacketBuilder::ethernet2([2; 6], [4; 6]), VlanId::try_new(7).unwrap());
        let network = match tags {
            0 => link.ip(ip),
            1 => link.single_vlan(tag).ip(ip),
            _ => link.double_vlan(tag, tag).ip(ip),
        };
        let mut tcp = TcpHeader::new(from, to, sequence, 1000);
        (tcp.syn, tcp.ack, tcp.rst, tcp.acknowledgment_number) = (syn, ack, rst, acknowledgement);
        let mut frame = Vec::new();
        match transport {
            0 => network.udp(from, to).write(&mut frame, &payload),
            1 => network.tcp_header(tcp).write(&mut frame, &payload),
            2 if is_ipv4 => network.icmpv4_echo_request(from, to).write(&mut frame, &payload),
            2 => network.icmpv6_echo_request(from, to).write(&mut frame, &payload),
            _ => network.write(&mut frame, IpNumber::GRE, &payload),
        }
        .unwrap();
        frame
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 3000,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn agrees_with_etherparse_on_valid_frames(frame in valid_frame()) {
        let ours = parse(&frame, Framing::Ethernet);
        let theirs = SlicedPacket::from_ethernet(&frame).unwrap();
        let (from, to): (IpAddr, IpAddr) = match theirs.net.as_ref().unwrap() {
            NetSlice::Ipv4(ip) => (ip.header().source().into(), ip.header().destination().into()),
            NetSlice::Ipv6(ip) => (ip.header().source().into(), ip.header().destination().into()),
            NetSlice::Arp(_) => unreachable!(),
        };
        prop_assert_eq!((ours.source, ours.destination), (Address::from(from), Address::from(to)));
        let payload = theirs.ip_payload().unwrap();
        prop_assert_eq!(ours.protocol, payload.ip_number.0);
        prop_assert_eq!(ours.shape == Shape::LaterFragment, payload.fragmented);

        let ports = (ours.source_port, ours.destination_port);
        match &theirs.transport {
            Some(TransportSlice::Udp(udp)) => {
                prop_assert_eq!((ours.shape, ports), (Shape::Udp, (udp.source_port(), udp.destination_port())));
            }
            Some(TransportSlice::Tcp(tcp)) => {
                prop_assert_eq!((ours.shape, ports), (Shape::Tcp, (tcp.source_port(), tcp.destination_port())));
                prop_assert_eq!((ours.sequence, ours.acknowledgement), (tcp.sequence_number(), tcp.acknowledgment_number()));
                prop_assert_eq!([SYN, ACK, RST].map(|flag| ours.tcp_flags & flag != 0), [tcp.syn(), tcp.ack(), tcp.rst()]);
                prop_assert_eq!(&frame[ours.transport_offset as usize..], tcp.slice());
            }
            Some(_) => prop_assert_eq!(ours.shape, Shape::EchoRequest),
            None => prop_assert!(matches!(ours.shape, Shape::Portless | Shape::LaterFragment)),
        }

        let bare = parse(&frame[ours.network_offset as usize..], Framing::BareIp);
        prop_assert_eq!((bare.shape, bare.inbound_flow(1)), (ours.shape, ours.inbound_flow(1)));
    }

    #[test]
    fn never_reads_past_the_end(frame in valid_frame(), cut in any::<prop::sample::Index>(), beyond in any::<u8>()) {
        let length = cut.index(frame.len());
        let mut other = frame.clone();
        other[length..].fill(beyond);
        prop_assert_eq!(parse(&frame[..length], Framing::Ethernet), parse(&other[..length], Framing::Ethernet));
    }
}
