//! The `escalation` section.

use edge_limiter_limits::{Micros, Rate, escalation::Settings};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Located, Network, Problem, shapes::one_or_many};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Escalation {
    after: Located<Rate>,
    #[serde(deserialize_with = "one_or_many")]
    bans: Vec<Micros>,
    #[serde(deserialize_with = "one_or_many")]
    networks: Vec<Network>,
    signed_in: SignedIn,
}

#[derive(Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum SignedIn {
    Slow,
    Ban,
}

impl Escalation {
    pub(crate) fn settings(self) -> Result<Settings, Problem> {
        if self.after.count == 0 || self.after.period > Micros::HOUR {
            let message = "`after` needs at least one refusal in at most an hour; to stop it, write `escalation: off`";
            return Err(self.after.problem(message));
        }
        Ok(Settings {
            after: *self.after,
            bans: self.bans,
            networks: self.networks.into_iter().map(Network::prefix).collect(),
            ban_signed_in: self.signed_in == SignedIn::Ban,
        })
    }
}

impl Default for Escalation {
    fn default() -> Self {
        let Settings { after, bans, .. } = Settings::default();
        Self { after: after.into(), bans, networks: Vec::new(), signed_in: SignedIn::Slow }
    }
}
