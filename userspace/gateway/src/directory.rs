//! The orgs and API keys that operators have set up.

use std::{collections::BTreeMap, sync::Arc};

use edge_limiter_limits::{Digest, Moment, Numbers, Subject, Zone};

use crate::{Map, identity::Caller};

/// The issuer within which the users of API keys are counted.
pub const API_KEY_ISSUER: &str = "edge-limiter:api-key";

#[derive(Clone, Debug, Default)]
pub struct Org {
    pub plan: Option<String>,
    pub zone: Option<Zone>,
    pub billing_day: Option<u8>,
    /// By the limit's name.
    pub overrides: BTreeMap<String, Numbers>,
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
    /// `None` for a key that was revoked.
    keys: Map<Digest, Option<Arc<Caller>>>,
}

impl ApiKey {
    /// All that is kept of a key's secret.
    pub fn digest(secret: &str) -> Digest {
        Digest::of([b"api key", secret.as_bytes()])
    }
}

impl Directory {
    pub(crate) fn set_org(&self, name: &str, org: Option<Org>) {
        let digest = Subject::org(name).digest;
        match org {
            Some(org) => drop(self.orgs.insert(digest, org.into())),
            None => drop(self.orgs.remove(&digest)),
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

    pub(crate) fn org(&self, org: &Subject) -> Option<Arc<Org>> {
        self.orgs.get(&org.digest).map(|org| org.clone())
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
