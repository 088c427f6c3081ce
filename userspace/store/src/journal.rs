//! Journals: entries in the order of their keys, of which the last are kept.
//!
//! An entry goes to this node's disk and, in a fleet, to Redis. Until it has, it waits in memory.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use crate::{Error, disk::Disk, redis::Link, store::off_thread};

/// The most entries that wait for the disk, and for Redis. The first give way.
const MAX_WAITING: usize = 20_000;

/// A key without spaces, and its text.
pub(crate) type Entries = BTreeMap<String, String>;

pub struct Journal {
    name: &'static str,
    disk: Arc<Disk>,
    link: Option<Link>,
    unsaved: Entries,
    unsent: Entries,
}

/// What a journal keeps: at most `most` entries, and none with a key before `from`.
#[derive(Clone)]
pub struct Retention {
    pub most: u64,
    pub from: String,
}

pub struct Page {
    /// The last first.
    pub entries: Vec<(String, String)>,
    /// `false` if Redis is out of reach, so that other nodes' entries are missing.
    pub is_whole: bool,
}

impl Journal {
    pub(crate) fn new(name: &'static str, disk: Arc<Disk>, link: Option<Link>) -> Self {
        Self { name, disk, link, unsaved: Entries::new(), unsent: Entries::new() }
    }

    /// Adds an entry, or replaces the one with this key.
    pub fn put(&mut self, key: String, text: String) {
        if self.link.is_some() {
            self.unsent.insert(key.clone(), text.clone());
        }
        self.unsaved.insert(key, text);
        for waiting in [&mut self.unsaved, &mut self.unsent] {
            if waiting.len() > MAX_WAITING {
                waiting.pop_first();
            }
        }
    }

    pub fn has_waiting(&self) -> bool {
        !self.unsaved.is_empty() || !self.unsent.is_empty()
    }

    /// Writes what is waiting, and forgets what is not to be kept. Only the disk's errors are
    /// returned: the link reports its own.
    pub async fn flush(&mut self, retention: &Retention) -> Result<(), Error> {
        while let Some(link) = &self.link {
            let sending: Vec<_> = self.unsent.iter().take(Link::A_CALL).collect();
            let count = sending.len();
            if link.append(self.name, &sending, retention).await.is_err() {
                break;
            }
            (0..count).for_each(|_| drop(self.unsent.pop_first()));
            if self.unsent.is_empty() {
                break;
            }
        }
        if self.unsaved.is_empty() && self.has_waiting() {
            return Ok(());
        }
        let (disk, name) = (self.disk.clone(), self.name);
        let (entries, retention) = (self.unsaved.clone(), retention.clone());
        off_thread(move || disk.append(name, &entries, &retention)).await?;
        self.unsaved.clear();
        Ok(())
    }

    /// The last `most` entries whose keys are in `keys`, from every node.
    pub async fn read(&self, keys: Range<String>, most: usize) -> Result<Page, Error> {
        if keys.is_empty() {
            return Ok(Page { entries: Vec::new(), is_whole: true });
        }
        let shared = match &self.link {
            Some(link) => link.last_entries(self.name, &keys, most).await.ok(),
            None => Some(Entries::new()),
        };
        let (is_whole, mut entries) = (shared.is_some(), shared.unwrap_or_default());
        let (disk, name, range) = (self.disk.clone(), self.name, keys.clone());
        entries.extend(off_thread(move || disk.last_entries(name, &range, most)).await?);
        entries.extend(self.unsaved.range(keys).map(|(key, text)| (key.clone(), text.clone())));
        Ok(Page { entries: entries.into_iter().rev().take(most).collect(), is_whole })
    }
}
