//! Generated documents, checked and walked beside `serde_json`.

use edge_limiter_fuzz::*;
use serde_json::{Value, value::RawValue};

use super::*;

/// Each row is one name, in the ways that encoders write it.
const NAMES: [&[&str]; 5] =
    [&["a", r"\u0061"], &["é", r"\u00e9"], &["/", r"\/"], &[r#"\""#], &["0"]];

/// An array or an object, in which no name repeats and no string is a number.
pub(crate) fn document() -> impl Strategy<Value = String> {
    let scalar = prop_oneof![
        3 => r"-?(0|[1-9][0-9]{0,4})(\.[0-9]{1,2})?([eE][+-]?[0-2])?",
        1 => r#""([x-z{}\[\]:,é ]|\\["\\/n]|\\u00e9|\\ud83d\\ude00){0,12}"|true|false|null"#,
    ];
    container(scalar.prop_recursive(3, 16, 4, container).boxed())
}

fn container(value: BoxedStrategy<String>) -> impl Strategy<Value = String> {
    let entry = prop::option::of((value, any::<prop::sample::Index>()));
    (prop::array::uniform5(entry), any::<bool>(), "[ \t\n]{0,2}").prop_map(
        |(entries, is_object, gap)| {
            let entries = entries.into_iter().zip(NAMES).filter_map(|(entry, spellings)| {
                let (value, spelling) = entry?;
                let name = spelling.get(spellings);
                Some(if is_object { format!("\"{name}\"{gap}:{gap}{value}") } else { value })
            });
            let entries = entries.collect::<Vec<_>>().join(&format!("{gap},{gap}"));
            let [open, close] = if is_object { ['{', '}'] } else { ['[', ']'] };
            format!("{open}{gap}{entries}{gap}{close}")
        },
    )
}

/// Builds the value entry by entry.
fn walk(bytes: &[u8]) -> Value {
    let mut cursor = Cursor::new(bytes);
    if cursor.skip_token(b'{') {
        let member = || {
            let name = cursor.next_entry().then(|| cursor.take_name())?;
            Some((String::from_utf8(name.into()).unwrap(), walk(cursor.take_value())))
        };
        Value::Object(std::iter::from_fn(member).collect())
    } else if cursor.skip_token(b'[') {
        std::iter::from_fn(|| cursor.next_entry().then(|| walk(cursor.take_value()))).collect()
    } else {
        serde_json::from_slice(bytes).unwrap()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_walk_sees_what_serde_json_sees(text in document()) {
        let walked = walk(checked(text.as_bytes())?.as_bytes());
        prop_assert_eq!(walked, serde_json::from_str::<Value>(&text)?);
    }

    #[test]
    fn damage_is_judged_as_serde_json_judges_it(bytes in damaged(document())) {
        let expected = serde_json::from_slice::<&RawValue>(&bytes).ok().map(RawValue::get);
        prop_assert_eq!(checked(&bytes).ok(), expected);
    }

    #[test]
    fn any_text_is_written_as_itself(text in "(?s).{0,20}") {
        let mut written = Vec::new();
        write_string(&mut written, &text);
        prop_assert_eq!(serde_json::from_slice::<String>(&written)?, text);
    }
}
