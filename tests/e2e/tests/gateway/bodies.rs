//! Bodies stream, in both directions.

use std::{
    io::{Read, Write},
    thread,
    time::Duration,
};

use bytes::Bytes;
use edge_limiter_e2e::{Gateway, Result};
use edge_limiter_testbed::{eventually, http::Client, process::Usage};

use crate::status_of;

fn both_versions(gateway: &Gateway) -> [Client; 2] {
    [gateway.client(), gateway.client().http2()]
}

#[test]
fn methods_bodies_and_statuses_pass_unchanged() -> Result<()> {
    let gateway = Gateway::start("")?;
    let body: String = (0..50_000).map(|number| format!("{number} ")).collect();
    for client in both_versions(&gateway) {
        for method in ["POST", "PUT", "PATCH", "DELETE", "GET", "PROPFIND"] {
            let echo = client.call(method, "/").body(body.clone()).send()?.echo()?;
            assert!(echo.method == method && echo.body == body, "{method}");
        }
        let head = client.call("HEAD", "/?bytes=1234").send()?;
        assert_eq!((head.number("content-length")?, &*head.body), (1234, ""));
        for status in [201, 204, 304, 404, 418, 500, 503] {
            assert_eq!(client.statuses(&format!("/?status={status}"), 2)?, [status; 2]);
        }
    }
    Ok(())
}

#[test]
fn a_body_of_no_stated_length_arrives_whole() -> Result<()> {
    let gateway = Gateway::start("")?;
    for client in both_versions(&gateway) {
        for method in ["POST", "DELETE"] {
            let (call, mut upload) = client.call(method, "/").upload();
            let reply = call.start()?;
            upload.write("one ")?;
            upload.write("two")?;
            drop(upload);
            assert_eq!(reply.finish()?.echo()?.body, "one two");
        }
    }
    Ok(())
}

#[test]
fn old_and_pipelining_clients_are_served() -> Result<()> {
    let gateway = Gateway::start("")?;
    let old = gateway.client().raw("GET /?part=a&part=b HTTP/1.0\r\n\r\n")?;
    assert!(status_of(&old) == 200 && old.ends_with("\r\n\r\nab"), "{old}");
    let replies = gateway.client().raw(
        "GET /?part=first&delay=50 HTTP/1.1\r\nHost: a\r\n\r\n\
         GET /?part=second HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n",
    )?;
    assert!(replies.contains("firstHTTP/1.1 200") && replies.ends_with("second"), "{replies}");
    Ok(())
}

#[test]
fn a_client_that_expects_100_is_told_to_go_on_only_if_admitted() -> Result<()> {
    let gateway = Gateway::start("limits: {address: {per: ip, rate: 1/day}}")?;
    let ask = || {
        let head = "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n";
        let (mut socket, mut start) = (gateway.client().preamble(head).socket()?, [0; 12]);
        socket.read_exact(&mut start)?;
        anyhow::Ok((status_of(str::from_utf8(&start)?), socket))
    };
    let (status, mut admitted) = ask()?;
    assert_eq!(status, 100);
    admitted.write_all(b"ab")?;
    eventually("the body to arrive", || Ok(gateway.api.requests() == 1))?;
    assert_eq!(ask()?.0, 429);
    Ok(())
}

#[test]
fn events_are_not_buffered_nor_cut_by_the_timeout() -> Result<()> {
    let gateway = Gateway::start("upstreams: {api: {endpoints: $API, timeout: 2s}}")?;
    let target =
        "/?header=content-type:text/event-stream&hold=body&part=data:1%0A%0A&part=data:2%0A%0A";
    let mut streams = Vec::new();
    for client in both_versions(&gateway) {
        let mut stream = client.call("GET", target).start()?;
        assert_eq!(stream.part()?.as_deref(), Some(&b"data:1\n\n"[..]));
        streams.push(stream);
    }
    thread::sleep(Duration::from_millis(2200));
    gateway.api.release();
    for stream in streams {
        assert_eq!(stream.finish()?.body, "data:2\n\n");
    }
    Ok(())
}

#[test]
fn a_reply_that_breaks_off_or_falls_silent_never_looks_complete() -> Result<()> {
    let gateway = Gateway::start("upstreams: {api: {endpoints: $API, idle_timeout: 300ms}}")?;
    for client in both_versions(&gateway) {
        for target in ["/?part=a&drop=body&pause=50", "/?part=a&part=b&hold=body"] {
            let outcome = client.get(target).map(|reply| reply.status);
            assert!(!matches!(outcome, Ok(200)), "{target}");
            assert!(!format!("{outcome:?}").contains("nothing came"), "{target} hung");
        }
    }
    Ok(())
}

#[test]
fn a_body_past_the_limit_never_reaches_the_upstream_whole() -> Result<()> {
    let gateway = Gateway::start("listeners: [{address: '127.0.0.1:0', max_body: 1000B}]")?;
    for client in both_versions(&gateway) {
        assert_eq!(client.call("POST", "/").body(vec![0; 1000]).send()?.status, 200);
        assert_eq!(client.call("POST", "/").body(vec![0; 1001]).send()?.status, 413);
        let (call, mut upload) = client.call("POST", "/").upload();
        let reply = call.start()?;
        upload.write(vec![0; 1001])?;
        assert_eq!(reply.finish()?.status, 413);
    }
    assert_eq!(gateway.api.requests(), 2);
    Ok(())
}

#[test]
fn an_upstream_is_told_when_its_client_goes_away() -> Result<()> {
    let gateway = Gateway::start("")?;
    for client in both_versions(&gateway) {
        let waiting = client.call("GET", "/?hold=head").start()?;
        gateway.api.wait_until_holding(1)?;
        drop(waiting);
        eventually("the API to see the hang-up", || Ok(gateway.api.held() == 0))?;
    }
    Ok(())
}

#[test]
fn five_gigabytes_each_way_take_constant_memory() -> Result<()> {
    const MEGABYTES: u64 = 5000;
    let gateway = Gateway::start("")?;
    gateway.client().get("/?bytes=10000000")?;
    let bound = Usage::of(gateway.pid())?.heap + (32 << 20);
    let check = || {
        let memory = Usage::of(gateway.pid())?.heap;
        anyhow::ensure!(memory < bound, "it holds {memory} bytes");
        Ok(())
    };

    let (call, mut upload) = gateway.client().call("PUT", "/").upload();
    let (reply, megabyte) = (call.start()?, Bytes::from(vec![b'x'; 1_000_000]));
    for sent in 0..MEGABYTES {
        upload.write(megabyte.clone())?;
        if sent % 250 == 0 {
            check()?;
        }
    }
    drop(upload);
    assert_eq!(reply.finish()?.echo()?.body_bytes, MEGABYTES * 1_000_000);

    let mut download =
        gateway.client().call("GET", &format!("/?bytes={MEGABYTES}000000")).start()?;
    download.head()?;
    // A client that does not read must hold the upstream back.
    thread::sleep(Duration::from_millis(500));
    let (mut received, mut checked_at) = (0, 0);
    while let Some(part) = download.part()? {
        if received >= checked_at {
            check()?;
            checked_at += 250_000_000;
        }
        received += part.len() as u64;
    }
    assert_eq!(received, MEGABYTES * 1_000_000);
    Ok(())
}

#[test]
fn curl_sees_why_its_http2_upload_was_refused() -> Result<()> {
    let gateway = Gateway::start("auth: $JWT")?;
    gateway.write("upload", vec![0; 5_000_000])?;
    for _ in 0..5 {
        let mut curl = std::process::Command::new("curl");
        curl.args(["--silent", "--show-error", "--http2-prior-knowledge", "--data-binary"]);
        curl.arg(format!("@{}", gateway.path("upload").display()))
            .arg(format!("http://{}/", gateway.address()));
        assert!(edge_limiter_e2e::output(&mut curl)?.contains("missing_credentials"));
    }
    Ok(())
}

#[test]
fn a_broken_reply_is_passed_on_as_far_as_it_came_and_logged() -> Result<()> {
    let gateway = Gateway::start("")?;
    let reply = gateway.client().raw("GET /?drop=body&part=some HTTP/1.1\r\nHost: a\r\n\r\n")?;
    assert!(reply.starts_with("HTTP/1.1 200") && !reply.ends_with("0\r\n\r\n"), "{reply}");
    gateway.wait_for_log("closed within the reply")
}

#[test]
fn a_body_that_is_held_may_take_longer_than_a_stall_may() -> Result<()> {
    let gateway = Gateway::start(
        "listeners: [{address: '127.0.0.1:0', timeout: 2s}]\nroutes: {all: {upstream: api, idempotency: required}}",
    )?;
    let (call, mut upload) =
        gateway.client().call("POST", "/").header("idempotency-key", "a").upload();
    let reply = call.start()?;
    for _ in 0..23 {
        upload.write(vec![0; 10])?;
        thread::sleep(Duration::from_millis(100));
    }
    drop(upload);
    assert_eq!(reply.finish()?.status, 200);
    Ok(())
}
