//! Mistakes in a configuration, each with its place, cause and remedy.

use std::{
    fmt,
    ops::Deref,
    path::{Path, PathBuf},
};

use edge_limiter_limits::text::suggest;
use serde::{Deserialize, Deserializer};
use serde_saphyr::{Error as YamlError, RenderOptions, SnippetMode, Spanned, UserMessageFormatter};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Problem {
    pub file: Option<PathBuf>,
    pub line: Option<u64>,
    pub message: String,
}

/// A value and the line that it stands on. One from the command line has none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Located<T> {
    pub value: T,
    pub line: Option<u64>,
}

impl Problem {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { file: None, line: None, message: message.into() }
    }

    /// Text copied from a web page may have spaces that YAML does not take for spaces. The parser
    /// then complains of something else, often on another line.
    pub(crate) fn or_invisible_cause(self, text: &str) -> Self {
        let is_in_syntax = |line: &str| {
            line.split(['#', '"', '\''])
                .next()
                .is_some_and(|syntax| syntax.contains(['\u{a0}', '\u{200b}']))
        };
        match (1..).zip(text.lines()).find(|(_, line)| is_in_syntax(line)) {
            None => self,
            Some((line, _)) => Self {
                line: Some(line),
                ..Self::new("this line has a no-break or zero-width space; type its spaces again")
            },
        }
    }

    /// Names the file, unless the problem is in another one.
    pub(crate) fn in_file(self, path: &Path) -> Self {
        Self { file: self.file.or_else(|| Some(path.to_owned())), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.message)
    }
}

impl From<YamlError> for Problem {
    fn from(error: YamlError) -> Self {
        let message = match error.original_error() {
            YamlError::SerdeUnknownField { field, expected, .. } => {
                format!(
                    "unknown key `{}`; {}",
                    field.escape_debug(),
                    suggest(field, expected.iter().copied())
                )
            }
            YamlError::SerdeUnknownVariant { variant, expected, .. } => {
                format!(
                    "unknown value `{}`; {}",
                    variant.escape_debug(),
                    suggest(variant, expected.iter().copied())
                )
            }
            YamlError::SerdeMissingField { field, .. } => {
                format!("`{field}` is missing here; add it")
            }
            YamlError::NullIntoString { .. } => {
                "a key here has no value; give it one, or remove it".to_owned()
            }
            YamlError::InvalidScalar { ty, .. } if ty.starts_with('u') => {
                "this must be a whole number within range, with no quotes, sign, separators or unit"
                    .to_owned()
            }
            other => {
                // A snippet could show a secret from a neighbouring line.
                let mut options = RenderOptions::new(&UserMessageFormatter);
                options.snippets = SnippetMode::Off;
                let text = other.render_with_options(options);
                text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).to_owned()
            }
        };
        Self { file: None, line: error.location().map(|location| location.line()), message }
    }
}

impl<T> Located<T> {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { line: self.line, ..Problem::new(message) }
    }
}

impl Located<String> {
    /// Checks that this names one of the `known` things of its `kind`.
    pub(crate) fn among<'a>(
        &self,
        kind: &str,
        known: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<(), Problem> {
        if known.clone().any(|name| name == self.value) {
            return Ok(());
        }
        Err(self.problem(format!("there is no {kind} {:?}; {}", self.value, suggest(self, known))))
    }

    /// Names go into headers, metrics and Redis keys, so they are kept plain.
    pub(crate) fn is_plain(&self, kind: &str) -> Result<(), Problem> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if (1..=64).contains(&self.len()) && self.bytes().all(plain) {
            return Ok(());
        }
        let name = &self.value;
        Err(self.problem(format!(
            "{name:?} cannot name a {kind}; use up to 64 letters, digits, `-`, `_` and `.`"
        )))
    }
}

impl<T> From<T> for Located<T> {
    fn from(value: T) -> Self {
        Self { value, line: None }
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: fmt::Display> fmt::Display for Located<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, referenced, .. } = Spanned::deserialize(deserializer)?;
        Ok(Self { value, line: Some(referenced.line()).filter(|&line| line > 0) })
    }
}
