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

use serde::{Deserialize, Serialize, de::DeserializeOwned};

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
    history::Refused,
    lists::{Listed, Origin},
    provenance::{Layer, Statement},
    saved::{Ban, Change, KeyInfo, OrgSettings},
};

pub trait Command: Serialize + DeserializeOwned + Send + 'static {
    /// As in its URL: `set`, `keys/create`.
    const NAME: &'static str;
    type Reply: Serialize + DeserializeOwned + Send;

    fn run(self, control: &Control) -> impl Future<Output = Result<Self::Reply, Error>> + Send;
}

/// The reply to a command that changes something.
#[derive(Debug, Default, Serialize, Deserialize)]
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
