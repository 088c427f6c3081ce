//! Text with `{parameters}` anywhere in it.

use std::str::FromStr;

use edge_limiter_limits::ParseError;
use schemars::JsonSchema;
use serde_with::DeserializeFromStr;

#[derive(Clone, Debug, DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
pub struct Template {
    start: String,
    /// Each parameter, and the text that follows it.
    rest: Vec<(String, String)>,
}

impl Template {
    pub(super) fn parameter(name: &str) -> Self {
        Self { start: String::new(), rest: vec![(name.to_owned(), String::new())] }
    }

    /// Its text, if it has no parameters.
    pub fn literal(&self) -> Option<&str> {
        self.rest.is_empty().then_some(&self.start)
    }

    /// `write` appends what a parameter stands for.
    pub fn fill(&self, write: impl Fn(&str, &mut String)) -> String {
        let mut text = String::with_capacity(self.start.len() + 64);
        text += &self.start;
        for (parameter, literal) in &self.rest {
            write(parameter, &mut text);
            text += literal;
        }
        text
    }

    pub(crate) fn parameters(&self) -> impl Iterator<Item = &str> {
        self.rest.iter().map(|(parameter, _)| parameter.as_str())
    }
}

impl FromStr for Template {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let mut pieces = text.split('{');
            let start = pieces.next().filter(|start| !start.contains('}'))?.to_owned();
            let rest = pieces.map(|piece| {
                let (name, literal) = piece.split_once('}')?;
                (!name.is_empty() && !literal.contains('}')).then(|| (name.into(), literal.into()))
            });
            Some(Self { start, rest: rest.collect::<Option<_>>()? })
        };
        parse().ok_or_else(|| ParseError::new(text, "text whose braces each hold a {parameter}"))
    }
}
