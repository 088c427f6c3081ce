//! How JSON requests become gRPC calls.

use std::str::FromStr;

use edge_limiter_limits::{Micros, ParseError};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_with::DeserializeFromStr;

use super::{PathPattern, Route, Template};
use crate::shapes::{WordOr, one_or_many};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "WordOr<Choice, Fields>")]
#[schemars(with = "WordOr<Choice, Fields>")]
pub struct Grpc {
    pub mapping: Mapping,
    /// For the whole call. A unary call's defaults to the upstream's; a stream has none.
    pub timeout: Option<Micros>,
    pub style: JsonStyle,
}

#[derive(Clone, Debug)]
pub enum Mapping {
    /// By the `google.api.http` options of these services, or of all if there are none.
    Annotations(Vec<String>),
    Own(GrpcCall),
}

#[derive(Clone, Debug)]
pub struct GrpcCall {
    pub method: GrpcMethod,
    /// Fields, each named by a dotted path, that are set from text.
    pub request: IndexMap<String, Template>,
    /// The field that the body fills, in place of the whole request.
    pub body: Option<String>,
    /// The field that is returned, in place of the whole reply.
    pub response_body: Option<String>,
}

#[derive(Clone, Debug, DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
pub struct GrpcMethod {
    pub service: String,
    pub name: String,
}

/// The options of proto3 JSON.
#[derive(Clone, Copy, Debug, Default)]
pub struct JsonStyle {
    pub proto_names: bool,
    pub print_defaults: bool,
    pub ignore_unknown: bool,
}

#[derive(DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
struct Choice(Option<GrpcMethod>);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Fields {
    #[serde(deserialize_with = "one_or_many")]
    services: Vec<String>,
    method: Option<GrpcMethod>,
    request: IndexMap<String, Template>,
    body: Option<String>,
    response_body: Option<String>,
    timeout: Option<Micros>,
    proto_names: bool,
    print_defaults: bool,
    ignore_unknown: bool,
}

impl Grpc {
    /// The first setting of its route that does not go with it.
    pub(super) fn misfit(&self, route: &Route) -> Option<String> {
        if route.upstream.is_none() {
            return Some("`grpc` needs an `upstream`; in an aggregate, give it to a part".into());
        }
        if route.fallback.as_ref().is_some_and(|fallback| fallback.last_good.is_some()) {
            return Some("a `grpc` route keeps no `last_good`; give it a fixed `fallback`".into());
        }
        let Mapping::Own(call) = &self.mapping else { return None };
        let name = call.parameters().find(|name| route.matches.path.parameter(name).is_none())?;
        Some(format!("`request` uses {{{name}}}, which is not in the path that it matches"))
    }
}

impl GrpcCall {
    /// Each parameter of `path` that `request` does not use sets the field of its own name.
    pub fn with_parameters_of(&self, path: &PathPattern) -> Self {
        let mut call = self.clone();
        for name in path.parameters().filter(|&name| self.parameters().all(|used| used != name)) {
            call.request.entry(name.to_owned()).or_insert_with(|| Template::parameter(name));
        }
        call
    }

    pub(super) fn parameters(&self) -> impl Iterator<Item = &str> {
        self.request.values().flat_map(Template::parameters)
    }
}

impl TryFrom<WordOr<Choice, Fields>> for Grpc {
    type Error = &'static str;

    fn try_from(shape: WordOr<Choice, Fields>) -> Result<Self, Self::Error> {
        let fields = match shape {
            WordOr::Word(Choice(method)) => Fields { method, ..Fields::default() },
            WordOr::Other(fields) => fields,
        };
        let Fields { services, request, body, response_body, timeout, .. } = fields;
        let Fields { proto_names, print_defaults, ignore_unknown, .. } = fields;
        let mapping = match fields.method {
            Some(_) if !services.is_empty() => return Err("give `method` or `services`, not both"),
            Some(method) => Mapping::Own(GrpcCall { method, request, body, response_body }),
            None if !request.is_empty() || body.is_some() || response_body.is_some() => {
                return Err("`request`, `body` and `response_body` need a `method`");
            }
            None => Mapping::Annotations(services),
        };
        let style = JsonStyle { proto_names, print_defaults, ignore_unknown };
        Ok(Self { mapping, timeout, style })
    }
}

impl FromStr for Choice {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let method = (text != "annotations").then(|| text.parse()).transpose();
        let expected = "`annotations`, or a method such as shop.v1.Shop/GetItem";
        method.map(Self).map_err(|_: ParseError| ParseError::new(text, expected))
    }
}

impl FromStr for GrpcMethod {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parts = text.trim_start_matches('/').rsplit_once(['/', '.']);
        let method =
            parts.map(|(service, name)| Self { service: service.into(), name: name.into() });
        method.ok_or_else(|| ParseError::new(text, "a method such as shop.v1.Shop/GetItem"))
    }
}
