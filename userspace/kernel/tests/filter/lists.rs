//! Entries and bulk block lists.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use edge_limiter_kernel::{Class, Entry, Error, List, MAX_BLOCK_LIST, MAX_ENTRIES, Policy};
use edge_limiter_testbed::net::source;
use ipnet::IpNet;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::rig::*;

fn check(rig: &Rig, rows: &[(&str, &str)]) {
    for &(from, reason) in rows {
        assert_eq!(rig.reason(&udp(address(from), 53)), reason, "{from}");
    }
}

fn networks(texts: &[&str]) -> Vec<IpNet> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

fn hosts(count: usize) -> impl Iterator<Item = IpNet> {
    (0..count as u32).map(|index| IpAddr::from(Ipv4Addr::from_bits(0x0b00_0000 + index)).into())
}

#[test]
fn allow_beats_block_which_beats_trust_which_beats_a_file() {
    let rig = Rig::new(&Policy::default());
    rig.replace_entries(&[
        entry(List::Allow, "198.18.0.0/24"),
        entry(List::Block, "198.18.0.7/32"),
        entry(List::Block, "198.18.0.0/23"),
        entry(List::TrustedProxy, "198.18.1.0/24"),
        entry(List::TrustedProxy, "198.18.2.0/24"),
        entry(List::Block, "::ffff:203.0.113.9/128"),
        entry(List::Block, "::/0"),
        entry(List::Allow, "2001:db8::5/128"),
    ])
    .unwrap();
    rig.replace_block_list(networks(&["198.18.0.0/16"]), |_, _| {}).unwrap();
    check(
        &rig,
        &[
            ("198.18.0.7", "allowed"),
            ("198.18.1.1", "blocked"),
            ("198.18.2.1", "trusted_proxy"),
            ("198.18.3.1", "block_list"),
            ("198.19.0.1", "within_budget"),
            ("203.0.113.9", "blocked"),
            ("2001:db8::5", "allowed"),
            ("2001:db8::6", "blocked"),
        ],
    );
}

#[test]
fn allowed_sources_and_trusted_proxies_skip_budgets() {
    let rig = Rig::new(&policy(&[Class::Udp], per_source(rate(1, 1))));
    rig.add_entry(entry(List::Allow, "198.18.0.1/32")).unwrap();
    rig.add_entry(entry(List::TrustedProxy, "198.18.0.2/32")).unwrap();
    assert_eq!([1, 2, 3].map(|index| rig.passed_of(9, &udp(source(index), 53))), [9, 9, 1]);
}

#[test]
fn an_ended_entry_does_not_hide_a_wider_one() {
    let rig = Rig::new(&Policy::default());
    rig.add_entry(Entry { ttl: Some(SECOND), ..entry(List::Allow, "198.18.0.7/32") }).unwrap();
    rig.add_entry(Entry { ttl: Some(9 * SECOND), ..entry(List::Block, "198.18.0.0/16") }).unwrap();
    for (wait, reason, listed) in [(0, "allowed", 2), (1, "blocked", 1), (8, "within_budget", 0)] {
        rig.advance(wait * SECOND);
        check(&rig, &[("198.18.0.7", reason)]);
        assert_eq!(rig.entries().len(), listed);
    }
}

#[test]
fn any_history_of_entries_gives_the_verdicts_of_a_plain_search() {
    let rig = Rig::new(&Policy::default());
    let network = (any::<bool>(), 0..4u8, 0..4usize).prop_map(|(is_ipv4, branch, depth)| {
        let (first, lengths) = match is_ipv4 {
            true => (format!("198.{}.0.{}", 18 + branch / 2, branch % 2), [7, 16, 24, 32]),
            false => (format!("2001:db8:{}::{}", branch / 2, branch % 2), [20, 45, 64, 128]),
        };
        IpNet::new(address(&first), lengths[depth]).unwrap()
    });
    let list = prop_oneof![Just(List::Allow), Just(List::Block), Just(List::Block)];
    // A lifetime of zero stands for a removal.
    let history = prop::collection::vec((list, network, 0..6u32), 1..12);
    let config = Config {
        cases: 60,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&history, |history| {
        rig.replace_entries(&[]).unwrap();
        let mut ends = std::collections::BTreeMap::new();
        for (now, &(list, network, lifetime)) in (0..).zip(&history) {
            let old_end = ends.insert((list, network.trunc()), now + lifetime);
            if lifetime == 0 {
                prop_assert_eq!(rig.remove_entry(list, network).unwrap(), old_end > Some(now));
            } else {
                rig.add_entry(Entry { list, network, ttl: Some(lifetime * SECOND) }).unwrap();
            }
            for from in history.iter().map(|(_, network, _)| network.addr()) {
                let is_on = |wanted| {
                    let mut live = ends.iter().filter(|&(_, &end)| end > now);
                    live.any(|((list, network), _)| *list == wanted && network.contains(&from))
                };
                prop_assert_eq!(
                    rig.passes(&udp(from, 53)),
                    is_on(List::Allow) || !is_on(List::Block)
                );
            }
            rig.advance(SECOND);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn full_entries_refuse_more_until_some_have_ended() {
    let rig = Rig::new(&Policy::default());
    let block = |network| Entry { list: List::Block, network, ttl: Some(SECOND) };
    rig.replace_entries(&hosts(MAX_ENTRIES).map(block).collect::<Vec<_>>()).unwrap();
    let one_more = entry(List::Block, "198.18.0.1/32");
    assert!(matches!(rig.add_entry(one_more), Err(Error::TooManyEntries)));
    rig.advance(SECOND);
    rig.add_entry(one_more).unwrap();
    assert_eq!(rig.entries(), [one_more]);
}

#[test]
fn a_block_list_spares_the_hosts_own_networks() {
    let rig = Rig::new(&Policy::default());
    rig.namespace
        .ip("link add lan0 type veth peer name lan1
             address add 198.51.100.10/25 dev lan0
             link set lan0 up
             link set lan1 up
             route add default via 198.51.100.1
             route add 203.0.113.0/24 nexthop via 198.51.100.2 nexthop via inet6 fe80::3 dev lan0")
        .unwrap();
    let routers = rig.namespace.enter(edge_limiter_kernel::routers).unwrap();
    assert_eq!(routers, ["198.51.100.1", "198.51.100.2", "fe80::3"].map(address));
    let list = networks(&[
        "0.0.0.0/8",
        "10.0.0.0/8",
        "169.254.0.0/16",
        "192.168.7.7/32",
        "198.51.100.0/24",
        "198.51.100.1/32",
        "198.51.100.66/32",
        "8000::/1",
    ]);
    let summary = rig.namespace.enter(|| rig.replace_block_list(list, |_, _| {})).unwrap();
    assert!(summary.spared.contains(&"198.51.100.0/25".parse().unwrap()), "{summary:?}");
    let spared = ["0.0.0.0", "10.2.3.4", "169.254.0.9", "198.51.100.1", "198.51.100.20", "fe80::1"];
    check(&rig, &spared.map(|from| (from, "within_budget")));
    let blocked = ["0.1.2.3", "192.168.7.7", "198.51.100.66", "198.51.100.200", "9000::1"];
    check(&rig, &blocked.map(|from| (from, "block_list")));
}

#[test]
fn a_listed_prefix_of_any_length_is_blocked_from_its_first_address_to_its_last() {
    let rig = Rig::new(&Policy::default());
    // Each leaves a run of zeroes at another bit, so none overlaps another.
    let ipv4 =
        (3..=32).map(|length| (Ipv4Addr::from_bits(1 << 31 | 1 << (32 - length)).into(), length));
    let ipv6 = (3..=128)
        .map(|length| (Ipv6Addr::from_bits(1 << 126 | 1 << (128 - length)).into(), length));
    let list: Vec<_> = ipv4
        .chain(ipv6)
        .map(|(first, length)| IpNet::new(first, length).unwrap().trunc())
        .collect();
    rig.namespace.enter(|| rig.replace_block_list(list.clone(), |_, _| {})).unwrap();
    for network in list {
        assert_eq!(
            rig.passed([network.network(), network.broadcast()].map(|from| udp(from, 53))),
            0,
            "{network}"
        );
    }
}

#[test]
fn a_block_list_is_swapped_without_a_gap() {
    let rig = Rig::new(&Policy::default());
    let list = |own: &str| hosts(20_000).chain(networks(&[own])).collect();
    rig.replace_block_list(list("198.18.0.0/24"), |_, _| {}).unwrap();

    let (done, mut progress) = (AtomicBool::new(false), Vec::new());
    thread::scope(|scope| {
        let in_both = udp(address("11.0.0.5"), 53);
        let stream = std::iter::repeat_n(in_both, usize::MAX).take_while(|_| !done.load(Relaxed));
        let leaked = scope.spawn(|| rig.passed(stream));
        let swapped = ["198.18.1.0/24", "198.18.2.9/24"].into_iter().try_for_each(|own| {
            rig.replace_block_list(list(own), |done, total| progress.push((done, total))).map(drop)
        });
        done.store(true, Relaxed);
        swapped.unwrap();
        assert_eq!(leaked.join().unwrap(), 0);
    });
    assert!(rig.stats().unwrap().dropped > 0);
    assert_eq!(progress[..2], [(16_384, 20_001), (20_001, 20_001)]);
    check(
        &rig,
        &[
            ("198.18.0.1", "within_budget"),
            ("198.18.1.1", "within_budget"),
            ("198.18.2.1", "block_list"),
        ],
    );
}

#[test]
fn a_block_list_past_the_limit_is_refused_and_the_old_one_stays() {
    let rig = Rig::new(&Policy::default());
    rig.replace_block_list(networks(&["198.18.0.0/24"]), |_, _| {}).unwrap();
    let error = rig.replace_block_list(hosts(MAX_BLOCK_LIST + 1).collect(), |_, _| {}).unwrap_err();
    assert!(
        error.to_string().contains("2000001 different entries, and at most 2000000"),
        "{error}"
    );
    check(&rig, &[("198.18.0.1", "block_list"), ("11.0.0.1", "within_budget")]);
}
