//! `status`.

use std::path::PathBuf;

use edge_limiter_gateway as gateway;
use edge_limiter_kernel::{self as kernel, Budgets, Class, InterfaceStatus, Kernel, ListSummary};
use edge_limiter_limits::{Mode, Moment, Numbers};
use edge_limiter_store::{Health, Node};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Command, Object, set::is_kernel};
use crate::{
    Control, Error, Tenant, budgets,
    control::State,
    layers::ALL,
    lists::Side,
    saved::{Change, RecordKey},
};

/// `orgs list` has them all.
const OVERRIDES_SHOWN: usize = 100;

/// Show what an instance is doing, and how it differs from its file
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Status {}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub version: String,
    pub pid: u32,
    pub started_at: Moment,
    pub now: Moment,
    pub config: Option<PathBuf>,
    /// URLs, with the ports as bound.
    pub listeners: Vec<String>,
    /// The URL of the admin API over TCP.
    pub admin: Option<String>,
    pub gateway: gateway::Stats,
    pub kernel: Option<KernelStatus>,
    #[schemars(with = "Option<Object>")]
    pub redis: Option<Health>,
    /// Those that share this Redis. None are known while it is out of reach.
    #[schemars(with = "Vec<Object>")]
    pub nodes: Vec<Node>,
    /// Counters in this node's memory.
    pub tracked_keys: usize,
    pub limits: Vec<LimitStatus>,
    /// What `set` has changed.
    pub changes: Vec<SavedChange>,
    /// Overrides that `changes` leaves out.
    pub more_overrides: usize,
    pub allowed: usize,
    pub blocked: usize,
    pub banned: usize,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KernelStatus {
    pub mode: Mode,
    #[schemars(with = "Vec<Object>")]
    pub interfaces: Vec<InterfaceStatus>,
    #[serde(flatten)]
    #[schemars(with = "Object")]
    pub packets: kernel::Stats,
    pub budgets: Vec<BudgetStatus>,
    #[schemars(with = "Object")]
    pub block_list: ListSummary,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BudgetStatus {
    /// A class of packet, or a port.
    pub name: String,
    pub per_source: Numbers,
    pub per_prefix: Numbers,
    pub unverified: Numbers,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LimitStatus {
    pub name: String,
    pub per: String,
    pub numbers: Numbers,
    pub mode: Mode,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SavedChange {
    pub limit: String,
    pub plan: Option<String>,
    #[serde(flatten)]
    pub tenant: Option<Tenant>,
    #[serde(flatten)]
    pub change: Change,
    /// Why it has no effect under the present configuration.
    pub unused: Option<String>,
}

impl Command for Status {
    const NAME: &str = "status";
    const ONLY_READS: bool = true;
    type Reply = Report;

    async fn run(self, control: &Control) -> Result<Report, Error> {
        let nodes = control.store.nodes().await.unwrap_or_default();
        let (state, now) = (control.state.lock().await, control.store.now());
        let records = &state.saved.records;
        let overrides = records.under(RecordKey::OVERRIDES).take(OVERRIDES_SHOWN);
        let changed = records.under("limit/").chain(records.under("plan/")).chain(overrides);
        let changes = changed.filter_map(|record| record.key.parse().ok());
        let urls = state.config.listeners.iter().zip(control.gateway.addresses()).map(
            |(listener, address)| {
                format!("{}://{address}", if listener.tls.is_some() { "https" } else { "http" })
            },
        );
        let limits = state.limits.iter().map(|limit| LimitStatus {
            name: limit.name.clone(),
            per: limit.scope(),
            numbers: limit.numbers,
            mode: limit.mode,
        });
        Ok(Report {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            started_at: control.started_at,
            now,
            config: state.config.file.clone(),
            listeners: urls.collect(),
            admin: control.admin_address.get().map(|address| format!("http://{address}")),
            tracked_keys: control.store.tracked_keys(),
            gateway: control.gateway.stats(),
            kernel: control
                .kernel
                .as_ref()
                .map(|kernel| control.kernel_status(kernel, &state))
                .transpose()?,
            redis: control.store.redis_health(),
            nodes,
            limits: limits.collect(),
            changes: changes.flat_map(|key| control.saved_changes(&state, &key, now)).collect(),
            more_overrides: records.under(RecordKey::OVERRIDES).skip(OVERRIDES_SHOWN).count(),
            allowed: state.listed(Side::Allow, now).len(),
            blocked: state.listed(Side::Block, now).len(),
            banned: control.bans.lock().live(now).count(),
            warnings: control.warnings(&state),
        })
    }
}

impl Control {
    pub(super) fn warnings(&self, state: &State) -> Vec<String> {
        let mut warnings: Vec<_> = state.config.warnings.iter().map(ToString::to_string).collect();
        warnings.extend_from_slice(state.setup.warnings());
        warnings.extend(state.failed_reload.iter().map(|cause| {
            format!("the last reload failed, so the configuration before it is running: {cause}")
        }));
        warnings.extend(self.kernel.iter().flat_map(|_| kernel::host_warnings()));
        let waiting = self.awaiting_restart(&state.config);
        warnings.extend(
            waiting.map(|name| format!("the change to `{name}` takes effect at the next restart")),
        );
        if state.saved.since != Moment::default() {
            warnings.push("--ignore-saved: earlier changes, allows, blocks and bans are kept but not in force".into());
        }
        warnings
    }

    fn kernel_status(&self, kernel: &Kernel, state: &State) -> Result<KernelStatus, Error> {
        let policy = &state.policy;
        let classes =
            Class::ALL.into_iter().map(|class| (class.name().to_owned(), policy.budgets(class)));
        let ports = policy.ports.keys().map(|&port| (port.to_string(), policy.port_budgets(port)));
        let budgets =
            classes.chain(ports).map(|(name, Budgets { per_source, per_prefix, unverified })| {
                let [per_source, per_prefix, unverified] =
                    [per_source, per_prefix, unverified].map(budgets::numbers);
                BudgetStatus { name, per_source, per_prefix, unverified }
            });
        Ok(KernelStatus {
            mode: budgets::mode(policy),
            interfaces: self.interfaces(),
            packets: kernel.stats()?,
            budgets: budgets.collect(),
            block_list: state.block_list.clone(),
        })
    }

    fn saved_changes(&self, state: &State, key: &RecordKey, now: Moment) -> Vec<SavedChange> {
        let (name, plan, tenant) = key.target().unwrap_or_default();
        let changes = state.saved.changes(key, now);
        let unused = match state.limit(name) {
            _ if name == ALL => None,
            _ if is_kernel(name) => {
                self.kernel.is_none().then(|| "this node filters no interface".to_owned())
            }
            Err(_) => Some("the file has no such limit".to_owned()),
            _ if state.check_plan(plan).is_err() => Some("the file has no such plan".to_owned()),
            Ok(limit) if tenant.is_some() && !limit.is_within_org() => {
                Some("orgs share this limit".to_owned())
            }
            Ok(limit) => changes.numbers().suit(limit.kind).err().map(|error| error.to_string()),
        };
        let saved = |change| SavedChange {
            limit: name.to_owned(),
            plan: plan.map(str::to_owned),
            tenant: tenant.cloned(),
            change,
            unused: unused.clone(),
        };
        changes.0.into_iter().map(saved).collect()
    }
}
