//! A wrong request or configuration gets a clear error and changes nothing.

use edge_limiter_e2e::{Gateway, Result};
use edge_limiter_testbed::instance::Setup;

use crate::status_of;

#[test]
fn a_malformed_request_gets_400_and_spends_nothing() -> Result<()> {
    let gateway = Gateway::start("limits: {address: {per: ip, rate: 1/day}}")?;
    let body = "\r\n\r\n0\r\n\r\n";
    for (why, head) in [
        ("no host", "GET / HTTP/1.1"),
        ("two hosts", "GET / HTTP/1.1\r\nHost: a\r\nHost: b"),
        ("a host with a path", "GET / HTTP/1.1\r\nHost: a/b"),
        ("a host with a user", "GET / HTTP/1.1\r\nHost: a@b"),
        ("two lengths", "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nContent-Length: 0"),
        ("a signed length", "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: +5"),
        (
            "a length, then chunks",
            "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked",
        ),
        (
            "chunks, then a length",
            "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nContent-Length: 5",
        ),
        ("chunks not last", "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked, gzip"),
        ("chunks in HTTP/1.0", "POST / HTTP/1.0\r\nHost: a\r\nTransfer-Encoding: chunked"),
        ("a space before the colon", "POST / HTTP/1.1\r\nHost: a\r\nContent-Length : 5"),
        ("a folded line", "GET / HTTP/1.1\r\nHost: a\r\nX-A: 1\r\n 2"),
        ("no HTTP", "hello there"),
    ] {
        let head = format!("{head}\r\nConnection: close{body}");
        let reply = gateway.client().raw(head)?;
        assert_eq!(status_of(&reply), 400, "{why}: {reply}");
    }
    assert_eq!(gateway.api.requests(), 0);
    assert_eq!(gateway.client().get("/")?.status, 200);
    Ok(())
}

#[test]
fn a_tunnel_is_never_opened() -> Result<()> {
    let gateway = Gateway::start("")?;
    let api = gateway.api.address();
    let request = format!("CONNECT {api} HTTP/1.1\r\nHost: {api}\r\nConnection: close\r\n\r\n");
    assert!(matches!(status_of(&gateway.client().raw(request)?), 400 | 404 | 405 | 501));
    assert_eq!(gateway.api.connections(), 0);
    Ok(())
}

#[test]
fn every_error_of_the_gateways_has_one_shape() -> Result<()> {
    let mut gateway = Gateway::start(
        "
        auth: $JWT
        upstreams: {api: {endpoints: $API}, slow: {endpoints: $API, timeout: 100ms}}
        routes:
          guarded: {match: {path: /guarded}, upstream: api}
          small: {match: {path: /small}, upstream: api, auth: none, max_body: 1KB}
          slow: {match: {path: /slow}, upstream: slow, auth: none}",
    )?;
    let client = gateway.client();
    let mut replies = vec![
        (400, client.get("/small%zz")?),
        (401, client.get("/guarded")?),
        (404, client.get("/nowhere")?),
        (413, client.call("POST", "/small").body(vec![0; 2000]).send()?),
        (504, client.get("/slow?hold=head")?),
    ];
    gateway.api.stop();
    replies.push((502, client.get("/small")?));
    let mut codes = std::collections::HashSet::new();
    for (status, reply) in replies {
        assert_eq!(reply.status, status, "{reply:?}");
        assert_eq!(reply.header("content-type"), Some("application/json"));
        assert_eq!(reply.header("x-request-id"), Some(&*reply.error("request_id")));
        assert!(reply.error("message").contains(' ') && codes.insert(reply.error("code")));
        assert!(!reply.body.contains(&gateway.api.address().to_string()), "{reply:?}");
    }
    Ok(())
}

#[test]
fn a_wrong_configuration_names_its_line_and_starts_nothing() -> Result<()> {
    let start =
        "listeners: [address: '127.0.0.1:0']\nupstreams: {api: {endpoints: 'http://127.0.0.1:9'}}";
    for (third_line, remedy) in [
        ("limts: {}", "limits"),
        ("limits: {a: {per: ip, rate: fast}}", "/min"),
        ("limits: {a: {per: ip, rate: 1/s, brust: 2}}", "burst"),
        ("limits: {a: {per: 'header:x-team', rate: 1/s}}", "per: ip"),
        ("routes: {a: {upstream: apj}}", "api"),
        ("auth: {jwt: [key_file: missing.pem]}", "missing.pem"),
        ("auth: {jwt: [secret: '${NOT_SET_ANYWHERE}']}", "NOT_SET_ANYWHERE"),
    ] {
        let setup = Setup::new(&format!("{start}\n{third_line}"))?;
        let Err(error) = setup.start() else { panic!("{third_line} was accepted") };
        let error = error.to_string();
        assert!(error.contains("edge-limiter.yaml:3") && error.contains(remedy), "{error}");
    }
    Ok(())
}
