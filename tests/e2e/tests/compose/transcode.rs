//! JSON to gRPC, with curl in front and tonic behind.

use std::process::Command;

use edge_limiter_e2e::{Gateway, Result, Store, json, output};
use edge_limiter_testbed::instance::{Setup, dedent};
use serde_json::Value;

use crate::shop::{Item, Order, PROTO, Shop};

const ANNOTATED: &str = "routes: {shop: {upstream: shop, grpc: annotations}}";

fn with_shop(sections: &str) -> Result<(Gateway, Shop)> {
    with_file("shop.proto", PROTO.as_bytes(), sections)
}

fn with_file(name: &str, contents: &[u8], sections: &str) -> Result<(Gateway, Shop)> {
    let shop = Shop::start()?;
    let upstream = format!("endpoints: '{}', protos: {name}", shop.server.url());
    let upstreams = format!("upstreams: {{api: {{endpoints: $API}}, shop: {{{upstream}}}}}");
    let config = format!("{upstreams}\n{}", dedent(sections));
    Ok((Gateway::prepared(Store::Embedded, &config, |setup| setup.file(name, contents))?, shop))
}

/// The status and the body.
fn curl(gateway: &Gateway, target: &str, options: &[&str]) -> Result<(u16, String)> {
    let printed = output(
        Command::new("curl")
            .args(["-sS", "--noproxy", "*", "--max-time", "45", "-w", "%{http_code}"])
            .args(options)
            .arg(format!("http://{}{target}", gateway.address())),
    )?;
    let (body, status) = printed.split_at(printed.len() - 3);
    Ok((status.parse()?, body.to_owned()))
}

fn json_of(gateway: &Gateway, target: &str, options: &[&str]) -> Result<(u16, Value)> {
    let (status, body) = curl(gateway, target, options)?;
    Ok((status, serde_json::from_str(&body)?))
}

#[test]
fn path_query_and_body_fill_the_request() -> Result<()> {
    let (gateway, shop) = with_shop(ANNOTATED)?;
    let query = "state=PAID&item.unit_price=18446744073709551615&tags=a+b&tags=c&gift=false\
                 &placedAt=2027-01-04T15:00:00%2B03:00&valid_for=1.5s&mask=item.unitPrice,note";
    let order = json!({
        "id": "-9007199254740993", "state": "PAID", "item": {"unitPrice": "18446744073709551615"},
        "tags": ["a b", "c"], "placedAt": "2027-01-04T12:00:00Z", "validFor": "1.500s",
        "mask": "item.unitPrice,note", "gift": false,
    });
    let path = "/v1/orders/-9007199254740993";
    assert_eq!(json_of(&gateway, &format!("{path}?{query}"), &[])?, (200, order.clone()));
    assert_eq!(json_of(&gateway, path, &["-d", &order.to_string()])?, (200, order));
    let expected = Order {
        id: -9_007_199_254_740_993,
        state: 1,
        item: Some(Item { name: String::new(), unit_price: u64::MAX }),
        tags: vec!["a b".into(), "c".into()],
        placed_at: Some(prost_types::Timestamp { seconds: 1_799_064_000, nanos: 0 }),
        valid_for: Some(prost_types::Duration { seconds: 1, nanos: 500_000_000 }),
        mask: Some(prost_types::FieldMask { paths: vec!["item.unit_price".into(), "note".into()] }),
        gift: Some(false),
        ..Order::default()
    };
    assert!(shop.calls().iter().all(|(_, order)| *order == expected), "{:?}", shop.calls());

    let patch = ["-X", "PATCH", "-d", r#"{"name": "forged", "unit_price": 5}"#];
    for (target, options, reply) in [
        ("/v1/orders/latest", &[][..], json!({})),
        ("/v1/shelves/1/items/a%20b/c%2Fd", &[], json!({"name": "shelves/1/items/a b/c%2Fd"})),
        // The path wins, even with a value that proto3 would not send.
        ("/v1/orders/0?id=8", &["-d", r#"{"id": 9}"#], json!({})),
        (
            "/v1/orders/1/items/%22t%C3%A9%2F?note=n",
            &patch,
            json!({"id": "1", "note": "n", "item": {"name": "\"té/", "unitPrice": "5"}}),
        ),
    ] {
        assert_eq!(json_of(&gateway, target, options)?, (200, reply), "{target}");
    }
    Ok(())
}

#[test]
fn a_client_cannot_add_to_a_field_that_the_route_sets() -> Result<()> {
    let (gateway, _shop) = with_shop(
        "
        routes:
          rename:
            upstream: shop
            grpc: {method: shop.v1.Shop/Hidden, request: {mask: note, tags: fixed, valid_for: 1s}}",
    )?;
    let body = r#"{"mask": "state", "note": "n", "tags": ["body"], "validFor": "0.5s", "id": 3}"#;
    let expected =
        json!({"id": "3", "note": "n", "tags": ["fixed"], "mask": "note", "validFor": "1s"});
    assert_eq!(json_of(&gateway, "/?mask.paths=item&tags=query", &["-d", body])?, (200, expected));
    Ok(())
}

#[test]
fn a_binding_for_head_comes_before_one_for_get() -> Result<()> {
    let option =
        r#"{ option (google.api.http).custom = { kind: "HEAD" path: "/v1/orders/{note}" }; }"#;
    let proto = PROTO.replace(
        "Hidden(Order) returns (Order);",
        &format!("Hidden(Order) returns (Order) {option}"),
    );
    let (gateway, shop) = with_file("shop.proto", proto.as_bytes(), ANNOTATED)?;
    assert_eq!(curl(&gateway, "/v1/orders/7", &["--head"])?.0, 200);
    assert_eq!(shop.calls()[0].1, Order { note: "7".into(), ..Order::default() });
    Ok(())
}

#[test]
fn a_request_that_does_not_fit_is_refused_and_never_sent() -> Result<()> {
    let (gateway, shop) = with_shop(ANNOTATED)?;
    let deep = format!(r#"{{"item": {}"#, "[".repeat(1_000_000));
    gateway.write("deep", deep)?;
    gateway.write("large", format!(r#"{{"note": "{}"}}"#, "x".repeat(9 << 20)))?;
    let [deep, large] = ["deep", "large"].map(|name| format!("@{}", gateway.path(name).display()));
    for (target, options, status, cause) in [
        ("/v1/orders/seven", &[][..], 400, "int64 for `id`"),
        ("/v1/orders/1?stat=PAID", &[], 400, "did you mean `state`?"),
        ("/v1/orders/1?state=LOST", &[], 400, "State"),
        ("/v1/orders/1?item=x", &[], 400, "Item"),
        ("/v1/orders/1?placed_at=today", &[], 400, "query"),
        ("/v1/shelves/%FF/items/a", &[], 400, "UTF-8"),
        ("/v1/orders/1", &["-d", r#"{"noet": ""}"#], 400, "did you mean `note`?"),
        ("/v1/orders/1", &["-d", "{} {}"], 400, "not valid JSON"),
        ("/v1/orders/1:fail", &["-d", r#"{"id": 1}"#], 400, "takes none"),
        ("/v1/orders/1", &["-d", &deep], 400, "100 levels"),
        ("/v1/orders/1", &["-d", &large], 413, "8,388,608 bytes"),
        ("/v1/orders/1", &["-H", "grpc-timeout: soon"], 400, "Grpc-Timeout"),
        ("/v1/orders/1", &["-X", "DELETE"], 404, "no method"),
        ("/shop.v1.Shop/Hidden", &["-d", "{}"], 404, "no method"),
    ] {
        let (sent, reply) = json_of(&gateway, target, options)?;
        let message = reply["error"]["message"].as_str().unwrap_or_default();
        assert!(sent == status && message.contains(cause), "{target}: {sent} {reply}");
    }
    assert!(shop.calls().is_empty());
    Ok(())
}

#[test]
fn each_status_has_its_http_status_message_and_details() -> Result<()> {
    let (gateway, mut shop) = with_shop(ANNOTATED)?;
    let statuses = [499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];
    let fail = |code| json_of(&gateway, &format!("/v1/orders/{code}:fail"), &["-X", "POST"]);
    for (code, status) in (1..).zip(statuses) {
        let (sent, reply) = fail(code)?;
        assert_eq!((sent, &reply["error"]["grpc_status"]), (status, &json!(code)));
    }
    let error = &fail(5)?.1["error"];
    assert_eq!(
        (&error["code"], &error["message"]),
        (&json!("not_found"), &json!("100% \"gone\" – sorry"))
    );
    let details = json!([
        {"@type": "type.googleapis.com/shop.v1.Item", "name": "tea"},
        {"@type": "type.googleapis.com/other.Secret", "value": "CgN0ZWE="},
    ]);
    assert_eq!(error["details"], details);
    shop.server.stop();
    assert_eq!(fail(5)?.0, 502);
    Ok(())
}

#[test]
fn a_stream_comes_as_lines_or_events_and_ends_with_its_error() -> Result<()> {
    let (gateway, _shop) = with_shop(ANNOTATED)?;
    assert_eq!(curl(&gateway, "/v1/orders/3:watch", &[])?, (200, "{\"id\":\"3\"}\n".repeat(3)));
    assert_eq!(curl(&gateway, "/v1/orders/0:watch", &[])?, (200, String::new()));
    assert_eq!(curl(&gateway, "/v1/orders/-1:watch", &[])?.0, 400);
    let many = curl(&gateway, &format!("/v1/orders/300:watch?note={}", "x".repeat(999)), &[])?.1;
    assert_eq!(many.lines().filter(|line| line.len() == 1021).count(), 300);

    let accept = ["-H", "accept: text/event-stream"];
    let events = curl(&gateway, "/v1/orders/1:watch?note=fail", &accept)?.1;
    let start = "data: {\"id\":\"1\",\"note\":\"fail\"}\n\nevent: error\ndata: {\"error\":{";
    assert!(events.starts_with(start) && events.contains("\"aborted\""), "{events}");

    let mut open = gateway.client().call("GET", "/v1/orders/1:watch?note=hang").start()?;
    assert_eq!(open.head()?.header("content-type"), Some("application/x-ndjson"));
    assert_eq!(open.part()?, Some("{\"id\":\"1\",\"note\":\"hang\"}\n".into()));
    Ok(())
}

#[test]
fn the_shorter_deadline_is_passed_on_and_kept() -> Result<()> {
    let (gateway, shop) = with_shop(
        "
        routes:
          shop: {upstream: shop, grpc: annotations}
          hasty: {match: {headers: {haste: yes}}, upstream: shop, grpc: {timeout: 200ms}}",
    )?;
    for (header, sent) in
        [("a: b", "60000m"), ("grpc-timeout: 50S", "50000m"), ("grpc-timeout: 1H", "60000m")]
    {
        curl(&gateway, "/v1/orders/1", &["-H", header])?;
        assert_eq!(
            shop.calls().pop().map(|call| call.0["grpc-timeout"].clone()),
            sent.parse().ok()
        );
    }
    for header in ["haste: yes", "grpc-timeout: 200m"] {
        assert_eq!(curl(&gateway, "/v1/orders/0:fail", &["-XPOST", "-H", header])?.0, 504);
        let (status, cut) = curl(&gateway, "/v1/orders/1:watch?note=hang", &["-H", header])?;
        assert!(status == 504 || cut.contains("deadline_exceeded"), "{cut}");
    }
    let hasty = gateway.client().header("grpc-timeout", "1m");
    for _ in 0..60 {
        assert_eq!(hasty.call("POST", "/v1/orders/0:fail").send()?.status, 504);
    }
    assert_eq!(curl(&gateway, "/v1/orders/1", &[])?.0, 200, "a client cannot open the breaker");
    Ok(())
}

#[test]
fn a_route_or_a_part_can_name_its_method() -> Result<()> {
    let (gateway, shop) = with_shop(
        "
        auth: $JWT
        routes:
          short: {match: {path: '/short/{id}'}, upstream: shop, grpc: shop.v1.Shop/Hidden, idempotency: optional}
          long:
            match: {path: '/long/{name}'}
            upstream: shop
            grpc:
              method: shop.v1.Shop/Hidden
              request: {item.name: 'items/{name}', id: 7, gift: true}
              body: tags
              proto_names: true
              print_defaults: true
              ignore_unknown: true
          moved: {match: {path_prefix: /api}, upstream: shop, grpc: annotations, rewrite: {prefix: /v1}}
          screen:
            match: {path: '/screen/{id}'}
            aggregate:
              order: {upstream: shop, grpc: shop.v1.Shop/Get, request: {id: '{id}'}, pass_query: note, pick: [id, note]}
              stock: {upstream: shop, grpc: shop.v1.Shop/Fail, request: {id: 13}, optional: true}
              price: {upstream: api, path: '/?part=12'}",
    )?;
    let ada = gateway.user("ada", "acme");
    for _ in 0..2 {
        let call =
            ada.call("POST", "/short/4").header("idempotency-key", "k").body(r#"{"note": "a"}"#);
        assert_eq!(call.send()?.json()?, json!({"id": "4", "note": "a"}));
    }
    let [(metadata, _)] = &shop.calls()[..] else { panic!("{:?}", shop.calls()) };
    assert_eq!(metadata["x-user-id"], "ada");
    assert_eq!(
        ada.call("PUT", "/long/a%2Fb?_=1").body("\u{feff}[\"x\"]\r\n").send()?.json()?,
        json!({"id": "7", "note": "", "state": "STATE_UNSPECIFIED", "tags": ["x"], "gift": true,
               "item": {"name": "items/a/b", "unit_price": "0"}})
    );
    assert_eq!(ada.get("/api/orders/2")?.json()?, json!({"id": "2"}));
    assert_eq!(
        ada.get("/screen/5?note=n&state=PAID")?.json()?,
        json!({"order": {"id": "5", "note": "n"}, "stock": null, "price": 12,
               "_missing": {"stock": "upstream_failed"}})
    );
    assert_eq!(ada.get("/screen/five")?.status, 400);
    Ok(())
}

#[test]
fn a_descriptor_set_and_a_file_from_windows_work_too() -> Result<()> {
    let setup = Setup::new("")?.file("shop.proto", PROTO)?;
    let annotations =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../userspace/gateway/src/transcode/protos");
    std::fs::create_dir_all(setup.path("google/api"))?;
    for name in ["annotations.proto", "http.proto"] {
        std::fs::copy(format!("{annotations}/{name}"), setup.path("google/api").join(name))?;
    }
    let mut compiler = protox::Compiler::new([setup.path("")])?;
    compiler.open_file("shop.proto")?;
    for (name, contents) in [
        ("bare.pb", compiler.encode_file_descriptor_set()),
        ("whole.binpb", compiler.include_imports(true).encode_file_descriptor_set()),
        ("windows.proto", format!("\u{feff}{}", PROTO.replace('\n', "\r\n")).into()),
    ] {
        let (gateway, _shop) = with_file(name, &contents, ANNOTATED)?;
        assert_eq!(json_of(&gateway, "/v1/orders/1", &[])?, (200, json!({"id": "1"})), "{name}");
    }
    Ok(())
}

#[test]
fn check_compiles_the_protos_and_names_each_mistake() -> Result<()> {
    let route = |grpc: &str| format!("upstream: shop, match: {{path: '/{{id}}'}}, grpc: {grpc}");
    let (annotated, edit) = (route("annotations"), |from, to| PROTO.replace(from, to));
    for (proto, route, remedy) in [
        (edit("message Item", "mesage Item"), &*annotated, "shop.proto:41:"),
        (edit("google/protobuf/duration", "lost/duration"), &annotated, "`proto_paths`"),
        (edit("{item.name}", "{item.nam}"), &annotated, "did you mean `name`"),
        (edit("{id}:watch", "{note}"), &annotated, "take the same requests"),
        (PROTO.into(), &route("annotation"), "`annotations`, or a method"),
        (PROTO.into(), &route("shop.Shop/Get"), "did you mean `shop.v1.Shop`"),
        (PROTO.into(), &route("shop.v1.Shop/Gett"), "did you mean `Get`"),
        (PROTO.into(), &route("{method: shop.v1.Shop/Get, request: {state: LOST}}"), "State"),
        (PROTO.into(), &route("{method: shop.v1.Shop/Get, request: {note: '{x}'}}"), "{x}"),
        (PROTO.into(), "aggregate: {a: {upstream: shop, grpc: shop.v1.Shop/Watch}}", "streams"),
        (PROTO.into(), "upstream: bare, grpc: annotations", "no `protos`"),
    ] {
        let endpoints = "endpoints: 'http://127.0.0.1:9'";
        let upstreams =
            format!("{{shop: {{{endpoints}, protos: shop.proto}}, bare: {{{endpoints}}}}}");
        let setup = Setup::new(&format!("upstreams: {upstreams}\nroutes: {{r: {{{route}}}}}"))?;
        let complaint = setup.file("shop.proto", proto)?.complaint("check")?;
        assert!(complaint.contains(".yaml:") && complaint.contains(remedy), "{complaint}");
    }
    Ok(())
}
