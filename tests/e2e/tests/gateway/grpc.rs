//! gRPC and other HTTP/2, with grpcurl, nghttp and h2load.

use std::process::Command;

use anyhow::Error;
use bytes::Bytes;
use edge_limiter_e2e::{Gateway, Result, Store, json, output, token};
use edge_limiter_testbed::http::{Server, Site, grpc_echo};

use crate::tls::{LISTENER, secured};

/// Where `cargo xtask test` puts what Debian does not have.
const TOOLS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../tools/grpcurl/bin");

const PROTO: &str = "
    syntax = 'proto3';
    message Note { string text = 1; }
    service Echo {
      rpc Once(Note) returns (Note);
      rpc Thrice(Note) returns (stream Note);
      rpc Last(stream Note) returns (Note);
      rpc Each(stream Note) returns (stream Note);
      rpc Missing(Note) returns (Note);
    }";

fn with_service(sections: &str) -> Result<(Gateway, Server)> {
    let service = Server::start(Site::default(), grpc_echo)?;
    let config = format!("upstreams: {{api: {{endpoints: '{}'}}}}\n{sections}", service.url());
    let gateway =
        Gateway::prepared(Store::Embedded, &config, |setup| setup.file("echo.proto", PROTO))?;
    Ok((gateway, service))
}

/// The texts of the replies.
fn grpcurl(
    gateway: &Gateway,
    method: &str,
    texts: &[&str],
    options: &[&str],
) -> Result<Vec<String>> {
    let notes: String = texts.iter().map(|text| json!({"text": text}).to_string()).collect();
    let printed = output(
        Command::new("grpcurl")
            .env("PATH", format!("{}:{TOOLS}", std::env::var("PATH")?))
            .current_dir(gateway.path(""))
            .args(["-plaintext", "-max-time", "45", "-proto", "echo.proto", "-d", &notes])
            .args(options)
            .args([gateway.address().to_string(), format!("Echo/{method}")]),
    )?;
    let replies = serde_json::Deserializer::from_str(&printed).into_iter::<serde_json::Value>();
    replies.map(|note| Ok(note?["text"].as_str().unwrap_or_default().to_owned())).collect()
}

#[test]
fn grpcurl_makes_all_four_kinds_of_call() -> Result<()> {
    let (gateway, _service) = with_service("")?;
    assert_eq!(grpcurl(&gateway, "Once", &["a"], &[])?, ["a"]);
    assert_eq!(grpcurl(&gateway, "Thrice", &["a"], &[])?, ["a", "a", "a"]);
    assert_eq!(grpcurl(&gateway, "Last", &["a", "b", "c"], &[])?, ["c"]);
    assert_eq!(grpcurl(&gateway, "Each", &["a", "b", "c"], &[])?, ["a", "b", "c"]);
    Ok(())
}

#[test]
fn grpcurl_understands_each_refusal() -> Result<()> {
    let (gateway, mut service) =
        with_service("auth: $JWT\nlimits: {user: {per: user, rate: 1/h}}")?;
    let complaint = |method, user: Option<&str>| {
        let header =
            user.map(|user| format!("authorization: Bearer {}", token(json!({"sub": user}))));
        let options: Vec<_> = header.iter().flat_map(|header| ["-H", header]).collect();
        grpcurl(&gateway, method, &["a"], &options)
            .err()
            .map(|error: Error| error.to_string())
            .unwrap_or_default()
    };
    assert!(complaint("Once", None).contains("Code: Unauthenticated"));
    assert!(
        complaint("Missing", Some("ada"))
            .contains("Code: Unimplemented\n  Message: no such method")
    );
    assert!(
        complaint("Once", Some("ada")).contains("Code: ResourceExhausted\n  Message: Rate limit")
    );
    service.stop();
    assert!(complaint("Once", Some("bob")).contains("Code: Unavailable"));
    Ok(())
}

#[test]
fn a_stream_runs_both_ways_at_once_and_a_refusal_is_trailers_only() -> Result<()> {
    let (gateway, _service) = with_service("limits: {address: {per: ip, rate: 1/10min}}")?;
    let client = gateway
        .client()
        .http2()
        .header("content-type", "application/grpc+proto")
        .header("te", "trailers");
    let (call, mut upload) = client.call("POST", "/Echo/Each").upload();
    let mut stream = call.start()?;
    for letter in *b"abc" {
        let message = Bytes::from(vec![0, 0, 0, 0, 3, 0x0a, 1, letter]);
        upload.write(message.clone())?;
        assert_eq!(stream.part()?, Some(message));
    }
    drop(upload);
    assert_eq!(stream.finish()?.trailers["grpc-status"], "0");

    let refusal = client.call("POST", "/Echo/Each").send()?;
    assert_eq!((refusal.status, refusal.header("grpc-status")), (200, Some("8")));
    assert!((500_000..=600_000).contains(&refusal.number("grpc-retry-pushback-ms")?));
    assert!(refusal.body.is_empty() && refusal.trailers.is_empty());
    Ok(())
}

#[test]
fn nghttp_and_h2load_work_with_tls_and_without() -> Result<()> {
    let limit = "escalation: off\nlimits: {address: {per: ip, quota: 1501/month}}";
    for (scheme, listener) in [("http", ""), ("https", LISTENER)] {
        let (gateway, _) = secured(&format!("{limit}\n{listener}"))?;
        let url = format!("{scheme}://{}/?part=served", gateway.address());
        assert_eq!(output(Command::new("nghttp").arg(&url))?, "served");
        let report = output(Command::new("h2load").args(["-n2000", "-c4", "-m25", &url]))?;
        assert!(report.contains("1500 2xx, 0 3xx, 500 4xx, 0 5xx"), "{report}");
    }
    Ok(())
}
