//! Settings that may come from the environment and are never shown.

use std::fmt;

use serde::Deserialize;

use crate::{Located, Problem};

/// Text in which `${NAME}` stands for an environment variable. It is read only when it is used.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Secret(Located<String>);

impl Secret {
    pub fn reveal(&self) -> Result<String, Problem> {
        self.expand(|name| std::env::var(name).ok())
    }

    /// A mistake at this setting's line.
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        self.0.problem(message)
    }

    fn expand(&self, variable: impl Fn(&str) -> Option<String>) -> Result<String, Problem> {
        let (mut text, mut rest) = (String::new(), self.0.as_str());
        while let Some((before, after)) = rest.split_once("${") {
            let Some((name, after)) = after.split_once('}') else {
                return Err(self.0.problem("a `${` is not closed; write ${NAME}"));
            };
            let Some(value) = variable(name).filter(|value| !value.is_empty()) else {
                return Err(self
                    .0
                    .problem(format!("the environment variable {name} is not set; export it")));
            };
            text.extend([before, &value]);
            rest = after;
        }
        Ok(text + rest)
    }

    /// The text, if all of it stands in the file.
    pub(crate) fn literal(&self) -> Option<&Located<String>> {
        Some(&self.0).filter(|text| !text.contains("${"))
    }
}

/// Wherever in the file it stands.
impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.0.value == other.0.value
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_expanded_once() {
        let expand = |text: &str| {
            let variable = |name: &str| (name == "A").then(|| "${B}".to_owned());
            Secret(text.to_owned().into()).expand(variable).map_err(|problem| problem.message)
        };
        assert_eq!(expand("redis://:${A}@host/$1").unwrap(), "redis://:${B}@host/$1");
        assert_eq!(expand("${B}").unwrap_err(), "the environment variable B is not set; export it");
        assert!(expand("${A").is_err());
    }
}
