//! What each record is about. The text of these keys is part of the stored format.

use std::{fmt, str::FromStr};

use edge_limiter_config::Network;
use edge_limiter_limits::{Digest, ParseError, Source};

use crate::Tenant;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RecordKey {
    /// A limit, a kernel budget, `kernel` or `all`.
    Limit(String),
    Plan {
        plan: String,
        limit: String,
    },
    Override {
        limit: String,
        tenant: Tenant,
    },
    Settings(Tenant),
    ApiKey(Digest),
    Allow(Network),
    Block(Network),
    Ban(Source),
}

impl RecordKey {
    /// How the keys of overrides start.
    pub(crate) const OVERRIDES: &str = "override";

    /// The limit, plan and tenant of a change that `set` made.
    pub(crate) fn target(&self) -> Option<(&str, Option<&str>, Option<&Tenant>)> {
        match self {
            Self::Limit(limit) => Some((limit, None, None)),
            Self::Plan { plan, limit } => Some((limit, Some(plan), None)),
            Self::Override { limit, tenant } => Some((limit, None, Some(tenant))),
            _ => None,
        }
    }
}

impl fmt::Display for RecordKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Only the last part can hold a slash.
        match self {
            Self::Limit(limit) => write!(f, "limit/{limit}"),
            Self::Plan { plan, limit } => write!(f, "plan/{plan}/{limit}"),
            Self::Override { limit, tenant } => match tenant {
                Tenant::Org(org) => write!(f, "override/{limit}/{org}"),
                Tenant::User(user) => write!(f, "override-user/{limit}/{user}"),
            },
            Self::Settings(Tenant::Org(org)) => write!(f, "org/{org}"),
            Self::Settings(Tenant::User(user)) => write!(f, "user/{user}"),
            Self::ApiKey(digest) => write!(f, "key/{digest}"),
            Self::Allow(network) => write!(f, "allow/{network}"),
            Self::Block(network) => write!(f, "block/{network}"),
            Self::Ban(source) => write!(f, "ban/{source}"),
        }
    }
}

impl FromStr for RecordKey {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let unknown = || ParseError::new(text, "the key of a record that this version knows");
        let (kind, rest) = text.split_once('/').ok_or_else(unknown)?;
        let key = match (kind, rest.split_once('/')) {
            ("limit", _) => Self::Limit(rest.into()),
            ("plan", Some((plan, limit))) => Self::Plan { plan: plan.into(), limit: limit.into() },
            ("override", Some((limit, org))) => {
                Self::Override { limit: limit.into(), tenant: Tenant::Org(org.parse()?) }
            }
            ("override-user", Some((limit, user))) => {
                Self::Override { limit: limit.into(), tenant: Tenant::User(user.parse()?) }
            }
            ("org", _) => Self::Settings(Tenant::Org(rest.parse()?)),
            ("user", _) => Self::Settings(Tenant::User(rest.parse()?)),
            ("key", _) => Self::ApiKey(rest.parse()?),
            ("allow", _) => Self::Allow(rest.parse()?),
            ("block", _) => Self::Block(rest.parse()?),
            ("ban", _) => Self::Ban(rest.parse()?),
            _ => return Err(unknown()),
        };
        Ok(key)
    }
}
