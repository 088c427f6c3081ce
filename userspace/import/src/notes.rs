//! What was not carried over, or needs a hand.

use std::{collections::HashSet, fmt};

use indexmap::IndexSet;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Note {
    /// The file, the object and the field.
    pub place: String,
    pub message: String,
}

#[derive(Default)]
pub(crate) struct Notes {
    stated: IndexSet<Note>,
    /// The places of fields that nothing here reads.
    unread: Vec<String>,
}

impl Notes {
    pub(crate) fn add(&mut self, place: &str, message: impl Into<String>) {
        self.stated.insert(Note { place: place.to_owned(), message: message.into() });
    }

    pub(crate) fn unread(&mut self, place: String) {
        self.unread.push(place);
    }

    /// A field within something that has a note already needs none of its own.
    pub(crate) fn finish(self) -> Vec<Note> {
        let noted: HashSet<_> = self.stated.iter().map(|note| note.place.clone()).collect();
        let is_covered = |place: &String| {
            place.rsplit_once('.').is_some_and(|(parent, _)| noted.contains(parent))
        };
        let unread = self.unread.into_iter().filter(|place| !is_covered(place));
        let unread = unread.map(|place| Note { place, message: "not carried over".to_owned() });
        self.stated.into_iter().chain(unread).collect()
    }
}

/// On one line, whatever the manifests held.
impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_odd = |c: char| c.is_control() || c.is_whitespace();
        f.write_str(&format!("{}: {}", self.place, self.message).replace(is_odd, " "))
    }
}
