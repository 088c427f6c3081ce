//! Sentinel, Cluster, Valkey, TLS and passwords.

use std::{fs, thread};

use edge_limiter_limits::{Key, OnFailure, Rule, Subject};
use edge_limiter_store::{RedisOptions, Tls, Topology};
use edge_limiter_testbed::redis::{Cluster, Redis, Sentinel};
use futures_util::future::join_all;

use crate::{
    leases::warm_up,
    outages::recovered,
    records::{contents, put, sync},
    rig::*,
    usage::history,
};

fn watched(nodes: Vec<String>, password: Option<&str>) -> RedisOptions {
    let (master, password) = (Sentinel::NAME.into(), password.map(Into::into));
    RedisOptions {
        leases: false,
        ..patient(Topology::Sentinel { master, nodes, username: None, password, database: 0 })
    }
}

/// Why a node cannot use Redis, if it cannot.
async fn complaint(options: RedisOptions) -> Option<String> {
    let node = Node::join(options);
    let is_admitted =
        node.meter("monthly", monthly(100)).failing(OnFailure::Closed).spend(1).await.admitted;
    let error = node.store.redis_health().unwrap().error;
    assert_eq!(is_admitted, error.is_none());
    error
}

async fn replicated(replica: &Redis, master: &Redis) {
    let offset =
        |server: &Redis| server.info("master_repl_offset").unwrap().parse::<u64>().unwrap();
    let written = offset(master);
    eventually("the replica has caught up", async || offset(replica) >= written).await;
}

#[tokio::test]
async fn a_killed_master_is_replaced_without_losing_a_unit() {
    let (mut group, mut gone) = (Sentinel::start().unwrap(), Redis::start().unwrap());
    gone.kill();
    let [mut node, mut other] =
        [(); 2].map(|()| Node::join(watched(vec![gone.url(), group.sentinel.url()], None)));
    let meter = node.meter("monthly", monthly(100));
    assert_eq!(meter.admitted(30).await, 30);
    put(&mut node, "before", "kept").await;
    replicated(&group.replica, &group.master).await;

    group.master.kill();
    assert_eq!(meter.admitted(20).await, 20);
    put(&mut node, "during", "kept").await;
    recovered(&node).await;
    sync(&mut [&mut node, &mut other]).await;
    assert_eq!(node.store.redis_health().unwrap().address, group.replica.address().to_string());
    assert_eq!(other.meter("monthly", monthly(100)).admitted(100).await, 50);
    assert_eq!(contents(&other.records), ["before=kept", "during=kept"]);
}

#[tokio::test]
async fn readonly_leads_to_the_new_master_unseen() {
    let group = Sentinel::start().unwrap();
    let node = Node::join(watched(vec![group.sentinel.url()], None));
    let meter = node.meter("monthly", monthly(100)).failing(OnFailure::Closed);
    assert_eq!(meter.admitted(30).await, 30);
    replicated(&group.replica, &group.master).await;

    group.sentinel.query::<()>("SENTINEL FAILOVER limits").unwrap();
    let port = group.replica.address().port();
    let master = || {
        group.sentinel.query::<(String, u16)>("SENTINEL GET-MASTER-ADDR-BY-NAME limits").unwrap().1
    };
    eventually("the sentinel names the replica", async || master() == port).await;
    group.master.query::<()>(&format!("REPLICAOF 127.0.0.1 {port}")).unwrap();
    assert_eq!(meter.admitted(100).await, 70);
    assert!(group.master.info("errorstat_READONLY").unwrap().starts_with("count="));
}

#[tokio::test]
async fn limits_in_different_hash_slots_are_charged_all_or_none() {
    let cluster = Cluster::start().unwrap();
    let [mut node, mut other] =
        [(); 2].map(|()| Node::join(patient(Topology::Cluster(cluster.urls()[..1].to_vec()))));
    let address =
        node.meter("address", bucket("5/3650d")).of(Subject::address("192.0.2.7".parse().unwrap()));
    let global = node.meter("global", bucket("400/3650d")).of(Subject::new(&Key::Global, ""));
    let (org, slots) =
        (node.meter("monthly", monthly(10)), node.meter("slots", Rule::Concurrency(1)));
    assert_eq!(admitted(&[&address, &global, &org, &slots], 20).await, 5);
    assert_eq!((global.used().await, org.used().await, slots.used().await), (5, 5, 0));

    // The widest limit refuses last, so the others are given back.
    let orgs: Vec<_> = (0..60).map(|name| org.of(Subject::org(&name.to_string()))).collect();
    let clients = orgs.iter().map(|org| [&global, org]).collect::<Vec<_>>();
    assert_eq!(
        join_all(clients.iter().map(|meters| admitted(meters, 9))).await.iter().sum::<u64>(),
        395
    );
    assert_eq!(admitted(&[&global, &org, &slots], 3).await, 0);
    assert_eq!(slots.used().await, 0);
    assert_eq!(history(&node, "monthly").await.iter().map(|row| row.usage.used).sum::<u64>(), 400);
    assert!(cluster.nodes.iter().all(|node| node.query::<u64>("DBSIZE").unwrap() > 5));
    assert_eq!(node.store.redis_health().unwrap().failures, 0);

    put(&mut node, "key", "shared").await;
    other.records.sync().await.unwrap();
    assert_eq!(contents(&other.records), ["key=shared"]);
}

#[tokio::test]
async fn a_slot_moves_unseen() {
    let cluster = Cluster::start().unwrap();
    let node =
        Node::join(RedisOptions { leases: false, ..patient(Topology::Cluster(cluster.urls())) });
    let [month, rate] = [("monthly", monthly(1_000_000)), ("rate", bucket("1000000/3650d"))]
        .map(|(name, rule)| node.meter(name, rule).failing(OnFailure::Closed));
    let mut sent = admitted(&[&month, &rate], 1).await;
    let mover = thread::spawn(move || {
        for _ in 0..3 {
            cluster
                .move_slot("*:monthly:*", || thread::sleep(std::time::Duration::from_millis(100)))
                .unwrap();
        }
        cluster
    });
    while !mover.is_finished() {
        assert_eq!((admitted(&[&month, &rate], 1).await, month.admitted(1).await), (1, 1));
        sent += 2;
    }
    let cluster = mover.join().unwrap();
    assert_eq!((month.used().await, node.store.redis_health().unwrap().failures), (sent, 0));
    let was_told = |error| {
        cluster
            .nodes
            .iter()
            .any(|node| !node.info(&format!("errorstat_{error}")).unwrap().is_empty())
    };
    assert!(was_told("TRYAGAIN") && was_told("MOVED"));
}

#[tokio::test]
async fn a_cluster_master_fails_over_without_losing_a_unit() {
    let mut cluster = Cluster::start().unwrap();
    let node =
        Node::join(RedisOptions { leases: false, ..patient(Topology::Cluster(cluster.urls())) });
    let meter = node.meter("monthly", monthly(100));
    assert_eq!(meter.admitted(30).await, 30);
    let (master, _) = cluster.find("*:monthly:*").unwrap();
    cluster.replicate(master).unwrap();
    // A replica that has had nothing but its first copy does not stand for election.
    assert_eq!(meter.admitted(10).await, 10);
    replicated(&cluster.nodes[3], &cluster.nodes[master]).await;

    cluster.nodes[master].kill();
    assert_eq!(meter.admitted(20).await, 20);
    let replica = cluster.nodes[3].address().to_string();
    eventually("the replica is in use", async || {
        node.store.redis_health().unwrap().address.contains(&replica)
    })
    .await;
    eventually("usage is handed over", async || {
        node.store.peek(&meter.charge(1)).await.is_ok_and(|outcome| outcome.used == 60)
    })
    .await;

    let mistaken = complaint(single(&cluster.nodes[(master + 1) % 3])).await;
    assert!(mistaken.unwrap().contains("it is a cluster"));
}

#[tokio::test]
async fn valkey_holds_decisions_leases_and_records() {
    let valkey = Redis::valkey().unwrap();
    assert_eq!(valkey.info("server_name").unwrap(), "valkey");
    let [mut node, mut other] = [(); 2].map(|()| Node::join(single(&valkey)));

    let rates = ALGORITHMS.map(|algorithm| rate(algorithm, "300/3650d"));
    for (index, rule) in rates.into_iter().chain([monthly(300)]).enumerate() {
        let meters = [&node, &other].map(|node| node.meter(&index.to_string(), rule));
        let admitted = join_all(meters.iter().map(|meter| meter.admitted(200))).await;
        assert_eq!(admitted.iter().sum::<u64>(), rule.capacity(), "{rule:?}");
    }
    let slots = [&node, &other].map(|node| node.meter("slots", Rule::Concurrency(1)));
    let held = slots[0].spend(1).await;
    assert!(held.admitted && !slots[1].spend(1).await.admitted);

    let leased = node.meter("leased", monthly(1_000_000));
    let sent = warm_up(&[&leased]).await + leased.admitted(500).await;
    assert_eq!(history(&other, "leased").await[0].usage.used, sent);

    put(&mut node, "key", "shared").await;
    other.records.sync().await.unwrap();
    assert_eq!(contents(&other.records), ["key=shared"]);
    assert_eq!([&node, &other].map(|node| node.store.redis_health().unwrap().failures), [0, 0]);
}

#[tokio::test]
async fn an_acl_user_needs_only_the_documented_rights() {
    let manual = include_str!("../../../../docs/stores.md");
    let rights = manual.lines().find_map(|line| line.strip_prefix("ACL SETUSER ")).unwrap();
    let redis =
        Redis::with(&format!("user default off\nuser {}", rights.replace("PASSWORD", "p@ss/word")))
            .unwrap();
    let url = |credentials: &str| {
        patient(Topology::Single(format!("redis://{credentials}{}/2", redis.address())))
    };
    for (credentials, cause) in
        [("", "Authentication required"), ("edge-limiter:wrong@", "WRONGPASS")]
    {
        let error = complaint(url(credentials)).await.unwrap();
        assert!(error.contains(cause) && !error.contains("wrong@"), "{error}");
    }

    let mut node = Node::join(url("edge-limiter:p%40ss%2Fword@"));
    let rules = ALGORITHMS
        .map(|algorithm| rate(algorithm, "900/3650d"))
        .into_iter()
        .chain([monthly(900), Rule::Concurrency(1)]);
    for (index, rule) in rules.enumerate() {
        let meter = node.meter(&index.to_string(), rule).failing(OnFailure::Closed);
        meter.adjust(&meter.spend(1).await, -1).await;
        assert!(meter.admitted(1000).await >= 900);
        node.store.reset(&meter.charge(0)).await.unwrap();
    }
    put(&mut node, "key", "kept").await;
    assert_eq!((history(&node, "5").await.len(), node.store.nodes().await.unwrap().len()), (1, 1));
    node.store.close().await.unwrap();
    assert_eq!(node.store.redis_health().unwrap().failures, 0);
}

#[tokio::test]
async fn the_masters_password_is_its_own() {
    let group = Sentinel::start().unwrap();
    group.master.query::<()>("CONFIG SET requirepass secret").unwrap();
    assert_eq!(complaint(watched(vec![group.sentinel.url()], Some("secret"))).await, None);
    assert!(complaint(watched(vec![group.sentinel.url()], None)).await.unwrap().contains("NOAUTH"));
}

#[tokio::test]
async fn tls_checks_the_server_and_shows_a_client_certificate() {
    let [server, client] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let mut settings = "port 0\ntls-port PORT".to_owned();
    for (name, pem) in [
        ("cert", server.cert.pem()),
        ("key", server.signing_key.serialize_pem()),
        ("ca-cert", client.cert.pem()),
    ] {
        fs::write(folder.path().join(name), pem).unwrap();
        settings += &format!("\ntls-{name}-file {}", folder.path().join(name).display());
    }
    let redis = Redis::with(&settings).unwrap();
    let (ca, identity) = (
        Some(server.cert.pem().into()),
        Some((client.cert.pem().into(), client.signing_key.serialize_pem().into())),
    );
    let with = |tls| RedisOptions {
        tls,
        ..patient(Topology::Single(format!("rediss://{}", redis.address())))
    };

    assert_eq!(complaint(with(Tls { ca: ca.clone(), identity: identity.clone() })).await, None);
    assert!(complaint(with(Tls { ca: None, identity })).await.unwrap().contains("certificate"));
    assert!(complaint(with(Tls { ca, identity: None })).await.is_some());
}
