//! Durable records, such as overrides, keys and bans.
//!
//! A record is on this node's disk before a write returns. With Redis it then reaches the fleet,
//! at once or when Redis is back. The later change to a key wins, so nodes that were away, a Redis
//! that lost its data and a store that used to be embedded all come to agree by the same exchange.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use edge_limiter_limits::{Micros, Moment};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    Clock, Error,
    disk::Disk,
    redis::{Cursor, Link},
    store::off_thread,
};

pub struct Records {
    known: BTreeMap<String, Record>,
    /// When to forget which key.
    expiries: BTreeSet<(Moment, String)>,
    /// Keys whose value this node has yet to send.
    unsent: BTreeSet<String>,
    /// Keys that changed since [`Records::take_changes`].
    changes: BTreeSet<String>,
    cursor: Cursor,
    disk: Arc<Disk>,
    link: Option<Link>,
    clock: Clock,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub key: String,
    /// `None` once removed.
    pub value: Option<Box<RawValue>>,
    pub changed: Moment,
    pub forget_at: Option<Moment>,
}

/// Who knows of a change by the time that it is saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Everyone,
    /// Redis is out of reach. The change goes to the fleet when it is back.
    ThisNode,
}

impl Records {
    /// How long a removal is remembered, for the nodes that are away.
    pub const REMEMBERED: Micros = Micros::from_seconds(90 * 86_400);

    /// Opens the records of an instance that is not running.
    pub fn open(state_dir: &Path) -> Result<Self, Error> {
        Self::load(Arc::new(Disk::open(state_dir)?), None, Clock::system())
    }

    pub(crate) fn load(disk: Arc<Disk>, link: Option<Link>, clock: Clock) -> Result<Self, Error> {
        let stored = disk.records()?;
        let (known, expiries, unsent, changes, cursor) = Default::default();
        let mut records = Self { known, expiries, unsent, changes, cursor, disk, link, clock };
        for (_, json) in stored {
            records.learn(serde_json::from_str(&json)?);
        }
        Ok(records)
    }

    pub fn get(&self, key: &str) -> Option<&Record> {
        self.known.get(key).filter(|record| record.value.is_some())
    }

    /// The records whose keys start with `prefix`, in the order of their keys.
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Record> {
        let from = self.known.range(prefix.to_owned()..).map(|(_, record)| record);
        from.take_while(move |record| record.key.starts_with(prefix))
            .filter(|record| record.value.is_some())
    }

    /// Saves all of `records` or none, as changed now.
    pub async fn write(&mut self, mut records: Vec<Record>) -> Result<Reach, Error> {
        // This sets the clock by Redis's, and brings any change that these must count as later than.
        let is_connected = self.exchange().await.is_ok();
        let now = self.clock.now();
        for record in &mut records {
            let before =
                self.known.get(&record.key).map_or(Moment::default(), |known| known.changed);
            record.changed = now.max(before + Micros(1));
            if record.value.is_none() {
                record.forget_at = Some(now + Self::REMEMBERED);
            }
        }
        self.save(&records).await?;
        for record in records {
            self.unsent.extend(self.link.is_some().then(|| record.key.clone()));
            self.learn(record);
        }
        let is_sent = is_connected && self.exchange().await.is_ok();
        Ok(if is_sent { Reach::Everyone } else { Reach::ThisNode })
    }

    /// Forgets what is due, and exchanges changes with the fleet.
    pub async fn sync(&mut self) -> Result<(), Error> {
        let due = self.expiries.range(..(self.clock.now(), String::new()));
        let due: Vec<_> = due.map(|(_, key)| (key.clone(), None)).collect();
        if !due.is_empty() {
            due.iter().for_each(|(key, _)| self.forget(key));
            let disk = self.disk.clone();
            off_thread(move || disk.save_records(&due)).await?;
        }
        self.exchange().await
    }

    /// The keys that were written, received or forgotten since the last call.
    pub fn take_changes(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.changes)
    }

    async fn exchange(&mut self) -> Result<(), Error> {
        let Some(link) = self.link.clone() else { return Ok(()) };
        loop {
            let unsent = self.unsent.iter().take(Link::A_CALL);
            let sending: Vec<_> = unsent.filter_map(|key| self.known.get(key).cloned()).collect();
            // Redis may come back without its last writes, so start over after any failure.
            let before = std::mem::take(&mut self.cursor);
            let (cursor, mut news) = link.exchange(&before, &sending).await?;
            if cursor.epoch != before.epoch {
                self.cursor = Cursor { epoch: cursor.epoch, sequence: 0 };
                self.unsent = self.known.keys().cloned().collect();
                continue;
            }
            for record in &sending {
                self.unsent.remove(&record.key);
            }
            let is_last = self.unsent.is_empty() && news.len() < Link::A_CALL;
            news.retain(|new| {
                self.known.get(&new.key).is_none_or(|known| known.changed < new.changed)
            });
            // The fleet's word holds even when this node's disk cannot keep a copy.
            if let Err(error) = self.save(&news).await {
                tracing::warn!("{error}");
            }
            news.into_iter().for_each(|record| self.learn(record));
            self.cursor = cursor;
            if is_last {
                return Ok(());
            }
        }
    }

    async fn save(&self, records: &[Record]) -> Result<(), Error> {
        if records.is_empty() {
            return Ok(());
        }
        let rows = records
            .iter()
            .map(|record| Ok((record.key.clone(), Some(serde_json::to_string(record)?))));
        let (rows, disk) = (rows.collect::<Result<Vec<_>, Error>>()?, self.disk.clone());
        off_thread(move || disk.save_records(&rows)).await
    }

    fn learn(&mut self, record: Record) {
        self.unschedule(&record.key);
        self.expiries.extend(record.forget_at.map(|at| (at, record.key.clone())));
        self.changes.insert(record.key.clone());
        self.known.insert(record.key.clone(), record);
    }

    fn forget(&mut self, key: &str) {
        self.unschedule(key);
        self.known.remove(key);
        self.unsent.remove(key);
        self.changes.insert(key.to_owned());
    }

    fn unschedule(&mut self, key: &str) {
        if let Some(at) = self.known.get(key).and_then(|known| known.forget_at) {
            self.expiries.remove(&(at, key.to_owned()));
        }
    }
}

impl Record {
    pub fn new(
        key: String,
        value: &impl Serialize,
        forget_at: Option<Moment>,
    ) -> Result<Self, Error> {
        let value = Some(serde_json::value::to_raw_value(value)?);
        Ok(Self { key, value, changed: Moment::default(), forget_at })
    }

    pub fn removal(key: String) -> Self {
        Self { key, value: None, changed: Moment::default(), forget_at: None }
    }
}
