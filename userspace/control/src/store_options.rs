//! The `store` section, as the store takes it.

use std::path::Path;

use edge_limiter_config::{Config, Problem};
use edge_limiter_store::{Clock, Options, RedisOptions, Topology};

pub(crate) fn store_options(config: &Config, state_dir: &Path) -> Result<Options, Problem> {
    let store = &config.store;
    let url = store.redis.as_ref().map(|url| url.reveal()).transpose();
    let redis = url.map_err(|problem| config.locate(problem))?.map(|url| RedisOptions {
        prefix: store.prefix.value.clone(),
        timeout: store.timeout.into(),
        ..RedisOptions::new(Topology::Single(url))
    });
    let (state_dir, max_keys) = (state_dir.to_owned(), store.max_keys.get());
    Ok(Options { state_dir, redis, max_keys, clock: Clock::system() })
}
