//! The cost of a 429.

use anyhow::Result;

use crate::{bench::Bench, load::Wrk, peers::Nginx};

pub(super) const LIMIT: &str = "limits: {address: {per: ip, rate: 10/s}}";
pub(super) const LIMIT_REQ: Nginx<'_> = Nginx {
    main: "",
    http: "limit_req_zone $binary_remote_addr zone=addresses:10m rate=10r/s; limit_req_status 429;",
    location: "limit_req zone=addresses burst=10 nodelay;",
};

/// Escalation is off, or it would hold the refusals back and there would be few to measure.
pub(super) fn run(bench: &Bench) -> Result<()> {
    let contenders = [
        bench.edge("edge-limiter", bench.door(), &format!("{LIMIT}\nescalation: off"))?,
        bench.nginx("nginx, limit_req", bench.door(), LIMIT_REQ)?,
    ];
    let wrk = Wrk { refused_percent: (99, 100), ..Wrk::default() };
    bench
        .compare("A 429", &contenders, |contender, length| wrk.run(bench, contender, length))
        .map(drop)
}
