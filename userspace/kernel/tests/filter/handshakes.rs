//! SYNs over budget, cookies, and limits on connections.

use std::{
    io::{Read, Write},
    net::{IpAddr, TcpListener},
    time::Duration,
};

use edge_limiter_kernel::{Action, Class, Mode, Policy, Port, PortPolicy, host_warnings};
use edge_limiter_testbed::net::{
    Flood, FloodKind, Network,
    packets::{self, Segment},
    source, source_v6,
};
use etherparse::{NetHeaders, PacketHeaders};

use crate::rig::*;

/// A listener that gives cookies although its queue is empty, behind a spent SYN budget.
fn flooded_listener(policy: Policy) -> (Rig, TcpListener) {
    let rig = Rig::new(&Policy {
        classes: self::policy(&[Class::Syn], unverified(per_hour(1))).classes,
        ..policy
    });
    rig.namespace.sysctl("net.ipv4.tcp_syncookies", "2").unwrap();
    let listener = rig.namespace.enter(|| TcpListener::bind("[::]:80")).unwrap();
    assert!(rig.passes(&syn(source(99), 80)));
    (rig, listener)
}

#[test]
fn a_syn_over_budget_gets_a_valid_cookie_that_only_its_receiver_can_use() {
    let (rig, _listener) = flooded_listener(Policy::default());
    for (from, tags) in
        [(source(1), &[][..]), (source(2), &[0x88a8, 0x8100]), (source_v6(1), &[0x8100])]
    {
        let mut request = packets::ethernet(tags, &syn(from, 80));
        request.extend([0; 9]);
        let Action::Answer(frame) = rig.receive_frame(&request) else {
            panic!("no cookie for {from}")
        };
        assert_eq!((&frame[..6], &frame[6..12]), (&request[6..12], &request[..6]));
        assert_eq!(frame.len(), request.len() - 9);

        let reply = PacketHeaders::from_ethernet_slice(&frame).unwrap();
        assert_eq!(reply.link_exts.len(), tags.len());
        let tcp = reply.transport.unwrap().tcp().unwrap();
        let (to, checksum) = match reply.net.unwrap() {
            NetHeaders::Ipv4(ip, _) => {
                assert_eq!(ip.header_checksum, ip.calc_header_checksum());
                (IpAddr::from(ip.destination), tcp.calc_checksum_ipv4(&ip, &[]))
            }
            NetHeaders::Ipv6(ip, _) => (ip.destination.into(), tcp.calc_checksum_ipv6(&ip, &[])),
            NetHeaders::Arp(_) => panic!("not IP"),
        };
        assert_eq!((to, tcp.destination_port, tcp.checksum), (from, 40_000, checksum.unwrap()));
        assert!(tcp.syn && tcp.ack && tcp.acknowledgment_number == 2);

        let reason = |number: u32| {
            rig.reason(&ack((from, 40_000).into(), 80, tcp.sequence_number.wrapping_add(number)))
        };
        assert_eq!([77_777, 1, 1].map(reason), ["within_budget", "handshake", "established"]);
    }
}

#[test]
fn cookies_are_off_in_report_mode_on_request_and_under_strict_conntrack() {
    let (rig, _listener) = flooded_listener(Policy { mode: Mode::Report, ..Policy::default() });
    assert!(rig.passes(&syn(source(1), 80)));

    let ports = [(Port::Tcp(80), PortPolicy { cookies: false, ..PortPolicy::default() })].into();
    let (rig, _listener) = flooded_listener(Policy { ports, ..Policy::default() });
    rig.passed_of(50, &syn(source(1), 80));
    assert_eq!(rig.stats().unwrap().answered, 0);

    rig.namespace.nft("table inet t { chain c { ct state new accept; }; }").unwrap();
    rig.namespace.sysctl("net.netfilter.nf_conntrack_tcp_loose", "0").unwrap();
    rig.namespace.enter(|| rig.apply(&policy(&[Class::Syn], unverified(per_hour(1))))).unwrap();
    assert_eq!(rig.reason(&syn(source(1), 80)), "unverified_rate");
    let warnings = rig.namespace.enter(host_warnings);
    assert!(warnings[0].contains("tcp_syncookies is 2") && warnings[1].contains("tcp_loose is 0"));
}

#[test]
fn without_a_cookie_syns_fill_the_queue_and_resets_do_not_drain_it() {
    let (rig, _listener) = flooded_listener(Policy::default());
    rig.namespace.sysctl("net.ipv4.tcp_syncookies", "1").unwrap();
    let reset =
        packets::tcp((source(1), 9).into(), server(source(1), 80), Segment::Reset { sequence: 2 });
    assert!(rig.passes(&reset));
    assert_eq!(rig.passed_of(11_000, &syn(source(1), 80)), 10_000);
    assert_eq!(rig.reason(&reset), "half_open");
    rig.advance(SECOND);
    assert!(rig.passes(&reset));
}

#[test]
fn a_flood_on_closed_ports_gets_little_and_leaves_a_forwarded_port_its_spare() {
    let rig = Rig::new(&policy(&[Class::Syn], unverified(rate(100, 100))));
    rig.send(&syn_ack((source(9), 9).into(), 8443, 1));
    assert_eq!(rig.passed((1..=5_000).map(|port| syn(source(port.into()), port))), 100 + 64 * 10);
    assert_eq!(rig.passed((0..500).map(|index| syn(source(index), 8443))), 100);
}

#[test]
fn a_forged_syn_for_a_half_open_socket_gets_no_free_pass() {
    let Wired { network, kernel, .. } = Wired::new(&policy(&[Class::Syn], per_source(per_hour(1))));
    let _listener = network.server.enter(|| TcpListener::bind("[::]:80")).unwrap();
    // An address that the client does not own, so that nothing resets the socket.
    let forged = address("100.64.0.1");
    let once = Flood {
        kind: FloodKind::Syn(80),
        sources: vec![forged],
        packets_per_second: 100,
        duration: SECOND / 100,
    };
    for _ in 0..5 {
        assert_eq!(once.run(&network).unwrap().packets, 1);
    }
    wait_until(|| kernel.stats().unwrap().packets("half_open") == 4);
}

#[test]
fn connections_are_charged_when_they_complete_so_a_forger_spends_none() {
    let mut policy = Policy::default();
    policy
        .ports
        .insert(Port::Tcp(22), PortPolicy { limits: per_source(per_hour(3)), cookies: true });
    let Wired { network, kernel, .. } = Wired::new(&policy);
    let listener = network.server.enter(|| TcpListener::bind("[::]:22")).unwrap();
    for owner in [source(1), source_v6(1)] {
        for kind in [FloodKind::Syn(22), FloodKind::Ack(22)] {
            Flood { kind, sources: vec![owner], packets_per_second: 2000, duration: SECOND / 10 }
                .run(&network)
                .unwrap();
        }
        (0..3).for_each(|_| exchange(&network, &listener, owner));
        let refused = kernel.stats().unwrap().packets("connection_rate");
        let _fourth = network.connect(owner, server(owner, 22), PATIENCE).unwrap();
        wait_until(|| kernel.stats().unwrap().packets("connection_rate") > refused);
    }
    listener.set_nonblocking(true).unwrap();
    std::thread::sleep(Duration::from_millis(50));
    assert!(listener.accept().is_err());
}

fn exchange(network: &Network, listener: &TcpListener, from: IpAddr) {
    let mut client = network.connect(from, server(from, 22), PATIENCE).unwrap();
    client.write_all(b"!").unwrap();
    socket2::SockRef::from(listener).set_read_timeout(Some(PATIENCE)).unwrap();
    let (mut accepted, _) = listener.accept().unwrap();
    accepted.read_exact(&mut [0]).unwrap();
}
