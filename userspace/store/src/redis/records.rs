//! Calls to the record script, which carries records between the nodes of a fleet.

use edge_limiter_limits::Moment;

use super::{Link, server::Origin};
use crate::{Error, Record};

/// How far a node has read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    /// Changes when Redis loses all of its data, and when the answer comes by a new connection,
    /// since a server that restarted or took over may lack the last writes.
    pub(crate) epoch: (u64, Origin),
    pub(crate) sequence: u64,
}

impl Link {
    /// Sends `records`, and returns those that changed after `cursor` with the cursor to use next.
    pub(crate) async fn exchange(
        &self,
        cursor: &Cursor,
        records: &[Record],
    ) -> Result<(Cursor, Vec<Record>), Error> {
        let keys = ["records", "changes", "expiries", "meta"].map(|name| self.fleet_key(name));
        let mut command = redis::cmd("EVAL");
        command.arg((
            include_str!("lua/records.lua"),
            keys.len(),
            &keys.each_ref().map(|(key, _)| key),
        ));
        let asked = self.clock().now();
        let virtual_time = if self.clock().is_virtual() { asked.0 } else { 0 };
        command.arg((virtual_time, fastrand::u64(1..1 << 53), cursor.sequence, Self::A_CALL));
        for record in records {
            let forget_at = record.forget_at.unwrap_or_default();
            command.arg((
                &record.key,
                record.changed.0,
                forget_at.0,
                serde_json::to_string(record)?,
            ));
        }
        let ((now, epoch, sequence, news), origin): ((u64, u64, u64, Vec<String>), _) =
            self.query(keys[0].1, command).await?;
        self.observe(asked, Moment(now));
        let news = news.iter().map(|json| serde_json::from_str(json));
        Ok((Cursor { epoch: (epoch, origin), sequence }, news.collect::<Result<_, _>>()?))
    }
}
