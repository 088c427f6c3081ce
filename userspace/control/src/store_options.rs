//! The `store` section, as the store takes it.

use std::path::{Path, PathBuf};

use edge_limiter_config::{Config, Located, Problem, Secret, Store};
use edge_limiter_store::{Clock, Options, RedisOptions, Tls, Topology};

pub(crate) fn store_options(config: &Config, state_dir: &Path) -> Result<Options, Problem> {
    let redis = redis_options(&config.store).map_err(|problem| config.locate(problem))?;
    let (state_dir, max_keys) = (state_dir.to_owned(), config.store.max_keys.get());
    Ok(Options { state_dir, redis, max_keys, clock: Clock::system() })
}

fn redis_options(store: &Store) -> Result<Option<RedisOptions>, Problem> {
    let all = |urls: &[Secret]| urls.iter().map(Secret::reveal).collect::<Result<_, _>>();
    let any = |secret: &Option<Secret>| secret.as_ref().map(Secret::reveal).transpose();
    let topology = match (&store.redis, &store.cluster, &store.sentinel) {
        (Some(url), ..) => Topology::Single(url.reveal()?),
        (_, Some(nodes), _) => Topology::Cluster(all(nodes)?),
        (.., Some(sentinel)) => Topology::Sentinel {
            master: sentinel.master.clone(),
            nodes: all(&sentinel.nodes)?,
            username: any(&sentinel.username)?,
            password: any(&sentinel.password)?,
            database: sentinel.database,
        },
        (None, None, None) => return Ok(None),
    };
    let read = |file: &Located<PathBuf>| file.read().map(String::into_bytes);
    let identity = store
        .client_certificate
        .as_ref()
        .map(|files| Ok::<_, Problem>((read(&files.cert)?, read(&files.key)?)));
    let tls =
        Tls { ca: store.ca_file.as_ref().map(read).transpose()?, identity: identity.transpose()? };
    let (prefix, timeout) = (store.prefix.value.clone(), store.timeout.into());
    Ok(Some(RedisOptions {
        tls,
        prefix,
        timeout,
        leases: store.leases,
        ..RedisOptions::new(topology)
    }))
}
