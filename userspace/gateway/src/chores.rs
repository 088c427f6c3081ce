//! Upkeep that runs beside the workers: keys, names, health checks, renewed files and memory.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{task::JoinSet, time::sleep};

use crate::{gateway::Shared, memory, site::Site, upstream, worker::Phase};

const FILE_CHECKS: Duration = Duration::from_secs(1);
const MEMORY_CHECKS: Duration = Duration::from_millis(100);
const SWEEPS: Duration = Duration::from_secs(10);

pub(crate) async fn run(shared: Arc<Shared>) {
    let mut changes = shared.phase.subscribe();
    let mut current: Option<(Arc<Site>, JoinSet<()>)> = None;
    while *changes.borrow_and_update() != Phase::Stopped {
        if let Some(terms) = shared.terms.load_full()
            && current.as_ref().is_none_or(|(site, _)| !Arc::ptr_eq(site, &terms.site))
        {
            current = Some((terms.site.clone(), start(&shared, &terms.site)));
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}

fn start(shared: &Arc<Shared>, site: &Arc<Site>) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    for provider in site.authenticator.providers() {
        tasks.spawn_local(provider.keep_fresh());
    }
    for upstream in &site.upstreams {
        tasks.spawn_local(upstream::keep_resolved(upstream.clone()));
        tasks.spawn_local(upstream::keep_checked(upstream.clone()));
    }
    tasks.spawn_local(watch_files(site.clone()));
    tasks.spawn_local(watch_memory(shared.clone(), site.clone()));
    tasks.spawn_local(sweep(shared.clone(), site.clone()));
    tasks
}

async fn watch_files(site: Arc<Site>) {
    let mut known = Vec::new();
    loop {
        sleep(FILE_CHECKS).await;
        let problems = site.setup.refresh_files();
        for problem in problems.iter().filter(|problem| !known.contains(*problem)) {
            tracing::warn!("{}; the earlier version stays in use", problem.message);
        }
        known = problems;
    }
}

async fn watch_memory(shared: Arc<Shared>, site: Arc<Site>) {
    let most = site.config().max_memory.map_or_else(|| memory::available() / 5 * 4, |size| size.0);
    loop {
        let is_short = memory::in_use() > most;
        if is_short && !shared.is_short_of_memory.load(Relaxed) {
            tracing::warn!("over {} MB of memory are in use; shedding load", most / 1_000_000);
        }
        shared.is_short_of_memory.store(is_short, Relaxed);
        sleep(MEMORY_CHECKS).await;
    }
}

async fn sweep(shared: Arc<Shared>, site: Arc<Site>) {
    loop {
        let now = shared.store.now();
        shared.escalation.prune(site.config().escalation.as_ref(), now);
        shared.access.prune(now);
        site.authenticator.prune(now);
        sleep(SWEEPS).await;
    }
}
