//! What every scenario shares: cores, credentials, an upstream, and the rounds.

use std::{
    fs::{self, Permissions},
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use edge_limiter_testbed::http::{Algorithm, Authority, Key};
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    Options,
    load::Tally,
    peers::Contender,
    report::{Row, Sample, print_comparison},
};

pub(crate) const ISSUER: &str = "https://id.example.com/";
/// What the upstream answers with, except at `/large`.
pub(crate) const REPLY: &str = r#"{"id":1042,"status":"shipped","total":"19.90"}"#;

pub(crate) struct Bench {
    pub(crate) options: Options,
    pub(crate) authority: Authority,
    pub(crate) proxy_cores: Vec<usize>,
    /// For the load and the upstream: the rest, or all if the proxies leave none.
    pub(crate) load_cores: Vec<usize>,
    key: Key,
    upstream: Option<Contender>,
    /// Has `jwt.pem`, `site.pem` (a certificate and its key) and `large`.
    folder: TempDir,
}

impl Bench {
    pub(crate) fn new(options: Options) -> Result<Self> {
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
        let allowed = sched_getaffinity(None)?;
        let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        let (proxy_cores, rest) =
            cores.split_at_checked(options.workers.into()).context("more workers than cores")?;
        let mut bench = Self {
            options,
            authority: Authority::new()?,
            proxy_cores: proxy_cores.to_vec(),
            load_cores: if rest.is_empty() { &cores } else { rest }.to_vec(),
            key: Key::generate(Algorithm::RS256)?,
            upstream: None,
            folder: tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o755))
                .tempdir()?,
        };
        pin(&bench.load_cores)?;

        let site = bench.authority.server(&["127.0.0.1"])?;
        bench.write("site.pem", site.certificate + &site.key)?;
        bench.write("jwt.pem", bench.key.verifier())?;
        bench.write("large", vec![b'x'; 1_000_000])?;
        bench.upstream = Some(bench.start_upstream()?);
        Ok(bench)
    }

    pub(crate) fn upstream(&self) -> SocketAddr {
        self.upstream.as_ref().expect("`new` starts it").address
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        fs::write(self.path(name), contents)?;
        Ok(self.path(name))
    }

    pub(crate) fn turn(&self) -> Duration {
        Duration::from_secs(self.options.seconds)
    }

    /// An RS256 token with the claims that providers usually send.
    pub(crate) fn token(&self, user: &str, org: &str) -> String {
        let scope = "openid profile orders:read";
        self.key
            .token(json!({"iss": ISSUER, "aud": "api", "sub": user, "org": org, "scope": scope}))
    }

    /// Threads and processes that `start` starts stay on the proxies' cores.
    pub(crate) fn on_proxy_cores<T>(&self, start: impl FnOnce() -> Result<T>) -> Result<T> {
        pin(&self.proxy_cores)?;
        let started = start();
        pin(&self.load_cores).and(started)
    }

    /// Those that `--only` leaves.
    pub(crate) fn chosen<'a>(&self, contenders: &'a [Contender]) -> Vec<&'a Contender> {
        contenders.iter().filter(|contender| contender.name.contains(&self.options.only)).collect()
    }

    /// Gives each contender a turn a round, so that a drift affects all alike, after a second each
    /// to warm up. Prints the medians.
    pub(crate) fn compare(
        &self,
        title: &str,
        contenders: &[Contender],
        load: impl Fn(&Contender, Duration) -> Result<Tally>,
    ) -> Result<Vec<Row>> {
        let contenders = self.chosen(contenders);
        let mut samples = vec![Vec::new(); contenders.len()];
        for round in 0..=self.options.rounds {
            for (contender, samples) in contenders.iter().zip(&mut samples) {
                let before = contender.usage()?;
                let length = if round == 0 { Duration::from_secs(1) } else { self.turn() };
                let tally = load(contender, length).context(contender.name.clone())?;
                if round > 0 {
                    samples.push(Sample::new(&tally, before, contender.usage()?));
                }
            }
        }
        let rows: Vec<_> = (contenders.iter().zip(&samples))
            .map(|(contender, samples)| Row::new(&contender.name, samples))
            .collect();
        print_comparison(title, &rows);
        Ok(rows)
    }
}

fn pin(cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    Ok(sched_setaffinity(None, &set)?)
}
