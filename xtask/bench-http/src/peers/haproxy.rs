//! HAProxy.

use std::process::Command;

use anyhow::Result;

use super::{Contender, Door, free_address};
use crate::bench::Bench;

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
