//! Tokens, limits and a quota, with numbers that the load never reaches.

use anyhow::{Result, ensure};
use edge_limiter_testbed::http::Client;
use serde_json::json;

use crate::{
    bench::Bench,
    chart,
    load::Wrk,
    peers::{Contender, Nginx},
};

pub(super) const RATES: &str = "
    auth: $AUTH
    limits:
      user-rate: {per: user, rate: 1000000/s}
      org-rate: {per: org, rate: 60000000/min}";
pub(super) const QUOTA: &str = "
      monthly: {per: org, quota: 10000000000/month}";

pub(super) const LUA_MODULES: &str = "load_module /usr/lib/nginx/modules/ndk_http_module.so;
                           load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;";

/// The peers that check no token are told the user and the org in headers.
pub(super) fn credentials(bench: &Bench, user: &str, org: &str) -> [String; 3] {
    let token = bench.token(user, org);
    [format!("Authorization: Bearer {token}"), format!("X-User: {user}"), format!("X-Org: {org}")]
}

/// edge-limiter does all of the job, and each peer as much as it can.
pub(super) fn contenders(bench: &Bench) -> Result<Vec<Contender>> {
    let door = bench.door();
    let redis = bench.redis()?;
    let sections = format!("{RATES}{QUOTA}\n    store: {{redis: '{}'}}", redis.url());
    let edge = bench.edge("edge-limiter, Redis", door, &sections)?.with(redis);
    let haproxy = bench.haproxy("HAProxy, local limits", door, &haproxy_rules(1_000_000))?;
    for contender in [&edge, &haproxy] {
        let forged = Client::new(contender.address).bearer(&(bench.token("ada", "acme") + "AAAA"));
        ensure!(forged.get("/")?.status == 401, "{} checks no signature", contender.name);
    }

    let nginx = nginx_with_lua(bench)?;

    let redis = bench.redis()?;
    let limit = json!({"rateLimit": {
        "average": 1_000_000,
        "burst": 1_000_000,
        "sourceCriterion": {"requestHeaderName": "X-Org"},
        "redis": {"endpoints": [redis.address()], "poolSize": 64},
    }});
    let traefik = bench.traefik("Traefik, Redis, one limit, no token", door, limit)?;
    Ok([edge, haproxy, nginx]
        .into_iter()
        .chain(traefik.map(|traefik| traefik.with(redis)))
        .collect())
}

pub(super) fn nginx_with_lua(bench: &Bench) -> Result<Contender> {
    let redis = bench.redis()?;
    let location =
        format!("access_by_lua_block {{ require('limits').admit({}) }}", redis.address().port());
    bench.write("limits.lua", include_str!("limits.lua"))?;
    let http = "lua_package_path '${prefix}?.lua;;';";
    let lua = Nginx { main: LUA_MODULES, http, location: &location };
    Ok(bench.nginx("nginx, Lua and Redis, no token", bench.door(), lua)?.with(redis))
}

/// The checks that HAProxy's manual gives for `jwt_verify`, and a stick table for each limit.
pub(super) fn haproxy_rules(user_rate: u32) -> String {
    format!(
        "http-request set-var(txn.token) http_auth_bearer
         http-request deny deny_status 401 unless {{ var(txn.token),jwt_header_query('$.alg') -m str RS256 }}
         http-request deny deny_status 401 unless {{ var(txn.token),jwt_verify(RS256,jwt.pem) -m int 1 }}
         http-request set-var(txn.now) date
         http-request deny deny_status 401 if {{ var(txn.token),jwt_payload_query('$.exp','int'),sub(txn.now) -m int lt 0 }}
         http-request track-sc0 var(txn.token),jwt_payload_query('$.sub') table users
         http-request track-sc1 var(txn.token),jwt_payload_query('$.org') table orgs
         http-request deny deny_status 429 if {{ sc_http_req_rate(0) gt {user_rate} }} || {{ sc_http_req_rate(1) gt 60000000 }}
         backend users
             stick-table type string size 1m expire 10s store http_req_rate(1s)
         backend orgs
             stick-table type string size 1m expire 2m store http_req_rate(1m)"
    )
}

pub(super) fn embedded(bench: &Bench) -> Result<()> {
    let contenders = [
        bench.edge("edge-limiter, token and two limits", bench.door(), RATES)?,
        bench.nginx("nginx, no policy", bench.door(), Nginx::default())?,
        bench.haproxy("HAProxy, token and two limits", bench.door(), &haproxy_rules(1_000_000))?,
    ];
    let wrk = Wrk { headers: &credentials(bench, "ada", "acme")[..1], ..Wrk::default() };
    let title = "An RS256 token with user and org limits, on one node";
    bench
        .compare(title, &contenders, |contender, length| wrk.run(bench, contender, length))
        .map(drop)
}

pub(super) fn real_job(bench: &Bench) -> Result<()> {
    let wrk = Wrk { headers: &credentials(bench, "ada", "acme"), ..Wrk::default() };
    let title = "An RS256 token, user and org limits and a monthly quota";
    let rows = bench.compare(title, &contenders(bench)?, |contender, length| {
        wrk.run(bench, contender, length)
    })?;
    if let Some(path) = &bench.options.chart {
        std::fs::write(path, chart::draw(&format!("CPU a request. {title}"), &rows))?;
    }
    Ok(())
}
