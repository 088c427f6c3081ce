//! Everything that an operator can ask of an instance.
//!
//! Each command is one type, which is both its command-line arguments and its JSON request.

mod counters;
mod explain;
mod keys;
mod networks;
mod orgs;
mod reload;
mod set;
mod state;
mod status;
mod usage;
mod whose;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

pub use self::{
    counters::{Grant, Reset},
    explain::{AddressReport, Explain, Explanation, InKernel, ListRefusals, Refusals},
    keys::{CreateKey, CreatedKey, Keys, ListKeys, RevokeKey},
    networks::{Allow, Banned, Block, Disallow, List, Lists, Slowed, Unblock},
    orgs::{ListOrgs, OrgLimit, OrgReport, OrgSummary, Orgs, SetOrg, ShowOrg},
    reload::Reload,
    set::{Set, Unset},
    state::{Export, Import},
    status::{BudgetStatus, KernelStatus, LimitStatus, Report, SavedChange, Status},
    usage::{Usage, UsageLine, UsageReport},
};
use crate::{Control, Error};
pub use crate::{
    audit::{Audit, AuditEntry, AuditLog},
    history::Refused,
    lists::{Listed, Origin},
    provenance::{Layer, Statement},
    saved::{Ban, Change, KeyInfo, OrgSettings},
};

/// Stands for what the API's description does not spell out.
type Object = serde_json::Map<String, Value>;

pub trait Command: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    /// As in its URL: `set`, `keys/create`.
    const NAME: &'static str;
    /// Whether it changes nothing, and shows nothing that support staff should not see.
    const ONLY_READS: bool = false;
    type Reply: Serialize + DeserializeOwned + JsonSchema + Send;

    fn run(self, control: &Control) -> impl Future<Output = Result<Self::Reply, Error>> + Send;

    /// Its arguments, without secrets or bulk.
    fn for_audit(&self) -> Value {
        serde_json::json!(self)
    }

    /// The id of what it made.
    fn created(_: &Self::Reply) -> Option<String> {
        None
    }
}

/// The reply to a command that changes something.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Done {
    pub message: String,
    /// What the operator may not expect.
    pub notes: Vec<String>,
}

impl Done {
    pub(crate) fn saying(self, message: String) -> Self {
        Self { message, ..self }
    }

    pub(crate) fn noting(mut self, notes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.notes.extend(notes.into_iter().map(Into::into));
        self
    }
}

/// Checks text that is saved beside a change for people to read.
fn check_remark(flag: &str, remark: Option<&String>) -> Result<(), Error> {
    if remark.is_some_and(|remark| remark.len() > 1000) {
        crate::error::refuse!("--{flag} may have up to 1,000 bytes");
    }
    Ok(())
}

/// ` for 48h`, or nothing.
fn lasting(duration: Option<edge_limiter_limits::Micros>) -> String {
    duration.map(|duration| format!(" for {duration}")).unwrap_or_default()
}
