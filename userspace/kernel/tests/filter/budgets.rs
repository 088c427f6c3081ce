//! Buckets for sources, prefixes, ports and all unverified sources together.

use std::{net::Ipv4Addr, time::Duration};

use edge_limiter_kernel::{Budget, Class, Limits, Mode, Policy, Port, PortPolicy, Rehearsal};
use edge_limiter_testbed::net::{FloodKind, SERVER, packets, source, source_v6};

use crate::rig::*;

#[test]
fn each_class_gives_a_source_its_own_burst_and_rate() {
    let classes = [Class::Syn, Class::Tcp, Class::Udp, Class::Icmp, Class::Other];
    let rig = Rig::new(&policy(&classes, per_source(rate(10, 25))));
    for from in [source(1), source(2), source_v6(1), source_v6(2)] {
        let to = server(from, 0).ip();
        let kinds = [FloodKind::Syn(80), FloodKind::Ack(80), FloodKind::Udp(53), FloodKind::Icmp];
        let gre = packets::raw(from, to, 47, &[0; 8]);
        for packet in kinds.map(|kind| kind.packet(from, to)).iter().chain([&gre]) {
            assert_eq!(rig.passed_of(40, packet), 25, "{packet:02x?}");
            rig.advance(SECOND);
            assert_eq!(rig.passed_of(40, packet), 10, "{packet:02x?}");
        }
    }
}

#[test]
fn an_ipv6_source_is_its_64() {
    let rig = Rig::new(&policy(&[Class::Udp], per_source(rate(1, 5))));
    let hosts = (1..=20).map(|host| udp(address(&format!("2001:db8:1:2::{host:x}")), 53));
    assert_eq!(rig.passed(hosts), 5);
    assert!(rig.passes(&udp(address("2001:db8:1:3::1"), 53)));
}

#[test]
fn a_24_or_a_48_shares_a_wider_bucket() {
    let rig =
        Rig::new(&policy(&[Class::Udp], Limits { per_prefix: rate(1, 30), ..Limits::default() }));
    assert_eq!(rig.passed((0..256).map(|index| udp(source(index), 53))), 30);
    assert_eq!(rig.passed((0..256).map(|index| udp(source_v6(index * 256), 53))), 30);
    assert_eq!(rig.reason(&udp(source(255), 53)), "prefix_rate");
    assert_eq!(rig.passed([udp(source(256), 53), udp(source_v6(1 << 16), 53)]), 2);
}

#[test]
fn a_refused_packet_spends_nothing() {
    let limits =
        Limits { per_source: rate(1, 5), per_prefix: rate(1, 10), unverified: rate(1, 15) };
    let rig = Rig::new(&policy(&[Class::Udp], limits));
    let passed = [1, 2, 3, 256, 512].map(|index| rig.passed_of(100, &udp(source(index), 53)));
    assert_eq!(passed, [5, 5, 0, 5, 0]);
}

#[test]
fn having_been_seen_earns_no_trust() {
    let rig = Rig::new(&policy(&[Class::Udp], unverified(rate(100, 100))));
    for _round in 0..2 {
        let five_each = (0..1000).map(|number| udp(source(number / 5 * 256), 53));
        assert_eq!(rig.passed(five_each), 100);
        rig.advance(SECOND);
    }
}

#[test]
fn a_vouched_source_skips_only_the_shared_budget_and_only_for_a_time() {
    let limits = Limits { per_source: rate(1, 20), unverified: per_hour(10), ..Limits::default() };
    let rig = Rig::new(&policy(&[Class::Udp], limits));
    rig.vouch(source(1), 60 * SECOND);
    assert_eq!(rig.passed_of(15, &udp(source(1), 53)), 15);
    assert_eq!(rig.passed_of(15, &udp(source(2), 53)), 10);
    assert_eq!(rig.passed_of(15, &udp(source(1), 53)), 5);
    rig.advance(60 * SECOND);
    assert_eq!(rig.reason(&udp(source(1), 53)), "unverified_rate");
}

#[test]
fn a_flood_elsewhere_cannot_spend_a_ports_budget() {
    let mut policy = policy(&[Class::Udp, Class::Syn], unverified(rate(1, 10)));
    let own = |limits| PortPolicy { limits, cookies: true };
    policy.ports.insert(Port::Udp(51820), own(Limits::UNLIMITED));
    policy.ports.insert(Port::Udp(53), own(unverified(rate(1, 30))));
    policy.ports.insert(Port::Tcp(22), own(per_source(per_hour(3))));
    let rig = Rig::new(&policy);
    assert_eq!(rig.passed_of(50, &udp(source(1), 9)), 10);
    assert!(rig.passed_of(50, &syn(source(1), 9)) < 50);

    assert_eq!(rig.passed_of(50, &udp(source(1), 51820)), 50);
    assert_eq!(rig.passed_of(50, &udp(source(1), 53)), 30);
    assert_eq!(rig.passed_of(50, &syn(source(1), 22)), 3);
    assert!(!rig.passes(&udp(source(1), 22)));
}

#[test]
fn a_new_rate_applies_at_once_and_an_unchanged_one_keeps_its_debts() {
    let slow = policy(
        &[Class::Udp],
        Limits { per_source: per_hour(2), unverified: per_hour(2), per_prefix: None },
    );
    let (rig, packet) = (Rig::new(&slow), udp(source(1), 53));
    assert_eq!(rig.passed_of(9, &packet), 2);
    rig.apply(&slow).unwrap();
    assert_eq!(rig.passed_of(9, &packet), 0);
    rig.apply(&policy(&[Class::Udp], per_source(rate(100, 7)))).unwrap();
    assert_eq!(rig.passed_of(9, &packet), 7);
}

#[test]
fn raising_a_sources_budget_widens_the_defaults_above_it() {
    let raised = policy(&[Class::Icmp], per_source(rate(9_000, 9_000)));
    assert_eq!(raised.budgets(Class::Icmp).unverified, Budget::per_second(36_000, 36_000));
    let ping = packets::echo_request(source(1), SERVER);
    assert_eq!(Rig::new(&raised).passed_of(9_100, &ping), 9_000);
}

#[test]
fn an_impossible_policy_is_refused_and_changes_nothing() {
    let rig = Rig::new(&policy(&[Class::Udp], per_source(rate(1, 1))));
    let own = PortPolicy { limits: Limits::UNLIMITED, cookies: true };
    let ports = (1..=300).map(|number| (Port::Udp(number), own)).collect();
    for (wrong, complaint) in [
        (
            policy(&[Class::Udp], per_source(rate(0, 5))),
            "udp: a rate and its burst must be at least 1",
        ),
        (policy(&[Class::Syn], per_source(rate(u64::MAX, 5))), "syn: a rate cannot exceed"),
        (policy(&[Class::Tcp], per_source(rate(1, u64::MAX))), "tcp: the burst would take"),
        (Policy { ports, ..Policy::default() }, "300 ports have budgets of their own"),
    ] {
        let error = rig.apply(&wrong).unwrap_err().to_string();
        assert!(error.starts_with(complaint), "{error}");
    }
    assert_eq!(rig.passed_of(5, &udp(source(1), 53)), 1);
}

#[test]
fn report_mode_counts_what_it_would_drop_and_passes_it() {
    let rig =
        Rig::new(&Policy { mode: Mode::Report, ..policy(&[Class::Udp], per_source(rate(1, 10))) });
    assert_eq!(rig.passed_of(50, &udp(source(1), 53)), 50);
    let stats = rig.stats().unwrap();
    assert_eq!((stats.passed, stats.would_drop, stats.dropped), (10, 40, 0));
    assert_eq!(stats.packets("source_rate"), 40);
}

#[test]
fn the_most_refused_sources_are_named_for_a_minute() {
    let rig = Rig::new(&policy(&[Class::Udp], unverified(per_hour(1))));
    let mix = (0..20_000).map(|number| if number % 2 == 0 { source(7) } else { source(number) });
    rig.passed(mix.map(|from| udp(from, 53)));
    let top = rig.stats().unwrap().top_sources[0];
    assert_eq!(top.source, source(7).into());
    assert!((8_000..12_000).contains(&top.packets), "{top:?}");
    rig.advance(61 * SECOND);
    assert_eq!(rig.stats().unwrap().top_sources, []);
}

/// The clock stands still, so no slot refills and the table is full four times over.
#[test]
fn a_million_sources_neither_free_a_heavy_one_nor_are_dropped() {
    let limits = Limits { per_source: rate(100, 10), ..Limits::UNLIMITED };
    let (rig, heavy) = (Rig::new(&policy(&[Class::Udp, Class::Syn], limits)), udp(source(1), 53));
    assert_eq!(rig.passed_of(50, &heavy), 10);

    let mut frame = packets::ethernet(&[], &heavy);
    for thousand in 0..1000 {
        for number in thousand * 1000..(thousand + 1) * 1000 {
            frame[26..30].copy_from_slice(&Ipv4Addr::from_bits(0x0a00_0000 + number).octets());
            Rehearsal::new(&rig).receive(&frame).unwrap();
        }
        assert!(!rig.passes(&heavy));
    }
    assert_eq!(rig.stats().unwrap().passed, 1_000_010);
    // A full table does not lift the limit on a newcomer's connections either.
    let peers = (1..=20).map(|port| (source(2), port).into());
    assert_eq!(peers.filter(|&peer| rig.connect(peer, 22) == "handshake").count(), 10);
    rig.advance(Duration::from_millis(50));
    assert_eq!(rig.passed_of(50, &heavy), 5);
}

/// Each receive queue runs the program on a CPU of its own.
#[test]
fn a_source_on_every_cpu_gets_one_allowance() {
    let rig = Rig::new(&policy(&[Class::Udp], per_source(rate(100, 20_000))));
    let frame = packets::ethernet(&[], &udp(source(1), 53));
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus: Vec<_> =
        (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    std::thread::scope(|scope| {
        for &cpu in &cpus {
            let (rig, frame) = (&rig, &frame);
            scope.spawn(move || {
                let mut only = rustix::thread::CpuSet::new();
                only.set(cpu);
                rustix::thread::sched_setaffinity(None, &only).unwrap();
                for _ in 0..30_000 {
                    Rehearsal::new(rig).receive(frame).unwrap();
                }
            });
        }
    });
    // CPUs that read the last token together all pass, and the source owes the difference.
    let passed = rig.stats().unwrap().passed;
    assert!((20_000..20_000 + cpus.len() as u64).contains(&passed), "{passed}");
}
