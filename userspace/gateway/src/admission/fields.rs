//! Reads a limit's key from a request, refusing any that the upstream could read differently.

use std::{borrow::Cow, fmt};

use http::request::Parts;
use serde::{
    Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;

use crate::refusal::{Code, Refusal};

type Field<'a> = Result<Option<Cow<'a, str>>, Refusal>;

/// Services match a login name whatever its case and outer spaces, so a limit does too.
pub fn fold(value: &str) -> String {
    value.trim().to_lowercase()
}

pub(super) fn in_headers<'a>(name: &str, head: &'a Parts) -> Field<'a> {
    let as_dashes = |byte: u8| if byte == b'_' { b'-' } else { byte };
    let named = head
        .headers
        .iter()
        .filter(|(sent, _)| sent.as_str().bytes().map(as_dashes).eq(name.bytes().map(as_dashes)));
    only(name, named.map(|(_, value)| String::from_utf8_lossy(value.as_bytes())))
}

pub(super) fn in_query<'a>(name: &str, head: &'a Parts) -> Field<'a> {
    only(name, in_form(name, query_of(head)))
}

/// The body is read both as JSON and as a form, whatever its stated type, and the query too,
/// since frameworks differ on which of them they believe.
pub(super) fn in_body(name: &str, head: &Parts, body: &[u8]) -> Field<'static> {
    let mut json =
        serde_json::Deserializer::from_slice(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body));
    let mut values = Vec::new();
    // Whatever follows a mistake, the values before it count.
    drop(json.deserialize_map(Members { name, values: &mut values }));
    let mut texts: Vec<Cow<str>> =
        in_form(name, body).chain(in_form(name, query_of(head))).collect();
    for value in values {
        match value {
            Value::Null => {}
            Value::String(text) => texts.push(text.into()),
            Value::Number(number) => texts.push(number.to_string().into()),
            _ => {
                return Err(Code::BadRequest
                    .because(format!("The field {name} must be a string or a number.")));
            }
        }
    }
    only(name, texts.iter().map(|text| fold(text).into()))
}

fn query_of(head: &Parts) -> &[u8] {
    head.uri.query().unwrap_or_default().as_bytes()
}

fn in_form<'a>(name: &str, form: &'a [u8]) -> impl Iterator<Item = Cow<'a, str>> {
    form_urlencoded::parse(form)
        .filter(move |(sent, _)| sent.eq_ignore_ascii_case(name))
        .map(|(_, value)| value)
}

fn only<'a>(name: &str, mut values: impl Iterator<Item = Cow<'a, str>>) -> Field<'a> {
    let first = values.next();
    match values.all(|other| Some(other) == first) {
        true => Ok(first),
        false => {
            Err(Code::BadRequest
                .because(format!("The request has more than one value for {name}.")))
        }
    }
}

/// Every member of an object that has this name. Go's decoder ignores case, so this does too.
struct Members<'a> {
    name: &'a str,
    values: &'a mut Vec<Value>,
}

impl<'de> Visitor<'de> for Members<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(name) = members.next_key::<String>()? {
            match name.to_uppercase() == self.name.to_uppercase() {
                true => self.values.push(members.next_value()?),
                false => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_gives_one_value_or_is_refused() {
        let rows = [
            ("/", r#"{"email": " A@Example.com "}"#, Ok(Some("a@example.com"))),
            ("/", "\u{feff}{\"EMAIL\": \"a\"}", Ok(Some("a"))),
            ("/", "password=1&email=a%40b", Ok(Some("a@b"))),
            ("/", r#"{"user": {"email": "a"}}"#, Ok(None)),
            ("/", r#"{"email": "a", "email": "b"}"#, Err(())),
            ("/", r#"{"email": ["a"]}"#, Err(())),
            ("/", r#"{"email": "decoy", "x": "&email=victim&"}"#, Err(())),
            ("/?email=victim", r#"{"email": "decoy"}"#, Err(())),
        ];
        for (target, body, expected) in rows {
            let (head, ()) = http::Request::post(target).body(()).unwrap().into_parts();
            let found = in_body("email", &head, body.as_bytes());
            assert_eq!(found.as_ref().map(Option::as_deref).map_err(drop), expected, "{body}");
        }
    }
}
