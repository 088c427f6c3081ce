//! Gives each subject a number, and hashes its name only once.

use std::ops::Index;

use edge_limiter_limits::{Digest, Key, Source, Subject};
use foldhash::HashMap;

pub(crate) type CallerId = u32;

#[derive(Default)]
pub(crate) struct Callers {
    subjects: Vec<Subject>,
    by_digest: HashMap<Digest, CallerId>,
    by_source: HashMap<Source, CallerId>,
    by_pair: HashMap<[CallerId; 2], CallerId>,
    by_words: HashMap<String, CallerId>,
    words: String,
}

impl Callers {
    pub(crate) fn address(&mut self, source: Source) -> CallerId {
        self.by_source.get(&source).copied().unwrap_or_else(|| {
            let id = self.add(Subject::address(source));
            *self.by_source.entry(source).or_insert(id)
        })
    }

    pub(crate) fn named(&mut self, key: &Key, value: &str) -> CallerId {
        self.spelt([key.noun(), value], || Subject::new(key, value))
    }

    pub(crate) fn user(&mut self, org: Option<&str>, name: &str) -> CallerId {
        self.spelt(["", org.unwrap_or_default(), name], || Subject::user("", org, name))
    }

    /// A subject of which the log has the digest.
    pub(crate) fn hashed(&mut self, digest: Digest, label: impl FnOnce() -> String) -> CallerId {
        self.by_digest.get(&digest).copied().unwrap_or_else(|| {
            self.add(Subject { digest, home: digest, verified: true, label: label().into() })
        })
    }

    pub(crate) fn both(&mut self, pair: [CallerId; 2]) -> CallerId {
        self.by_pair.get(&pair).copied().unwrap_or_else(|| {
            let id = self.add(self[pair[0]].and(&self[pair[1]]));
            *self.by_pair.entry(pair).or_insert(id)
        })
    }

    fn spelt<const N: usize>(
        &mut self,
        words: [&str; N],
        make: impl FnOnce() -> Subject,
    ) -> CallerId {
        self.words.clear();
        self.words.extend(words.into_iter().flat_map(|word| [word, "\n"]));
        self.by_words.get(&self.words).copied().unwrap_or_else(|| {
            let id = self.add(make());
            *self.by_words.entry(self.words.clone()).or_insert(id)
        })
    }

    fn add(&mut self, subject: Subject) -> CallerId {
        *self.by_digest.entry(subject.digest).or_insert_with(|| {
            self.subjects.push(subject);
            (self.subjects.len() - 1) as CallerId
        })
    }
}

impl Index<CallerId> for Callers {
    type Output = Subject;

    fn index(&self, id: CallerId) -> &Subject {
        &self.subjects[id as usize]
    }
}
