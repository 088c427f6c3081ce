//! Whose address a request counts as.

use edge_limiter_e2e::{Gateway, Result, Store};
use edge_limiter_testbed::http::Client;

const PROXY: [u8; 4] = [127, 0, 0, 2];
const ONE_EACH: &str = "limits: {address: {per: ip, rate: 1/day}}";
const TRUSTED: &str = "trusted_proxies: {networks: [127.0.0.2, 10.0.0.0/8]}";

/// Under [`ONE_EACH`], the second request is refused by name.
fn assert_counts_as(client: &Client, address: &str) -> Result<()> {
    client.get("/")?;
    let message = client.get("/")?.error("message");
    assert!(message.contains(&format!(" {address}.")), "expected {address} in {message:?}");
    Ok(())
}

#[test]
fn forwarded_addresses_are_read_from_the_right_and_only_from_trusted_peers() -> Result<()> {
    let gateway = Gateway::start(&format!("{ONE_EACH}\n{TRUSTED}"))?;
    for (lines, address) in [
        (&[][..], "127.0.0.2"),
        (&["198.51.100.1"], "198.51.100.1"),
        (&["203.0.113.9, 198.51.100.2"], "198.51.100.2"),
        (&["203.0.113.9, 198.51.100.3, 10.1.1.1,10.2.2.2"], "198.51.100.3"),
        (&["203.0.113.9", "198.51.100.4", "10.1.1.1"], "198.51.100.4"),
        (&["198.51.100.5:4711"], "198.51.100.5"),
        (&["::ffff:198.51.100.6, ::ffff:10.1.1.1"], "198.51.100.6"),
        (&["[2001:db8:0:1::7]:4711"], "2001:db8:0:1::/64"),
        (&["2001:db8:0:2:a:b:c:d"], "2001:db8:0:2::/64"),
        (&["nonsense, 198.51.100.7"], "198.51.100.7"),
        (&["203.0.113.9, nonsense"], "127.0.0.2"),
    ] {
        let proxy = gateway.client().from(PROXY);
        let client =
            lines.iter().fold(proxy, |client, line| client.header("x-forwarded-for", line));
        assert_counts_as(&client, address)?;
    }
    let stranger = gateway.client().from([127, 0, 0, 3]).header("x-forwarded-for", "198.51.100.99");
    assert_counts_as(&stranger, "127.0.0.3")
}

#[test]
fn a_trusted_proxys_forwarding_headers_are_passed_on() -> Result<()> {
    let gateway = Gateway::start(TRUSTED)?;
    let echo = (gateway.client().from(PROXY))
        .header("x-forwarded-for", "198.51.100.1")
        .header("x-forwarded-proto", "https")
        .header("x-forwarded-host", "api.example.com")
        .get("/")?
        .echo()?;
    let received = ["for", "proto", "host"].map(|name| echo.header(&format!("x-forwarded-{name}")));
    assert_eq!(
        received.map(Option::unwrap_or_default),
        ["198.51.100.1, 127.0.0.2", "https", "api.example.com"]
    );
    Ok(())
}

#[test]
fn proxies_can_come_from_a_file_and_use_a_header_of_their_own() -> Result<()> {
    let config =
        format!("{ONE_EACH}\ntrusted_proxies: {{files: [cdn.txt], header: true-client-ip}}");
    let gateway = Gateway::prepared(Store::Embedded, &config, |setup| {
        setup.file("cdn.txt", "\u{feff}# the CDN\r\n127.0.0.2/32\r\n")
    })?;
    let proxy = gateway.client().from(PROXY).header("x-forwarded-for", "203.0.113.9");
    assert_counts_as(&proxy.header("true-client-ip", "198.51.100.1"), "198.51.100.1")
}

#[test]
fn an_ipv4_client_of_a_dual_stack_listener_is_an_ipv4_address() -> Result<()> {
    let host = edge_limiter_testbed::net::Namespace::new("host")?;
    let config = format!("{ONE_EACH}\nlisteners: [address: '[::]:0']");
    let gateway = Gateway::inside(&host, &config)?;
    assert_counts_as(&gateway.client().from([127, 0, 0, 3]), "127.0.0.3")
}

#[test]
fn the_proxy_protocol_is_believed_only_from_trusted_peers() -> Result<()> {
    let listener = "listeners: [{address: '127.0.0.1:0', proxy_protocol: true}]";
    let gateway = Gateway::start(&format!("{ONE_EACH}\n{TRUSTED}\n{listener}"))?;
    let (proxy, stranger) = (gateway.client().from(PROXY), gateway.client().from([127, 0, 0, 3]));
    let text = "PROXY TCP4 198.51.100.1 192.0.2.1 4711 443\r\n";
    let addresses = [198, 51, 100, 2, 192, 0, 2, 1, 0x12, 0x67, 0x01, 0xbb];
    let binary = [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c"[..], &addresses].concat();
    assert_counts_as(&proxy.preamble(text), "198.51.100.1")?;
    assert_counts_as(&proxy.preamble(binary).http2(), "198.51.100.2")?;
    // The client that the proxy names is not itself a proxy.
    let forging =
        proxy.preamble(text.replace("100.1", "100.3")).header("x-forwarded-for", "1.1.1.1");
    assert_counts_as(&forging, "198.51.100.3")?;

    let served = gateway.api.requests();
    let attempt = stranger.preamble(text.replace("100.1", "100.4")).get("/");
    assert!(attempt.is_err() || attempt?.status == 400);
    assert_eq!(gateway.api.requests(), served);
    Ok(())
}
