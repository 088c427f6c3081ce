//! What counts as established, and what a forger cannot make so.

use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};

use edge_limiter_kernel::{Class, Limits, Policy, Port, PortPolicy};
use edge_limiter_testbed::net::{
    SERVER,
    packets::{self, Segment},
    source, source_v6,
};

use crate::rig::*;

fn peers() -> [SocketAddr; 2] {
    [(source(1), 40_000).into(), (source_v6(1), 40_000).into()]
}

#[test]
fn replies_to_the_hosts_own_requests_are_established() {
    let rig = Rig::new(&Policy::default());
    for peer in peers() {
        let host = server(peer.ip(), 5000);
        let echo_reply = if peer.is_ipv4() { 0 } else { 129 };
        for (request, reply) in [
            (packets::udp(host, peer, b"query"), packets::udp(peer, host, b"answer")),
            (
                packets::tcp(host, peer, Segment::Syn { sequence: 1 }),
                packets::tcp(peer, host, Segment::SynAck { sequence: 9, acknowledgement: 2 }),
            ),
            (
                packets::echo_request(host.ip(), peer.ip()),
                packets::icmp(peer.ip(), host.ip(), echo_reply, 0, [0, 1, 0, 1]),
            ),
            (
                packets::raw(host.ip(), peer.ip(), 50, &[0; 8]),
                packets::raw(peer.ip(), host.ip(), 50, &[0; 8]),
            ),
        ] {
            rig.send(&request);
            assert_eq!(rig.reason(&reply), "established", "{reply:02x?}");
        }
        assert_eq!(rig.reason(&udp(peer.ip(), 5001)), "within_budget");
    }
}

#[test]
fn a_udp_flow_lasts_while_the_host_keeps_sending() {
    let (rig, [peer, _]) = (Rig::new(&Policy::default()), peers());
    for _ in 0..3 {
        rig.send(&packets::udp(server(peer.ip(), 5000), peer, b"keep-alive"));
        rig.advance(170 * SECOND);
        assert_eq!(rig.reason(&udp(peer.ip(), 5000)), "established");
    }
    rig.advance(20 * SECOND);
    assert_eq!(rig.reason(&udp(peer.ip(), 5000)), "within_budget");
}

#[test]
fn what_a_flood_provokes_establishes_nothing() {
    let rig = Rig::new(&Policy::default());
    for peer in peers() {
        let host = server(peer.ip(), 80);
        assert!(rig.passes(&udp(peer.ip(), 80)));
        for provoked in [
            packets::udp(host, peer, b"a server's reply"),
            packets::icmp(host.ip(), peer.ip(), 3, 3, [0; 4]),
            packets::tcp(host, peer, Segment::Reset { sequence: 5 }),
            syn_ack(peer, 80, 700),
            // How a half-open socket answers a segment outside its window.
            packets::tcp(host, peer, Segment::Ack { sequence: 701, acknowledgement: 2 }),
        ] {
            rig.send(&provoked);
            assert_eq!(rig.reason(&udp(peer.ip(), 80)), "within_budget");
            assert_eq!(rig.reason(&ack(peer, 80, 12_345)), "within_budget");
        }
        assert_eq!(rig.reason(&ack(peer, 80, 701)), "handshake");
        assert_eq!(rig.reason(&ack(peer, 80, 12_345)), "established");
    }
}

#[test]
fn an_sctp_servers_answer_establishes_nothing_but_a_clients_request_does() {
    let (rig, [stranger, called]) = (Rig::new(&Policy::default()), peers().map(|peer| peer.ip()));
    let sctp = |from, to| packets::raw(from, to, 132, &[0; 16]);
    assert!(rig.passes(&sctp(stranger, SERVER)));
    for (peer, reason) in [(stranger, "within_budget"), (called, "established")] {
        let host = server(peer, 0).ip();
        rig.send(&sctp(host, peer));
        assert_eq!(rig.reason(&sctp(peer, host)), reason);
    }
}

#[test]
fn later_fragments_follow_their_first() {
    let unlimited = PortPolicy { limits: Limits::UNLIMITED, cookies: true };
    let rig = Rig::new(&Policy { ports: [(Port::Udp(54), unlimited)].into(), ..Policy::default() });
    for peer in peers() {
        let host = server(peer.ip(), 53);
        rig.send(&packets::udp(host, peer, b"query"));
        for (port, reasons) in [
            (53, ["established", "established"]),
            (54, ["within_budget", "established"]),
            (55, ["within_budget", "within_budget"]),
        ] {
            let header = [0x9c, 0x40, 0, port, 5, 0, 0, 0];
            let part =
                |offset| packets::fragment(peer.ip(), host.ip(), port.into(), offset, &header);
            assert_eq!([0, 8].map(|offset| rig.reason(&part(offset))), reasons, "port {port}");
        }
    }
}

#[test]
fn a_connection_older_than_the_filter_is_known_by_its_socket() {
    let rig = Rig::new(&policy(&[Class::Udp], per_source(per_hour(1))));
    rig.namespace.enter(|| {
        let listener = TcpListener::bind("127.0.0.1:80").unwrap();
        let client = TcpStream::connect("127.0.0.1:80").unwrap();
        let (_accepted, peer) = listener.accept().unwrap();
        let segment = Segment::Ack { sequence: 1, acknowledgement: 1 };
        assert_eq!(
            rig.reason(&packets::tcp(peer, client.peer_addr().unwrap(), segment)),
            "established"
        );

        let receiver = UdpSocket::bind("127.0.0.1:5000").unwrap();
        receiver.connect(peer).unwrap();
        let datagram = packets::udp(peer, receiver.local_addr().unwrap(), b"stream");
        assert_eq!(rig.passed_of(1000, &datagram), 999);
    });
}

#[test]
fn established_packets_are_unlimited_until_a_threshold_is_set() {
    let (rig, [peer, _]) = (Rig::new(&Policy::default()), peers());
    rig.send(&packets::tcp((SERVER, 5000).into(), peer, Segment::Syn { sequence: 1 }));
    assert_eq!(rig.passed_of(20_000, &ack(peer, 5000, 2)), 20_000);
    rig.apply(&policy(&[Class::Established], per_source(rate(10, 30)))).unwrap();
    assert_eq!(rig.passed_of(100, &ack(peer, 5000, 2)), 30);
}
