//! Aggregates, JSON to gRPC and idempotency keys, each beside a request that is only proxied.

use anyhow::{Result, ensure};
use edge_limiter_testbed::http::{Client, Server, Site, grpc_echo, whole};
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming};
use serde_json::{Value, json};

use super::policy::LUA_MODULES;
use crate::{
    bench::Bench,
    load::Wrk,
    peers::{Contender, Door, Nginx},
};

const SIZES: [(&str, usize); 2] = [("1 KB", 1000), ("1 MB", 1_000_000)];

const PROTO: &str = "
    syntax = 'proto3';
    enum State { UNKNOWN = 0; SHIPPED = 1; }
    message Line {
      int64 id = 1; string name = 2; string note = 3; double unit_price = 4; int32 count = 5;
      State state = 6; bool gift = 7; repeated string tags = 8;
    }
    message Order { string customer = 1; repeated Line lines = 2; }
    service Echo { rpc Once(Order) returns (Order); }";

/// Joins the parts without looking at them.
const CAPTURE: &str = r#"
    location /part/ {
        proxy_pass http://api/; proxy_http_version 1.1; proxy_set_header Connection '';
        proxy_buffer_size 256k; proxy_buffers 4 256k;
    }
    content_by_lua_block {
        local part = {'/part/order.json'}
        local a, b, c = ngx.location.capture_multi({part, part, part})
        ngx.print('{"a":', a.body, ',"b":', b.body, ',"c":', c.body, '}')
    }"#;

pub(super) fn aggregate(bench: &Bench) -> Result<()> {
    let of_three = |name, shape: &str| {
        let part = format!("{{upstream: api, {shape}}}");
        let routes = format!("routes: {{all: {{aggregate: {{a: {part}, b: {part}, c: {part}}}}}}}");
        bench.edge(name, bench.door(), &routes)
    };
    for (size, bytes) in SIZES {
        let (order, name) = (order(bytes), format!("/order-{bytes}.json"));
        bench.write(&name[1..], order.to_string())?;
        let location = CAPTURE.replace("/order.json", &name);
        let contenders = [
            bench.edge("one proxied request", bench.door(), "")?,
            of_three("three parts", &format!("path: {name}"))?,
            of_three(
                "three parts, picking fields",
                &format!("path: {name}, from: lines, pick: [id, name]"),
            )?,
            bench.nginx(
                "nginx with Lua, three parts",
                bench.door(),
                Nginx { main: LUA_MODULES, http: "", location: &location },
            )?,
        ];
        for whole in [&contenders[1], &contenders[3]] {
            let reply = Client::new(whole.address).get("/")?.json()?;
            ensure!(
                reply == json!({"a": order, "b": order, "c": order}),
                "{} is wrong",
                whole.name
            );
        }
        let wrk = Wrk { path: &name, ..Wrk::default() };
        let load = |contender: &Contender, length| wrk.run(bench, contender, length);
        bench.compare(&format!("Aggregates, {size} a part"), &contenders, load)?;
    }
    Ok(())
}

pub(super) fn transcode(bench: &Bench) -> Result<()> {
    let service = Server::start(Site::default(), grpc_echo)?;
    let echo = Server::start(Site::default(), async |request: Request<Incoming>| {
        Ok(Response::new(whole(request.into_body().collect().await?.to_bytes())))
    })?;
    let sections = format!(
        "upstreams: {{api: {{endpoints: '{}', protos: '{}'}}}}\n\
         routes: {{all: {{upstream: api, grpc: Echo/Once}}}}",
        service.url(),
        bench.write("order.proto", PROTO)?.display(),
    );
    for (size, bytes) in SIZES {
        let (order, name) = (order(bytes), format!("/order-{bytes}.json"));
        let file = bench.write(&name[1..], order.to_string())?;
        let contenders = [
            bench.edge(
                "one proxied request",
                Door { upstream: echo.address(), ..bench.door() },
                "",
            )?,
            bench.edge("JSON to gRPC", bench.door(), &sections)?,
        ];
        for contender in &contenders {
            let reply = Client::new(contender.address).call("POST", &name).json(&order).send()?;
            ensure!(reply.json()? == order, "{} is wrong", contender.name);
        }
        let script = &format!("wrk.method = 'POST' wrk.body = io.open({file:?}):read('*a')");
        let wrk = Wrk { path: &name, script, ..Wrk::default() };
        let load = |contender: &Contender, length| wrk.run(bench, contender, length);
        bench.compare(&format!("A POST with {size} each way"), &contenders, load)?;
    }
    Ok(())
}

pub(super) fn idempotency(bench: &Bench) -> Result<()> {
    let (routes, redis) = ("routes: {all: {upstream: api, idempotency: required}}", bench.redis()?);
    let in_redis = format!("{routes}\nstore: {{redis: '{}'}}", redis.url());
    let contenders = [
        bench.edge("one proxied request", bench.door(), "")?,
        bench.edge("embedded", bench.door(), routes)?,
        bench.edge("Redis, included", bench.door(), &in_redis)?.with(redis),
    ];
    let load = |contender: &Contender, length| {
        let script = &format!(
            "local count = 0
             function request()
               count = count + 1
               return wrk.format('POST', nil, {{['Idempotency-Key'] = '{}' .. tostring(wrk) .. count}}, '{{}}')
             end",
            fastrand::u64(..)
        );
        Wrk { script, ..Wrk::default() }.run(bench, contender, length)
    };
    bench.compare("A small POST with a new idempotency key", &contenders, load).map(drop)
}

/// About `bytes` of JSON, with ten values in each 200 bytes.
fn order(bytes: usize) -> Value {
    let line = |index: usize| {
        json!({
            "id": (9_007_199_254_740_993 + index).to_string(), "name": "Green tea, 250 g",
            "note": "Leave it with the neighbour if nobody is at home.", "unitPrice": 12.95,
            "count": 3, "state": "SHIPPED", "gift": true, "tags": ["tea", "organic", "new"],
        })
    };
    let lines: Vec<_> = (0..bytes.div_ceil(line(0).to_string().len() + 1)).map(line).collect();
    json!({"customer": "ada", "lines": lines})
}
