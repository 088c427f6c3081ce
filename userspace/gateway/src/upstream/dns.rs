//! Keeps the addresses of named endpoints up to date.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use hickory_resolver::TokioResolver;

use super::Upstream;

const SOONEST: Duration = Duration::from_secs(1);
const LATEST: Duration = Duration::from_secs(300);

/// Looks each name up again when its answer expires. While that fails, the last answer serves.
pub(crate) async fn keep_resolved(upstream: Arc<Upstream>) {
    let names: Vec<_> = upstream
        .settings
        .endpoints
        .iter()
        .filter(|endpoint| endpoint.host().parse::<IpAddr>().is_err())
        .collect();
    if names.is_empty() {
        return;
    }
    let resolver = TokioResolver::builder_tokio().and_then(|mut builder| {
        // A service that is still starting must not stay unknown for its zone's negative TTL.
        builder.options_mut().negative_max_ttl = Some(SOONEST);
        builder.build()
    });
    let mut is_failing = vec![false; names.len()];
    loop {
        let mut next = LATEST;
        for (endpoint, is_failing) in names.iter().zip(&mut is_failing) {
            let answer = match &resolver {
                Ok(resolver) => resolver.lookup_ip(endpoint.host()).await,
                Err(error) => Err(error.clone()),
            };
            let was_failing = std::mem::replace(is_failing, answer.is_err());
            match answer {
                Ok(answer) => {
                    upstream.targets.set_addresses(endpoint, &answer.iter().collect::<Vec<_>>());
                    next = next.min(answer.valid_until().saturating_duration_since(Instant::now()));
                }
                Err(_) if was_failing => next = SOONEST,
                Err(error) => {
                    tracing::warn!(
                        "upstream {}: cannot look up {}: {error}",
                        upstream.name,
                        endpoint.host()
                    );
                    next = SOONEST;
                }
            }
        }
        upstream.targets.is_resolved.send_replace(true);
        tokio::time::sleep(next.max(SOONEST)).await;
    }
}
