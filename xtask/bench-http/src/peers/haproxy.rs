//! HAProxy.

use std::process::Command;

use anyhow::Result;

use super::{Contender, Door, free_address};
use crate::bench::Bench;

pub(super) const SAME_HEADERS: &str = "
    option forwardfor
    unique-id-format %[uuid]
    unique-id-header X-Request-Id
    http-request set-header X-Correlation-ID %ID
    http-request set-header X-Forwarded-Proto http
    http-request set-header X-Forwarded-Host %[req.hdr(host)]
    http-request add-header Via '1.1 haproxy'
    http-request set-header traceparent 00-%ID-00f067aa0ba902b7-00
    http-response set-header X-Request-Id %ID";

impl Bench {
    /// `rules` go at the end of its one `listen` section, and may start further sections.
    pub(crate) fn haproxy(&self, name: &str, door: Door, rules: &str) -> Result<Contender> {
        let address = free_address(door.ip)?;
        let (bind, server) = match (door.tls, door.http2) {
            (true, _) => ("ssl crt site.pem alpn h2,http/1.1", ""),
            (false, true) => ("proto h2", "proto h2"),
            (false, false) => ("", ""),
        };
        let config = format!(
            "global
                 nbthread {workers}
                 maxconn 6000
             defaults
                 mode http
                 http-reuse always
                 timeout connect 5s
                 timeout client 75s
                 timeout server 60s
             listen api
                 bind {address} {bind}
                 server api {upstream} {server}
                 {rules}\n",
            workers = self.options.workers,
            upstream = door.upstream,
        );
        let mut command = Command::new("/usr/sbin/haproxy");
        command.current_dir(self.path("")).args(["-db", "-f"]);
        let process =
            self.on_proxy_cores(|| self.launch(name, address.port(), command, &config))?;
        Ok(Contender::new(name, address, process.pid(), process))
    }
}
