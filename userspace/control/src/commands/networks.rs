//! `block`, `unblock`, `allow`, `disallow` and `list`.

use std::net::IpAddr;

use clap::Args;
use edge_limiter_config::Network;
use edge_limiter_kernel::Kernel;
use edge_limiter_limits::{Micros, Moment, Source, text::counted};
use edge_limiter_store::Record;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Command, Done, check_remark, lasting};
use crate::{
    Control, Error,
    control::State,
    error::refuse,
    guard::{self, Lifelines},
    lists::{Listed, Origin, Side},
    saved::{Ban, Listing, RecordKey},
};

/// Refuse all traffic from addresses or prefixes
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Block {
    /// Such as 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32
    #[arg(required = true)]
    pub networks: Vec<Network>,
    /// How long it lasts, such as 1h
    #[arg(long = "for")]
    #[serde(rename = "for")]
    pub duration: Option<Micros>,
    /// Shown by `list`
    #[arg(long)]
    pub reason: Option<String>,
    /// Go ahead even if it looks like a typo or a lock-out
    #[arg(long)]
    #[serde(default)]
    pub force: bool,
    /// Where the operator is connected from
    #[arg(skip)]
    pub caller: Option<IpAddr>,
}

/// Exempt addresses or prefixes from blocks, bans and packet budgets
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Allow(pub Block);

/// Undo `block`, and lift bans; works with no instance running
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Unblock {
    /// As `list` shows them
    #[arg(required = true)]
    pub networks: Vec<Network>,
}

/// Undo `allow`
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Disallow(pub Unblock);

/// Show what is allowed, blocked, banned and slowed
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Lists {
    pub allowed: Vec<Listed>,
    pub blocked: Vec<Listed>,
    pub banned: Vec<Banned>,
    pub slowed: Vec<Slowed>,
    /// How many networks `block_files` add.
    pub in_block_files: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Banned {
    pub source: Source,
    #[serde(flatten)]
    pub ban: Ban,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Slowed {
    pub source: Source,
    pub until: Moment,
}

impl Command for Block {
    const NAME: &str = "block";
    type Reply = Done;

    async fn run(self, control: &Control) -> Result<Done, Error> {
        if !self.force {
            let proxies = control.state.lock().await.trusted_proxies.clone();
            let lifelines = Lifelines::find(control, self.caller, &proxies).await?;
            for &network in &self.networks {
                guard::check_shape(network).and_then(|()| lifelines.check(network))?;
            }
        }
        self.add_to(Side::Block, control).await
    }
}

impl Command for Allow {
    const NAME: &str = "allow";
    type Reply = Done;

    async fn run(self, control: &Control) -> Result<Done, Error> {
        if !self.0.force {
            self.0.networks.iter().copied().try_for_each(guard::check_shape)?;
        }
        self.0.add_to(Side::Allow, control).await
    }
}

impl Block {
    async fn add_to(self, side: Side, control: &Control) -> Result<Done, Error> {
        if self.networks.is_empty() {
            refuse!("name at least one address or prefix");
        }
        check_remark("reason", self.reason.as_ref())?;
        let (mut state, now) = (control.state.lock().await, control.store.now());
        state.check_room(self.networks.len(), now)?;
        let listing =
            Listing { at: now, until: self.duration.map(|span| now + span), reason: self.reason };
        let records = self
            .networks
            .iter()
            .map(|network| side.key(network.prefix()).holding(&listing, listing.until));
        let done = control.commit(&mut state, records.collect::<Result<_, _>>()?).await?;

        let (verb, allowed) = match side {
            Side::Allow => ("Allowed", Vec::new()),
            Side::Block => ("Blocked", overlapping(state.listed(Side::Allow, now), &self.networks)),
        };
        let notes = allowed
            .iter()
            .map(|entry| format!("{} is allowed, which beats a block.", entry.network));
        Ok(done
            .saying(format!("{verb} {}{}.", named(&self.networks), lasting(self.duration)))
            .noting(notes))
    }
}

impl Command for Unblock {
    const NAME: &str = "unblock";
    type Reply = Done;

    async fn run(self, control: &Control) -> Result<Done, Error> {
        let (mut state, now) = (control.state.lock().await, control.store.now());
        let (mut records, mut sources) = (Vec::new(), Vec::new());
        for &network in &self.networks {
            let penalised = control.penalised_near(network.prefix())?;
            match removal(&state, Side::Block, network, now) {
                Err(_) if !penalised.is_empty() => {}
                record => records.push(record?),
            }
            sources.extend(penalised);
        }
        records.extend(sources.iter().map(|&source| RecordKey::Ban(source).removal()));
        // Someone may be locked out, so bans end even if the disk is full.
        control.forgive(&sources);
        let done = control.commit(&mut state, records).await?;
        let left = overlapping(state.listed(Side::Block, now), &self.networks);
        let notes = left.iter().map(|entry| format!("{} is still blocked.", entry.network));
        Ok(done.saying(format!("Unblocked {}.", named(&self.networks))).noting(notes))
    }
}

impl Command for Disallow {
    const NAME: &str = "disallow";
    type Reply = Done;

    async fn run(self, control: &Control) -> Result<Done, Error> {
        let (mut state, now, networks) =
            (control.state.lock().await, control.store.now(), self.0.networks);
        let records: Result<_, _> =
            networks.iter().map(|&network| removal(&state, Side::Allow, network, now)).collect();
        let done = control.commit(&mut state, records?).await?;
        let left = overlapping(state.listed(Side::Allow, now), &networks);
        let notes = left.iter().map(|entry| format!("{} is still allowed.", entry.network));
        Ok(done.saying(format!("No longer allowing {}.", named(&networks))).noting(notes))
    }
}

impl Command for List {
    const NAME: &str = "list";
    const ONLY_READS: bool = true;
    type Reply = Lists;

    async fn run(self, control: &Control) -> Result<Lists, Error> {
        let (state, now) = (control.state.lock().await, control.store.now());
        let penalties =
            control.kernel.as_ref().map(Kernel::penalties).transpose()?.unwrap_or_default();
        let slowed = penalties.into_iter().filter(|penalty| !penalty.banned).map(|penalty| {
            Slowed { source: penalty.source.addr().into(), until: now + penalty.remaining.into() }
        });
        Ok(Lists {
            allowed: state.listed(Side::Allow, now),
            blocked: state.listed(Side::Block, now),
            banned: control
                .bans
                .lock()
                .live(now)
                .map(|(source, ban)| Banned { source, ban: ban.clone() })
                .collect(),
            slowed: slowed.collect(),
            in_block_files: state.block_list.entries,
        })
    }
}

/// The record that takes `network` off a list, or why none can.
fn removal(state: &State, side: Side, network: Network, now: Moment) -> Result<Record, Error> {
    let key = side.key(network.prefix());
    if state.saved.records.get(&key.to_string()).is_some() {
        return Ok(key.removal());
    }
    let (is, undo) =
        if side == Side::Allow { ("allowed", "disallow") } else { ("blocked", "unblock") };
    match overlapping(state.listed(side, now), &[network]).first() {
        Some(Listed { network: listed, from: Origin::File, .. }) => {
            refuse!("{listed} is {is} in the configuration file; remove it there and run `reload`")
        }
        Some(Listed { network: listed, .. }) => {
            refuse!("it is {listed} that is {is}; run `{undo} {listed}`")
        }
        None if side == Side::Block && state.block_list.entries > 0 => {
            refuse!(
                "no command blocked {network}; if one of the `block_files` has it, run `allow {network}`"
            )
        }
        None => refuse!("{network} is not {is}; `list` shows what is"),
    }
}

fn overlapping(mut listed: Vec<Listed>, networks: &[Network]) -> Vec<Listed> {
    const NOTED: usize = 10;
    listed.retain(|entry| {
        networks.iter().any(|network| guard::overlap(entry.network.prefix(), network.prefix()))
    });
    listed.truncate(NOTED);
    listed
}

fn named(networks: &[Network]) -> String {
    match networks {
        [only] => Network(only.prefix()).to_string(),
        _ => counted(networks.len() as u64, "network"),
    }
}
