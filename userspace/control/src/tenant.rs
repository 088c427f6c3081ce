//! Whoever can have a plan and overrides of its own: an org, or a user with no org.

use std::fmt;

use edge_limiter_config::Auth;
use edge_limiter_gateway::{API_KEY_ISSUER, Org};
use edge_limiter_limits::{Key, Limit, Subject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Name, error::refuse};

/// An org and a user of one name have nothing to do with each other.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Tenant {
    Org(Name),
    /// With no org.
    User(Name),
}

impl Tenant {
    /// From a command's `--org` and `--user`.
    pub(crate) fn named(org: Option<Name>, user: Option<Name>) -> Result<Option<Self>, Error> {
        if org.is_some() && user.is_some() {
            refuse!("here --user is for a user with no org; a user of an org has its org's terms");
        }
        Ok(org.map(Self::Org).or(user.map(Self::User)))
    }

    /// The tenant of a caller with these names.
    pub(crate) fn of(org: Option<&str>, user: Option<&str>) -> Option<Self> {
        match org {
            Some(org) => org.parse().ok().map(Self::Org),
            None => user?.parse().ok().map(Self::User),
        }
    }

    /// To start a sentence with.
    pub fn capitalised(&self) -> String {
        let mut words = self.to_string();
        words[..1].make_ascii_uppercase();
        words
    }

    pub(crate) fn name_in_gateway(&self) -> String {
        match self {
            Self::Org(name) => name.to_string(),
            Self::User(name) => Org::name_for_user(name),
        }
    }

    /// What a limit with `per: org` may count it as.
    pub(crate) fn subjects(&self, auth: &Auth) -> Vec<Subject> {
        match self {
            Self::Org(name) => vec![Subject::org(name)],
            Self::User(name) => users(auth, None, name),
        }
    }

    /// Whether `limit` has one counter for the tenant as a whole.
    pub(crate) fn is_counted_whole_by(&self, limit: &Limit) -> bool {
        matches!((self, &limit.per[..]), (_, [Key::Org]) | (Self::User(_), [Key::User]))
    }
}

/// The user of this name at each issuer.
pub(crate) fn users(auth: &Auth, org: Option<&str>, name: &str) -> Vec<Subject> {
    let issuers = auth.jwt.iter().map(|entry| entry.issuer.as_deref().unwrap_or_default());
    let issuers = issuers.chain(auth.introspection.iter().map(|server| server.url.as_str()));
    // Every API key has an org.
    let of_keys = (auth.api_keys.is_some() && org.is_some()).then_some(API_KEY_ISSUER);
    issuers.chain(of_keys).map(|issuer| Subject::user(issuer, org, name)).collect()
}

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Org(name) => write!(f, "org {name}"),
            Self::User(name) => write!(f, "user {name}"),
        }
    }
}
