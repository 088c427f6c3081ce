//! Journals in Redis: one sorted set each, whose members are a key, a space and its text.

use std::ops::Range;

use super::Link;
use crate::{Error, Retention, journal::Entries};

impl Link {
    pub(crate) async fn append(
        &self,
        journal: &str,
        entries: &[(&String, &String)],
        retention: &Retention,
    ) -> Result<(), Error> {
        let (key, slot) = self.fleet_key(journal);
        let mut command = redis::cmd("EVAL");
        command.arg((
            include_str!("lua/journal.lua"),
            1,
            key,
            retention.most,
            &retention.from,
            entries,
        ));
        self.query::<()>(slot, command).await.map(drop)
    }

    pub(crate) async fn last_entries(
        &self,
        journal: &str,
        keys: &Range<String>,
        most: usize,
    ) -> Result<Entries, Error> {
        let (key, slot) = self.fleet_key(journal);
        let mut command = redis::cmd("ZREVRANGEBYLEX");
        command.arg((key, format!("({}", keys.end), format!("[{}", keys.start), "LIMIT", 0, most));
        let (members, _): (Vec<String>, _) = self.query(slot, command).await?;
        let entries = members.iter().filter_map(|member| member.split_once(' '));
        Ok(entries.map(|(key, text)| (key.to_owned(), text.to_owned())).collect())
    }
}
