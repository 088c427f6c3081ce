//! Frames of every shape are filtered, and a link's own housekeeping survives a flood.

use std::net::IpAddr;

use edge_limiter_kernel::{Action, Class, Framing, List, Policy, Rehearsal};
use edge_limiter_testbed::net::{FloodKind, SERVER, SERVER_V6, packets, source, source_v6};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::rig::*;

const DOT1Q: u16 = 0x8100;
const DOT1AD: u16 = 0x88a8;
const UDP_HEADER: [u8; 8] = [0x9c, 0x40, 0, 53, 0, 8, 0, 0];

fn with_ipv4_options(index: u32) -> Vec<u8> {
    let mut packet = packets::raw(source(index), SERVER, 17, &[&[1; 40][..], &UDP_HEADER].concat());
    packet[0] = 0x4f;
    packet
}

/// UDP behind a chain of destination options.
fn with_extensions(index: u32, count: usize) -> Vec<u8> {
    let header = |left| [&[if left == 0 { 17 } else { 60 }, 1, 1, 12][..], &[0; 12]].concat();
    let chain: Vec<u8> = (0..count).rev().flat_map(header).chain(UDP_HEADER).collect();
    packets::raw(source_v6(index), SERVER_V6, 60, &chain)
}

fn solicitation(from: IpAddr, hop_limit: u8) -> Vec<u8> {
    let mut packet = packets::icmp(from, SERVER_V6, 135, 0, [0; 4]);
    packet[7] = hop_limit;
    packet
}

fn arp_request() -> Vec<u8> {
    let header = [0x08, 0x06, 0, 1, 8, 0, 6, 4, 0, 1];
    [&[0xff; 6][..], &[2; 6], &header, &[2; 6], &[198, 18, 0, 1], &[0; 6], &[192, 0, 2, 1]].concat()
}

#[test]
fn tags_options_extensions_and_fragments_spend_the_sources_udp_budget() {
    let rig = Rig::new(&policy(&[Class::Udp], per_source(rate(1, 1))));
    for (from, tags, packet) in [
        (source(1), &[DOT1Q][..], udp(source(1), 53)),
        (source_v6(2), &[DOT1AD, DOT1Q], udp(source_v6(2), 53)),
        (source(3), &[], with_ipv4_options(3)),
        (source_v6(4), &[DOT1Q], with_extensions(4, 6)),
        (source(5), &[], packets::fragment(source(5), SERVER, 1, 8, &[0])),
        (source_v6(6), &[], packets::fragment(source_v6(6), SERVER_V6, 1, 8, &[0])),
    ] {
        assert_eq!(rig.reason_for_frame(&packets::ethernet(tags, &packet)), "within_budget");
        assert_eq!(rig.reason(&udp(from, 53)), "source_rate", "{from}");
    }
}

#[test]
fn what_hides_its_ports_is_dropped_unless_its_source_is_allowed() {
    let rig = Rig::new(&Policy::default());
    rig.add_entry(entry(List::Allow, "2001:db8:8000:1::/64")).unwrap();
    rig.add_entry(entry(List::Block, "2001:db8:8000:2::/64")).unwrap();
    assert_eq!(
        [0, 1, 2].map(|from| rig.reason(&with_extensions(from, 30))),
        ["malformed", "allowed", "blocked"]
    );
    assert_eq!(rig.reason(&packets::raw(source(1), SERVER, 6, &[0; 8])), "malformed");
    assert_eq!(
        rig.reason_for_frame(&packets::ethernet(&[DOT1Q; 5], &udp(source(1), 53))),
        "malformed"
    );
}

#[test]
fn housekeeping_has_small_budgets_of_its_own() {
    let rig = Rig::new(&policy(&Class::ALL, unverified(per_hour(1))));
    for kind in [FloodKind::Udp(68), FloodKind::Icmp] {
        assert_eq!(rig.passed_of(9, &kind.packet(source(1), SERVER)), 1);
    }
    let (ipv4, ipv6) = (source(1), source_v6(1));
    let mut frames = vec![arp_request()];
    frames.extend(
        [
            solicitation(ipv6, 255),
            packets::udp((ipv4, 67).into(), (SERVER, 68).into(), &[0; 240]),
            packets::udp((ipv6, 547).into(), (SERVER_V6, 546).into(), &[0; 4]),
            packets::icmp(ipv4, SERVER, 3, 4, [0, 0, 5, 0]),
            packets::icmp(ipv6, SERVER_V6, 2, 0, [0, 0, 5, 0]),
        ]
        .map(|packet| packets::ethernet(&[], &packet)),
    );
    for frame in frames {
        let passed = (0..1100).filter(|_| rig.receive_frame(&frame) == Action::Pass).count();
        assert_eq!(passed, 1000, "{frame:02x?}");
    }
}

#[test]
fn a_flood_from_beyond_the_link_cannot_stop_neighbour_discovery() {
    let rig = Rig::new(&Policy::default());
    let forged = (0..6000).map(|index| solicitation(source_v6(index << 16), 254));
    assert_eq!(rig.passed(forged), 5000);
    let router = address("fe80::1");
    let listener_query = packets::icmp(router, address("ff02::1"), 130, 0, [0; 4]);
    assert_eq!(rig.passed([solicitation(router, 255), listener_query]), 2);
}

#[test]
fn a_block_leaves_arp_and_other_link_protocols_alone() {
    let rig = Rig::new(&Policy::default());
    rig.add_entry(entry(List::Block, "::/0")).unwrap();
    let router = address("fe80::1");
    assert_eq!(rig.reason(&solicitation(router, 255)), "within_budget");
    assert_eq!(rig.reason(&solicitation(router, 254)), "blocked", "it came from beyond the link");
    rig.add_entry(entry(List::Block, "0.0.0.0/0")).unwrap();
    assert_eq!(rig.reason_for_frame(&arp_request()), "within_budget");
    rig.add_entry(entry(List::Allow, "198.18.0.1/32")).unwrap();
    assert_eq!(rig.reason_for_frame(&arp_request()), "allowed");
    let lldp = [&[2; 12][..], &[0x88, 0xcc], &[0; 46]].concat();
    assert_eq!(rig.reason_for_frame(&lldp), "not_ip");
}

#[test]
fn any_bytes_get_one_counted_verdict() {
    let rig = Rig::new(&policy(&Class::ALL, unverified(per_hour(50))));
    let seeds =
        [syn(source(1), 80), syn(source_v6(1), 80), with_ipv4_options(1), with_extensions(1, 3)];
    let frames =
        seeds.into_iter().flat_map(|packet| [packets::ethernet(&[DOT1Q], &packet), packet]);
    let damaged = (
        prop::sample::select(frames.collect::<Vec<_>>()),
        prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..8),
        14..160usize,
    );
    let damaged = damaged.prop_map(|(mut frame, changes, length)| {
        frame.resize(length, 0);
        changes.into_iter().for_each(|(at, byte)| frame[at.index(length)] = byte);
        frame
    });
    let bytes = prop_oneof![3 => damaged, 1 => prop::collection::vec(any::<u8>(), 14..200)];
    let config = Config {
        cases: 3000,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&bytes, |frame| {
        for framing in [Framing::Ethernet, Framing::BareIp] {
            let rehearsal = Rehearsal { framing, ..Rehearsal::new(&rig) };
            let action = rig.namespace.enter(|| rehearsal.receive(&frame));
            prop_assert!(matches!(action, Ok(Action::Pass | Action::Drop)), "{action:?}");
        }
        Ok(())
    });
    outcome.unwrap();
    let stats = rig.stats().unwrap();
    assert_eq!(stats.passed + stats.dropped, 6000);
}
