//! Which statements gave a refused request its numbers.

use edge_limiter_gateway::Episode;
use edge_limiter_limits::{Mode, Moment, Numbers};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Tenant,
    control::State,
    layers::ALL,
    saved::{Change, RecordKey},
};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Layer {
    pub from: Statement,
    /// The part of it that applied.
    pub numbers: Numbers,
    pub mode: Option<Mode>,
    pub reason: Option<String>,
    pub at: Option<Moment>,
    pub until: Option<Moment>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Statement {
    /// `set --org` or `set --user`.
    Override,
    /// `set --plan`.
    PlanChange,
    /// The plan in the file.
    Plan,
    /// `set`.
    Change,
    /// The limit in the file.
    File,
}

impl State {
    pub(crate) fn provenance(&self, episode: &Episode) -> Vec<Layer> {
        let name = episode.limit.as_ref().map(|breach| &breach.name);
        let Some(limit) = self.config.limits.iter().find(|limit| Some(&limit.name) == name) else {
            return Vec::new();
        };
        let saved = |from, key: Option<RecordKey>| {
            let changes =
                key.map(|key| self.saved.changes(&key, episode.first)).unwrap_or_default();
            let layer = move |Change { numbers, mode, reason, at, until }| Layer {
                from,
                numbers,
                mode,
                reason,
                at: Some(at),
                until,
            };
            changes
                .0
                .into_iter()
                .rev()
                .filter(|change| change.numbers.suit(limit.kind).is_ok())
                .map(layer)
        };
        let written = |from, numbers| Layer {
            from,
            numbers,
            mode: None,
            reason: None,
            at: None,
            until: None,
        };

        let tenant = Tenant::of(episode.org.as_deref(), episode.user.as_deref());
        let (plan, name) = (episode.plan.clone(), || limit.name.clone());
        let mut common: Vec<_> = [name(), ALL.into()]
            .into_iter()
            .flat_map(|name| saved(Statement::Change, Some(RecordKey::Limit(name))))
            .collect();
        common.sort_by_key(|layer| std::cmp::Reverse(layer.at));
        let of_tenant = tenant
            .filter(|_| limit.is_within_org())
            .map(|tenant| RecordKey::Override { limit: name(), tenant });
        let of_plan = plan.clone().map(|plan| RecordKey::Plan { plan, limit: name() });
        let in_plan = plan.and_then(|plan| limit.plans.get(&plan));
        let layers = saved(Statement::Override, of_tenant)
            .chain(saved(Statement::PlanChange, of_plan))
            .chain(in_plan.map(|&numbers| written(Statement::Plan, numbers)))
            .chain(common)
            .chain([written(Statement::File, limit.numbers)]);

        let (mut settled, mut has_mode) = (Numbers::default(), false);
        let applying = layers.filter_map(|mut layer| {
            layer.numbers = crate::saved::without(layer.numbers, settled);
            layer.mode.take_if(|_| has_mode);
            (settled, has_mode) = (settled.over(layer.numbers), has_mode || layer.mode.is_some());
            (!layer.numbers.is_empty() || layer.mode.is_some()).then_some(layer)
        });
        applying.collect()
    }
}
