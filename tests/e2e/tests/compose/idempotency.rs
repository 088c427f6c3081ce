//! A repeated write gets the first reply.

use std::{sync::Barrier, thread, time::Duration};

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores, json, token};
use edge_limiter_testbed::{
    eventually,
    http::{Call, Client, Reply, Server, Site, grpc_echo},
};

in_both_stores!(
    sixty_copies_at_once_make_one_write,
    a_key_belongs_to_its_caller_route_and_request,
    an_unknown_outcome_is_never_run_again,
    a_client_that_hung_up_fetches_the_reply,
    a_reply_that_outlasts_every_timeout_keeps_its_key,
    a_key_is_free_again_when_the_service_did_nothing,
    keys_expire_and_what_they_hold_is_bounded,
);

const OPEN: &str = "routes: {orders: {upstream: api, idempotency: optional}}";

fn order(client: &Client, target: &str, key: &str) -> Call {
    client.call("POST", target).header("idempotency-key", key).json(&json!({"tea": 1}))
}

fn outcome(reply: &Reply) -> (u16, String) {
    let replayed = reply.header("idempotent-replayed").map(|_| "replayed".to_owned());
    (reply.status, replayed.unwrap_or_else(|| reply.error("code")))
}

fn expect(call: Call, status: u16, mark: &str) -> Result<Reply> {
    let reply = call.send()?;
    assert_eq!(outcome(&reply), (status, mark.to_owned()), "{reply:?}");
    Ok(reply)
}

fn sixty_copies_at_once_make_one_write(store: Store) -> Result<()> {
    let gateway = Gateway::on(store, OPEN)?;
    let second = (store == Store::Redis).then(|| gateway.second_node(OPEN)).transpose()?;
    let nodes = [gateway.client(), second.as_ref().unwrap_or(&gateway.instance).client()];
    let (target, start) = ("/orders?status=201&hold=head&header=location:/7", Barrier::new(60));
    let calls = thread::scope(|scope| {
        let send = |index: usize| {
            let mut connection = nodes[index % 2].connect()?;
            start.wait();
            Ok((connection.start(order(&nodes[index % 2], target, "k"))?, connection))
        };
        let threads: Vec<_> = (0..60).map(|index| scope.spawn(move || send(index))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("no panic"))
            .collect::<Result<Vec<_>>>()
    })?;
    let answered = || calls.iter().filter(|(call, _)| call.is_answered()).count();
    eventually("the 59 copies to be refused", || Ok(answered() == 59))?;
    gateway.api.wait_until_holding(1)?;
    gateway.api.release();
    let replies = calls.into_iter().map(|(call, _connection)| call.finish());
    let (first, refused): (Vec<_>, Vec<_>) =
        replies.collect::<Result<Vec<_>>>()?.into_iter().partition(|reply| reply.status == 201);
    for reply in refused {
        assert_eq!(outcome(&reply), (409, "request_in_progress".to_owned()));
        assert_eq!(reply.number("retry-after")?, 1);
    }
    for node in &nodes {
        let repeat = expect(order(node, target, "k"), 201, "replayed")?;
        assert_eq!((&repeat.body, repeat.header("location")), (&first[0].body, Some("/7")));
        assert_ne!(repeat.header("x-request-id"), first[0].header("x-request-id"));
    }
    assert_eq!(gateway.api.requests(), 1);
    Ok(())
}

fn a_key_belongs_to_its_caller_route_and_request(store: Store) -> Result<()> {
    let gateway = Gateway::on(
        store,
        "
        auth: $JWT
        routes:
          orders: {upstream: api, idempotency: required, auth: optional}
          refunds: {match: {path: /refunds}, upstream: api, idempotency: optional}",
    )?;
    let ada = gateway.user("ada", "acme");
    let first = expect(order(&ada, "/", r#"a"b"#), 200, "")?;
    let renewed = gateway.client().bearer(&token(json!({"sub": "ada", "org": "acme", "jti": "2"})));
    assert_eq!(expect(order(&renewed, "/", r#""a\"b""#), 200, "replayed")?.body, first.body);
    for other in [gateway.user("bob", "acme"), gateway.user("ada", "other"), gateway.client()] {
        assert_ne!(expect(order(&other, "/", r#"a"b"#), 200, "")?.body, first.body);
    }
    expect(order(&ada, "/refunds", r#"a"b"#), 200, "")?;
    assert_eq!(gateway.api.requests(), 5);

    expect(order(&ada, "/", r#"a"b"#).body("{}"), 422, "idempotency_key_reused")?;
    expect(order(&ada, "/?again", r#"a"b"#), 422, "idempotency_key_reused")?;
    // The same address, but someone else to a service that has sessions of its own.
    let neighbour = gateway.client().header("cookie", "session=2");
    expect(order(&neighbour, "/", r#"a"b"#), 422, "idempotency_key_reused")?;
    expect(ada.call("POST", "/"), 400, "idempotency_key_required")?;
    for key in ["", "\"\"", "\"open", &"k".repeat(256)] {
        expect(order(&ada, "/", key), 400, "invalid_idempotency_key")?;
    }
    expect(order(&ada, "/", "a").header("idempotency-key", "b"), 400, "invalid_idempotency_key")?;
    assert_eq!(gateway.api.requests(), 5);

    for _ in 0..2 {
        expect(ada.call("GET", "/").header("idempotency-key", "read"), 200, "")?;
        expect(ada.call("POST", "/refunds"), 200, "")?;
    }
    Ok(())
}

fn an_unknown_outcome_is_never_run_again(store: Store) -> Result<()> {
    let mut gateway = Gateway::on(
        store,
        "
        upstreams: {api: {endpoints: $API}, hasty: {endpoints: $API, timeout: 300ms}}
        routes:
          orders: {upstream: api, idempotency: optional}
          hasty: {match: {path: /hasty}, upstream: hasty, idempotency: optional, fallback: {status: 202}}",
    )?;
    let client = gateway.client();
    expect(order(&client, "/hasty?hold=head", "late"), 202, "")?;
    expect(order(&client, "/hasty?hold=head", "late"), 409, "outcome_unknown")?;
    // Without a key, a PUT would be sent again.
    let put = || client.call("PUT", "/?drop=head").header("idempotency-key", "dropped");
    expect(put(), 502, "upstream_failed")?;
    expect(put(), 409, "outcome_unknown")?;
    assert!(!order(&client, "/?drop=body", "cut").send().is_ok_and(|it| it.status == 200));
    assert_eq!(order(&client, "/?drop=body", "cut").send()?.status, 409);
    let done = expect(order(&client, "/?status=500", "failed"), 500, "")?;

    let _running = order(&client, "/?hold=head", "crash").start()?;
    eventually("the write to arrive", || Ok(gateway.api.requests() == 5))?;
    gateway.kill();
    gateway.restart()?;
    let client = gateway.client();
    assert_eq!(order(&client, "/?hold=head", "crash").send()?.status, 409);
    assert_eq!(expect(order(&client, "/?status=500", "failed"), 500, "replayed")?.body, done.body);
    assert_eq!(gateway.api.requests(), 5);
    Ok(())
}

fn a_client_that_hung_up_fetches_the_reply(store: Store) -> Result<()> {
    let gateway = Gateway::on(store, OPEN)?;
    let clients = [gateway.client(), gateway.client().http2()];
    for (client, hold) in clients.iter().flat_map(|client| [(client, "head"), (client, "body")]) {
        let (target, before) = (format!("/?hold={hold}&part=a&part=b"), gateway.api.requests());
        let key = format!("key-{before}");
        let mut call = order(client, &target, &key).start()?;
        gateway.api.wait_until_holding(1)?;
        if hold == "body" {
            assert_eq!(call.part()?, Some("a".into()), "the reply streams");
        }
        drop(call);
        expect(order(client, &target, &key), 409, "request_in_progress")?;
        gateway.api.release();
        eventually("the reply", || Ok(order(client, &target, &key).send()?.status != 409))?;
        assert_eq!(expect(order(client, &target, &key), 200, "replayed")?.body, "ab");
        assert_eq!(gateway.api.requests(), before + 1);
    }
    Ok(())
}

fn a_reply_that_outlasts_every_timeout_keeps_its_key(store: Store) -> Result<()> {
    let gateway = Gateway::on(
        store,
        "
        upstreams: {api: {endpoints: $API, timeout: 4s}}
        routes:
          brief: {match: {path: /brief}, upstream: api, idempotency: {keep_for: 1s}}
          lasting: {upstream: api, idempotency: optional}",
    )?;
    let client = gateway.client();
    let send = |path| order(&client, &format!("{path}?hold=body&part=a&part=b"), "k");
    let [_brief, lasting] = [send("/brief").start()?, send("/lasting").start()?];
    gateway.api.wait_until_holding(2)?;
    // After the timeout and ten seconds, a key that was not renewed looks like a crashed node's.
    thread::sleep(Duration::from_secs(15));
    for path in ["/brief", "/lasting"] {
        expect(send(path), 409, "request_in_progress")?;
    }
    gateway.api.release();
    lasting.finish()?;
    assert_eq!(expect(send("/lasting"), 200, "replayed")?.body, "ab");
    assert_eq!(gateway.api.requests(), 2);
    Ok(())
}

fn a_key_is_free_again_when_the_service_did_nothing(store: Store) -> Result<()> {
    let limits = "limits: {monthly: {per: ip, quota: 10/month}}";
    let mut gateway = Gateway::on(store, &format!("{OPEN}\n{limits}"))?;
    let client = gateway.client();
    gateway.api.stop();
    expect(order(&client, "/", "k"), 502, "upstream_unreachable")?;
    gateway.api.resume()?;
    gateway.api.fail_with(Some(429));
    expect(order(&client, "/", "k"), 429, "")?;
    gateway.api.fail_with(None);
    let left = expect(order(&client, "/", "k"), 200, "")?.number("ratelimit-remaining")?;
    for _ in 0..12 {
        let repeat = expect(order(&client, "/", "k"), 200, "replayed")?;
        assert_eq!(repeat.number("ratelimit-remaining")?, left, "a repeat spends no quota");
    }
    Ok(())
}

fn keys_expire_and_what_they_hold_is_bounded(store: Store) -> Result<()> {
    let gateway = Gateway::on(
        store,
        "
        routes:
          brief: {match: {path: /brief}, upstream: api, idempotency: {keep_for: 1s}}
          small: {upstream: api, idempotency: {max_reply: 100KB, max_stored: 150KB}}",
    )?;
    let client = gateway.client();
    expect(order(&client, "/brief?status=204", "k"), 204, "")?;
    eventually("the key to expire", || {
        Ok(outcome(&order(&client, "/brief?status=204", "k").send()?) == (204, String::new()))
    })?;

    assert_eq!(expect(order(&client, "/?bytes=3000000", "big"), 200, "")?.body.len(), 3_000_000);
    let repeat = expect(order(&client, "/?bytes=3000000", "big"), 409, "reply_not_kept")?;
    assert!(repeat.error("message").contains("200"));
    let head = "POST / HTTP/1.1\r\nHost: a\r\nIdempotency-Key: k\r\nConnection: close";
    let refusal = client.raw(format!("{head}\r\nContent-Length: 9000000\r\n\r\n"))?;
    assert!(refusal.starts_with("HTTP/1.1 413"), "{refusal}");

    expect(order(&client, "/?bytes=100000", "a"), 200, "")?;
    expect(order(&client, "/?bytes=100000", "b"), 200, "")?;
    expect(order(&client, "/?bytes=100000", "c"), 429, "quota_exceeded")?;
    assert_eq!(expect(order(&client, "/?bytes=100000", "a"), 200, "replayed")?.body.len(), 100_000);
    expect(order(&client.from([127, 0, 0, 2]), "/", "c"), 200, "")?;
    if let Some(redis) = &gateway.redis {
        let keys: Vec<String> = redis.query("KEYS *idempotency*")?;
        assert!(keys.len() >= 6);
        for key in keys {
            assert_ne!(redis.query::<i64>(&format!("PTTL {key}"))?, -1, "{key}");
        }
    }
    Ok(())
}

#[test]
fn without_redis_a_keyed_write_is_refused_and_others_pass() -> Result<()> {
    let mut gateway = Gateway::on(Store::Redis, OPEN)?;
    gateway.redis.iter_mut().for_each(|redis| redis.kill());
    expect(order(&gateway.client(), "/", "k"), 503, "idempotency_unavailable")?;
    assert_eq!(gateway.api.requests(), 0);
    expect(gateway.client().call("POST", "/"), 200, "")?;
    Ok(())
}

#[test]
fn a_shutdown_waits_for_a_write_whose_client_hung_up() -> Result<()> {
    let mut gateway = Gateway::start(OPEN)?;
    let call = order(&gateway.client(), "/?delay=700", "k").start()?;
    eventually("the write to arrive", || Ok(gateway.api.requests() == 1))?;
    drop(call);
    gateway.restart()?;
    expect(order(&gateway.client(), "/?delay=700", "k"), 200, "replayed").map(drop)
}

#[test]
fn a_grpc_reply_is_replayed_with_its_trailers() -> Result<()> {
    let mut service = Server::start(Site::default(), grpc_echo)?;
    let upstreams = format!("upstreams: {{api: {{endpoints: '{}'}}}}", service.url());
    let gateway = Gateway::start(&format!("{upstreams}\n{OPEN}"))?;
    let client = gateway.client().http2().header("content-type", "application/grpc");
    let client = client.header("te", "trailers").header("idempotency-key", "k");
    for mark in ["", "replayed"] {
        let reply =
            expect(client.call("POST", "/Echo/Once").body("\0\0\0\0\x03\n\x01a"), 200, mark)?;
        assert!(reply.body.ends_with('a') && reply.trailers["grpc-status"] == "0");
        service.stop();
    }
    Ok(())
}
