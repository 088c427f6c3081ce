//! The handle through which a process governs its filter.

use std::{
    net::IpAddr,
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use aya::maps::{Map, MapData, PerCpuArray};
use ipnet::IpNet;
use parking_lot::Mutex;
use rustix::rand::{GetRandomFlags, getrandom};
use xdp_limiter_common::{
    Nanos,
    address::Source,
    counters::Counters,
    hash::mix,
    state::{Clock, Identity, LAYOUT},
};

use crate::{
    ActivePenalty, Attachments, Entry, Error, List, ListSummary, Penalty, Policy, Stats,
    block_list::BlockList,
    clock,
    entries::Entries,
    error::Attempt,
    host,
    instance::{self, Instance},
    log,
    penalties::Penalties,
    program::{Object, Programs},
    settings::{self, Rules},
    shared::{Plain, SharedState},
};

pub struct Options {
    /// Identifies the instance: a program left attached for this folder is adopted.
    pub state_dir: PathBuf,
    /// Whether the program writes diagnostics for [`Kernel::forward_log`].
    pub verbose: bool,
}

/// A loaded filter. Dropping it detaches nothing.
pub struct Kernel {
    pub(crate) object: Object,
    log: Mutex<Option<log::Reader>>,
    owner: instance::Owner,
    adopted: bool,
    rules: Rules,
    state: SharedState,
    counters: PerCpuArray<MapData, Plain<Counters>>,
    entries: Mutex<Entries>,
    block_list: Mutex<BlockList>,
    penalties: Mutex<Penalties>,
    /// Zero while the clock runs.
    stopped_at: AtomicU64,
}

impl Kernel {
    /// Loads the programs with the default policy, or over the state of an earlier process.
    /// Only one process may hold a state folder's filter at a time.
    pub fn load(options: &Options) -> Result<Self, Error> {
        host::require_privileges()?;
        let owner = instance::owner(&options.state_dir);
        let inherited = Instance::find(owner).map(Instance::into_usable_maps).unwrap_or_default();
        let mut object = Object::load(&inherited, options.verbose)?;

        let Map::Array(state) = object.take_map(instance::STATE)? else {
            return None.to("find the state map");
        };
        let mut state = SharedState::new(&state).to("map the program's state")?;
        let is_fresh = !inherited.contains_key(instance::STATE);
        if is_fresh {
            let clock = clock::calibrate(object.jiffies_reader()?)?;
            let mut seed = [0; 8];
            getrandom(&mut seed, GetRandomFlags::empty()).to("draw a random key")?;
            state.settings(|settings| {
                (settings.clock, settings.seed) = (clock, u64::from_ne_bytes(seed));
            });
            state.claim(Identity { owner, layout: LAYOUT });
        }

        let [first, second] = instance::BLOCK_LISTS.map(|name| object.take_map(name));
        let kernel = Self {
            owner,
            adopted: !inherited.is_empty(),
            rules: Rules { seed: state.settings(|settings| settings.seed), tick: clock::tick() },
            counters: object.take_map(instance::COUNTERS)?.try_into().to("open the counters")?,
            entries: Entries::open(object.take_map(instance::ENTRIES)?)?.into(),
            block_list: BlockList::open([first?, second?])?.into(),
            penalties: Penalties::open(object.take_map(instance::PENALTIES)?)?.into(),
            log: Some(log::Reader::open(&mut object.0)?).into(),
            object,
            state,
            stopped_at: AtomicU64::new(0),
        };
        if is_fresh {
            kernel.apply(&Policy::default())?;
            kernel.entries.lock().announce(&kernel.state);
            kernel.penalties.lock().announce(&kernel.state)?;
        }
        Ok(kernel)
    }

    /// Whether an earlier process had left a program attached for this state folder.
    pub fn adopted(&self) -> bool {
        self.adopted
    }

    /// Filters exactly these interfaces. An earlier program of this instance is replaced in one
    /// step. If one interface fails, those that had no program before are left without.
    pub fn attach(&self, interfaces: &[String]) -> Result<Attachments, Error> {
        let programs = Programs::open(self.object.attachable_ids()?)?;
        Attachments::attach(programs, self.owner, interfaces)
    }

    /// Starts a thread that hands the program's diagnostics to `tracing`.
    pub fn forward_log(&self) -> Result<(), Error> {
        self.log.lock().take().map_or(Ok(()), log::Reader::forward)
    }

    pub fn apply(&self, policy: &Policy) -> Result<(), Error> {
        policy.validate()?;
        let cookies_work = host::conntrack_accepts_cookies();
        self.state.settings(|current| {
            settings::write(policy, cookies_work, self.rules, current, self.state.traffic());
        });
        Ok(())
    }

    /// Adds a network to a list, or changes when it leaves.
    pub fn add_entry(&self, entry: Entry) -> Result<(), Error> {
        self.entries.lock().add(entry, &self.state, self.now())
    }

    /// Returns whether exactly this network was on the list.
    pub fn remove_entry(&self, list: List, network: IpNet) -> Result<bool, Error> {
        self.entries.lock().remove(list, network, self.now())
    }

    /// Makes these the only entries. One that stays is in force throughout.
    pub fn replace_entries(&self, entries: &[Entry]) -> Result<(), Error> {
        self.entries.lock().replace(entries, &self.state, self.now())
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.entries.lock().live(self.now())
    }

    /// Swaps the bulk block list in one step, sparing the host's own networks. `progress` is
    /// given the entries written so far and their total. After an error the old list stays.
    pub fn replace_block_list(
        &self,
        networks: Vec<IpNet>,
        progress: impl FnMut(usize, usize),
    ) -> Result<ListSummary, Error> {
        self.block_list.lock().replace(networks, &self.state, progress)
    }

    /// Replaces any penalty on the source (an IPv4 address or an IPv6 /64) around `address`.
    pub fn penalise(&self, address: IpAddr, penalty: Penalty, ttl: Duration) -> Result<(), Error> {
        let now = self.now();
        let value = penalty.encode(self.rules, clock::after(now, ttl))?;
        self.penalties.lock().set(address.into(), value, &self.state, now)
    }

    /// Returns whether the source had a penalty.
    pub fn lift(&self, address: IpAddr) -> Result<bool, Error> {
        self.penalties.lock().lift(address.into(), self.now())
    }

    pub fn penalties(&self) -> Result<Vec<ActivePenalty>, Error> {
        self.penalties.lock().active(self.now())
    }

    /// Lets a source skip the budgets that unverified sources share. It takes no lock and no
    /// system call. When the table is full, the vouchers closest to their end give way.
    pub fn vouch(&self, address: IpAddr, ttl: Duration) {
        let tag = mix(self.rules.seed, Source::from(address).0);
        self.state.traffic().vouched.record(tag, clock::after(self.now(), ttl));
    }

    pub fn stats(&self) -> Result<Stats, Error> {
        let per_cpu = self.counters.get(&0, 0).to("read the counters")?;
        Ok(Stats::sum(per_cpu.iter().map(|counters| &counters.0), self.now()))
    }

    /// Stops the programs' clock, and this handle's, at `time`.
    pub(crate) fn stop_clock(&self, time: Nanos) {
        self.stopped_at.store(time, Relaxed);
        self.state.settings(|settings| settings.clock = Clock { tick: 0, base: time });
    }

    pub(crate) fn now(&self) -> Nanos {
        match self.stopped_at.load(Relaxed) {
            0 => clock::now(),
            time => time,
        }
    }
}
