//! What the end-to-end tests share: a gateway in front of the sample API.
//!
//! Each folder under `tests/` is one target: `cargo test -p edge-limiter-e2e --test limits`.

use std::{
    ops::{Deref, DerefMut},
    process::Command,
    thread,
    time::Duration,
};

pub use anyhow::Result;
use anyhow::{Context, ensure};
use edge_limiter_testbed::{
    http::{Api, Client, Key, unix_time},
    instance::{Instance, Setup, dedent},
    net::Namespace,
    redis::Redis,
};
use serde_json::Value;
pub use serde_json::json;

/// What `$JWT` and [`token`] sign with.
pub const SECRET: &str = "a-secret-that-only-these-tests-know";

/// An instance and its upstream. It derefs to the [`Instance`].
pub struct Gateway {
    pub instance: Instance,
    pub api: Api,
    pub redis: Option<Redis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Embedded,
    Redis,
}

impl Gateway {
    /// `config` is completed by [`complete`].
    pub fn start(config: &str) -> Result<Self> {
        Self::on(Store::Embedded, config)
    }

    pub fn on(store: Store, config: &str) -> Result<Self> {
        Self::prepared(store, config, Ok)
    }

    /// `prepare` can add files, variables and arguments before the start.
    pub fn prepared(
        store: Store,
        config: &str,
        prepare: impl FnOnce(Setup) -> Result<Setup>,
    ) -> Result<Self> {
        wait_out_midnight();
        let api = Api::start()?;
        let redis = (store == Store::Redis).then(Redis::start).transpose()?;
        let instance = prepare(Setup::new(&complete(config, &api, redis.as_ref()))?)?.start()?;
        Ok(Self { instance, api, redis })
    }

    /// The instance and the API run in a private network.
    pub fn inside(host: &Namespace, config: &str) -> Result<Self> {
        host.enter(|| Self::prepared(Store::Embedded, config, |setup| Ok(setup.inside(host))))
    }

    /// Another instance with the same upstream and the same Redis.
    pub fn second_node(&self, config: &str) -> Result<Instance> {
        Instance::start(&complete(config, &self.api, self.redis.as_ref()))
    }

    pub fn reload(&self, config: &str) -> Result<()> {
        self.instance.reload(&complete(config, &self.api, self.redis.as_ref()))
    }

    /// A client that is signed in under `auth: $JWT`.
    pub fn user(&self, user: &str, org: &str) -> Client {
        self.with_claims(json!({"sub": user, "org": org}))
    }

    pub fn with_claims(&self, claims: Value) -> Client {
        self.client().bearer(&token(claims))
    }
}

impl Deref for Gateway {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instance
    }
}

impl DerefMut for Gateway {
    fn deref_mut(&mut self) -> &mut Instance {
        &mut self.instance
    }
}

/// Adds the sections that `config` lacks: two workers, a listener on a free port, the upstream
/// `api` and the store. `$API` stands for the API's URL, and `$JWT` for an `auth` section.
pub fn complete(config: &str, api: &Api, redis: Option<&Redis>) -> String {
    // A busy machine can stall Redis for longer than the usual timeout, which reads as an outage.
    let store = redis.map(|redis| format!("{{redis: '{}', timeout: 30s}}", redis.url()));
    let sections = [
        ("workers:", Some("2")),
        ("listeners:", Some("[{address: '127.0.0.1:0'}]")),
        ("upstreams:", Some("{api: {endpoints: ['$API']}}")),
        ("store:", store.as_deref()),
    ];
    let mut config = dedent(config);
    for (name, value) in sections {
        if let Some(value) = value.filter(|_| !config.lines().any(|line| line.starts_with(name))) {
            config += &format!("{name} {value}\n");
        }
    }
    config.replace("$API", &api.url()).replace("$JWT", &format!("{{jwt: [{{secret: {SECRET}}}]}}"))
}

pub fn token(claims: Value) -> String {
    Key::from_secret(SECRET).token(claims)
}

/// Runs one of the programs that `cargo xtask test` installs, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let missing = format!("cannot start {:?}; run `cargo xtask test`", command.get_program());
    let output = command.output().context(missing)?;
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    ensure!(output.status.success(), "{command:?} failed:\n{stdout}{stderr}");
    Ok(stdout.into_owned())
}

/// Tests count in days and months so that nothing refills, but those do start again at midnight.
fn wait_out_midnight() {
    let left = 86_400 - unix_time() % 86_400;
    if left < 60 {
        thread::sleep(Duration::from_secs(left + 1));
    }
}

/// Makes two tests of each function that takes a [`Store`]: `NAME::embedded` and `NAME::redis`.
#[macro_export]
macro_rules! in_both_stores {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn embedded() -> $crate::Result<()> {
                super::$test($crate::Store::Embedded)
            }

            #[test]
            fn redis() -> $crate::Result<()> {
                super::$test($crate::Store::Redis)
            }
        }
    )+};
}
