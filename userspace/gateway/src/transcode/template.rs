//! The path of a `google.api.http` rule, such as `/v1/{name=shelves/*}/books:list`.

use std::{borrow::Cow, ops::Range};

use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

pub(super) struct PathTemplate {
    steps: Vec<Step>,
    /// With its colon, or empty.
    verb: String,
    /// Each variable's field, and the steps that it covers.
    variables: Vec<(String, Range<usize>)>,
}

/// From the narrowest to the widest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Literal(Vec<u8>),
    One,
    Rest,
}

impl PathTemplate {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('/')?;
        let colon = text.rfind(':').filter(|&at| !text[at..].contains(['/', '}']));
        let (mut rest, verb) = text.split_at(colon.unwrap_or(text.len()));
        let (mut steps, mut variables) = (Vec::new(), Vec::new());
        loop {
            let start = steps.len();
            if let Some(variable) = rest.strip_prefix('{') {
                let inside;
                (inside, rest) = variable.split_once('}')?;
                let (field, pattern) = inside.split_once('=').unwrap_or((inside, "*"));
                steps.extend(pattern.split('/').map(Step::parse).collect::<Option<Vec<_>>>()?);
                variables.push((field.to_owned(), start..steps.len()));
            } else {
                let segment;
                (segment, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                steps.push(Step::parse(segment)?);
            }
            if rest.is_empty() {
                break;
            }
            rest = rest.strip_prefix('/')?;
        }
        let is_valid = !steps[..steps.len() - 1].contains(&Step::Rest);
        is_valid.then(|| Self { steps, verb: verb.to_owned(), variables })
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().map(|(field, _)| field.as_str())
    }

    /// Lower for the template to try first, and equal for two that match the same paths.
    pub(super) fn precedence(&self) -> impl Ord + use<> {
        (self.verb.is_empty(), self.steps.clone(), self.verb.clone())
    }

    /// What each variable stands for, decoded.
    pub(super) fn capture<'a>(&self, path: &'a str) -> Option<Vec<Cow<'a, [u8]>>> {
        let path = path.strip_prefix('/')?.strip_suffix(&self.verb)?;
        let segments: SmallVec<[_; 8]> = path.splitn(self.steps.len(), '/').collect();
        let fits = |(index, step): (usize, &Step)| match (step, segments.get(index)) {
            (Step::Rest, _) => true,
            (_, None) => false,
            (_, Some(segment)) if segment.contains('/') => false,
            (Step::One, Some(segment)) => !segment.is_empty(),
            (Step::Literal(text), Some(segment)) => {
                percent_decode_str(segment).eq(text.iter().copied())
            }
        };
        if !self.steps.iter().enumerate().all(fits) {
            return None;
        }
        let value = |range: &Range<usize>| match &self.steps[range.clone()] {
            [Step::One] => percent_decode_str(segments[range.start]).into(),
            // Across segments, an encoded slash stays encoded, so that it is not taken for a real one.
            _ => {
                let text = segments[range.start..range.end.min(segments.len())].join("/");
                let text = text.replace("%2F", "%252F").replace("%2f", "%252f");
                percent_decode_str(&text).collect::<Vec<_>>().into()
            }
        };
        Some(self.variables.iter().map(|(_, range)| value(range)).collect())
    }
}

impl Step {
    fn parse(text: &str) -> Option<Self> {
        match text {
            "*" => Some(Self::One),
            "**" => Some(Self::Rest),
            _ if text.contains(['{', '}', '*']) => None,
            _ => Some(Self::Literal(percent_decode_str(text).collect())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_gives_each_variable_its_text() {
        for (template, path, expected) in [
            ("/", "/", Some("")),
            ("/v1/{id}", "/v1/a%2Fb%20c", Some("a/b c")),
            ("/v1/{id}", "/v1/a:b", Some("a:b")),
            ("/v1/{id}", "/v1/a/b", None),
            ("/v1/{id}", "/v1/", None),
            ("/v1/*/{id}:undo", "/v1/x/a:b:undo", Some("a:b")),
            ("/v1/{id}:undo", "/v1/a%3Aundo", None),
            ("/{a.b=shelves/*}/books/{c}", "/shelves/1%2F2%21/books/3", Some("shelves/1%2F2!,3")),
            ("/{a=shelves/*}", "/racks/1", None),
            ("/files/{name=**}:get", "/files/a/b/c:get", Some("a/b/c")),
            ("/files/{name=**}", "/files", Some("")),
            ("/files/all/{name=**}", "/files", None),
        ] {
            let values = PathTemplate::parse(template).unwrap().capture(path);
            let joined = values.map(|values| values.join(&b","[..]));
            assert_eq!(joined.as_deref(), expected.map(str::as_bytes), "{template} {path}");
        }
        for wrong in ["v1", "/{a", "/{a}b", "/a{b}", "/**/a", "/{a={b}}"] {
            assert!(PathTemplate::parse(wrong).is_none(), "{wrong}");
        }
    }
}
