//! Settings that may be written in more than one shape.

use std::{fmt, marker::PhantomData, path::PathBuf};

use serde::{
    Deserialize, Deserializer,
    de::{
        self, IntoDeserializer, MapAccess, SeqAccess, Visitor,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};

use crate::Located;

/// A single word or number, or else a list or a map. Unlike an untagged enum, it keeps the message
/// and the line of a mistake inside.
pub(crate) enum WordOr<W, T> {
    Word(W),
    Other(T),
}

impl<'de, W: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de> for WordOr<W, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Shape(PhantomData))
    }
}

struct Shape<W, T>(PhantomData<(W, T)>);

impl<'de, W: Deserialize<'de>, T: Deserialize<'de>> Visitor<'de> for Shape<W, T> {
    type Value = WordOr<W, T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<Self::Value, E> {
        W::deserialize(word.into_deserializer()).map(WordOr::Word)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        self.visit_str(&number.to_string())
    }

    /// YAML reads a bare `on` or `off` as a boolean.
    fn visit_bool<E: de::Error>(self, on: bool) -> Result<Self::Value, E> {
        self.visit_str(if on { "on" } else { "off" })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        T::deserialize(SeqAccessDeserializer::new(list)).map(WordOr::Other)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(WordOr::Other)
    }
}

/// A list, or else a map.
pub(crate) enum ListOr<E, T> {
    List(Vec<E>),
    Other(T),
}

impl<'de, E: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de> for ListOr<E, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Collection(PhantomData))
    }
}

struct Collection<E, T>(PhantomData<(E, T)>);

impl<'de, E: Deserialize<'de>, T: Deserialize<'de>> Visitor<'de> for Collection<E, T> {
    type Value = ListOr<E, T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(ListOr::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(ListOr::Other)
    }
}

/// A list, or its one entry without brackets.
pub(crate) fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    Ok(match WordOr::deserialize(deserializer)? {
        WordOr::Word(one) => vec![one],
        WordOr::Other(many) => many,
    })
}

/// One file or a list of them, each with the line of the whole setting.
pub(crate) fn files<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Located<PathBuf>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Paths(#[serde(deserialize_with = "one_or_many")] Vec<PathBuf>);
    let Located { value: Paths(paths), line } = Located::deserialize(deserializer)?;
    Ok(paths.into_iter().map(|value| Located { value, line }).collect())
}

/// A feature that is on unless it says `off`.
#[derive(Clone, Debug)]
pub(crate) struct Switch<T>(pub(crate) Option<T>);

impl<T: Default> Default for Switch<T> {
    fn default() -> Self {
        Self(Some(T::default()))
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Switch<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Position {
            On,
            Off,
        }
        Ok(match WordOr::deserialize(deserializer)? {
            WordOr::Word(Position::On) => Self::default(),
            WordOr::Word(Position::Off) => Self(None),
            WordOr::Other(settings) => Self(Some(settings)),
        })
    }
}
