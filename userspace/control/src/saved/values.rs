//! What the records hold. Their JSON is part of the stored format.

use edge_limiter_gateway::Cause;
use edge_limiter_limits::{Moment, Zone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct OrgSettings {
    pub plan: Option<String>,
    pub billing_day: Option<u8>,
    pub time_zone: Option<Zone>,
}

/// An API key, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeyInfo {
    pub id: String,
    pub org: Name,
    pub user: Option<Name>,
    pub plan: Option<String>,
    pub scopes: Vec<String>,
    pub note: Option<String>,
    pub created_at: Moment,
    pub expires_at: Option<Moment>,
    pub revoked_at: Option<Moment>,
}

/// An `allow` or a `block`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Listing {
    pub(crate) at: Moment,
    pub(crate) until: Option<Moment>,
    pub(crate) reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ban {
    pub at: Moment,
    pub until: Moment,
    /// How many bans in a row this source has had, this one included.
    pub strikes: usize,
    /// Its packets carry a proxy's address, so only the gateway can refuse it.
    pub behind_proxy: bool,
    pub cause: Cause,
}
