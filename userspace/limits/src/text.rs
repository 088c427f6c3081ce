//! Wording shared by every message that people read.

/// Text that is not the value it should be, with an example of one that is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    pub fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.to_owned(), expected }
    }
}

/// The remedy for a name that is not among `known`: the nearest one, or else the choice.
pub fn suggest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 20;
    let known: Vec<_> = known.into_iter().collect();
    let scored = known.iter().map(|name| (strsim::jaro_winkler(unknown, name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        None => "none is defined".to_owned(),
        Some((score, name)) if score > 0.75 || known.len() > LISTED => {
            format!("did you mean `{name}`?")
        }
        Some(_) => format!("choose from {}", known.join(", ")),
    }
}

/// An error and its causes, on one line.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Without the byte-order mark that some editors put first.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// `1 request`, `2,000 requests`.
pub fn counted(number: u64, noun: &str) -> String {
    [&*grouped(number), " ", noun, if number == 1 { "" } else { "s" }].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_the_nearest_name_or_lists_them() {
        assert_eq!(suggest("brust", ["rate", "burst"]), "did you mean `burst`?");
        assert_eq!(suggest("xyz", ["rate", "burst"]), "choose from rate, burst");
        assert_eq!(suggest("xyz", []), "none is defined");
    }

    #[test]
    fn counts_read_naturally() {
        assert_eq!(counted(1, "request"), "1 request");
        assert_eq!(counted(1_002_003, "request"), "1,002,003 requests");
    }
}
