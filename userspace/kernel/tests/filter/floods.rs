//! Real clients beside real floods, over a veth pair.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream, UdpSocket},
    thread,
    time::Duration,
};

use edge_limiter_kernel::{Class, Kernel, Limits, Policy, Port, PortPolicy, Rehearsal};
use edge_limiter_testbed::net::{
    CLIENT, Container, EchoServer, Flood, FloodKind, Namespace, Network, SERVER, source, source_v6,
};

use crate::rig::*;

fn talk(stream: &mut TcpStream, bytes: usize) {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut writer = stream.try_clone().unwrap();
    let sending = thread::spawn(move || writer.write_all(&vec![7; bytes]));
    stream.read_exact(&mut vec![0; bytes]).unwrap();
    sending.join().unwrap().unwrap();
}

/// `asker` sends first, and each datagram must arrive.
fn converse(asker: &UdpSocket, answerer: &UdpSocket, at: SocketAddr, answer_size: usize) {
    for socket in [asker, answerer] {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
    }
    for _ in 0..20 {
        asker.send_to(b"?", at).unwrap();
        let (_, peer) = answerer.recv_from(&mut [0]).unwrap();
        answerer.send_to(&vec![0; answer_size], peer).unwrap();
        assert_eq!(asker.recv(&mut [0; 4000]).unwrap(), answer_size);
    }
}

fn socket(namespace: &Namespace, port: u16) -> UdpSocket {
    namespace.enter(|| UdpSocket::bind(("0.0.0.0", port))).unwrap()
}

fn refused(kernel: &Kernel, class: &str) -> u64 {
    let counts = kernel.stats().unwrap().counts;
    let refusals =
        counts.iter().filter(|count| count.class == class && count.reason == "unverified_rate");
    refusals.map(|count| count.packets).sum()
}

#[test]
fn clients_connect_through_a_forged_syn_flood_and_a_stateful_firewall() {
    let Wired { network, kernel, .. } = Wired::new(&Policy::default());
    network.stateful_firewall(80).unwrap();
    let _service = EchoServer::start(&network.server, 80).unwrap();
    for address in [source, source_v6] {
        let answered = kernel.stats().unwrap().answered;
        let sources = (0..2048).map(|index| address(index * 32)).collect();
        let flood = Flood {
            kind: FloodKind::Syn(80),
            sources,
            packets_per_second: 25_000,
            duration: 60 * SECOND,
        };
        let flood = flood.start(&network).unwrap();
        wait_until(|| kernel.stats().unwrap().answered > answered);

        let refusals = || {
            ["unverified_rate", "source_rate"].map(|reason| kernel.stats().unwrap().packets(reason))
        };
        let cookies = || network.server.counter("TcpExt", "SyncookiesRecv").unwrap();
        // Until the first cookie, the resets that the flood provokes can run out their own budget.
        let (refused_at_first, before) = (refusals(), cookies());
        // These addresses are being forged at the same time.
        for from in (0..200).map(|index| address(index * 32)) {
            talk(&mut network.connect(from, server(from, 80), PATIENCE).unwrap(), 100);
        }
        assert!(cookies() > before);
        assert_eq!(refusals(), refused_at_first);
        flood.stop().unwrap();
    }
}

#[test]
fn an_address_that_is_forged_heavily_still_connects() {
    let Wired { network, kernel, .. } = Wired::new(&Policy::default());
    let _service = EchoServer::start(&network.server, 80).unwrap();
    let _floods = [FloodKind::Syn(80), FloodKind::Ack(80)].map(|kind| {
        let flood = Flood {
            kind,
            sources: vec![source(1)],
            packets_per_second: 10_000,
            duration: 60 * SECOND,
        };
        flood.start(&network).unwrap()
    });
    wait_until(|| {
        kernel.stats().is_ok_and(|stats| stats.answered > 0 && stats.packets("source_rate") > 0)
    });
    for _ in 0..50 {
        talk(&mut network.connect(source(1), server(SERVER, 80), PATIENCE).unwrap(), 100);
    }
}

/// The clock stands still, so the floods leave the default budgets empty however slow the machine
/// is, and whatever works here does not depend on them.
#[test]
fn real_traffic_needs_none_of_the_budgets_that_floods_spend() {
    let mut policy = Policy::default();
    policy.ports.insert(Port::Udp(51820), PortPolicy { limits: Limits::UNLIMITED, cookies: true });
    let network = Network::new().unwrap();
    let container = Container::behind(&network, 8080).unwrap();
    let Network { server: host, client } = &network;
    let _services = [(host, 22), (&container.namespace, 8080), (client, 443)]
        .map(|(namespace, port)| EchoServer::start(namespace, port).unwrap());
    let mut older_session = network.connect(CLIENT, server(SERVER, 22), PATIENCE).unwrap();

    let Wired { network, kernel, .. } = Wired::on(network, &policy);
    let Network { server: host, client } = &network;
    Rehearsal::new(&kernel).advance(Duration::ZERO);
    let flood = |kind, packets_per_second, duration| {
        let sources = (0..1000).map(|index| source(index * 64)).collect();
        Flood { kind, sources, packets_per_second, duration }
    };
    let kinds = [FloodKind::Udp(9), FloodKind::Ack(8080), FloodKind::Icmp, FloodKind::Fragments];
    for (kind, class) in kinds.into_iter().zip(["udp", "tcp", "icmp"]) {
        let spent = (0..120).any(|_| {
            flood(kind, 200_000, SECOND / 2).run(&network).unwrap();
            refused(&kernel, class) > 0
        });
        assert!(spent, "{class}");
    }
    let _floods = kinds.map(|kind| flood(kind, 1000, 60 * SECOND).start(&network).unwrap());

    talk(&mut older_session, 1000);
    for port in [22, 8080] {
        talk(&mut network.connect(source(5), server(SERVER, port), PATIENCE).unwrap(), 2_000_000);
    }
    for namespace in [host, &container.namespace] {
        let remote = SocketAddr::new(CLIENT, 443);
        talk(
            &mut namespace.enter(|| TcpStream::connect_timeout(&remote, PATIENCE)).unwrap(),
            2_000_000,
        );
        // A lookup with a fragmented answer, or a tunnel that this side opened.
        converse(&socket(namespace, 0), &socket(client, 53), (CLIENT, 53).into(), 3000);
    }
    converse(&socket(client, 0), &socket(host, 51820), (SERVER, 51820).into(), 1000);
}

#[test]
fn a_udp_servers_replies_do_not_free_a_flood() {
    let Wired { network, kernel, .. } =
        Wired::new(&policy(&[Class::Udp], per_source(per_hour(20))));
    let (asker, answerer) = (network.udp_from(source(1)).unwrap(), socket(&network.server, 53));
    converse(&asker, &answerer, (SERVER, 53).into(), 10);
    asker.send_to(b"?", (SERVER, 53)).unwrap();
    wait_until(|| kernel.stats().unwrap().packets("source_rate") == 1);
}

#[test]
fn a_forwarded_port_limits_connections_like_a_local_one() {
    let mut policy = Policy::default();
    policy
        .ports
        .insert(Port::Tcp(8080), PortPolicy { limits: per_source(per_hour(2)), cookies: true });
    let Wired { network, .. } = Wired::new(&policy);
    let container = Container::behind(&network, 8080).unwrap();
    let _listener = container.namespace.enter(|| TcpListener::bind("0.0.0.0:8080")).unwrap();
    let connects = |patience| network.connect(source(1), server(SERVER, 8080), patience).is_ok();
    assert_eq!([PATIENCE, PATIENCE, SECOND / 5].map(connects), [true, true, false]);
}
