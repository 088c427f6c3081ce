//! `explain` and `refusals`.

use std::net::IpAddr;

use clap::Args;
use edge_limiter_config::Network;
use edge_limiter_gateway::Episode;
use edge_limiter_kernel::Kernel;
use edge_limiter_limits::{Micros, Mode, Moment, Source};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Command;
use crate::{
    Control, Error, budgets,
    error::refuse,
    history::Refused,
    lists::{Listed, Side},
    saved::Ban,
};

/// After every key of an episode.
const END: &str = "~";
const OF_AN_ADDRESS: usize = 10;

/// Say why a request was refused, or how an address is treated
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Explain {
    /// The X-Request-Id of a refusal, or an IP address
    #[arg(value_name = "REQUEST_ID|ADDRESS")]
    pub subject: String,
}

/// List refusals, the latest first
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListRefusals {
    /// Only this org's
    #[arg(long)]
    pub org: Option<String>,
    /// Only this user's
    #[arg(long)]
    pub user: Option<String>,
    /// Only this limit's
    #[arg(long)]
    pub limit: Option<String>,
    /// How far back to look, such as 1h [default: all that is kept]
    #[arg(long)]
    pub since: Option<Micros>,
    /// What limits in the modes report and warn would have refused
    #[arg(long)]
    #[serde(default)]
    pub would: bool,
    /// The most entries to list [default: 100]
    #[arg(long)]
    pub most: Option<usize>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Explanation {
    Request {
        /// The second of the request that was asked about.
        at: Moment,
        #[serde(flatten)]
        refused: Box<Refused>,
    },
    Address(Box<AddressReport>),
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AddressReport {
    pub address: IpAddr,
    pub now: Moment,
    pub allowed: Vec<Listed>,
    pub blocked: Vec<Listed>,
    pub in_block_files: bool,
    pub is_trusted_proxy: bool,
    /// Its latest ban, which may have ended.
    pub ban: Option<Ban>,
    /// `None` without a kernel tier.
    pub kernel: Option<InKernel>,
    #[serde(flatten)]
    pub latest: Refusals,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct InKernel {
    pub mode: Mode,
    pub banned_until: Option<Moment>,
    pub slowed_until: Option<Moment>,
    /// An estimate, if it is among the top sources.
    pub packets_refused: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Refusals {
    pub refusals: Vec<Refused>,
    pub notes: Vec<String>,
}

impl Command for Explain {
    const NAME: &str = "explain";
    const ONLY_READS: bool = true;
    type Reply = Explanation;

    async fn run(self, control: &Control) -> Result<Explanation, Error> {
        let text = self.subject.trim();
        if let Ok(address) = text.strip_suffix("/64").unwrap_or(text).parse::<IpAddr>() {
            return Ok(Explanation::Address(
                control.address_report(address.to_canonical()).await?.into(),
            ));
        }
        let Some((key, at)) = Episode::key_of(text) else {
            refuse!("{text:?} is neither an IP address nor a request id of 32 hexadecimal digits");
        };
        let mut found = control.find_refusals(key.clone()..key + END, 1, |_| true).await?;
        let Some(refused) = found.refusals.pop() else {
            let keep = control.state.lock().await.config.telemetry.refusals.keep;
            let gap = if found.lacks_other_nodes {
                "; Redis is out of reach, so ask the node that served it"
            } else {
                ""
            };
            refuse!(
                "no limit, block or ban is known to have refused that request; refusals are kept for up to {}, \
                 and a 429 with no `error.request_id` came from the service itself{gap}",
                keep.in_words()
            );
        };
        Ok(Explanation::Request { at, refused: refused.into() })
    }
}

impl Command for ListRefusals {
    const NAME: &str = "refusals";
    const ONLY_READS: bool = true;
    type Reply = Refusals;

    async fn run(self, control: &Control) -> Result<Refusals, Error> {
        let since = self.since.map(|span| control.store.now() - span).unwrap_or_default();
        let wanted = |episode: &Episode| {
            let limit = episode.limit.as_ref().map(|breach| &breach.name);
            since <= episode.last
                && self.would == episode.code.is_none()
                && (self.org.is_none() || self.org == episode.org)
                && (self.user.is_none() || self.user == episode.user)
                && (self.limit.is_none() || self.limit.as_ref() == limit)
        };
        let most = self.most.unwrap_or(100);
        let mut found = control
            .find_refusals(Episode::first_key_at(since)..END.into(), most.saturating_add(1), wanted)
            .await?;
        let mut notes = found.notes();
        if found.refusals.len() > most {
            found.refusals.pop();
            notes.push(
                "There are more; raise --most, or narrow the list with --org, --limit or --since."
                    .into(),
            );
        }
        Ok(Refusals { refusals: found.refusals, notes })
    }
}

impl Control {
    async fn address_report(&self, address: IpAddr) -> Result<AddressReport, Error> {
        let (source, now) = (Source::from(address), self.store.now());
        let keys = Episode::first_key_at(now - Micros::DAY)..END.into();
        let found = self
            .find_refusals(keys, OF_AN_ADDRESS, |episode| Source::from(episode.address) == source)
            .await?;

        let state = self.state.lock().await;
        let covers = |network: Network| network.prefix().contains(&address);
        let [allowed, blocked] = [Side::Allow, Side::Block].map(|side| {
            state.listed(side, now).into_iter().filter(|entry| covers(entry.network)).collect()
        });
        let in_kernel = |kernel: &Kernel| {
            let penalty =
                kernel.penalties()?.into_iter().find(|penalty| penalty.source == source.network());
            let until = |banned| {
                penalty
                    .filter(|penalty| penalty.banned == banned)
                    .map(|penalty| now + penalty.remaining.into())
            };
            let top =
                kernel.stats()?.top_sources.into_iter().find(|top| top.source == source.network());
            Ok::<_, Error>(InKernel {
                mode: budgets::mode(&state.policy),
                banned_until: until(true),
                slowed_until: until(false),
                packets_refused: top.map(|top| top.packets),
            })
        };
        Ok(AddressReport {
            address,
            now,
            allowed,
            blocked,
            in_block_files: self.gateway.is_in_block_files(address),
            is_trusted_proxy: state.trusted_proxies.iter().any(|proxy| proxy.contains(&address)),
            ban: self.bans.lock().latest(source).cloned(),
            kernel: self.kernel.as_ref().map(in_kernel).transpose()?,
            latest: Refusals { notes: found.notes(), refusals: found.refusals },
        })
    }
}
