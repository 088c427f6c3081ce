//! Carries the gateway's verdicts on sources into the kernel, and bans to the disk and the fleet.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use edge_limiter_gateway::{Cause, Event};
use edge_limiter_kernel::{self as kernel, Budget, Kernel, Penalty};
use edge_limiter_limits::{Capped, Micros, Moment, Source, escalation::Settings};
use ipnet::IpNet;
use tokio::sync::mpsc::{self, Receiver, Sender};

use crate::{
    Control, Error, Tenant, budgets,
    commands::Banned,
    control::State,
    guard::overlap,
    layers::numbers_for,
    saved::{Ban, RecordKey, Saved},
    with_causes,
};

/// How long a served source skips the budgets that unverified sources share.
const VOUCHED: Duration = Duration::from_secs(15 * 60);
/// How long after its end a ban still lengthens the next.
const REMEMBERED: Micros = Micros::DAY;

#[derive(Default)]
pub(crate) struct Bans {
    pub(crate) settings: Option<Settings>,
    by_source: BTreeMap<Source, Ban>,
    /// In force, but not yet on disk.
    unsaved: BTreeSet<Source>,
    follower: Option<Sender<Banned>>,
}

impl Bans {
    pub(crate) fn live(&self, now: Moment) -> impl Iterator<Item = (Source, &Ban)> {
        self.by_source
            .iter()
            .filter(move |(_, ban)| now < ban.until)
            .map(|(&source, ban)| (source, ban))
    }

    pub(crate) fn latest(&self, source: Source) -> Option<&Ban> {
        self.by_source.get(&source)
    }

    fn is_banned(&self, source: Source, now: Moment) -> bool {
        self.by_source.get(&source).is_some_and(|ban| now < ban.until)
    }
}

impl Control {
    /// The bans that this node makes from now on, as many as the receiver keeps up with.
    pub fn follow_bans(&self) -> Receiver<Banned> {
        let (follower, bans) = mpsc::channel(4096);
        self.bans.lock().follower = Some(follower);
        bans
    }

    pub(crate) async fn escalate(self: Arc<Self>, mut events: Receiver<Event>) {
        while let Some(event) = events.recv().await {
            self.act_on(event);
        }
    }

    fn act_on(&self, event: Event) {
        let (mut bans, now) = (self.bans.lock(), self.store.now());
        match event {
            Event::Served(source) => {
                self.kernel.iter().for_each(|kernel| kernel.vouch(source.address(), VOUCHED))
            }
            // Requests that were under way when a ban began must neither soften nor lengthen it.
            Event::Tighten { source, .. } | Event::Loosen(source) | Event::Ban { source, .. }
                if bans.is_banned(source, now) => {}
            Event::Tighten { source, until, connections } => {
                let connections = budgets::budget(Capped::At(connections), None);
                let penalty = Penalty::Slow { connections, packets: Budget::Unlimited };
                self.in_kernel(|kernel| {
                    kernel.penalise(source.address(), penalty, (until - now).into())
                });
            }
            Event::Loosen(source) => self.in_kernel(|kernel| kernel.lift(source.address())),
            Event::Ban { source, behind_proxy, cause } => {
                let Some(settings) = &bans.settings else { return };
                let earlier = bans.by_source.get(&source).map_or(0, |ban| ban.strikes);
                let length = settings.ban_length(earlier);
                let ban =
                    Ban { at: now, until: now + length, strikes: earlier + 1, behind_proxy, cause };
                tracing::warn!("banned {source} for {length}: {}", ban.why());
                bans.follower.iter().for_each(|follower| {
                    drop(follower.try_send(Banned { source, ban: ban.clone() }))
                });
                self.enforce(&mut bans, source, Some(ban));
                bans.unsaved.insert(source);
                self.ban_to_save.notify_one();
            }
        }
    }

    pub(crate) fn apply_ban(&self, source: Source, saved: &Saved) {
        let mut bans = self.bans.lock();
        if !bans.unsaved.contains(&source) {
            let ban = saved.get(&RecordKey::Ban(source)).filter(|ban: &Ban| saved.since <= ban.at);
            self.enforce(&mut bans, source, ban);
        }
    }

    pub(crate) async fn save_bans(&self, state: &mut State) -> Result<(), Error> {
        let unsaved: Vec<_> = {
            let bans = self.bans.lock();
            bans.unsaved
                .iter()
                .filter_map(|source| Some((*source, bans.by_source.get(source)?.clone())))
                .collect()
        };
        if unsaved.is_empty() {
            return Ok(());
        }
        let records = unsaved.iter().map(|(source, ban)| {
            RecordKey::Ban(*source).holding(ban, Some(ban.until + REMEMBERED))
        });
        state.saved.records.write(records.collect::<Result<_, _>>()?).await?;
        let mut bans = self.bans.lock();
        for (source, saved) in unsaved {
            if bans.by_source.get(&source).is_none_or(|ban| ban.at == saved.at) {
                bans.unsaved.remove(&source);
            }
        }
        Ok(())
    }

    /// Lifts the bans whose limit has been raised or is no longer enforced.
    pub(crate) async fn pardon(&self, state: &mut State) -> Result<(), Error> {
        let now = self.store.now();
        let live: Vec<_> =
            self.bans.lock().live(now).map(|(source, ban)| (source, ban.cause.clone())).collect();
        let pardoned = live.into_iter().filter(|(_, cause)| !state.upholds(cause));
        let sources: Vec<_> = pardoned.map(|(source, _)| source).collect();
        if !sources.is_empty() {
            state
                .saved
                .records
                .write(sources.iter().map(|&source| RecordKey::Ban(source).removal()).collect())
                .await?;
            sources.iter().for_each(|source| {
                tracing::info!("lifted the ban on {source}, whose limit has changed")
            });
            self.forgive(&sources);
        }
        Ok(())
    }

    /// The sources in or around `network` that are banned or slowed.
    pub(crate) fn penalised_near(&self, network: IpNet) -> Result<Vec<Source>, Error> {
        let mut sources: BTreeSet<_> =
            self.bans.lock().live(self.store.now()).map(|(source, _)| source).collect();
        let in_kernel =
            self.kernel.as_ref().map(Kernel::penalties).transpose()?.unwrap_or_default();
        sources.extend(in_kernel.iter().map(|penalty| Source::from(penalty.source.addr())));
        Ok(sources.into_iter().filter(|source| overlap(source.network(), network)).collect())
    }

    /// Ends the sources' penalties on this node, saved or not.
    pub(crate) fn forgive(&self, sources: &[Source]) {
        let mut bans = self.bans.lock();
        for &source in sources {
            bans.unsaved.remove(&source);
            self.enforce(&mut bans, source, None);
        }
    }

    fn enforce(&self, bans: &mut Bans, source: Source, ban: Option<Ban>) {
        let now = self.store.now();
        let live = ban.as_ref().filter(|ban| now < ban.until);
        self.gateway.set_ban(source, live.map(|ban| ban.until));
        self.in_kernel(|kernel| match live.filter(|ban| !ban.behind_proxy) {
            Some(ban) => kernel.penalise(source.address(), Penalty::Ban, (ban.until - now).into()),
            None => kernel.lift(source.address()).map(drop),
        });
        match ban {
            Some(ban) => bans.by_source.insert(source, ban),
            None => bans.by_source.remove(&source),
        };
    }

    /// The gateway refuses the source anyway, so a failure here only costs more.
    fn in_kernel<T>(&self, work: impl FnOnce(&Kernel) -> Result<T, kernel::Error>) {
        if let Some(Err(error)) = self.kernel.as_ref().map(work) {
            tracing::warn!("{}", with_causes(&error));
        }
    }
}

impl State {
    fn upholds(&self, cause: &Cause) -> bool {
        let Cause::Limit { name, plan, org, user, numbers } = cause else {
            return self.config.escalation.is_some();
        };
        let org = self.terms_of(Tenant::of(org.as_deref(), user.as_deref()).as_ref());
        let plan = self.plan_of(org, plan.as_deref());
        let limit = self.limit(name).ok().filter(|_| self.config.escalation.is_some());
        limit.is_some_and(|limit| {
            limit.blocks() && !numbers_for(limit, org, plan).is_faster_than(numbers)
        })
    }
}

impl Ban {
    pub fn why(&self) -> String {
        match &self.cause {
            Cause::Credentials => "it kept sending wrong credentials".to_owned(),
            Cause::Limit { name, numbers, .. } => {
                format!("it kept pressing past {name} ({numbers})")
            }
        }
    }
}
