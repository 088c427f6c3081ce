//! The orgs and API keys that operators have set up.

use std::sync::Arc;

use edge_limiter_limits::{Digest, Moment, Numbers, Subject, Zone};

use crate::{Map, identity::Caller};

/// The issuer within which the users of API keys are counted.
pub const API_KEY_ISSUER: &str = "edge-limiter:api-key";

/// No org's name has a control character.
const ORG_OF_ONE: &str = "\0user ";

/// The terms of an org, or of a user with no org.
#[derive(Clone, Debug, Default)]
pub struct Org {
    pub plan: Option<String>,
    pub zone: Option<Zone>,
    pub billing_day: Option<u8>,
    /// Each with its limit's name.
    pub overrides: Arc<[(String, Numbers)]>,
}

#[derive(Clone, Debug)]
pub struct ApiKey {
    pub id: String,
    pub org: String,
    pub user: Option<String>,
    pub plan: Option<String>,
    pub scopes: Vec<String>,
    pub expires: Option<Moment>,
    pub revoked: bool,
}

#[derive(Default)]
pub(crate) struct Directory {
    orgs: Map<Digest, Arc<Org>>,
    /// Those with no org, by name.
    users: Map<String, Arc<Org>>,
    /// `None` for a key that was revoked.
    keys: Map<Digest, Option<Arc<Caller>>>,
}

impl Org {
    /// The name under which a user with no org is given terms. No real org can have it.
    pub fn name_for_user(user: &str) -> String {
        format!("{ORG_OF_ONE}{user}")
    }

    /// Its override of the limit, laid over the numbers of its plan.
    #[inline]
    pub fn numbers(&self, limit: &str, on_plan: Numbers) -> Numbers {
        let own = self.overrides.iter().find(|(name, _)| name == limit);
        own.map_or(on_plan, |(_, own)| own.over(on_plan))
    }
}

impl ApiKey {
    /// All that is kept of a key's secret.
    pub fn digest(secret: &str) -> Digest {
        Digest::of([b"api key", secret.as_bytes()])
    }
}

impl Directory {
    pub(crate) fn set_org(&self, name: &str, org: Option<Org>) {
        match (name.strip_prefix(ORG_OF_ONE), org) {
            (Some(user), Some(org)) => drop(self.users.insert(user.to_owned(), org.into())),
            (Some(user), None) => drop(self.users.remove(user)),
            (None, Some(org)) => drop(self.orgs.insert(Subject::org(name).digest, org.into())),
            (None, None) => drop(self.orgs.remove(&Subject::org(name).digest)),
        }
    }

    pub(crate) fn set_key(&self, digest: Digest, key: Option<ApiKey>) {
        match key {
            Some(key) => drop(self.keys.insert(
                digest,
                Some(key).filter(|key| !key.revoked).and_then(Caller::of_key).map(Arc::new),
            )),
            None => drop(self.keys.remove(&digest)),
        }
    }

    pub(crate) fn org_of(&self, caller: &Caller) -> Option<Arc<Org>> {
        match &caller.org {
            Some(org) => self.orgs.get(&org.digest).map(|org| org.clone()),
            None => self.users.get(caller.user_name()).map(|org| org.clone()),
        }
    }

    /// The key's holder, or what to tell whoever sent it.
    pub(crate) fn key(&self, secret: &str, now: Moment) -> Result<Arc<Caller>, &'static str> {
        match self.keys.get(&ApiKey::digest(secret)).as_deref() {
            None => Err("The API key is not known."),
            Some(None) => Err("The API key has been revoked."),
            Some(Some(caller)) if caller.expires <= now => Err("The API key has expired."),
            Some(Some(caller)) => Ok(caller.clone()),
        }
    }
}
