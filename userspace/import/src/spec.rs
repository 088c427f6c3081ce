//! The fields of the Gateway API that are read. Any other is reported by its path.

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Gateway {
    #[serde(rename = "gatewayClassName")]
    _class: Option<String>,
    pub(crate) listeners: Vec<Listener>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Listener {
    pub(crate) name: String,
    pub(crate) hostname: Option<String>,
    pub(crate) port: u16,
    pub(crate) protocol: String,
    #[serde(default)]
    pub(crate) tls: Tls,
    #[serde(default)]
    pub(crate) allowed_routes: AllowedRoutes,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Tls {
    pub(crate) mode: Option<String>,
    pub(crate) certificate_refs: Vec<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct AllowedRoutes {
    pub(crate) namespaces: Namespaces,
    pub(crate) kinds: Vec<Reference>,
}

#[derive(Default, Deserialize)]
pub(crate) struct Namespaces {
    pub(crate) from: Option<String>,
}

/// To a parent, a backend or a secret, or in a grant.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reference {
    pub(crate) group: Option<String>,
    pub(crate) kind: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
    pub(crate) section_name: Option<String>,
    pub(crate) port: Option<u16>,
    pub(crate) weight: Option<u32>,
    pub(crate) filters: Vec<Filter>,
}

#[derive(Deserialize)]
pub(crate) struct Grant {
    pub(crate) from: Vec<Reference>,
    pub(crate) to: Vec<Reference>,
}

/// An HTTPRoute or a GRPCRoute.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Route {
    pub(crate) parent_refs: Vec<Reference>,
    pub(crate) hostnames: Vec<String>,
    pub(crate) rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Rule {
    pub(crate) name: Option<String>,
    pub(crate) matches: Vec<Match>,
    pub(crate) filters: Vec<Filter>,
    pub(crate) backend_refs: Vec<Reference>,
    pub(crate) timeouts: Timeouts,
    pub(crate) retry: Option<Retry>,
}

/// A condition that is not understood must not be taken for none, so its name is kept.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Match {
    pub(crate) path: Option<Condition>,
    pub(crate) headers: Vec<Condition>,
    pub(crate) query_params: Vec<Condition>,
    pub(crate) method: Option<Method>,
    #[serde(flatten)]
    pub(crate) others: serde_json::Map<String, serde_json::Value>,
}

#[derive(Deserialize)]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub(crate) kind: Option<String>,
    #[serde(default)]
    pub(crate) name: String,
    pub(crate) value: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "an HTTP method, or a gRPC service and method")]
pub(crate) enum Method {
    Http(String),
    Grpc {
        #[serde(rename = "type")]
        kind: Option<String>,
        service: Option<String>,
        method: Option<String>,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Filter {
    #[serde(rename = "type")]
    pub(crate) kind: String,
    pub(crate) request_header_modifier: Option<Modifier>,
    pub(crate) response_header_modifier: Option<Modifier>,
    pub(crate) request_redirect: Option<Relocation>,
    pub(crate) url_rewrite: Option<Relocation>,
    pub(crate) cors: Option<Cors>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Modifier {
    pub(crate) set: Vec<Header>,
    pub(crate) add: Vec<Header>,
    pub(crate) remove: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct Header {
    pub(crate) name: String,
    pub(crate) value: String,
}

/// A redirect or a rewrite.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Relocation {
    pub(crate) scheme: Option<String>,
    pub(crate) hostname: Option<String>,
    pub(crate) port: Option<u16>,
    pub(crate) path: Option<NewPath>,
    pub(crate) status_code: Option<u16>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NewPath {
    #[serde(rename = "type")]
    _kind: Option<String>,
    pub(crate) replace_full_path: Option<String>,
    pub(crate) replace_prefix_match: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Cors {
    pub(crate) allow_origins: Vec<String>,
    pub(crate) allow_methods: Vec<String>,
    pub(crate) allow_headers: Vec<String>,
    pub(crate) expose_headers: Vec<String>,
    pub(crate) allow_credentials: bool,
    pub(crate) max_age: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Timeouts {
    pub(crate) request: Option<String>,
    pub(crate) backend_request: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Retry {
    #[serde(default)]
    pub(crate) codes: Vec<u16>,
    pub(crate) attempts: Option<u8>,
}
