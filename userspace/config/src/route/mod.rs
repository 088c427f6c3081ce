//! The `routes` section.

mod aggregate;
mod changes;
mod fallback;
mod grpc;
mod idempotency;
mod matching;
mod path;
mod template;
mod usage;

use std::hash::Hash;

use edge_limiter_limits::{Kind, Limit};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::{
    aggregate::{Aggregate, Part, PartSource, Shape},
    changes::{HeaderChanges, NewPath, Redirect, Rewrite},
    fallback::{Fallback, FixedReply},
    grpc::{Grpc, GrpcCall, GrpcMethod, JsonStyle, Mapping},
    idempotency::Idempotency,
    matching::{Match, Scheme},
    path::{PathPattern, Segment},
    template::Template,
    usage::{Measure, UsageSource},
};
use crate::{
    Cors, Located, Size,
    shapes::{WordOr, one_or_many},
};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    #[serde(rename = "match")]
    pub matches: Match,
    pub upstream: Option<Located<Split>>,
    pub sticky: Option<Sticky>,
    pub redirect: Option<Redirect>,
    pub reply: Option<FixedReply>,
    pub aggregate: Option<Aggregate>,
    pub grpc: Option<Grpc>,
    /// Answers with the caller's own usage.
    pub show_usage: bool,
    /// Defaults to `required` once there is an `auth` section, except for a redirect.
    pub auth: Option<RouteAuth>,
    #[serde(deserialize_with = "one_or_many")]
    pub scopes: Vec<String>,
    pub group: Option<String>,
    cost: Option<usage::Cost>,
    limits: Option<Exempt>,
    /// By unit.
    pub usage: IndexMap<String, Measure>,
    pub rewrite: Option<Rewrite>,
    pub request_headers: Option<HeaderChanges>,
    pub response_headers: Option<HeaderChanges>,
    pub cors: Option<Cors>,
    /// Replaces the listener's.
    pub max_body: Option<Size>,
    pub fallback: Option<Fallback>,
    pub idempotency: Option<Idempotency>,
}

/// Upstreams, each with its weight.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(from = "WordOr<String, IndexMap<String, u32>>")]
#[schemars(with = "WordOr<String, IndexMap<String, u32>>")]
pub struct Split(pub Vec<(String, u32)>);

/// Who always gets the same side of a split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sticky {
    User,
    Org,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RouteAuth {
    None,
    Optional,
    Required,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Exempt {
    None,
}

impl Route {
    pub(crate) fn everything_to(upstream: &str) -> Self {
        Self { upstream: Some(Split(vec![(upstream.to_owned(), 1)]).into()), ..Self::default() }
    }

    /// What a request costs `limit` at first, or `None` if the limit does not cover this route.
    pub fn cost_to(&self, limit: &Limit) -> Option<u64> {
        if self.limits.is_some() || !limit.coverage.includes(self.group.as_deref()) {
            return None;
        }
        match (&limit.unit, limit.kind) {
            (Some(unit), _) => self.usage.get(unit).map(|measure| measure.reserve),
            // A caller whose quota is spent is the one who wants to see it.
            (None, Kind::Quota(_)) if self.show_usage => None,
            (None, Kind::Concurrency) => Some(1),
            (None, _) => Some(self.cost.map_or(1, |cost| cost.0)),
        }
    }

    /// Equal for routes that only forward, and do so alike. `None` for a route that does more.
    pub fn plain_handling(&self) -> Option<impl Hash + Eq> {
        // With no `..`, a new setting cannot be overlooked here.
        let Self {
            matches: _,
            upstream: Some(upstream),
            sticky,
            auth,
            scopes,
            group,
            cost,
            limits,
            max_body,
            usage,
            redirect: None,
            reply: None,
            aggregate: None,
            grpc: None,
            show_usage: false,
            rewrite: None,
            request_headers: None,
            response_headers: None,
            cors: None,
            fallback: None,
            idempotency: None,
        } = self
        else {
            return None;
        };
        let numbers = [cost.map(|cost| cost.0), max_body.map(|size| size.0)];
        let handling = (&upstream.0, sticky, auth, scopes, group, limits.is_some(), numbers);
        usage.is_empty().then_some(handling)
    }

    /// The name of each upstream that it calls.
    pub(crate) fn upstreams(&self) -> impl Iterator<Item = Located<String>> {
        let parts = self.aggregate.iter().flat_map(|parts| parts.0.values());
        let split = self.upstream.iter().flat_map(|split| {
            split.0.iter().map(|(name, _)| Located { value: name.clone(), line: split.line })
        });
        split.chain(parts.map(|part| part.upstream.clone()))
    }

    /// The first setting that would be ignored or could not work.
    pub(crate) fn misfit(&self) -> Option<String> {
        let weights = self.upstream.as_ref().map(|split| &split.0[..]);
        let forwards =
            self.rewrite.is_some() || self.request_headers.is_some() || self.fallback.is_some();
        let actions = [
            self.upstream.is_some(),
            self.aggregate.is_some(),
            self.reply.is_some(),
            self.redirect.is_some(),
            self.show_usage,
        ];
        let rules = [
            (
                actions.into_iter().filter(|&is_given| is_given).count() != 1,
                "give it one of `upstream`, `aggregate`, `reply`, `redirect` and `show_usage`",
            ),
            (
                self.idempotency.is_some() && self.upstream.is_none(),
                "`idempotency` is for writes to an `upstream`; remove it",
            ),
            (
                weights.is_some_and(|weights| weights.iter().all(|&(_, weight)| weight == 0)),
                "no upstream has a weight above 0",
            ),
            (
                self.sticky.is_some() && weights.is_none_or(|weights| weights.len() < 2),
                "`sticky` needs several upstreams, such as {stable: 95, canary: 5}",
            ),
            (
                (self.redirect.is_some() || self.reply.is_some() || self.show_usage)
                    && (forwards || !self.usage.is_empty()),
                "it forwards nothing; remove `rewrite`, `request_headers`, `fallback` and `usage`",
            ),
        ];
        let rewrite = self.rewrite.as_ref().and_then(|rewrite| rewrite.path.as_ref());
        let redirect = self.redirect.as_ref().and_then(|redirect| redirect.path.as_ref());
        let unknown = rewrite.or(redirect).and_then(|new| self.unknown_parameter(new.pattern()));
        let broken = rules.into_iter().find_map(|(broken, cause)| broken.then_some(cause));
        let broken = broken.or_else(|| self.aggregate.as_ref()?.misfit(self));
        broken.map(str::to_owned).or(unknown).or_else(|| self.grpc.as_ref()?.misfit(self))
    }

    fn unknown_parameter(&self, template: &PathPattern) -> Option<String> {
        let name =
            template.parameters().find(|name| self.matches.path.parameter(name).is_none())?;
        Some(format!("{template} uses {{{name}}}, which is not in the path that it matches"))
    }
}

impl From<WordOr<String, IndexMap<String, u32>>> for Split {
    fn from(shape: WordOr<String, IndexMap<String, u32>>) -> Self {
        Self(match shape {
            WordOr::Word(name) => vec![(name, 1)],
            WordOr::Other(weights) => weights.into_iter().collect(),
        })
    }
}
