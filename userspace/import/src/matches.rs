//! A rule's matches.

use serde_json::{Map, Value, json};

use crate::{
    listeners::Scope,
    spec::{Condition, Match, Method},
};

/// A route's `match`, or why there can be none.
pub(crate) fn convert(conditions: &Match, scope: &Scope) -> Result<Value, String> {
    if let Some(name) = conditions.others.keys().next() {
        return Err(format!("the condition `{name}` is unknown"));
    }
    let mut setting = json!({});
    let (key, path) = match (&conditions.method, &conditions.path) {
        (Some(Method::Grpc { kind, service, method }), _) => {
            exact(kind)?;
            let [service, method] =
                [service, method].map(|name| name.as_deref().filter(|it| !it.is_empty()));
            // Whole paths, so that naming the service counts for more than naming the method.
            let service =
                service.map_or("{service}".into(), |it| literal(it.trim_start_matches('.')));
            ("path", format!("/{service}/{}", method.map_or("{method}".into(), literal)))
        }
        (_, Some(Condition { kind, value, .. })) => {
            let path = literal(value.as_deref().unwrap_or("/"));
            match kind.as_deref() {
                None | Some("PathPrefix") if path == "/" => ("path_prefix", path),
                None | Some("PathPrefix") => ("path_prefix", path.trim_end_matches('/').into()),
                _ => exact(kind).map(|()| ("path", path))?,
            }
        }
        (_, None) => ("path_prefix", "/".to_owned()),
    };
    setting[key] = path.into();
    if let Some(Method::Http(method)) = &conditions.method {
        setting["methods"] = json!([method]);
        if method == "GET" {
            setting["head"] = false.into();
        }
    }
    for (key, conditions) in [("headers", &conditions.headers), ("query", &conditions.query_params)]
    {
        let mut values = Map::new();
        for Condition { kind, name, value } in conditions {
            exact(kind)?;
            let name = if key == "headers" { name.to_ascii_lowercase() } else { name.clone() };
            // Of two conditions on one name, the first counts.
            values
                .entry(name)
                .or_insert(value.as_deref().ok_or("a condition has no value")?.into());
        }
        if !values.is_empty() {
            setting[key] = values.into();
        }
    }
    Ok(within(scope, setting))
}

/// A prefix that covers all that the conditions could match, and a `match` for it.
pub(crate) fn widen(conditions: &Match, scope: &Scope) -> (String, Value) {
    let path = conditions
        .path
        .as_ref()
        .and_then(|path| Some((path.kind.as_deref(), path.value.as_deref()?)));
    let certain = match path {
        Some((None | Some("PathPrefix" | "Exact"), path)) => path,
        Some((Some("RegularExpression"), pattern)) => first_segments(pattern),
        _ => "",
    };
    let prefix = format!("/{}", literal(certain).trim_matches('/'));
    (prefix.clone(), within(scope, json!({"path_prefix": prefix})))
}

/// The whole segments that every path which fits a regular expression starts with.
fn first_segments(pattern: &str) -> &str {
    let pattern = if pattern.contains('|') { "" } else { pattern.trim_start_matches('^') };
    let is_special = |letter: char| !letter.is_ascii_alphanumeric() && !"/-_~".contains(letter);
    let (plain, rest) = pattern.split_at(pattern.find(is_special).unwrap_or(pattern.len()));
    // These make the letter before them optional.
    let certain = &plain[..plain.len().saturating_sub(rest.starts_with(['?', '*', '{']).into())];
    &certain[..certain.rfind('/').unwrap_or(0)]
}

fn within(scope: &Scope, mut setting: Value) -> Value {
    if !scope.hosts.is_empty() {
        setting["hosts"] = json!(scope.hosts);
    }
    if let Some(scheme) = scope.scheme {
        setting["scheme"] = scheme.into();
    }
    setting
}

fn exact(kind: &Option<String>) -> Result<(), String> {
    match kind.as_deref() {
        None | Some("Exact") => Ok(()),
        Some(other) => Err(format!("routes cannot match by {other}")),
    }
}

/// Encodes what a route's path would take for a parameter or a wildcard.
fn literal(path: &str) -> String {
    let escapes = [("{", "%7B"), ("}", "%7D"), ("*", "%2A"), (";", "%3B"), ("/:", "/%3A")];
    escapes.iter().fold(path.to_owned(), |path, (plain, escape)| path.replace(plain, escape))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_certain_of_a_pattern_counts() {
        for (pattern, expected) in [
            ("/admin/.*", "/admin"),
            ("^/v1/orgs/[0-9]+/keys$", "/v1/orgs"),
            ("/v1/admin/?x", "/v1"),
            ("/admin.*", ""),
            ("/admin/a|/staff/b", ""),
            ("(?i)/admin/.*", ""),
        ] {
            assert_eq!(first_segments(pattern), expected, "{pattern}");
        }
    }
}
