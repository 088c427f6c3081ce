//! A rule's filters.

use serde_json::{Map, Value, json};

use crate::{
    notes::Notes,
    spec::{Cors, Filter, Header, Modifier, Relocation},
    yaml::Settings,
};

/// Adds `filters` to a route's `settings`. `port` is the listener's, if that is known.
///
/// It fails for one that a request must not go without, such as a check of credentials.
pub(crate) fn convert(
    filters: &[Filter],
    place: &str,
    port: Option<u16>,
    settings: &mut Settings,
    notes: &mut Notes,
) -> Result<(), String> {
    for (index, filter) in filters.iter().enumerate() {
        let place = format!("{place}.filters.{index}");
        let setting = match &*filter.kind {
            "RequestHeaderModifier" => {
                filter.request_header_modifier.as_ref().map(|it| ("request_headers", headers(it)))
            }
            "ResponseHeaderModifier" => {
                filter.response_header_modifier.as_ref().map(|it| ("response_headers", headers(it)))
            }
            "RequestRedirect" => {
                filter.request_redirect.as_ref().map(|it| ("redirect", redirect(it, port)))
            }
            "URLRewrite" => filter.url_rewrite.as_ref().map(|it| ("rewrite", relocation(it))),
            "CORS" => filter.cors.as_ref().map(|it| ("cors", cors(it))),
            "RequestMirror" => {
                notes.add(&place, "not carried over: requests are not mirrored");
                continue;
            }
            _ => None,
        };
        let Some((key, value)) = setting else {
            notes.add(&place, format!("not carried over: {}", filter.kind));
            return Err(format!("it cannot go without its {} filter", filter.kind));
        };
        if settings.insert(key, value).is_some() {
            return Err(format!("it has two {} filters", filter.kind));
        }
    }
    Ok(())
}

fn headers(Modifier { set, add, remove }: &Modifier) -> Value {
    let by_name = |headers: &[Header]| {
        // Of two with one name, the first counts.
        let pairs = headers.iter().rev().map(|it| (it.name.to_ascii_lowercase(), json!(it.value)));
        pairs.collect::<Map<_, _>>()
    };
    stated(json!({"set": by_name(set), "add": by_name(add), "remove": remove}))
}

fn redirect(filter: &Relocation, listeners_port: Option<u16>) -> Value {
    // A new host is still reached at the listener's port, unless the scheme changes.
    let keeps_port = filter.hostname.is_some() && filter.scheme.is_none();
    let port =
        filter.port.or(listeners_port.filter(|port| keeps_port && ![80, 443].contains(port)));
    let mut setting = relocation(filter);
    setting["status"] = filter.status_code.unwrap_or(302).into();
    (setting["scheme"], setting["port"]) = (json!(filter.scheme), json!(port));
    stated(setting)
}

fn relocation(filter: &Relocation) -> Value {
    let path = filter.path.as_ref();
    let [path, prefix] = [
        path.and_then(|it| it.replace_full_path.as_deref()),
        path.and_then(|it| it.replace_prefix_match.as_deref()),
    ]
    .map(|path| path.map(|path| if path.is_empty() { "/" } else { path }));
    stated(json!({"host": filter.hostname, "path": path, "prefix": prefix}))
}

fn cors(filter: &Cors) -> Value {
    // In a manifest an empty list allows only what browsers always may send; in a route, anything.
    let or = |listed: &[String], safe: &[&str]| {
        if listed.is_empty() { json!(safe) } else { json!(listed) }
    };
    stated(json!({
        "origins": filter.allow_origins,
        "methods": or(&filter.allow_methods, &["GET", "HEAD", "POST"]),
        "headers": or(&filter.allow_headers, &["accept"]),
        "expose": filter.expose_headers,
        "credentials": filter.allow_credentials.then_some(true),
        "max_age": format!("{}s", filter.max_age.unwrap_or(5)),
    }))
}

/// Without the members that say nothing.
pub(crate) fn stated(mut object: Value) -> Value {
    let empty = [Value::Null, json!([]), json!({})];
    object.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !empty.contains(value)));
    object
}
