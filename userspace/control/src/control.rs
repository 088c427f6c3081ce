//! One running instance: how it starts, and the work that it does unasked.

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    path::Path,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use edge_limiter_config::{Config, Flags};
use edge_limiter_gateway::{Event, Gateway, Org, Setup};
use edge_limiter_kernel::{self as kernel, InterfaceStatus, Keeper, Kernel, ListSummary, Policy};
use edge_limiter_limits::{Limit, Moment};
use edge_limiter_store::{Journal, Store};
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc::Receiver};

use crate::{
    Error, Loaded, Tenant,
    bans::Bans,
    history::History,
    saved::{RecordKey, Saved},
    store_options::store_options,
    with_causes,
};

/// How soon an expiry, or another node's change, takes effect.
const TICK: Duration = Duration::from_millis(250);

pub struct Options<'a> {
    pub state_dir: &'a Path,
    /// Laid over the file again at each reload.
    pub flags: Flags,
    pub ignore_saved: bool,
    pub verbose: bool,
    /// Told how many entries of the block list are written, and of how many.
    pub progress: &'a mut dyn FnMut(usize, usize),
}

pub struct Control {
    pub(crate) gateway: Gateway,
    pub(crate) store: Store,
    pub(crate) kernel: Option<Kernel>,
    pub(crate) flags: Flags,
    pub(crate) started_at: Moment,
    /// What `state_dir`, `workers` and the like were at the start. A reload cannot change them.
    pub(crate) first_config: Arc<Config>,
    /// Every command needs it, so nothing holds it over a long read or write.
    pub(crate) state: tokio::sync::Mutex<State>,
    /// Held from the start of a reload to its end, and taken before `state`.
    pub(crate) reloading: tokio::sync::Mutex<()>,
    /// Apart from `state`, so that a ban never waits for a disk, Redis or a reload.
    pub(crate) bans: Mutex<Bans>,
    pub(crate) ban_to_save: Notify,
    /// Taken after `state`, if both are.
    pub(crate) history: tokio::sync::Mutex<History>,
    pub(crate) audit: tokio::sync::Mutex<Journal>,
    pub(crate) admin_address: OnceLock<SocketAddr>,
    /// That of `state`, for those who must not wait for it.
    pub(crate) config: Mutex<Arc<Config>>,
    keeper: Mutex<Option<Keeper>>,
    events: Mutex<Option<Receiver<Event>>>,
}

pub(crate) struct State {
    pub(crate) saved: Saved,
    pub(crate) config: Arc<Config>,
    pub(crate) setup: Arc<Setup>,
    pub(crate) trusted_proxies: Vec<IpNet>,
    pub(crate) block_list: ListSummary,
    /// Why the last reload changed nothing.
    pub(crate) failed_reload: Option<String>,
    /// The limits and the policy in force.
    pub(crate) limits: Vec<Limit>,
    pub(crate) policy: Policy,
    /// The terms in force, of the tenants that have any.
    pub(crate) tenants: HashMap<Tenant, Org>,
    /// When to look at which record again, because something in it ends.
    pub(crate) endings: BTreeSet<(Moment, RecordKey)>,
}

impl Control {
    /// Does all that may need root: opens the state, binds the listeners and loads the filter.
    /// No interface is touched until [`Control::attach`].
    pub fn start(loaded: Loaded, options: Options) -> Result<Self, Error> {
        let Loaded { config, setup, trusted_proxies, block_list } = loaded;
        let Options { state_dir, flags, ignore_saved, verbose, progress } = options;
        let (store, records) = Store::open(store_options(&config, state_dir)?)?;
        let (gateway, events) = Gateway::new(store.clone());
        let filters = !config.kernel.interfaces.is_empty();
        let kernel = filters
            .then(|| Kernel::load(&kernel::Options { state_dir: state_dir.to_owned(), verbose }));

        let started_at = store.now();
        let state = State {
            saved: Saved {
                records,
                since: if ignore_saved { started_at } else { Moment::default() },
            },
            config: config.clone(),
            setup,
            trusted_proxies,
            block_list: ListSummary::default(),
            failed_reload: None,
            limits: Vec::new(),
            policy: Policy::default(),
            tenants: HashMap::new(),
            endings: BTreeSet::new(),
        };
        let control = Self {
            audit: store.journal("audit").into(),
            admin_address: OnceLock::new(),
            config: config.clone().into(),
            history: History::new(&store).into(),
            gateway,
            store,
            kernel: kernel.transpose()?,
            flags,
            started_at,
            first_config: config,
            state: state.into(),
            reloading: ().into(),
            bans: Mutex::default(),
            ban_to_save: Notify::new(),
            keeper: Mutex::new(None),
            events: Some(events).into(),
        };
        let mut state = control.state.blocking_lock();
        control.apply_everything(&mut state)?;
        state.block_list = control.replace_block_list(block_list, progress)?;
        drop(state);
        Ok(control)
    }

    /// Filters the interfaces. It is the last step that needs root.
    pub fn attach(&self) -> Result<(), Error> {
        if let Some(kernel) = &self.kernel {
            *self.keeper.lock() =
                Some(Keeper::start(kernel.attach(&self.first_config.kernel.interfaces)?)?);
        }
        Ok(())
    }

    pub fn detach(&self) -> Result<(), Error> {
        Ok(self.keeper.lock().take().map_or(Ok(()), Keeper::detach)?)
    }

    /// Catches up with the fleet, then keeps up in tasks of its own.
    pub async fn maintain(self: &Arc<Self>) -> Result<(), Error> {
        self.kernel.as_ref().map(Kernel::forward_log).transpose()?;
        self.keeper.lock().as_mut().map(Keeper::follow).transpose()?;
        let mut complaint = None;
        self.tick(&mut complaint).await;
        // Redis must have this node's own usage before it decides. The chores report a failure.
        let _ = self.store.take_turn(0).await;
        tokio::spawn(self.store.clone().maintain());
        if let Some(events) = self.events.lock().take() {
            tokio::spawn(self.clone().escalate(events));
        }
        let control = self.clone();
        tokio::spawn(async move {
            loop {
                let _ = tokio::time::timeout(TICK, control.ban_to_save.notified()).await;
                control.tick(&mut complaint).await;
            }
        });
        Ok(())
    }

    /// Saves what is only in memory. Call it once no request is left.
    pub async fn finish(&self) -> Result<(), Error> {
        self.tick(&mut None).await;
        let saved = self.save_refusals(true).await;
        self.store.close().await?;
        saved
    }

    pub fn gateway(&self) -> &Gateway {
        &self.gateway
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// `None` without a kernel tier.
    pub fn packets(&self) -> Option<kernel::Stats> {
        self.kernel.as_ref()?.stats().ok()
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.lock().clone()
    }

    /// The settings that only a restart changes come from this one.
    pub fn first_config(&self) -> &Config {
        &self.first_config
    }

    /// For `status` to show.
    pub fn set_admin_address(&self, address: SocketAddr) {
        self.admin_address.get_or_init(|| address);
    }

    /// Whether an earlier process had left its filter attached.
    pub fn adopted(&self) -> bool {
        self.kernel.as_ref().is_some_and(Kernel::adopted)
    }

    pub(crate) fn interfaces(&self) -> Vec<InterfaceStatus> {
        self.keeper.lock().as_ref().map(Keeper::interfaces).unwrap_or_default()
    }

    /// A failure that lasts is logged once a minute.
    async fn tick(&self, complained_at: &mut Option<Instant>) {
        let mut state = self.state.lock().await;
        self.collect_refusals(&state).await;
        let saved = self.save_bans(&mut state).await;
        // The store reports an absent Redis itself.
        let _ = state.saved.records.sync().await;
        let applied = self.catch_up(&mut state).await;
        drop(state);
        if let Err(error) =
            applied.and(saved).and(self.save_refusals(false).await).and(self.save_audit().await)
            && complained_at.is_none_or(|at| at.elapsed() > Duration::from_secs(60))
        {
            *complained_at = Some(Instant::now());
            tracing::error!("{}", with_causes(&error));
        }
    }
}
