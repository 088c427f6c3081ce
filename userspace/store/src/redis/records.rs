//! Calls to the record script, which carries records between the nodes of a fleet.

use std::sync::LazyLock;

use edge_limiter_limits::{Micros, Moment};
use redis::Script;

use super::{Link, link::PATIENCE};
use crate::{Error, Record};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/records.lua")));

/// How far a node has read. An epoch lasts as long as Redis keeps its data.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub(crate) epoch: u64,
    pub(crate) sequence: u64,
}

impl Link {
    /// The most records that go either way in one call, so that none holds Redis up.
    pub(crate) const RECORDS_A_CALL: usize = 500;

    /// Sends `records`, and returns those that changed after `cursor` with the cursor to use next.
    pub(crate) async fn exchange(
        &self,
        cursor: &Cursor,
        records: &[Record],
    ) -> Result<(Cursor, Vec<Record>), Error> {
        let mut invocation = SCRIPT.prepare_invoke();
        for name in ["records", "changes", "expiries", "meta"] {
            invocation.key(format!("{}:{{records}}:{name}", self.server.prefix));
        }
        invocation.arg((fastrand::u64(1..1 << 53), cursor.sequence, Self::RECORDS_A_CALL));
        for record in records {
            let forget_at = record.forget_at.unwrap_or_default();
            invocation.arg((
                &record.key,
                record.changed.0,
                forget_at.0,
                serde_json::to_string(record)?,
            ));
        }
        let clock = &self.server.clock;
        let asked = clock.now();
        let work = |mut connection| async move { invocation.invoke_async(&mut connection).await };
        let (now, epoch, sequence, news): (u64, u64, u64, Vec<(String, String)>) =
            self.call(PATIENCE, work).await?;

        // The fleet's time is Redis's. It was read between the question and the answer.
        let margin = Micros::from_millis(1);
        if !clock.is_virtual() && !(asked - margin..clock.now() + margin).contains(&Moment(now)) {
            clock.set(Moment(now));
        }
        let news = news.iter().map(|(_, json)| serde_json::from_str(json));
        Ok((Cursor { epoch, sequence }, news.collect::<Result<_, _>>()?))
    }
}
