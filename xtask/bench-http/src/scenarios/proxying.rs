//! HTTP/1.1 with no policy.

use anyhow::Result;

use crate::{
    bench::Bench,
    load::Wrk,
    peers::{Contender, Door, Nginx},
};

fn compare(bench: &Bench, title: &str, contenders: &[Contender], wrk: Wrk<'_>) -> Result<()> {
    bench
        .compare(title, contenders, |contender, length| wrk.run(bench, contender, length))
        .map(drop)
}

pub(super) fn plain(bench: &Bench) -> Result<()> {
    let contenders = bench.plain_proxies_and_alike(bench.door())?;
    compare(bench, "Plain proxying", &contenders, Wrk::default())
}

pub(super) fn tls(bench: &Bench) -> Result<()> {
    let contenders = bench.plain_proxies(Door { tls: true, ..bench.door() })?;
    compare(
        bench,
        "TLS 1.3 with keep-alive",
        &contenders,
        Wrk { scheme: "https", ..Wrk::default() },
    )
}

pub(super) fn large(bench: &Bench) -> Result<()> {
    let (door, location) =
        (bench.door(), "proxy_buffering off; proxy_buffer_size 256k; proxy_buffers 4 256k;");
    let contenders = [
        bench.edge("edge-limiter", door, "")?,
        bench.nginx("nginx", door, Nginx { location, ..Nginx::default() })?,
        bench.haproxy(
            "HAProxy, splicing",
            door,
            "option splice-response\nglobal\ntune.pipesize 524288",
        )?,
    ];
    compare(bench, "Replies of 1 MB", &contenders, Wrk { path: "/large", ..Wrk::default() })
}

pub(super) fn routes(bench: &Bench) -> Result<()> {
    let with_routes = |name, count| {
        let route = |n| {
            format!("  r{n}: {{match: {{path: '/service-{n:04}/orders/{{id}}'}}, upstream: api}}\n")
        };
        bench.edge(
            name,
            bench.door(),
            &format!("routes:\n{}", (0..count).map(route).collect::<String>()),
        )
    };
    let contenders = [
        with_routes("edge-limiter, 10,000 routes", 10_000)?,
        with_routes("edge-limiter, one route", 1)?,
    ];
    let title = "Routes with templates, each request to a random one";
    let script = |count| {
        format!(
            "local requests = {{}}
             function init()
               for n = 1, 10000 do
                 requests[n] = wrk.format(nil, string.format('/service-%04d/orders/1042', n % {count}))
               end
             end
             function request() return requests[math.random(10000)] end"
        )
    };
    let load = |contender: &Contender, length| {
        let script = &script(if contender.name == contenders[0].name { 10_000 } else { 1 });
        Wrk { script, ..Wrk::default() }.run(bench, contender, length)
    };
    bench.compare(title, &contenders, load).map(drop)
}
