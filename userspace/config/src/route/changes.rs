//! What a route changes: paths, hosts and headers.

use std::num::NonZeroU16;

use http::{HeaderName, HeaderValue, StatusCode, header, uri::Authority};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{PathPattern, Scheme};
use crate::{
    shapes::one_or_many,
    units::{Name, Status, Value},
};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "RewriteFields")]
#[schemars(with = "RewriteFields")]
pub struct Rewrite {
    pub host: Option<HeaderValue>,
    pub path: Option<NewPath>,
}

/// What is left out stays as the request has it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "RedirectFields")]
#[schemars(with = "RedirectFields")]
pub struct Redirect {
    pub status: StatusCode,
    pub scheme: Option<Scheme>,
    pub host: Option<Authority>,
    pub port: Option<NonZeroU16>,
    pub path: Option<NewPath>,
}

#[derive(Clone, Debug)]
pub enum NewPath {
    Whole(PathPattern),
    /// Replaces the part that the route matched.
    Prefix(PathPattern),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "HeaderFields")]
#[schemars(with = "HeaderFields")]
pub struct HeaderChanges {
    pub remove: Vec<HeaderName>,
    pub set: Vec<(HeaderName, HeaderValue)>,
    pub add: Vec<(HeaderName, HeaderValue)>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RewriteFields {
    host: Option<String>,
    path: Option<PathPattern>,
    prefix: Option<PathPattern>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RedirectFields {
    status: Option<Status>,
    scheme: Option<Scheme>,
    host: Option<String>,
    port: Option<NonZeroU16>,
    path: Option<PathPattern>,
    prefix: Option<PathPattern>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct HeaderFields {
    #[serde(deserialize_with = "one_or_many")]
    remove: Vec<Name>,
    set: IndexMap<Name, Value>,
    add: IndexMap<Name, Value>,
}

impl NewPath {
    pub fn pattern(&self) -> &PathPattern {
        let (Self::Whole(pattern) | Self::Prefix(pattern)) = self;
        pattern
    }

    fn from_either(
        path: Option<PathPattern>,
        prefix: Option<PathPattern>,
    ) -> Result<Option<Self>, &'static str> {
        match (path, prefix) {
            (Some(_), Some(_)) => Err("give `path` or `prefix`, not both"),
            (path, prefix) => Ok(path.map(Self::Whole).or(prefix.map(Self::Prefix))),
        }
    }
}

impl TryFrom<RewriteFields> for Rewrite {
    type Error = &'static str;

    fn try_from(fields: RewriteFields) -> Result<Self, Self::Error> {
        let host = fields.host.map(authority).transpose()?;
        Ok(Self {
            host: host.and_then(|host| host.as_str().parse().ok()),
            path: NewPath::from_either(fields.path, fields.prefix)?,
        })
    }
}

impl TryFrom<RedirectFields> for Redirect {
    type Error = &'static str;

    fn try_from(fields: RedirectFields) -> Result<Self, Self::Error> {
        let RedirectFields { status, scheme, host, port, path, prefix } = fields;
        // Unlike 301 and 302, this one makes clients repeat the method and the body.
        let status = status.map_or(StatusCode::TEMPORARY_REDIRECT, |status| status.0);
        if !matches!(status.as_u16(), 301..=303 | 307 | 308) {
            return Err("a redirect's `status` is 301, 302, 303, 307 or 308");
        }
        let (host, path) = (host.map(authority).transpose()?, NewPath::from_either(path, prefix)?);
        if scheme.is_none() && host.is_none() && port.is_none() && path.is_none() {
            return Err(
                "this redirect leads to itself; give it a `scheme`, `host`, `port`, `path` or `prefix`",
            );
        }
        Ok(Self { status, scheme, host, port, path })
    }
}

impl TryFrom<HeaderFields> for HeaderChanges {
    type Error = String;

    fn try_from(HeaderFields { remove, set, add }: HeaderFields) -> Result<Self, String> {
        let framing = [
            header::CONNECTION,
            header::CONTENT_LENGTH,
            header::HOST,
            header::TRANSFER_ENCODING,
            header::UPGRADE,
        ];
        let mut names = remove.iter().chain(set.keys()).chain(add.keys());
        if let Some(Name(name)) = names.find(|name| framing.contains(&name.0)) {
            let remedy = if name == header::HOST { "; use `rewrite: {host: NAME}`" } else { "" };
            return Err(format!("the gateway sets `{name}` itself{remedy}"));
        }
        let pairs = |map: IndexMap<Name, Value>| {
            map.into_iter().map(|(name, value)| (name.0, value.0)).collect()
        };
        Ok(Self {
            remove: remove.into_iter().map(|name| name.0).collect(),
            set: pairs(set),
            add: pairs(add),
        })
    }
}

fn authority(text: String) -> Result<Authority, &'static str> {
    let authority = text.parse().ok().filter(|_| !text.contains('@'));
    authority.ok_or("`host` must be a name such as api.example.com")
}
