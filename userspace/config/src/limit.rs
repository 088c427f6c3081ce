//! The `limits` section.

use std::num::NonZeroU32;

use edge_limiter_limits::{
    Algorithm, Capped, Coverage, Every, Key, Kind, Limit, Micros, Mode, Numbers, OnFailure, Over,
    Quota, Rate, Zone,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Located, Problem,
    shapes::one_or_many,
    units::{Bandwidth, Percent, Status},
};

/// Words that mean something else where a limit's name can stand.
const RESERVED: [&str; 4] = ["all", "advice", "link", "kernel"];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LimitFields {
    #[serde(deserialize_with = "one_or_many")]
    per: Vec<Key>,
    rate: Option<Capped<Rate>>,
    burst: Option<u64>,
    quota: Option<Capped<Quota>>,
    concurrency: Option<Capped<u32>>,
    algorithm: Option<Algorithm>,
    time_zone: Option<Zone>,
    warn_at: Option<Percent>,
    #[serde(deserialize_with = "one_or_many")]
    groups: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    except_groups: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    count: Vec<Status>,
    unit: Option<String>,
    mode: Mode,
    over: Over,
    hold: Option<Micros>,
    max_held: Option<NonZeroU32>,
    bandwidth: Option<Bandwidth>,
    on_failure: Option<OnFailure>,
}

impl LimitFields {
    pub(crate) fn per_address(rate: Rate) -> Self {
        Self { per: vec![Key::Ip], rate: Some(Capped::At(rate)), ..Self::default() }
    }

    pub(crate) fn into_limit(
        self,
        name: &Located<String>,
        on_failure: OnFailure,
    ) -> Result<Limit, Problem> {
        name.is_plain("limit")?;
        if RESERVED.contains(&name.split('.').next().unwrap_or_default()) {
            return Err(name.problem(format!("`{name}` is reserved; give this limit another name")));
        }
        let wrong = |cause: &str| name.problem(format!("limit `{name}`: {cause}"));
        let Self { rate, burst, quota, concurrency, .. } = self;
        let numbers = Numbers { rate, burst, quota, concurrency };
        let kind = match (rate, quota, concurrency) {
            (Some(_), None, None) => Kind::Rate(self.algorithm.unwrap_or_default()),
            (None, Some(quota), None) => {
                Kind::Quota(quota.cap().map_or(Every::Month, |quota| quota.every))
            }
            (None, None, Some(_)) => Kind::Concurrency,
            _ => return Err(wrong("give it exactly one of `rate`, `quota` and `concurrency`")),
        };
        numbers.suit(kind).map_err(|error| wrong(&error.to_string()))?;
        if let Some(cause) = self.misfit(kind) {
            return Err(wrong(cause));
        }

        let mut limit = Limit::new(name.value.clone(), self.per, kind, numbers);
        limit.coverage = match (self.groups, self.except_groups) {
            (groups, _) if !groups.is_empty() => Coverage::Groups(groups),
            (_, groups) if !groups.is_empty() => Coverage::ExceptGroups(groups),
            _ => Coverage::Everything,
        };
        let throttle = &mut limit.throttle;
        throttle.hold = self.hold.unwrap_or(throttle.hold);
        throttle.max_held = self.max_held.map_or(throttle.max_held, NonZeroU32::get);
        throttle.bandwidth = self.bandwidth.map_or(0, |bandwidth| bandwidth.0);
        Ok(Limit {
            mode: self.mode,
            over: self.over,
            on_failure: self.on_failure.unwrap_or(on_failure),
            count: self.count.iter().map(|status| status.0.as_u16()).collect(),
            unit: self.unit,
            zone: self.time_zone.unwrap_or_default(),
            warn_at: self.warn_at.map(|percent| percent.0),
            ..limit
        })
    }

    /// The first setting that would be ignored or could not work.
    fn misfit(&self, kind: Kind) -> Option<&'static str> {
        let (is_rate, is_quota) = (matches!(kind, Kind::Rate(_)), matches!(kind, Kind::Quota(_)));
        let queues = kind == Kind::Rate(Algorithm::LeakyBucket);
        let holds = queues || !matches!(self.over, Over::Refuse | Over::Allow);
        let rules = [
            (
                self.per.is_empty(),
                "say what it counts by, such as `per: user`, `per: org` or `per: ip`",
            ),
            (self.algorithm.is_some() && !is_rate, "only a rate has an `algorithm`; remove it"),
            (self.time_zone.is_some() && !is_quota, "only a quota has a `time_zone`; remove it"),
            (self.warn_at.is_some() && !is_quota, "only a quota has `warn_at`; remove it"),
            (
                self.over == Over::Allow && !is_quota,
                "`over: allow` is for quotas; for a rate, use `mode: warn`",
            ),
            (
                !self.groups.is_empty() && !self.except_groups.is_empty(),
                "it has both `groups` and `except_groups`; keep one",
            ),
            (
                kind == Kind::Concurrency && (self.unit.is_some() || !self.count.is_empty()),
                "a concurrency limit counts requests in flight; remove `unit` and `count`",
            ),
            (
                self.bandwidth.is_some() != (self.over == Over::Trickle),
                "`over: trickle` and a `bandwidth`, such as 10KB/s, go together",
            ),
            (
                self.hold.is_some() && !matches!(self.over, Over::Delay | Over::Tarpit),
                "`hold` needs `over: delay` or `over: tarpit`",
            ),
            (
                self.max_held.is_some() && !holds,
                "it holds no requests; set `over`, or remove `max_held`",
            ),
        ];
        rules.into_iter().find_map(|(broken, cause)| broken.then_some(cause))
    }
}
