//! `reload`.

use std::{mem, path::Path};

use clap::Args;
use edge_limiter_config::Config;
use edge_limiter_limits::Kind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::{Command, Done};
use crate::{Control, Error, Loaded, error::refuse, store_options::store_options, with_causes};

/// Read the configuration and its files again; after a mistake, nothing changes
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reload {}

impl Command for Reload {
    const NAME: &str = "reload";
    type Reply = Done;

    async fn run(self, control: &Control) -> Result<Done, Error> {
        let Some(file) = &control.first_config.file else {
            refuse!(
                "this instance was started without a configuration file, so there is nothing to reload"
            );
        };
        let _one_at_a_time = control.reloading.lock().await;
        let had_list = control.state.lock().await.block_list.entries > 0;
        let before = control.config();
        let switched = control.switch_to(file).await;
        let mut state = control.state.lock().await;
        state.failed_reload = switched.as_ref().err().map(|error| with_causes(error));
        switched?;
        tracing::info!("reloaded {}", file.display());
        control.pardon(&mut state).await?;
        let emptied = (had_list && state.block_list.entries == 0)
            .then_some("the block files now name no network");
        Ok(Done::default()
            .saying(format!("Reloaded {}.", file.display()))
            .noting(control.warnings(&state))
            .noting(emptied)
            .noting(losses(&before, &state.config)))
    }
}

/// A plan or a quota that is renamed looks like one that is gone, and customers would notice first.
fn losses<'a>(old: &'a Config, new: &'a Config) -> impl Iterator<Item = String> {
    let plans = old.plans.keys().filter(|plan| !new.plans.contains_key(*plan)).map(|plan| {
        format!(
            "plan `{plan}` is gone, so the orgs, keys and tokens that name it get the default plan"
        )
    });
    let quotas = old.limits.iter().filter(|limit| matches!(limit.kind, Kind::Quota(_)));
    let quotas = quotas.filter(|quota| new.limits.iter().all(|limit| limit.name != quota.name));
    plans.chain(quotas.map(|quota| {
        format!(
            "quota `{}` is gone; its usage is kept, and counts again only under that name",
            quota.name
        )
    }))
}

impl Control {
    /// Long lists take seconds to read and to load, so the state is not held for either.
    async fn switch_to(&self, file: &Path) -> Result<(), Error> {
        let mut other =
            block_in_place(|| Loaded::read(Config::load(Some(file), self.flags.clone())?))?;
        let block_list = mem::take(&mut other.block_list);
        let applied = self.swap_with(&mut other).await;
        let listed = applied
            .and_then(|()| block_in_place(|| self.replace_block_list(block_list, &mut |_, _| ())));
        match listed {
            Ok(summary) => {
                let mut state = self.state.lock().await;
                state.block_list = summary;
                *self.config.lock() = state.config.clone();
                Ok(())
            }
            Err(error) => self.swap_with(&mut other).await.and(Err(error)),
        }
    }

    /// Applies `other`, and leaves in it what the state had, even after an error.
    async fn swap_with(&self, other: &mut Loaded) -> Result<(), Error> {
        let state = &mut *self.state.lock().await;
        self.collect_refusals(state).await;
        mem::swap(&mut state.config, &mut other.config);
        mem::swap(&mut state.setup, &mut other.setup);
        mem::swap(&mut state.trusted_proxies, &mut other.trusted_proxies);
        block_in_place(|| self.apply_everything(state))
    }

    /// The settings that differ from those at the start, and that only a restart can change.
    pub(super) fn awaiting_restart(&self, new: &Config) -> impl Iterator<Item = &'static str> {
        let old = &*self.first_config;
        let store = |config| {
            store_options(config, "".as_ref()).ok().map(|store| (store.redis, store.max_keys))
        };
        let admin = |config: &Config| config.admin.as_ref().map(|admin| admin.address);
        let changed = [
            ("state_dir", old.state_dir != new.state_dir),
            ("workers", old.workers != new.workers),
            ("user", old.user != new.user),
            ("kernel.interfaces", old.kernel.interfaces != new.kernel.interfaces),
            ("admin.address", admin(old) != admin(new)),
            ("telemetry.access_log", old.telemetry.access_log != new.telemetry.access_log),
            ("telemetry.otlp", old.telemetry.otlp != new.telemetry.otlp),
            ("telemetry.webhooks", old.telemetry.webhooks != new.telemetry.webhooks),
            ("store", store(old) != store(new)),
        ];
        changed.into_iter().filter_map(|(name, changed)| changed.then_some(name))
    }
}
