//! Asks each of an upstream's addresses whether it is well.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use edge_limiter_config::{HealthCheck, Protocol};
use edge_limiter_limits::text::with_causes;
use http::{Request, header};
use tokio::{task::JoinSet, time::timeout};

use super::{
    BodyError, Upload, Upstream,
    link::{Link, Outgoing},
    targets::Target,
};
use crate::request::Added;

pub(crate) async fn keep_checked(upstream: Arc<Upstream>) {
    let Some(health) = upstream.settings.health.as_deref() else {
        return upstream
            .targets
            .all()
            .iter()
            .for_each(|target| target.passes_checks.store(true, Relaxed));
    };
    drop(upstream.targets.is_resolved.subscribe().wait_for(|&is_resolved| is_resolved).await);
    let mut failures = HashMap::new();
    loop {
        let mut checks = JoinSet::new();
        for target in upstream.targets.all().iter().cloned() {
            let (upstream, health) = (upstream.clone(), health.clone());
            checks.spawn_local(async move {
                let result =
                    timeout(health.timeout.into(), check(&upstream, &target, &health)).await;
                (target, result.unwrap_or_else(|_| Err("no reply in time".into())))
            });
        }
        let before = std::mem::take(&mut failures);
        while let Some(Ok((target, result))) = checks.join_next().await {
            let (name, address) = (&upstream.name, target.address);
            match result {
                Ok(()) if target.passes_checks.swap(true, Relaxed) => {}
                Ok(()) => {
                    target.succeed();
                    tracing::info!("upstream {name}: {address} passes its health check again");
                }
                Err(error) => {
                    let in_a_row =
                        before.get(&target.id).map_or(1, |count: &u32| count.saturating_add(1));
                    failures.insert(target.id, in_a_row);
                    if in_a_row >= health.failures.get()
                        && target.passes_checks.swap(false, Relaxed)
                    {
                        tracing::warn!(
                            "upstream {name}: {address} fails its health check: {}",
                            with_causes(&*error)
                        );
                    }
                }
            }
        }
        tokio::time::sleep(health.interval.into()).await;
    }
}

async fn check(
    upstream: &Upstream,
    target: &Target,
    health: &HealthCheck,
) -> Result<(), BodyError> {
    let request = Request::get(&health.path).header(header::USER_AGENT, "edge-limiter");
    let ((head, ()), endpoint) = (request.body(())?.into_parts(), &target.endpoint);
    let host = endpoint.authority.as_str().as_bytes();
    let request = Outgoing { head: &head, added: &Added::default(), host, is_tls: endpoint.tls };
    let mut link =
        Link::open(upstream, target, upstream.settings.protocol == Protocol::Http2).await?;
    match link.send(&request, Upload::empty()).await.map_err(|error| error.cause)?.status() {
        status if status.is_success() || status.is_redirection() => Ok(()),
        status => Err(format!("it answers {status}").into()),
    }
}
