//! Reading and restoring quota usage in Redis, for reports and exports.

use std::collections::{BTreeSet, HashMap};

use edge_limiter_limits::{Period, Subject};

use super::{Link, link::PATIENCE};
use crate::{
    Error, UsageRow,
    charge::Family,
    usage::{Account, from_numbers, to_numbers},
};

const KEYS_A_CALL: usize = 2000;

type Fields = HashMap<String, Vec<u8>>;

impl Link {
    /// The latest period of one subject or of all, and their earlier ones that start in `starts`.
    pub(crate) async fn usage(
        &self,
        limit: &str,
        subject: Option<&Subject>,
        starts: Option<Period>,
    ) -> Result<Vec<UsageRow>, Error> {
        let keys = match subject {
            Some(subject) => vec![self.key(Family::Quota, limit, subject.home, subject.digest)],
            None => self.scan(&format!("{}:{{*}}:quota:{limit}:*", self.server.prefix)).await?,
        };
        let mut rows = Vec::new();
        for keys in keys.chunks(KEYS_A_CALL) {
            for (key, fields) in keys.iter().zip(self.fields(keys, starts.is_some()).await?) {
                let Some(account) = account(key, &fields) else { continue };
                let periods =
                    fields.iter().filter(|(name, _)| !matches!(name.as_str(), "label" | "plan"));
                for (name, packed) in periods {
                    let usage = from_numbers(unpack(packed).ok_or(Error::Reply)?);
                    if name == "latest"
                        || starts.is_some_and(|starts| starts.contains(usage.period().start))
                    {
                        rows.push(UsageRow {
                            limit: limit.to_owned(),
                            account: account.clone(),
                            usage,
                        });
                    }
                }
            }
        }
        Ok(rows)
    }

    pub(crate) async fn restore(&self, rows: &[UsageRow]) -> Result<(), Error> {
        for rows in rows.chunks(Self::RECORDS_A_CALL) {
            let mut invocation = self.begin("restore");
            invocation.arg(0);
            for UsageRow { limit, account, usage } in rows {
                let packed =
                    to_numbers(*usage).map(|number| (number as f64).to_be_bytes()).concat();
                invocation.key(self.key(Family::Quota, limit, account.home, account.digest));
                invocation.arg(("quota", 0)).arg(packed).arg((0, 0, 0));
                invocation.arg(&*account.label).arg(account.plan.as_deref().unwrap_or_default());
            }
            let work = |mut connection| async move {
                invocation.invoke_async::<()>(&mut connection).await
            };
            self.call(PATIENCE, work).await?;
        }
        Ok(())
    }

    async fn scan(&self, pattern: &str) -> Result<Vec<String>, Error> {
        // SCAN may return a key twice.
        let (mut cursor, mut keys) = (0_u64, BTreeSet::new());
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg((cursor, "MATCH", pattern, "COUNT", KEYS_A_CALL));
            let work = |mut connection| async move { scan.query_async(&mut connection).await };
            let (next, found): (u64, Vec<String>) = self.call(PATIENCE, work).await?;
            keys.extend(found);
            if next == 0 {
                return Ok(keys.into_iter().collect());
            }
            cursor = next;
        }
    }

    async fn fields(&self, keys: &[String], with_history: bool) -> Result<Vec<Fields>, Error> {
        const LATEST: [&str; 3] = ["latest", "label", "plan"];
        let mut pipeline = redis::pipe();
        for key in keys {
            match with_history {
                true => pipeline.cmd("HGETALL").arg(key),
                false => pipeline.cmd("HMGET").arg(key).arg(&LATEST),
            };
        }
        let work = |mut connection| async move {
            if with_history {
                return pipeline.query_async(&mut connection).await;
            }
            let hashes: Vec<Vec<Option<Vec<u8>>>> = pipeline.query_async(&mut connection).await?;
            let named = |values: Vec<Option<Vec<u8>>>| {
                LATEST
                    .into_iter()
                    .zip(values)
                    .filter_map(|(name, value)| Some((name.into(), value?)))
                    .collect()
            };
            Ok(hashes.into_iter().map(named).collect())
        };
        self.call(PATIENCE, work).await
    }
}

fn account(key: &str, fields: &Fields) -> Option<Account> {
    let text = |name| str::from_utf8(fields.get(name)?).ok();
    Some(Account {
        digest: key.rsplit_once(':')?.1.parse().ok()?,
        home: key.split(['{', '}']).nth(1)?.parse().ok()?,
        label: text("label")?.into(),
        plan: text("plan").filter(|plan| !plan.is_empty()).map(Into::into),
    })
}

fn unpack(packed: &[u8]) -> Option<[u64; 7]> {
    let numbers: [[u8; 8]; 7] = packed.as_chunks().0.try_into().ok()?;
    Some(numbers.map(|bytes| f64::from_be_bytes(bytes) as u64))
}
