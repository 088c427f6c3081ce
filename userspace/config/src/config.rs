//! The whole configuration: a file, with the command line's flags laid over it.

use std::{
    io::Read,
    net::{Ipv4Addr, SocketAddr},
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
    escalation::Escalation,
    limit::LimitFields,
    plan::PlanFields,
    shapes::{Switch, one_or_many},
};

const MAX_FILE_BYTES: usize = 32 << 20;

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

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Document {
    state_dir: Option<PathBuf>,
    workers: Option<NonZeroUsize>,
    user: Option<String>,
    kernel: Kernel,
    listeners: Vec<Located<Listener>>,
    trusted_proxies: TrustedProxies,
    store: Store,
    auth: Option<Located<Auth>>,
    upstreams: IndexMap<Located<String>, Upstream>,
    routes: IndexMap<Located<String>, Route>,
    limits: IndexMap<Located<String>, LimitFields>,
    plans: IndexMap<Located<String>, PlanFields>,
    default_plan: Option<Located<String>>,
    #[serde(deserialize_with = "one_or_many")]
    headers: Vec<HeaderSet>,
    cors: Option<Cors>,
    max_memory: Option<Size>,
    escalation: Switch<Escalation>,
    admin: Option<Located<Admin>>,
    telemetry: Telemetry,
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
            if !path.exists() {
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

    /// Its own file, and those that it names.
    pub fn files(&self) -> Vec<PathBuf> {
        self.clone().named_files().map(|path| path.value.clone()).chain(self.file.clone()).collect()
    }

    fn named_files(&mut self) -> impl Iterator<Item = &mut Located<PathBuf>> {
        let tls = self.listeners.iter_mut().filter_map(|listener| listener.value.tls.as_mut());
        let listeners = tls.flat_map(|Located { value: tls, .. }| {
            tls.certificates.iter_mut().flat_map(Certificate::files).chain(&mut tls.client_ca)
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

impl Document {
    /// The name of the upstream and the route that are made without being written.
    const DEFAULT: &str = "default";

    fn with(mut self, flags: Flags) -> Self {
        let named = |name: &str| Located::from(name.to_owned());
        if !flags.interfaces.is_empty() {
            self.kernel.interfaces = flags.interfaces;
        }
        if let Some(address) = flags.listen {
            // A lone listener keeps its TLS, so that a flag never turns it off unseen.
            match &mut self.listeners[..] {
                [only] => only.value.address = address,
                _ => self.listeners = vec![Listener::plain(address).into()],
            }
        }
        if let Some(endpoint) = flags.upstream {
            match self.upstreams.values_mut().collect::<Vec<_>>()[..] {
                [ref mut only] => only.endpoints = vec![endpoint],
                _ => {
                    self.upstreams.insert(named(Self::DEFAULT), Upstream::single(endpoint));
                    self.routes.insert(named(Self::DEFAULT), Route::everything_to(Self::DEFAULT));
                }
            }
        }
        if let Some(rate) = flags.limit {
            self.limits.retain(|name, _| name.value != "per-address");
            self.limits.insert(named("per-address"), LimitFields::per_address(rate));
        }
        if let (true, 1, Some((only, _))) =
            (self.routes.is_empty(), self.upstreams.len(), self.upstreams.first())
        {
            self.routes.insert(named(Self::DEFAULT), Route::everything_to(only));
        }
        // Writes to an aggregate's path are left to other routes.
        for route in self.routes.values_mut().filter(|route| route.aggregate.is_some()) {
            if route.matches.methods.is_empty() {
                route.matches.methods.push(http::Method::GET);
            }
        }
        if self.listeners.is_empty() && !self.upstreams.is_empty() {
            self.listeners.push(Listener::plain((Ipv4Addr::LOCALHOST, 8080).into()).into());
        }
        self
    }

    fn into_config(self) -> Result<Config, Problem> {
        if let Some(auth) = self.auth.as_ref().filter(|auth| !auth.is_present()) {
            return Err(auth.problem(
                "`auth` names no credentials; add `jwt` or `api_keys: {}`, or remove it",
            ));
        }
        let mut limits = Vec::new();
        for (name, fields) in self.limits {
            limits.push(Located {
                value: fields.into_limit(&name, self.store.on_failure)?,
                line: name.line,
            });
        }
        limits.sort_by(|a, b| a.name.cmp(&b.name));
        let mut plans = IndexMap::new();
        for (name, fields) in self.plans {
            plans.insert(name.value.clone(), fields.apply(&name, &mut limits)?);
        }
        if let Some(plan) = &self.default_plan {
            plan.among("plan", plans.keys().map(String::as_str))?;
        }
        Ok(Config {
            file: None,
            state_dir: self.state_dir,
            workers: self.workers,
            user: self.user,
            kernel: self.kernel,
            listeners: self.listeners,
            trusted_proxies: self.trusted_proxies,
            store: self.store,
            auth: self.auth.map(|auth| auth.value).unwrap_or_default(),
            upstreams: self.upstreams,
            routes: self.routes,
            limits,
            plans,
            default_plan: self.default_plan.map(|plan| plan.value),
            headers: self.headers,
            cors: self.cors,
            max_memory: self.max_memory,
            escalation: self.escalation.0.map(Escalation::settings).transpose()?,
            admin: self.admin,
            telemetry: self.telemetry,
            warnings: Vec::new(),
        })
    }
}

fn read(file: &Path) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    let read = crate::open(file)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| Problem::new(format!("cannot read it: {error}")))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Problem::new(
            "it is larger than 32 MiB; move address lists into `block_files`",
        ));
    }
    String::from_utf8(bytes).map_err(|_| Problem::new("it is not UTF-8 text; save it as UTF-8"))
}
