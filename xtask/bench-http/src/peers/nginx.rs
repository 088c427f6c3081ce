//! nginx, as a contender and as the upstream.

use std::{net::Ipv4Addr, process::Command};

use anyhow::Result;

use super::{Contender, Door, free_address};
use crate::bench::{Bench, REPLY};

/// Directives for each level of its configuration.
#[derive(Clone, Copy, Default)]
pub(crate) struct Nginx<'a> {
    pub(crate) main: &'a str,
    pub(crate) http: &'a str,
    pub(crate) location: &'a str,
}

const PROXY: &str =
    "proxy_pass http://api; proxy_http_version 1.1; proxy_set_header Connection '';";

pub(super) const SAME_HEADERS: &str = "
    add_header X-Request-Id $request_id;
    proxy_set_header X-Request-Id $request_id;
    proxy_set_header X-Correlation-ID $request_id;
    proxy_set_header X-Forwarded-For $remote_addr;
    proxy_set_header X-Forwarded-Proto $scheme;
    proxy_set_header X-Forwarded-Host $http_host;
    proxy_set_header Via '1.1 nginx';
    proxy_set_header traceparent 00-$request_id-00f067aa0ba902b7-00;";

/// A small file leaves with its head.
const FILES: &str = "sendfile off; output_buffers 1 1m;";

impl Bench {
    /// A `location` that names the upstream `api` itself replaces the usual `proxy_pass`.
    pub(crate) fn nginx(&self, name: &str, door: Door, extra: Nginx<'_>) -> Result<Contender> {
        let http = format!(
            "upstream api {{ server {}; keepalive 512; keepalive_requests 1000000000; }}
             ssl_certificate site.pem; ssl_certificate_key site.pem; ssl_protocols TLSv1.3;
             {}",
            door.upstream, extra.http
        );
        let proxy = if extra.location.contains("://api") { "" } else { PROXY };
        let location = format!("{} {proxy}", extra.location);
        let listen = [(door.tls, " ssl"), (door.http2, " http2")];
        let listen: String = listen.iter().filter_map(|&(on, word)| on.then_some(word)).collect();
        let levels = Nginx { http: &http, location: &location, ..extra };
        self.on_proxy_cores(|| {
            self.run_nginx(name, door.ip, &listen, self.proxy_cores.len(), levels)
        })
    }

    pub(crate) fn start_upstream(&self) -> Result<Contender> {
        let levels = Nginx {
            main: "",
            http: "default_type application/json; sendfile on; open_file_cache max=10; root .;",
            location: &format!(
                "location = /large {{}} location ~ json$ {{ {FILES} }} return 200 '{REPLY}';"
            ),
        };
        self.run_nginx("the upstream", Ipv4Addr::LOCALHOST, "", self.load_threads(), levels)
    }

    fn run_nginx(
        &self,
        name: &str,
        ip: Ipv4Addr,
        listen: &str,
        workers: usize,
        Nginx { main, http, location }: Nginx<'_>,
    ) -> Result<Contender> {
        let address = free_address(ip)?;
        let port = address.port();
        // Its own folders for these are writable only by root.
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {port}-{kind};"))
            .concat();
        let config = format!(
            "{main}
             daemon off; pid {port}.pid; error_log stderr crit; worker_processes {workers};
             events {{ worker_connections 8192; }}
             http {{
                 access_log off; keepalive_requests 1000000000; {folders}
                 {http}
                 server {{ listen {address}{listen} reuseport backlog=4096; location / {{ {location} }} }}
             }}"
        );
        let mut command = Command::new("/usr/sbin/nginx");
        command.args(["-e", "stderr", "-p"]).arg(self.path("")).arg("-c");
        let process = self.launch(name, port, command, &config)?;
        Ok(Contender::new(name, address, process.pid(), process))
    }
}
