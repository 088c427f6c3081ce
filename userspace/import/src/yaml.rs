//! Writes a configuration in the style of the manual: one line a setting.

use indexmap::IndexMap;
use serde_json::Value;

use crate::Note;

/// One route's.
pub(crate) type Settings = IndexMap<&'static str, Value>;

/// Words that YAML would not read as text.
const KEYWORDS: [&str; 11] =
    ["true", "false", "yes", "no", "y", "n", "on", "off", "null", "nan", "inf"];

pub(crate) fn document(
    notes: &[Note],
    listeners: &[Value],
    upstreams: &IndexMap<String, Value>,
    routes: &IndexMap<String, Settings>,
) -> String {
    let route = |(name, settings): (&String, &Settings)| {
        let lines = settings.iter().map(|(key, value)| format!("    {key}: {}\n", flow(value)));
        format!("  {}:\n{}", text(name), lines.collect::<String>())
    };
    let upstream =
        |(name, settings): (&String, &Value)| format!("  {}: {}\n", text(name), flow(settings));
    let sections: [(_, String); 4] = [
        ("# Notes from the import:", notes.iter().map(|note| format!("# - {note}\n")).collect()),
        ("listeners:", listeners.iter().map(|it| format!("  - {}\n", flow(it))).collect()),
        ("upstreams:", upstreams.iter().map(upstream).collect()),
        ("routes:", routes.iter().map(route).collect()),
    ];
    let sections = sections.iter().filter(|(_, lines)| !lines.is_empty());
    sections.map(|(title, lines)| format!("{title}\n{lines}")).collect::<Vec<_>>().join("\n")
}

fn flow(value: &Value) -> String {
    match value {
        Value::String(string) => text(string),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", "))
        }
        Value::Object(members) => {
            let members =
                members.iter().map(|(name, value)| format!("{}: {}", text(name), flow(value)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

fn text(string: &str) -> String {
    let is_plain = string.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && string.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c))
        && !string.ends_with(':')
        && !KEYWORDS.contains(&&*string.to_ascii_lowercase());
    if is_plain {
        return string.to_owned();
    }
    let escaped = string.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
