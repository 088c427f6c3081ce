//! A configuration with its files and secrets read, ready to be put in force.

use std::sync::Arc;

use edge_limiter_config::{Config, Problem};

use crate::{
    Error,
    identity::Credentials,
    listen::Entrance,
    routing::Router,
    tls::{self, Pair},
    transcode::Services,
};

pub struct Setup {
    pub(crate) config: Arc<Config>,
    pub(crate) router: Router,
    pub(crate) credentials: Credentials,
    /// One for each listener.
    pub(crate) entrances: Vec<Arc<Entrance>>,
    /// One for each upstream.
    pub(crate) connectors: Vec<Option<tls::Connector>>,
    pub(crate) services: Services,
    pairs: Vec<Arc<Pair>>,
    warnings: Vec<String>,
}

impl Setup {
    /// Blocks on the file system. It calls no server.
    pub fn load(config: Arc<Config>) -> Result<Arc<Self>, Error> {
        Self::read(&config).map_err(|problem| config.locate(problem).into())
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Picks up renewed certificates and keys. One that cannot be used leaves the old one serving.
    pub(crate) fn refresh_files(&self) -> Vec<Problem> {
        let pairs = self.pairs.iter().map(|pair| pair.refresh());
        pairs.chain(self.credentials.refresh_files()).filter_map(Result::err).collect()
    }

    fn read(config: &Arc<Config>) -> Result<Arc<Self>, Problem> {
        let mut tls = tls::Loader::default();
        let mut entrances = Vec::new();
        for listener in &config.listeners {
            let tls = listener.tls.as_ref().map(|settings| tls.server(settings)).transpose()?;
            entrances.push(Arc::new(Entrance { settings: listener.value.clone(), tls }));
        }
        let connectors = config.upstreams.iter().map(|(name, upstream)| tls.client(name, upstream));
        let connectors = connectors.collect::<Result<_, _>>()?;
        let mut warnings = Vec::new();
        Ok(Arc::new(Self {
            config: config.clone(),
            router: Router::new(config.routes.values().map(|route| &route.matches)),
            credentials: Credentials::load(&config.auth, &mut warnings)?,
            entrances,
            connectors,
            services: Services::load(config)?,
            pairs: tls.into_pairs(),
            warnings,
        }))
    }
}
