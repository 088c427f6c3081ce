//! edge-limiter, with its defaults wherever a scenario says nothing.

use anyhow::Result;
use edge_limiter_testbed::instance::{Setup, dedent};

use super::{Contender, Door};
use crate::bench::{Bench, ISSUER};

impl Bench {
    /// In `sections`, `$AUTH` stands for an `auth` section that accepts [`Bench::token`].
    pub(crate) fn edge(&self, name: &str, door: Door, sections: &str) -> Result<Contender> {
        let [site, key] = ["site.pem", "jwt.pem"].map(|name| self.path(name).display().to_string());
        let tls = format!(", tls: {{certificates: [{{cert: '{site}', key: '{site}'}}]}}");
        let auth = format!("{{jwt: [{{issuer: '{ISSUER}', audience: api, key_file: '{key}'}}]}}");
        let upstreams = format!("upstreams: {{api: {{endpoints: 'http://{}'}}}}\n", door.upstream);
        let config = format!(
            "workers: {}\nlisteners: [{{address: '{}:0'{}}}]\n{}{}",
            self.options.workers,
            door.ip,
            if door.tls { &tls } else { "" },
            if sections.starts_with("upstreams:") { "" } else { &upstreams },
            dedent(sections).replace("$AUTH", &auth),
        );
        let mut setup = Setup::of(&self.options.binary, &config)?;
        setup.prints_log = false;
        let instance = self.on_proxy_cores(|| setup.start())?;
        Ok(Contender::new(name, instance.address(), instance.pid(), instance))
    }
}
