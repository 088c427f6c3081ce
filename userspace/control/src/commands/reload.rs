//! `reload`.

use std::mem;

use clap::Args;
use edge_limiter_config::Config;
use edge_limiter_limits::Kind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::{Command, Done};
use crate::{
    Control, Error, Loaded, control::State, error::refuse, store_options::store_options,
    with_causes,
};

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
        let mut state = control.state.lock().await;
        control.collect_refusals(&state).await;
        let had_list = state.block_list.entries > 0;
        let before = state.config.clone();
        let switched = block_in_place(|| {
            let loaded = Loaded::read_after(
                Some(&state.setup),
                Config::load(Some(file), control.flags.clone())?,
            )?;
            control.switch_to(&mut state, loaded)
        });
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
    fn switch_to(&self, state: &mut State, mut loaded: Loaded) -> Result<(), Error> {
        let block_list = mem::take(&mut loaded.block_list);
        let mut swap = |state: &mut State| {
            mem::swap(&mut state.config, &mut loaded.config);
            mem::swap(&mut state.setup, &mut loaded.setup);
            mem::swap(&mut state.trusted_proxies, &mut loaded.trusted_proxies);
        };
        swap(state);
        match self
            .apply_everything(state)
            .and_then(|()| self.replace_block_list(block_list, &mut |_, _| ()))
        {
            Ok(summary) => {
                state.block_list = summary;
                *self.config.lock() = state.config.clone();
                Ok(())
            }
            Err(error) => {
                swap(state);
                self.apply_everything(state).and(Err(error))
            }
        }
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
