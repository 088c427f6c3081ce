//! Puts records in force, in the gateway and the kernel. The work follows what changed, so that
//! an instance with many orgs and keys stays quick.

use std::collections::BTreeSet;

use edge_limiter_gateway::ApiKey;
use edge_limiter_limits::{Digest, Moment};
use edge_limiter_store::{Reach, Record};

use crate::{
    Control, Done, Error, Tenant, budgets,
    control::State,
    layers,
    saved::{KeyInfo, Listing, RecordKey},
};

/// What has to be worked out again.
#[derive(Default)]
struct Stale {
    limits: bool,
    lists: bool,
    tenants: BTreeSet<Tenant>,
}

impl Control {
    /// Saves `records`, then puts them in force. If they cannot be saved, nothing changes.
    pub(crate) async fn commit(
        &self,
        state: &mut State,
        records: Vec<Record>,
    ) -> Result<Done, Error> {
        self.collect_refusals(state).await;
        let reach = state.saved.records.write(records).await?;
        self.catch_up(state).await?;
        let away = "Redis is out of reach, so only this node has the change; the others get it when Redis is back.";
        Ok(Done::default().noting((reach == Reach::ThisNode).then_some(away)))
    }

    /// Applies the records that were written, were received or have ended since the last call.
    pub(crate) async fn catch_up(&self, state: &mut State) -> Result<(), Error> {
        let now = self.store.now();
        let stale = self.take_stale(state, now);
        self.refresh(state, &stale, now)?;
        if stale.limits || !stale.tenants.is_empty() {
            self.pardon(state).await?;
        }
        Ok(())
    }

    /// Applies a configuration. An error that a configuration can cause comes before any change.
    pub(crate) fn apply_everything(&self, state: &mut State) -> Result<(), Error> {
        let now = self.store.now();
        state.check_room(0, now)?;
        budgets::policy(&state.config.kernel, &state.saved, &[], now).validate()?;
        self.apply_limits(state, now)?;
        self.bans.lock().settings.clone_from(&state.config.escalation);
        let mut stale = Stale { lists: true, ..self.take_stale(state, now) };
        // Which overrides apply depends on the limits.
        stale.tenants.extend(state.saved.tenants_with_overrides());
        self.refresh(state, &stale, now)
    }

    fn take_stale(&self, state: &mut State, now: Moment) -> Stale {
        let changed = state.saved.records.take_changes();
        let mut keys: Vec<RecordKey> = changed.iter().filter_map(|key| key.parse().ok()).collect();
        while state.endings.first().is_some_and(|&(at, _)| at <= now) {
            keys.extend(state.endings.pop_first().map(|(_, key)| key));
        }
        let mut stale = Stale::default();
        for key in keys {
            let ending = match &key {
                RecordKey::Limit(_) | RecordKey::Plan { .. } => {
                    stale.limits = true;
                    state.saved.changes(&key, now).next_end()
                }
                RecordKey::Override { tenant, .. } => {
                    stale.tenants.insert(tenant.clone());
                    state.saved.changes(&key, now).next_end()
                }
                RecordKey::Settings(tenant) => {
                    stale.tenants.insert(tenant.clone());
                    None
                }
                RecordKey::Allow(_) | RecordKey::Block(_) => {
                    stale.lists = true;
                    state
                        .saved
                        .get(&key)
                        .and_then(|listing: Listing| listing.until)
                        .filter(|&until| now < until)
                }
                &RecordKey::ApiKey(digest) => {
                    self.apply_key(digest, state.saved.get(&key));
                    None
                }
                &RecordKey::Ban(source) => {
                    self.apply_ban(source, &state.saved);
                    None
                }
            };
            state.endings.extend(ending.map(|at| (at, key)));
        }
        stale
    }

    fn refresh(&self, state: &mut State, stale: &Stale, now: Moment) -> Result<(), Error> {
        for tenant in &stale.tenants {
            let terms = state.saved_terms(tenant, now);
            self.gateway.set_org(&tenant.name_in_gateway(), terms.clone());
            match terms {
                Some(terms) => state.tenants.insert(tenant.clone(), terms),
                None => state.tenants.remove(tenant),
            };
        }
        let limits = if stale.limits { self.apply_limits(state, now) } else { Ok(()) };
        let lists = if stale.lists { self.apply_lists(state, now) } else { Ok(()) };
        limits.and(lists)
    }

    fn apply_limits(&self, state: &mut State, now: Moment) -> Result<(), Error> {
        let limits = layers::limits(&state.config, &state.saved, now);
        self.gateway.apply(&state.setup, limits.clone())?;
        state.limits = limits;
        let policy =
            budgets::policy(&state.config.kernel, &state.saved, &self.gateway.addresses(), now);
        self.kernel.as_ref().map(|kernel| kernel.apply(&policy)).transpose()?;
        state.policy = policy;
        Ok(())
    }

    fn apply_key(&self, digest: Digest, info: Option<KeyInfo>) {
        let key = info.map(|info| ApiKey {
            id: info.id,
            org: info.org.to_string(),
            user: info.user.map(|user| user.to_string()),
            plan: info.plan,
            scopes: info.scopes,
            expires: info.expires_at,
            revoked: info.revoked_at.is_some(),
        });
        self.gateway.set_key(digest, key);
    }
}
