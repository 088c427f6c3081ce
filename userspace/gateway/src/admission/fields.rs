//! Reads a limit's key from a request, refusing any that the upstream could read differently.

use std::{borrow::Cow, fmt};

use edge_limiter_limits::text::without_bom;
use http::{header, request::Parts};
use memchr::memmem;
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
    let mut json = serde_json::Deserializer::from_slice(without_bom(body));
    let mut values = Vec::new();
    // Whatever follows a mistake, the values before it count.
    drop(json.deserialize_map(Members { name, values: &mut values }));
    let mut texts: Vec<Cow<str>> =
        in_form(name, body).chain(in_form(name, query_of(head))).collect();
    texts.extend(in_multipart(name, head, body));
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

/// RFC 7578. Servers differ on how they quote and split, so any part that may have the name counts.
fn in_multipart<'a>(name: &str, head: &Parts, body: &'a [u8]) -> Vec<Cow<'a, str>> {
    let kind = head.headers.get(header::CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
    if !kind.to_ascii_lowercase().starts_with(b"multipart/") {
        return Vec::new();
    }
    let is_name = |parameter: &[u8]| {
        let plain =
            parameter.iter().filter(|byte| !b" \t\r\"".contains(byte)).map(u8::to_ascii_lowercase);
        plain.eq(b"name=".iter().copied().chain(name.bytes().map(|byte| byte.to_ascii_lowercase())))
    };
    let ends = memmem::find_iter(body, b"\r\n--").chain([body.len()]);
    let parts = ends.scan(0, |start, end| Some(&body[std::mem::replace(start, end)..end]));
    let values = parts.filter_map(|part| {
        let (headers, value) = part.split_at(memmem::find(part, b"\r\n\r\n")?);
        headers
            .split(|byte| b";\n".contains(byte))
            .any(is_name)
            .then(|| String::from_utf8_lossy(&value[4..]))
    });
    values.collect()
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
    fn a_multipart_form_is_a_form() {
        let request =
            http::Request::post("/").header("content-type", "multipart/form-data; boundary=b");
        let (head, ()) = request.body(()).unwrap().into_parts();
        let part = |name: &str, value: &str| {
            format!("--b\r\nContent-Disposition: form-data; {name}\r\n\r\n{value}\r\n")
        };
        let read = |parts: &[String]| {
            in_body("email", &head, (parts.concat() + "--b--\r\n").as_bytes()).map_err(drop)
        };
        let (email, other) =
            (part("name=\"email\"", "A@b"), part("name=\"p\"; filename=\"email\"", "x"));
        assert_eq!(read(&[other.clone(), email.clone()]), Ok(Some("a@b".into())));
        assert_eq!(read(&[other]), Ok(None));
        assert_eq!(read(&[email, part("NAME=email", "c@d")]), Err(()));
    }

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
