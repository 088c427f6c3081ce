//! The `cors` section, of the file or of a route.

use edge_limiter_limits::Micros;
use http::{HeaderName, Method, Uri};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    shapes::one_or_many,
    units::{MethodName, Name},
};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "CorsFields")]
#[schemars(with = "CorsFields")]
pub struct Cors {
    origins: Vec<String>,
    /// Empty for whichever a page asks for.
    pub methods: Vec<Method>,
    /// Empty for whichever a page asks for.
    pub headers: Vec<HeaderName>,
    /// Readable by scripts, besides the gateway's own headers.
    pub expose: Vec<HeaderName>,
    pub credentials: bool,
    pub max_age: Micros,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct CorsFields {
    #[serde(deserialize_with = "one_or_many")]
    origins: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    methods: Vec<MethodName>,
    #[serde(deserialize_with = "one_or_many")]
    headers: Vec<Name>,
    #[serde(deserialize_with = "one_or_many")]
    expose: Vec<Name>,
    credentials: bool,
    max_age: Option<Micros>,
}

impl Cors {
    pub fn allows(&self, origin: &str) -> bool {
        self.origins.iter().any(|allowed| match allowed.split_once('*') {
            Some((before, after)) => {
                origin.strip_prefix(before).is_some_and(|rest| rest.ends_with(after))
            }
            None => allowed == origin,
        })
    }
}

impl TryFrom<CorsFields> for Cors {
    type Error = String;

    fn try_from(fields: CorsFields) -> Result<Self, String> {
        if fields.origins.is_empty() {
            return Err("`cors` needs `origins`, such as [https://app.example.com]".to_owned());
        }
        if fields.credentials && fields.origins.iter().any(|origin| origin == "*") {
            return Err(
                "`credentials` with the origin * lets any site act as your users; list the origins"
                    .to_owned(),
            );
        }
        let names = |names: Vec<Name>| {
            names.into_iter().map(|name| name.0).filter(|name| name != "*").collect()
        };
        Ok(Self {
            origins: fields.origins.iter().map(|text| origin(text)).collect::<Result<_, _>>()?,
            methods: fields
                .methods
                .into_iter()
                .map(|method| method.0)
                .filter(|method| method != "*")
                .collect(),
            headers: names(fields.headers),
            expose: names(fields.expose),
            credentials: fields.credentials,
            max_age: fields.max_age.unwrap_or(Micros::HOUR),
        })
    }
}

/// As browsers write it: in lower case, with no final slash and no default port.
fn origin(text: &str) -> Result<String, String> {
    let origin = text.trim_end_matches('/').to_ascii_lowercase();
    let plain = origin.replacen("://*.", "://", 1);
    match plain.parse::<Uri>() {
        _ if origin == "*" => Ok(origin),
        Ok(uri)
            if uri.scheme().is_some() && uri.path() == "/" && !plain.contains(['*', '?', '@']) =>
        {
            let default_port = if uri.scheme_str() == Some("https") { ":443" } else { ":80" };
            Ok(origin.strip_suffix(default_port).unwrap_or(&origin).to_owned())
        }
        _ => Err(format!(
            "{text:?} is not an origin such as https://app.example.com, https://*.example.com or *"
        )),
    }
}
