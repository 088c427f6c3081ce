//! Reading and restoring quota usage in Redis, for reports and exports.

use std::collections::BTreeSet;

use edge_limiter_limits::{Digest, Period};
use futures_util::future::try_join_all;

use super::{Line, Link, Operation, Request, Terms, request::unpack_numbers};
use crate::{
    Error, UsageRow, Whose,
    charge::Family,
    usage::{Account, from_numbers, to_numbers},
};

const KEYS_A_CALL: usize = 2000;
/// Any more in the latest period's field are the holds of leases.
const PERIOD_BYTES: usize = 7 * 8;

/// A subject's home and digest.
pub(crate) type Holder = (Digest, Digest);

impl Link {
    /// Those that have usage under `limit`.
    pub(crate) async fn holders(
        &self,
        limit: &str,
        whose: Whose<'_>,
    ) -> Result<Vec<Holder>, Error> {
        let (tag, slots) = match whose {
            Whose::One(subject) => return Ok(vec![(subject.home, subject.digest)]),
            Whose::Within(home) => (home.digest.to_string(), vec![self.slot(home.digest)]),
            Whose::All => ("*".to_owned(), self.a_slot_of_each_master().await?),
        };
        let pattern = format!("{}:{{{tag}}}:quota:{limit}:*", self.0.node.prefix);
        // SCAN may return a key twice.
        let mut holders = BTreeSet::new();
        for slot in slots {
            let mut cursor = 0_u64;
            loop {
                let mut scan = redis::cmd("SCAN");
                scan.arg((cursor, "MATCH", &pattern, "COUNT", KEYS_A_CALL));
                let keys: Vec<String>;
                ((cursor, keys), _) = self.query(slot, scan).await?;
                holders.extend(keys.iter().filter_map(|key| holder(key)));
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(holders.into_iter().collect())
    }

    /// The latest period of each holder and their earlier ones that start in `starts`; and the
    /// holders whose leases may have spent more.
    pub(crate) async fn usage(
        &self,
        limit: &str,
        holders: &[Holder],
        starts: Option<Period>,
    ) -> Result<(Vec<UsageRow>, BTreeSet<Holder>), Error> {
        let (mut rows, mut leased) = (Vec::new(), BTreeSet::new());
        for holders in holders.chunks(KEYS_A_CALL) {
            let hashes = try_join_all(
                holders.iter().map(|&holder| self.fields(limit, holder, starts.is_some())),
            );
            for (&(home, digest), fields) in holders.iter().zip(hashes.await?) {
                let field =
                    |wanted| fields.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
                let text = |name| str::from_utf8(field(name)?).ok().filter(|text| !text.is_empty());
                let label = text("label").unwrap_or_default().into();
                let account = Account { digest, home, label, plan: text("plan").map(Into::into) };
                if field("latest").is_some_and(|latest| latest.len() > PERIOD_BYTES) {
                    leased.insert((home, digest));
                }
                for (name, packed) in fields
                    .iter()
                    .filter(|(name, _)| name == "latest" || name.parse::<u32>().is_ok())
                {
                    let usage = from_numbers(unpack_numbers(packed).ok_or(Error::Reply)?);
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
        Ok((rows, leased))
    }

    /// A request about each row, which brings its usage. `from` names the node that hands it over.
    pub(crate) fn bring(&self, operation: Operation, rows: &[UsageRow], from: u64) -> Vec<Request> {
        let request = |row: &UsageRow| {
            let line = Line::of_account(Family::Quota, &row.limit, &row.account, Terms::QUOTA);
            self.request(
                operation,
                [Line { cost: from.cast_signed(), numbers: &to_numbers(row.usage), ..line }],
            )
        };
        rows.iter().map(request).collect()
    }

    /// Says what is wrong with a Redis that may delete quotas to free memory.
    pub(crate) async fn eviction_warning(&self) -> Option<String> {
        for slot in self.a_slot_of_each_master().await.ok()? {
            let (info, _): (String, _) =
                self.query(slot, redis::cmd("INFO").arg("memory").clone()).await.ok()?;
            let field = |name| info.lines().find_map(|line| line.strip_prefix(name));
            let policy = field("maxmemory_policy:")?;
            if policy != "noeviction" && field("maxmemory:")? != "0" {
                return Some(format!(
                    "Redis's maxmemory-policy is {policy}, so it may delete quotas unseen; set it to noeviction"
                ));
            }
        }
        None
    }

    async fn a_slot_of_each_master(&self) -> Result<Vec<u16>, Error> {
        self.directory().refresh().await;
        let slots: Vec<_> = self.directory().masters().into_iter().map(|(slot, _)| slot).collect();
        if slots.is_empty() { Err(self.directory().unreachable()) } else { Ok(slots) }
    }

    async fn fields(
        &self,
        limit: &str,
        (home, digest): Holder,
        with_history: bool,
    ) -> Result<Vec<(String, Vec<u8>)>, Error> {
        const LATEST: [&str; 3] = ["latest", "label", "plan"];
        let mut command = redis::cmd(if with_history { "HGETALL" } else { "HMGET" });
        let mut key = Vec::new();
        self.write_key(&mut key, Family::Quota, limit, (home, digest));
        command.arg(key);
        if with_history {
            return Ok(self.query(self.slot(home), command).await?.0);
        }
        command.arg(&LATEST);
        let (values, _): (Vec<Option<Vec<u8>>>, _) = self.query(self.slot(home), command).await?;
        Ok(LATEST
            .into_iter()
            .zip(values)
            .filter_map(|(name, value)| Some((name.into(), value?)))
            .collect())
    }
}

fn holder(key: &str) -> Option<Holder> {
    let home = key.split(['{', '}']).nth(1)?.parse().ok()?;
    Some((home, key.rsplit_once(':')?.1.parse().unwrap_or(home)))
}
