//! The private network, with the product and the sample API in it.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use edge_limiter_testbed::{
    http::{Api, Client, Key, Site},
    instance::{Instance, Setup},
    net::Network,
};
use serde_json::json;

/// The fields are dropped in this order.
pub(crate) struct Stage {
    pub(crate) instance: Instance,
    _state: Scratch,
    _api: Api,
    pub(crate) network: Network,
    key: Key,
}

/// A folder that is removed on drop.
struct Scratch(PathBuf);

impl Stage {
    pub(crate) fn build(binary: &Path, state_dir: &Path) -> Result<Self> {
        let network = Network::new()?;
        let secret: String = std::iter::repeat_with(fastrand::alphabetic).take(48).collect();
        let mut setup = Setup::of(binary, include_str!("../demo.yaml"))?
            .inside(&network.server)
            .with_state_dir(state_dir)
            .env("JWT_SECRET", &secret);
        setup.prints_log = false;
        ensure!(setup.run("status").is_err(), "the demonstration is running already");
        // One that was killed leaves its bans behind.
        drop(Scratch(state_dir.to_owned()));

        let site = Site { address: (Ipv4Addr::LOCALHOST, 3000).into(), tls: None };
        Ok(Self {
            _state: Scratch(state_dir.to_owned()),
            _api: network.server.enter(|| Api::at(site))?,
            instance: setup.start()?,
            key: Key::from_secret(&secret),
            network,
        })
    }

    /// `native` or `generic`.
    pub(crate) fn attach_mode(&self) -> Result<String> {
        let status = self.instance.json("status")?;
        Ok(status["kernel"]["interfaces"][0]["mode"].as_str().unwrap_or_default().to_owned())
    }

    /// A client on the far side of the veth pair.
    pub(crate) fn client(&self, address: impl Into<IpAddr>) -> Client {
        Client::new(self.instance.address()).inside(&self.network.client).from(address)
    }

    pub(crate) fn token(&self, user: &str, org: &str, plan: &str) -> String {
        self.key.token(json!({"sub": user, "org": org, "plan": plan}))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _absent = fs::remove_dir_all(&self.0);
    }
}
