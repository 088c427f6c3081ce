//! Which requests a route takes.

use std::str::FromStr;

use edge_limiter_limits::ParseError;
use http::{HeaderName, HeaderValue, Method, uri::Authority};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_with::DeserializeFromStr;

use super::PathPattern;
use crate::{
    shapes::one_or_many,
    units::{MethodName, Name, Value},
};

/// A request must meet every part. An empty list stands for any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "MatchFields")]
#[schemars(with = "MatchFields")]
pub struct Match {
    pub scheme: Option<Scheme>,
    /// In lower case. `*.example.com` stands for every name below example.com.
    pub hosts: Vec<String>,
    pub path: PathPattern,
    pub methods: Vec<Method>,
    /// Whether GET in `methods` does not stand for HEAD too.
    pub leaves_head: bool,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub query: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scheme {
    Http,
    Https,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct MatchFields {
    scheme: Option<Scheme>,
    #[serde(alias = "host", deserialize_with = "one_or_many")]
    hosts: Vec<Host>,
    path: Option<String>,
    path_prefix: Option<String>,
    #[serde(alias = "method", deserialize_with = "one_or_many")]
    methods: Vec<MethodName>,
    head: Option<bool>,
    headers: IndexMap<Name, Value>,
    query: IndexMap<String, String>,
}

#[derive(DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
struct Host(String);

impl Scheme {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }
}

impl FromStr for Host {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let name = text.strip_prefix("*.").unwrap_or(text);
        match name.parse::<Authority>() {
            Ok(authority) if authority.host() == name && !name.contains('*') => {
                Ok(Self(text.trim_end_matches('.').to_ascii_lowercase()))
            }
            _ => Err(ParseError::new(
                text,
                "a host such as api.example.com or *.example.com, with no port",
            )),
        }
    }
}

impl TryFrom<MatchFields> for Match {
    type Error = String;

    fn try_from(fields: MatchFields) -> Result<Self, String> {
        let path = match (fields.path, fields.path_prefix) {
            (Some(_), Some(_)) => {
                return Err("a route has `path` or `path_prefix`, not both".to_owned());
            }
            (Some(path), None) => PathPattern::parse(&path, true),
            (None, prefix) => PathPattern::parse(prefix.as_deref().unwrap_or("/"), false),
        };
        if fields.head.is_some() && fields.methods.iter().all(|method| method.0 != Method::GET) {
            return Err(
                "`head` says whether GET stands for HEAD too, so `methods` needs GET".into()
            );
        }
        Ok(Self {
            leaves_head: fields.head == Some(false),
            scheme: fields.scheme,
            hosts: fields.hosts.into_iter().map(|host| host.0).collect(),
            path: path.map_err(|error| error.to_string())?,
            methods: fields.methods.into_iter().map(|method| method.0).collect(),
            headers: fields.headers.into_iter().map(|(name, value)| (name.0, value.0)).collect(),
            query: fields.query.into_iter().collect(),
        })
    }
}
