//! One reply from several upstreams.

use edge_limiter_e2e::{Gateway, Result, json};
use edge_limiter_testbed::{
    http::{Api, Echo, Server, Site, whole},
    instance::Setup,
};
use http::Response;
use serde_json::Value;

/// A gateway whose upstream `other` is `service`.
fn beside(service: &Server, routes: &str) -> Result<Gateway> {
    let other = format!("{{endpoints: '{}', breaker: {{min_requests: 4}}}}", service.url());
    let routes = edge_limiter_testbed::instance::dedent(routes);
    Gateway::start(&format!("upstreams: {{api: {{endpoints: $API}}, other: {other}}}\n{routes}"))
}

/// Answers each path with its text.
fn serving(pages: Vec<(&'static str, String)>) -> Result<Server> {
    Server::start(Site::default(), move |request| {
        let page = pages.iter().find(|(path, _)| *path == request.uri().path());
        let body = whole(page.map(|(_, text)| text.clone()).unwrap_or_default());
        async { Ok(Response::new(body)) }
    })
}

fn echo(part: &Value) -> Result<Echo> {
    Ok(serde_json::from_value(part.clone())?)
}

#[test]
fn the_parts_are_fetched_at_once_as_the_caller_and_count_as_one_request() -> Result<()> {
    let gateway = Gateway::start(
        "
        auth: $JWT
        limits: {user: {per: user, rate: 5/day}}
        routes:
          screen:
            match: {path: '/screen/{id}'}
            aggregate:
              price: {upstream: api, path: '/prices/{id}?hold=head'}
              stock: {upstream: api, path: '/stock/{id}?hold=head', pass_query: [shop]}
              reviews: {upstream: api, path: '/reviews?hold=head&product={id}'}",
    )?;
    let client = gateway.user("ada", "acme").header("accept-encoding", "gzip");
    let call = client.call("GET", "/screen/7?shop=a%26b&admin=1").header("if-none-match", "*");
    let call = call.start()?;
    gateway.api.wait_until_holding(3)?;
    gateway.api.release();
    let reply = call.finish()?;
    assert_eq!((reply.status, reply.number("ratelimit-remaining")?), (200, 4));
    assert_eq!(reply.header("x-missing-parts"), None);
    assert_eq!(reply.header("cache-control"), Some("no-store"));
    let document = reply.json()?;
    assert_eq!(document.as_object().map(|members| members.len()), Some(3));
    for (name, target) in [
        ("price", "/prices/7?hold=head"),
        ("stock", "/stock/7?hold=head&shop=a%26b"),
        ("reviews", "/reviews?hold=head&product=7"),
    ] {
        let sent = echo(&document[name])?;
        assert_eq!(sent.target, target);
        assert_eq!(sent.header("x-user-id").as_deref(), Some("ada"));
        assert_eq!(sent.header("accept-encoding").as_deref(), Some("identity"));
        assert_eq!(sent.header("if-none-match"), None);
    }
    assert_eq!(client.call("POST", "/screen/7").send()?.status, 404);
    Ok(())
}

#[test]
fn a_dead_optional_part_is_marked_and_a_dead_required_one_is_a_502() -> Result<()> {
    let mut other = Api::start()?;
    other.stop();
    let gateway = beside(
        &other,
        "
        routes:
          partial:
            match: {path: /partial}
            aggregate:
              price: {upstream: api, path: '/?part=12'}
              reviews: {upstream: other, path: /, optional: true}
              slow: {upstream: api, path: '/?hold=body', timeout: 100ms, fallback: [1]}
              page: {upstream: api, path: '/?part=%3Chtml%3E', optional: true}
              gone: {upstream: api, path: '/?status=404', optional: true}
          whole:
            match: {path: /whole}
            aggregate:
              slow: {upstream: api, path: '/?hold=head'}
              price: {upstream: other, path: /}
          covered:
            match: {path: /covered}
            aggregate: {price: {upstream: other, path: /}}
            fallback: {json: {closed: true}}
          status:
            match: {path: '/status/{code}'}
            aggregate: {order: {upstream: api, path: '/?status={code}'}}",
    )?;
    let client = gateway.client();
    let reply = client.get("/partial")?;
    let missing = json!({
        "reviews": "upstream_unreachable", "slow": "upstream_timeout",
        "page": "upstream_failed", "gone": "not_found",
    });
    assert_eq!(
        reply.json()?,
        json!({"price": 12, "reviews": null, "slow": [1], "page": null, "gone": null, "_missing": missing})
    );
    assert_eq!(reply.header("x-missing-parts"), Some("reviews, slow, page, gone"));
    assert_eq!(reply.status, 200);

    let reply = client.get("/whole")?;
    assert_eq!((reply.status, &*reply.error("code")), (502, "upstream_unreachable"));
    assert!(reply.error("message").contains("`price`"), "{reply:?}");
    assert_eq!(client.get("/covered")?.json()?, json!({"closed": true}));
    for (parts, replys) in [(204, 200), (302, 502), (401, 403), (404, 404), (500, 502)] {
        assert_eq!(client.get(&format!("/status/{parts}"))?.status, replys, "{parts}");
    }
    Ok(())
}

#[test]
fn parts_that_fail_or_hang_open_the_breaker() -> Result<()> {
    for part in ["path: '/?status=500'", "path: '/?hold=head', timeout: 50ms"] {
        let other = Api::start()?;
        let routes = format!(
            "routes: {{a: {{aggregate: {{b: {{upstream: other, optional: true, {part}}}}}}}}}"
        );
        let gateway = beside(&other, &routes)?;
        assert_eq!(gateway.client().statuses("/", 10)?, [200; 10]);
        assert_eq!(gateway.client().get("/")?.json()?["_missing"]["b"], "circuit_open");
        assert!(other.requests() <= 4, "{part}");
    }
    Ok(())
}

#[test]
fn fields_are_picked_and_renamed_and_keep_every_digit() -> Result<()> {
    let product = r#"{"data": {"id": 18446744073709551617, "n\u0061me": "Tea", "cost": {"net": 1.10},
        "secret": 1, "tags": ["x", "y"], "reviews": [{"by": "ada", "email": "a@b"}, "hidden", {}]}}"#;
    let service = serving(vec![("/", format!("\u{feff}{product}\r\n"))])?;
    let gateway = beside(
        &service,
        "
        routes:
          phone:
            aggregate:
              list: {upstream: other, path: /, from: data, pick: [id, /cost/net, absent]}
              named:
                upstream: other
                path: /
                from: /data
                pick: {title: name, tag: /tags/1, reviews: {pick: {author: by}}}
              nothing: {upstream: other, path: /, from: /data/name/deeper}",
    )?;
    assert_eq!(
        gateway.client().get("/")?.body.trim_end(),
        r#"{"list":{"id":18446744073709551617,"net":1.10},"#.to_owned()
            + r#""named":{"title":"Tea","tag":"y","reviews":[{"author":"ada"},null,{}]},"nothing":null}"#
    );
    Ok(())
}

#[test]
fn large_and_small_parts_make_one_document_of_a_stated_length() -> Result<()> {
    let (large, medium) = (json!(Vec::from_iter(0..200_000)), json!("é".repeat(9000)));
    let service = serving(vec![
        ("/large", large.to_string()),
        ("/medium", medium.to_string()),
        ("/small", "7".to_owned()),
    ])?;
    let gateway = beside(
        &service,
        "
        routes:
          all:
            aggregate:
              a: {upstream: other, path: /large}
              b: {upstream: other, path: /small}
              c: {upstream: other, path: /medium}
              d: {upstream: other, path: /large}",
    )?;
    let expected = json!({"a": large, "b": 7, "c": medium, "d": large});
    let length = expected.to_string().len() as u64 + 1;
    for client in [gateway.client(), gateway.client().http2()] {
        let (reply, head) = (client.get("/")?, client.call("HEAD", "/").send()?);
        assert!(reply.json()? == expected);
        assert_eq!([reply.number("content-length")?, head.number("content-length")?], [length; 2]);
        assert!(head.body.is_empty());
    }
    Ok(())
}

#[test]
fn the_last_of_many_parts_fails_the_reply_while_the_others_hang() -> Result<()> {
    let hanging = (0..40)
        .map(|part| format!("p{part}: {{upstream: api, path: '/?hold=head', timeout: 1h}}, "));
    let parts = hanging.collect::<String>() + "last: {upstream: api, path: '/?status=500'}";
    let gateway = Gateway::start(&format!(
        "upstreams: {{api: {{endpoints: $API, timeout: 1h}}}}\nroutes: {{all: {{aggregate: {{{parts}}}}}}}"
    ))?;
    assert!(gateway.client().get("/")?.error("message").contains("`last`"));
    Ok(())
}

#[test]
fn a_part_that_breaks_off_is_a_502() -> Result<()> {
    let gateway = Gateway::start(
        "routes: {all: {aggregate: {a: {upstream: api, path: '/?part=[1&header=content-length:9000&drop=body'}}}}",
    )?;
    let reply = gateway.client().get("/")?;
    assert_eq!((reply.status, &*reply.error("code")), (502, "upstream_failed"));
    Ok(())
}

#[test]
fn a_path_parameter_stays_text() -> Result<()> {
    let gateway = Gateway::start(
        "
        routes:
          screen:
            match: {path: '/screen/{id}'}
            aggregate: {a: {upstream: api, path: '/prices/{id}/net?id={id}&end'}}",
    )?;
    for (sent, text) in [
        ("a&status=500", "a%26status%3D500"),
        ("a%3Fb%23c+d", "a%3Fb%23c%2Bd"),
        ("a%2Fb", "a%2Fb"),
        ("%0D%0A%25", "%0D%0A%25"),
    ] {
        let reply = gateway.client().get(&format!("/screen/{sent}"))?;
        assert_eq!(echo(&reply.json()?["a"])?.target, format!("/prices/{text}/net?id={text}&end"));
    }
    for climbing in ["..%2Fadmin", "..;", "%2e%2e", "a%2F..%2F..%2Fscreen%2Fb"] {
        let status = gateway.client().get(&format!("/screen/{climbing}"))?.status;
        assert!(matches!(status, 400 | 404), "{climbing}: {status}");
    }
    Ok(())
}

#[test]
fn a_part_that_is_too_large_too_deep_or_more_than_one_value_is_refused() -> Result<()> {
    let service = serving(vec![
        ("/deep", "[".repeat(500_000) + &"]".repeat(500_000)),
        ("/large", format!("\"{}\"", "x".repeat(16 << 20))),
        ("/forged", r#"1, "admin": true"#.to_owned()),
    ])?;
    let gateway = beside(
        &service,
        "routes: {a: {match: {path: '/{p}'}, aggregate: {b: {upstream: other, path: '/{p}'}}}}",
    )?;
    for (path, cause) in [("/deep", "100 levels"), ("/large", "16 MiB"), ("/forged", "valid JSON")]
    {
        let reply = gateway.client().get(path)?;
        assert!(reply.status == 502 && reply.error("message").contains(cause), "{reply:?}");
    }
    Ok(())
}

#[test]
fn check_names_each_mistake() -> Result<()> {
    for (route, remedy) in [
        ("aggregate: {}", "no parts"),
        ("aggregate: {a: {upstream: apj, path: /}}", "did you mean `api`"),
        ("aggregate: {a: {upstream: api, path: '/{id}'}}", "{id} is not in the path"),
        ("aggregate: {a: {upstream: api, path: 'a b'}}", "percent-encoded"),
        ("aggregate: {a: {upstream: api, path: /, pick: [a.b]}}", "JSON Pointer"),
        ("aggregate: {a: {upstream: api, path: /, pick: [/a/id, id]}}", "two fields"),
        ("aggregate: {_missing: {upstream: api, path: /}}", "choose another"),
        ("aggregate: {a: {upstream: api, path: /}}, upstream: api", "one of"),
        ("aggregate: {a: {upstream: api, path: /}}, match: {method: POST}", "only GET"),
        ("upstream: api, idempotency: require", "`required`"),
        ("upstream: api, idempotency: {max_reply: 1GB}", "16MiB"),
    ] {
        let config = format!(
            "upstreams: {{api: {{endpoints: 'http://127.0.0.1:9'}}}}\nroutes: {{r: {{{route}}}}}"
        );
        let complaint = Setup::new(&config)?.complaint("check --config edge-limiter.yaml")?;
        assert!(complaint.contains(".yaml:2") && complaint.contains(remedy), "{complaint}");
    }
    Ok(())
}
