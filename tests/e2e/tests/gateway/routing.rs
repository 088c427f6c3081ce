//! Which route takes a request, and what the route changes.

use std::collections::HashSet;

use edge_limiter_e2e::{Gateway, Result};
use edge_limiter_testbed::http::{Api, Client};

#[test]
fn the_most_specific_route_wins_whatever_the_files_order() -> Result<()> {
    let matches = [
        ("anything", "{}"),
        ("prefix", "{path_prefix: /a}"),
        ("longer", "{path_prefix: /a/b}"),
        ("template", "{path: '/a/{id}/c'}"),
        ("exact", "{path: /a/b/c}"),
        ("method", "{path_prefix: /a, methods: [POST]}"),
        ("header", "{path_prefix: /a, headers: {x-one: '1'}}"),
        ("headers", "{path_prefix: /a, headers: {x-one: '1', x-two: '2'}}"),
        ("query", "{path_prefix: /a, query: {v: 'a b'}}"),
        ("wildcard", "{host: '*.example.com'}"),
        ("deeper", "{host: '*.eu.example.com'}"),
        ("host", "{host: api.example.com, path_prefix: /a}"),
    ];
    let mut routes = matches.map(|(name, matches)| {
        let names_itself = format!("response_headers: {{set: {{x-route: {name}}}}}");
        format!("  {name}: {{match: {matches}, upstream: api, {names_itself}}}\n")
    });
    for _order in ["as above", "reversed"] {
        let gateway = Gateway::start(&format!("routes:\n{}", routes.concat()))?;
        for (request, expected) in [
            ("GET /", "anything"),
            ("GET /ab", "anything"),
            ("GET /a", "prefix"),
            ("GET /a/x", "prefix"),
            ("GET /a/b/x", "longer"),
            ("GET /a/x/c", "template"),
            ("GET /a/x/c/d", "prefix"),
            ("POST /a/b/c x-one:1", "exact"),
            ("POST /a/b", "longer"),
            ("POST /a?v=a+b x-one:1 x-two:2", "method"),
            ("GET /a?v=a+b x-one:1", "header"),
            ("GET /a x-one:1 x-two:2", "headers"),
            ("GET /a x-one:2 x-two:2", "prefix"),
            ("GET /a?u=1&v=a%20b", "query"),
            ("GET /a/b/c host:www.example.com", "wildcard"),
            ("GET / host:example.com", "anything"),
            ("GET / host:a.b.eu.example.com", "deeper"),
            ("GET /a/b/c host:API.Example.com.:8443", "host"),
            ("GET /x host:api.example.com", "wildcard"),
        ] {
            let words: Vec<_> = request.split(' ').collect();
            let headers = words[2..].iter().filter_map(|line| line.split_once(':'));
            let client =
                headers.fold(gateway.client(), |client, (name, value)| client.header(name, value));
            for client in [client.http2(), client] {
                let reply = client.call(words[0], words[1]).send()?;
                assert_eq!(reply.header("x-route"), Some(expected), "{request}");
            }
        }
        routes.reverse();
    }
    Ok(())
}

#[test]
fn a_head_request_does_not_slip_past_the_route_for_get() -> Result<()> {
    let gateway = Gateway::start(
        "
        auth: $JWT
        routes:
          report: {match: {path: /report, methods: GET}, upstream: api}
          rest: {upstream: api, auth: none}",
    )?;
    assert_eq!(gateway.client().call("HEAD", "/report").send()?.status, 401);
    Ok(())
}

#[test]
fn a_route_rewrites_paths_hosts_and_headers() -> Result<()> {
    let gateway = Gateway::start(
        "
        routes:
          strip: {match: {path_prefix: /v1}, upstream: api, rewrite: {prefix: /}}
          move: {match: {path_prefix: /old}, upstream: api, rewrite: {prefix: /new/place}}
          template:
            match: {path: '/users/{id}/photo'}
            upstream: api
            rewrite: {path: '/photos/{id}', host: media.internal}
            request_headers: {remove: x-debug, set: {x-tier: gold}, add: {x-tag: b}}
            response_headers: {remove: server, set: {cache-control: no-store}}",
    )?;
    for (sent, forwarded) in [
        ("/v1", "/"),
        ("/v1/", "/"),
        ("/v1/a%2Fb/?q=1", "/a%2Fb/?q=1"),
        ("/old", "/new/place"),
        ("/old/x", "/new/place/x"),
        ("/users/a%20b%3F/photo?size=2", "/photos/a%20b%3F?size=2"),
    ] {
        assert_eq!(gateway.client().get(sent)?.echo()?.target, forwarded);
    }
    // No rewrite lets a caller climb out of the new prefix.
    for target in ["/old/..%2F..%2Fsecret", "/old/..;/secret", "/users/%2e%2e/photo"] {
        assert_ne!(gateway.client().get(target)?.status, 200, "{target}");
    }

    let client =
        gateway.client().header("x-debug", "1").header("x-tier", "own").header("x-tag", "a");
    let reply = client.get("/users/7/photo?header=server:x&header=cache-control:public")?;
    let echo = reply.echo()?;
    let received =
        ["host", "x-debug", "x-tier", "x-tag"].map(|name| echo.header(name).unwrap_or_default());
    assert_eq!(received, ["media.internal", "", "gold", "a, b"]);
    assert_eq!((reply.header("server"), reply.header("cache-control")), (None, Some("no-store")));
    Ok(())
}

#[test]
fn a_redirect_keeps_what_it_does_not_change() -> Result<()> {
    let gateway = Gateway::start(
        "
        routes:
          secure: {match: {path_prefix: /secure}, redirect: {scheme: https, status: 308}}
          moved: {match: {path_prefix: /docs}, redirect: {host: docs.example.com, prefix: /}}
          strip: {match: {path_prefix: /go}, redirect: {prefix: /}}",
    )?;
    let client = gateway.client().header("host", "api.example.com");
    for (target, status, location) in [
        ("/secure/a?b=c", 308, "https://api.example.com/secure/a?b=c"),
        ("/docs/guide?p=1", 307, "http://docs.example.com/guide?p=1"),
    ] {
        let reply = client.get(target)?;
        assert_eq!((reply.status, reply.header("location")), (status, Some(location)));
    }
    for target in ["/go//example.org", "/go/\\example.org"] {
        let reply = client.get(target)?;
        let location = reply.header("location").unwrap_or_default();
        assert!(!location.starts_with("//") && !location.starts_with("/\\"), "{location}");
    }
    assert_eq!(gateway.api.requests(), 0);
    Ok(())
}

fn split(canary: &Api, settings: &str) -> String {
    format!(
        "
        auth: $JWT
        upstreams: {{stable: {{endpoints: $API}}, canary: {{endpoints: '{}'}}}}
        routes: {{all: {{{settings}}}}}",
        canary.url()
    )
}

#[test]
fn a_canary_gets_its_share() -> Result<()> {
    let canary = Api::start()?;
    let gateway = Gateway::start(&split(&canary, "upstream: {stable: 80, canary: 20}"))?;
    gateway.user("ada", "acme").statuses("/", 2000)?;
    // Seven standard deviations either way.
    assert!((275..=525).contains(&canary.requests()), "{}", canary.requests());
    Ok(())
}

#[test]
fn an_org_stays_on_its_side_and_a_growing_canary_sends_none_back() -> Result<()> {
    let canary = Api::start()?;
    let config = |share: u32| {
        split(
            &canary,
            &format!("sticky: org, upstream: {{stable: {}, canary: {share}}}", 100 - share),
        )
    };
    let mut gateway = Gateway::start(&config(20))?;
    let on_canary = |gateway: &Gateway, user: &str| {
        let is_on_canary = |client: Client| {
            let before = canary.requests();
            client.get("/").is_ok_and(|_| canary.requests() > before)
        };
        (0..100).filter(|org| is_on_canary(gateway.user(user, &format!("org-{org}")))).collect()
    };
    let first: HashSet<u32> = on_canary(&gateway, "ada");
    assert!((3..50).contains(&first.len()), "{first:?}");
    gateway.restart()?;
    assert_eq!(on_canary(&gateway, "bob"), first);
    gateway.reload(&config(60))?;
    let grown = on_canary(&gateway, "ada");
    assert!(grown.is_superset(&first) && grown.len() > first.len());
    Ok(())
}
