//! The whole configuration: a file, with the command line's flags laid over it.

use std::{
    io,
    net::SocketAddr,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use edge_limiter_limits::{Limit, Rate, escalation};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Admin, Auth, Certificate, Cors, Endpoint, Kernel, Listener, Located, Plan, Problem, Route,
    Size, Store, Telemetry, TrustedProxies, Upstream, checks,
    document::Document,
    open::{open, read_text},
};

const MAX_MEBIBYTES: usize = 32;

#[derive(Clone, Debug)]
pub struct Config {
    pub file: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub workers: Option<NonZeroUsize>,
    pub user: Option<String>,
    pub kernel: Kernel,
    pub listeners: Vec<Located<Listener>>,
    pub trusted_proxies: TrustedProxies,
    pub store: Store,
    pub auth: Auth,
    pub upstreams: IndexMap<Located<String>, Upstream>,
    pub routes: IndexMap<Located<String>, Route>,
    /// In the order of their names.
    pub limits: Vec<Located<Limit>>,
    pub plans: IndexMap<String, Plan>,
    pub default_plan: Option<String>,
    /// The header sets to send besides `RateLimit-Limit`, `-Remaining` and `-Reset`.
    pub headers: Vec<HeaderSet>,
    /// For the routes that have none of their own.
    pub cors: Option<Cors>,
    /// From this much memory in use, new requests are turned away while others are in flight.
    pub max_memory: Option<Size>,
    pub escalation: Option<escalation::Settings>,
    pub admin: Option<Located<Admin>>,
    pub telemetry: Telemetry,
    /// What is valid but probably not meant.
    pub warnings: Vec<Problem>,
}

/// What `run` can be told without a file.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub interfaces: Vec<String>,
    pub listen: Option<SocketAddr>,
    pub upstream: Option<Endpoint>,
    pub limit: Option<Rate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HeaderSet {
    /// `X-RateLimit-*`, with the reset as seconds since the Unix epoch.
    XRatelimit,
    /// `X-RateLimit-*`, with the reset as seconds from now.
    XRatelimitSeconds,
    /// The IETF draft's `RateLimit` and `RateLimit-Policy`.
    Ietf,
}

impl Config {
    pub fn load(file: Option<&Path>, flags: Flags) -> Result<Self, Problem> {
        let Some(file) = file else { return Self::parse("", Path::new(""), flags) };
        let folder = file.parent().unwrap_or(Path::new(""));
        let config = read(file).and_then(|text| Self::parse(&text, folder, flags));
        let mut config = config.map_err(|problem| problem.in_file(file))?;
        config.warnings =
            config.warnings.into_iter().map(|warning| warning.in_file(file)).collect();
        Ok(Self { file: Some(file.to_owned()), ..config })
    }

    /// The file's `state_dir` alone, so that a mistake elsewhere in it does not keep commands from
    /// a running instance.
    pub fn state_dir_in(file: &Path) -> Result<Option<PathBuf>, Problem> {
        #[derive(Deserialize)]
        struct Only {
            state_dir: Option<PathBuf>,
        }
        let find = |text: String| {
            let own_line = text.lines().find(|line| line.starts_with("state_dir: "));
            let part = own_line.or(text.contains("state_dir").then_some(&text));
            let only = part.map(serde_saphyr::from_str::<Only>).transpose()?;
            Ok(only.and_then(|only| Some(file.parent()?.join(only.state_dir?))))
        };
        read(file).and_then(find).map_err(|problem| problem.in_file(file))
    }

    /// Relative paths in `text` start at `folder`.
    pub fn parse(text: &str, folder: &Path, flags: Flags) -> Result<Self, Problem> {
        let budget = serde_saphyr::budget! { max_nodes: 4_000_000, max_events: 8_000_000 };
        let document: Option<Document> =
            serde_saphyr::from_str_with_options(text, serde_saphyr::options! { budget: budget })
                .map_err(|error| Problem::from(error).or_invisible_cause(text))?;
        let mut config = document.unwrap_or_default().with(flags).into_config()?;
        config.state_dir = config.state_dir.map(|path| folder.join(path));
        config.telemetry.resolve_paths(folder);
        let mut missing = Vec::new();
        for path in config.named_files() {
            path.value = folder.join(&path.value);
            // A folder that is closed to this user may well hold it.
            if path.try_exists().is_ok_and(|exists| !exists) {
                missing.push(
                    path.problem(format!("{} does not exist; `run` will need it", path.display())),
                );
            }
        }
        config.warnings.extend(missing);
        checks::run(&mut config)?;
        Ok(config)
    }

    /// Names this configuration's file in a problem that was found later.
    pub fn locate(&self, problem: Problem) -> Problem {
        match &self.file {
            Some(file) => problem.in_file(file),
            None => problem,
        }
    }

    pub fn has_nothing_to_do(&self) -> bool {
        self.listeners.is_empty() && self.kernel.interfaces.is_empty()
    }

    /// Its own file, and those that it names.
    pub fn files(&self) -> Vec<PathBuf> {
        self.clone().named_files().map(|path| path.value.clone()).chain(self.file.clone()).collect()
    }

    fn named_files(&mut self) -> impl Iterator<Item = &mut Located<PathBuf>> {
        let tls = self.listeners.iter_mut().filter_map(|listener| listener.value.tls.as_mut());
        let listeners = tls.flat_map(|Located { value: tls, .. }| {
            tls.certificates
                .iter_mut()
                .flat_map(Certificate::files)
                .chain(&mut tls.client_ca)
                .chain(&mut tls.client_crl)
        });
        let upstreams = self.upstreams.values_mut().flat_map(|upstream| {
            upstream
                .client_certificate
                .iter_mut()
                .flat_map(Certificate::files)
                .chain(&mut upstream.ca_file)
                .chain(&mut upstream.protos)
                .chain(&mut upstream.proto_paths)
        });
        let keys = self
            .auth
            .jwt
            .iter_mut()
            .flat_map(|entry| [&mut entry.value.key_file, &mut entry.value.jwks_file]);
        (listeners.chain(upstreams).chain(keys.flatten()))
            .chain(&mut self.trusted_proxies.files)
            .chain(&mut self.kernel.block_files)
            .chain(self.store.files())
    }
}

fn read(file: &Path) -> Result<String, Problem> {
    open(file).and_then(|file| read_text(file, MAX_MEBIBYTES)).map_err(|error| {
        let is_long = error.kind() == io::ErrorKind::FileTooLarge;
        let remedy = if is_long { "; move address lists into `block_files`" } else { "" };
        Problem::new(format!("cannot read it: {error}{remedy}"))
    })
}
