//! Bans and thresholds that the gateway asks for.

use std::net::SocketAddr;

use edge_limiter_kernel::{Budget, Error, List, MAX_PENALTIES, Penalty, Policy};
use edge_limiter_testbed::net::{source, source_v6};

use crate::rig::*;

const GATEWAY: u16 = 8080;

fn gateway() -> Rig {
    Rig::new(&Policy { gateway_ports: [GATEWAY].into(), ..Policy::default() })
}

#[test]
fn a_ban_covers_the_gateways_ports_only_and_ends_by_itself() {
    let rig = gateway();
    for (banned, same_source) in
        [(source(1), source(1)), (source_v6(0), address("2001:db8:8000::9"))]
    {
        let peer = (same_source, 40_000).into();
        assert_eq!(rig.connect(peer, GATEWAY), "handshake");
        rig.penalise(banned, Penalty::Ban, 60 * SECOND).unwrap();
        assert_eq!(rig.reason(&syn(same_source, GATEWAY)), "banned");
        assert_eq!(rig.reason(&ack(peer, GATEWAY, 101)), "banned");
        assert_eq!(rig.passed([syn(banned, 22), udp(banned, GATEWAY), syn(source(2), GATEWAY)]), 3);
        assert_eq!(rig.penalties().unwrap()[0].remaining, 60 * SECOND);

        rig.advance(60 * SECOND);
        assert_eq!(rig.reason(&ack(peer, GATEWAY, 101)), "established");
        assert_eq!(rig.penalties().unwrap(), []);
    }
}

#[test]
fn a_ban_yields_to_lifting_allowing_and_trusting() {
    let rig = gateway();
    (1..=4).for_each(|index| rig.penalise(source(index), Penalty::Ban, SECOND).unwrap());
    assert!(rig.lift(address("::ffff:198.18.0.1")).unwrap());
    assert!(!rig.lift(source(1)).unwrap());
    rig.add_entry(entry(List::Allow, "198.18.0.2/32")).unwrap();
    rig.add_entry(entry(List::TrustedProxy, "198.18.0.3/32")).unwrap();
    let passes = [1, 2, 3, 4].map(|index| rig.passes(&syn(source(index), GATEWAY)));
    assert_eq!(passes, [true, true, true, false]);
}

#[test]
fn a_slowed_source_gets_few_connections_and_packets() {
    let rig = gateway();
    let slow =
        Penalty::Slow { connections: Budget::per_second(1, 2), packets: Budget::per_second(5, 20) };
    rig.penalise(source(1), slow, 60 * SECOND).unwrap();
    let peer = |port| SocketAddr::new(source(1), port);
    // Forged packets spend none of it.
    rig.passed_of(50, &syn(source(1), GATEWAY));
    rig.passed_of(50, &ack(peer(1), GATEWAY, 5));

    let outcomes = [1, 2, 3].map(|port| rig.connect(peer(port), GATEWAY));
    assert_eq!(outcomes, ["handshake", "handshake", "slowed"]);
    assert_eq!(rig.passed_of(50, &ack(peer(1), GATEWAY, 101)), 20);
    assert_eq!(rig.connect(peer(4), 22), "handshake");
    assert_eq!(rig.passed_of(50, &ack(peer(4), 22, 101)), 50);
}

#[test]
fn ended_penalties_make_room_for_new_ones() {
    let rig = gateway();
    let ban = |index| rig.penalise(source(index), Penalty::Ban, SECOND);
    (0..MAX_PENALTIES as u32).try_for_each(ban).unwrap();
    assert!(matches!(ban(100_000), Err(Error::TooManyPenalties)));
    rig.advance(SECOND);
    ban(100_000).unwrap();
    assert!(!rig.passes(&syn(source(100_000), GATEWAY)));
}
