//! One reply that is put together from the replies of several upstreams.

use std::str::FromStr;

use edge_limiter_limits::{Micros, ParseError};
use http::{Method, uri::PathAndQuery};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_with::DeserializeFromStr;

use super::{GrpcCall, GrpcMethod, PathPattern, Route, Template};
use crate::{
    Located, Problem,
    shapes::{ListOr, WordOr, one_or_many},
};

const MOST_PARTS: usize = 64;

/// Each part, under the name that it has in the reply.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Aggregate(pub IndexMap<Located<String>, Part>);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "PartFields")]
#[schemars(with = "PartFields")]
pub struct Part {
    pub upstream: Located<String>,
    pub source: PartSource,
    /// The client's query parameters that it gets.
    pub pass_query: Vec<String>,
    /// For the whole call. Defaults to the upstream's.
    pub timeout: Option<Micros>,
    /// The JSON that stands in when it fails. `None` for a part that is required.
    pub stand_in: Option<String>,
    pub shape: Shape,
}

#[derive(Clone, Debug)]
pub enum PartSource {
    /// A path and perhaps a query, to GET.
    Http(Template),
    Grpc(GrpcCall),
}

/// What is kept of a JSON value.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// The steps to take into it first.
    pub from: Vec<String>,
    /// Each member of the result, and its shape within the value. `None` keeps everything.
    pub pick: Option<Vec<(String, Shape)>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PartFields {
    upstream: Located<String>,
    path: Option<Template>,
    grpc: Option<GrpcMethod>,
    request: Option<IndexMap<String, Template>>,
    #[serde(default, deserialize_with = "one_or_many")]
    pass_query: Vec<String>,
    timeout: Option<Micros>,
    optional: Option<bool>,
    fallback: Option<serde_json::Value>,
    from: Option<Steps>,
    pick: Option<Pick>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ShapeFields {
    from: Option<Steps>,
    pick: Option<Pick>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
struct Pick(ListOr<Steps, IndexMap<String, WordOr<Steps, ShapeFields>>>);

/// A member's name, or a JSON Pointer.
#[derive(DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
struct Steps(Vec<String>);

impl Aggregate {
    /// The member of a partial reply that names the parts it lacks.
    pub const MISSING: &str = "_missing";

    /// The first setting of its route that does not go with it.
    pub(super) fn misfit(&self, route: &Route) -> Option<&'static str> {
        let rules = [
            (self.0.is_empty(), "`aggregate` has no parts; add NAME: {upstream: NAME, path: PATH}"),
            (
                route.matches.methods.iter().any(|it| it != Method::GET && it != Method::HEAD),
                "an aggregate answers only GET and HEAD; remove the other `methods`",
            ),
            (
                route.rewrite.as_ref().is_some_and(|rewrite| rewrite.path.is_some()),
                "each part has its own `path`; remove the path from `rewrite`",
            ),
            (
                route.fallback.as_ref().is_some_and(|fallback| fallback.last_good.is_some()),
                "an aggregate keeps no `last_good`; give it or its parts a fixed `fallback`",
            ),
            (!route.usage.is_empty(), "an aggregate reports no `usage`; give it a `cost`"),
        ];
        rules.into_iter().find_map(|(broken, cause)| broken.then_some(cause))
    }

    pub(crate) fn check(&self, matched: &PathPattern) -> Result<(), Problem> {
        for (index, (name, part)) in self.0.iter().enumerate() {
            name.is_plain("part")?;
            let wrong = |cause: String| Err(name.problem(format!("part `{name}`: {cause}")));
            if index == MOST_PARTS {
                return wrong(format!("an aggregate has at most {MOST_PARTS} parts"));
            }
            if name.value == Self::MISSING {
                return wrong("partial replies use this name; choose another".to_owned());
            }
            let parameters: Vec<_> = match &part.source {
                PartSource::Http(target) => target.parameters().collect(),
                PartSource::Grpc(call) => call.parameters().collect(),
            };
            if let Some(name) = parameters.iter().find(|name| matched.parameter(name).is_none()) {
                return wrong(format!("{{{name}}} is not in the path that its route matches"));
            }
        }
        Ok(())
    }
}

impl TryFrom<PartFields> for Part {
    type Error = String;

    fn try_from(fields: PartFields) -> Result<Self, String> {
        let stand_in = match (fields.optional, fields.fallback) {
            (Some(false), Some(_)) => return Err("a part with a `fallback` is optional".into()),
            (_, Some(json)) => Some(json.to_string()),
            (Some(true), None) => Some("null".to_owned()),
            (_, None) => None,
        };
        let source = match (fields.path, fields.grpc, fields.request) {
            (Some(path), None, None) => PartSource::http(path)?,
            (None, Some(method), request) => {
                let request = request.unwrap_or_default();
                PartSource::Grpc(GrpcCall { method, request, body: None, response_body: None })
            }
            _ => {
                return Err("a part has a `path`, or else a `grpc` method and its `request`".into());
            }
        };
        Ok(Self {
            upstream: fields.upstream,
            source,
            pass_query: fields.pass_query,
            timeout: fields.timeout,
            stand_in,
            shape: Shape::new(fields.from, fields.pick)?,
        })
    }
}

impl PartSource {
    fn http(target: Template) -> Result<Self, &'static str> {
        let sample = target.fill(|_, text| text.push('x'));
        let is_plain = sample.is_ascii() && sample.starts_with('/') && !sample.contains('#');
        if !is_plain || sample.parse::<PathAndQuery>().is_err() {
            return Err("`path` must be a path such as /prices/{id}?currency=EUR, \
                        with spaces and other special characters percent-encoded");
        }
        Ok(Self::Http(target))
    }
}

impl Shape {
    fn new(from: Option<Steps>, pick: Option<Pick>) -> Result<Self, String> {
        let from = from.map(|steps| steps.0).unwrap_or_default();
        Ok(Self { from, pick: pick.map(Pick::members).transpose()? })
    }
}

impl Pick {
    fn members(self) -> Result<Vec<(String, Shape)>, String> {
        let mut members: Vec<(String, Shape)> = Vec::new();
        match self.0 {
            ListOr::List(paths) => {
                for Steps(from) in paths {
                    let name = from.last().cloned().unwrap_or_default();
                    if members.iter().any(|(earlier, _)| *earlier == name) {
                        return Err(format!(
                            "`pick` has two fields named {name:?}; write {{NEW_NAME: FIELD}}"
                        ));
                    }
                    members.push((name, Shape { from, pick: None }));
                }
            }
            ListOr::Other(named) => {
                for (name, source) in named {
                    let (from, pick) = match source {
                        WordOr::Word(steps) => (Some(steps), None),
                        WordOr::Other(ShapeFields { from, pick }) => (from, pick),
                    };
                    let from = from.unwrap_or_else(|| Steps(vec![name.clone()]));
                    members.push((name, Shape::new(Some(from), pick)?));
                }
            }
        }
        Ok(members)
    }
}

impl FromStr for Steps {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let unescaped = |step: &str| step.replace("~1", "/").replace("~0", "~");
        match text.strip_prefix('/') {
            Some(pointer) => Ok(Self(pointer.split('/').map(unescaped).collect())),
            // Someone who writes `price.amount` most likely means a nested field.
            None if text.is_empty() || text.contains(['.', '/']) => Err(ParseError::new(
                text,
                "a field's name, or a JSON Pointer such as /price/amount",
            )),
            None => Ok(Self(vec![text.to_owned()])),
        }
    }
}
