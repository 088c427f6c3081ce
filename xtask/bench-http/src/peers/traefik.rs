//! Traefik.

use std::process::Command;

use anyhow::Result;
use edge_limiter_testbed::{eventually, http::Client};
use serde_json::{Value, json};

use super::{Contender, Door, free_address};
use crate::bench::Bench;

impl Bench {
    /// `None` if it is not installed.
    pub(crate) fn traefik(
        &self,
        name: &str,
        door: Door,
        middleware: Value,
    ) -> Result<Option<Contender>> {
        let Some(program) = &self.options.traefik else { return Ok(None) };
        let address = free_address(door.ip)?;
        let routing = json!({"http": {
            "routers": {"api": {"rule": "PathPrefix(`/`)", "service": "api", "middlewares": ["policy"]}},
            "services": {"api": {"loadBalancer": {"servers": [{"url": format!("http://{}", door.upstream)}]}}},
            "middlewares": {"policy": middleware},
        }});
        let config = json!({
            "global": {"checkNewVersion": false, "sendAnonymousUsage": false},
            "experimental": {"fastProxy": {}},
            "entryPoints": {"web": {"address": address}},
            "providers": {"file": {"filename": self.write("routing.yaml", routing.to_string())?}},
        });
        let mut command = Command::new(program);
        command.arg("--configFile");
        let process = self
            .on_proxy_cores(|| self.launch(name, address.port(), command, &config.to_string()))?;
        eventually("Traefik's routes", || Ok(Client::new(address).get("/")?.status != 404))?;
        Ok(Some(Contender::new(name, address, process.pid(), process)))
    }
}
