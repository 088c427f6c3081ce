//! Bans and tighter thresholds that the gateway asks for. They end in the kernel, by its clock.

use std::time::Duration;

use aya::maps::{HashMap, Map, MapData, MapError};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use xdp_limiter_common::{
    Nanos, SECOND,
    address::Source,
    lists::{MAX_PENALTIES, PenaltyValue},
};

use crate::{
    Budget, Error,
    error::Attempt,
    settings::{Owner, Rules},
    shared::{Plain, SharedState},
};

/// Applies to the gateway's ports only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Penalty {
    /// Thresholds on new connections and on the packets of established ones.
    Slow { connections: Budget, packets: Budget },
    /// Drops everything, established connections included.
    Ban,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActivePenalty {
    pub source: IpNet,
    /// Otherwise the source is slowed.
    pub banned: bool,
    pub remaining: Duration,
}

impl Penalty {
    pub(crate) fn encode(self, rules: Rules, until: Nanos) -> Result<PenaltyValue, Error> {
        let Self::Slow { connections, packets } = self else {
            return Ok(PenaltyValue { until, banned: 1, ..PenaltyValue::default() });
        };
        connections.validate("a slowed source's connections")?;
        packets.validate("a slowed source's packets")?;
        let connections = rules.rule(connections, Owner::Penalty, 0).for_proven_sources();
        let packets = rules.rule(packets, Owner::Penalty, 1).for_proven_sources();
        Ok(PenaltyValue { until, banned: 0, connections, packets })
    }
}

pub(crate) struct Penalties {
    map: HashMap<MapData, u64, Plain<PenaltyValue>>,
    /// A full map is searched for ended penalties no more than once a second.
    swept_at: Nanos,
}

impl Penalties {
    pub(crate) fn open(map: Map) -> Result<Self, Error> {
        Ok(Self { map: map.try_into().to("open the penalties")?, swept_at: 0 })
    }

    /// Makes a new state look for penalties that came from another layout.
    pub(crate) fn announce(&self, state: &SharedState) -> Result<(), Error> {
        let last_end = self.all()?.iter().map(|(_, penalty)| penalty.until).max();
        state.settings(|settings| settings.penalties_until = last_end.unwrap_or(0));
        Ok(())
    }

    pub(crate) fn set(
        &mut self,
        source: Source,
        penalty: PenaltyValue,
        state: &SharedState,
        now: Nanos,
    ) -> Result<(), Error> {
        state.settings(|settings| {
            settings.penalties_until = settings.penalties_until.max(penalty.until);
        });
        let mut result = self.map.insert(source.0, Plain(penalty), 0);
        if is_full(&result) && now >= self.swept_at + SECOND {
            self.sweep(now)?;
            result = self.map.insert(source.0, Plain(penalty), 0);
        }
        if is_full(&result) { Err(Error::TooManyPenalties) } else { result.to("write a penalty") }
    }

    pub(crate) fn lift(&mut self, source: Source, now: Nanos) -> Result<bool, Error> {
        let penalty = match self.map.get(&source.0, 0) {
            Err(MapError::KeyNotFound) => return Ok(false),
            found => found.to("read a penalty")?,
        };
        self.map.remove(&source.0).to("lift a penalty")?;
        Ok(penalty.0.until > now)
    }

    pub(crate) fn active(&self, now: Nanos) -> Result<Vec<ActivePenalty>, Error> {
        let live = self.all()?.into_iter().filter(|(_, penalty)| penalty.until > now);
        let mut active: Vec<_> = live
            .map(|(source, penalty)| ActivePenalty {
                source: network_of(source),
                banned: penalty.banned != 0,
                remaining: Duration::from_nanos(penalty.until - now),
            })
            .collect();
        active.sort_by_key(|penalty| penalty.source);
        Ok(active)
    }

    fn sweep(&mut self, now: Nanos) -> Result<(), Error> {
        self.swept_at = now;
        let mut ended = self.all()?.into_iter().filter(|(_, penalty)| penalty.until <= now);
        ended.try_for_each(|(source, _)| self.map.remove(&source.0)).to("remove an ended penalty")
    }

    fn all(&self) -> Result<Vec<(Source, PenaltyValue)>, Error> {
        let items = self.map.iter().take(MAX_PENALTIES);
        let all = items.map(|item| item.map(|(source, penalty)| (Source(source), penalty.0)));
        all.collect::<Result<_, _>>().to("read the penalties")
    }
}

pub(crate) fn network_of(source: Source) -> IpNet {
    let (address, length) = source.network();
    IpNet::new_assert(address, length)
}

fn is_full(result: &Result<(), MapError>) -> bool {
    matches!(result, Err(MapError::SyscallError(error)) if error.io_error.raw_os_error() == Some(libc::E2BIG))
}
