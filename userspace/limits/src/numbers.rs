//! A limit's numbers, and how plans and overrides restate some of them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Algorithm, Capped, Every, MAX_COUNT, Quota, Rate};

/// What a limit measures. Plans and overrides cannot change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Rate(Algorithm),
    /// The period is the one that an unlimited quota is counted in.
    Quota(Every),
    Concurrency,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Numbers {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<Capped<Rate>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub burst: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<Capped<Quota>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<Capped<u32>>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NumbersError {
    #[error("it is a {kind} limit, so it takes `{kind}` and not `{given}`")]
    WrongKind { kind: &'static str, given: &'static str },
    #[error("only token_bucket and leaky_bucket rates take a `burst`; remove it")]
    BurstWithoutBucket,
    #[error("`burst` must be from 1 to 10^12; to refuse every request, set the rate to 0")]
    BurstOutOfRange,
}

impl Numbers {
    /// These numbers, with `base` supplying those that they leave out.
    pub fn over(self, base: Self) -> Self {
        Self {
            rate: self.rate.or(base.rate),
            burst: self.burst.or(base.burst),
            quota: self.quota.or(base.quota),
            concurrency: self.concurrency.or(base.concurrency),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Checks that these numbers make sense for a limit of `kind`.
    pub fn suit(&self, kind: Kind) -> Result<(), NumbersError> {
        let stated = [
            ("rate", self.rate.is_some()),
            ("quota", self.quota.is_some()),
            ("concurrency", self.concurrency.is_some()),
        ];
        if let Some((given, _)) = stated.into_iter().find(|&(name, set)| set && name != kind.name())
        {
            return Err(NumbersError::WrongKind { kind: kind.name(), given });
        }
        match (self.burst, kind) {
            (None, _) => Ok(()),
            (Some(1..=MAX_COUNT), Kind::Rate(algorithm)) if algorithm.has_burst() => Ok(()),
            (Some(1..=MAX_COUNT), _) => Err(NumbersError::BurstWithoutBucket),
            (Some(_), _) => Err(NumbersError::BurstOutOfRange),
        }
    }

    /// Whether this rate lets more through than `other`, at once or in the long run.
    pub fn is_faster_than(&self, other: &Self) -> bool {
        match (self.rate.and_then(Capped::cap), other.rate.and_then(Capped::cap)) {
            (_, None) => false,
            (None, Some(_)) => true,
            (Some(this), Some(that)) => {
                this.compare(that).is_gt()
                    || self.burst.unwrap_or(this.count) > other.burst.unwrap_or(that.count)
            }
        }
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rate(_) => "rate",
            Self::Quota(_) => "quota",
            Self::Concurrency => "concurrency",
        }
    }
}

impl fmt::Display for Numbers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.rate.map(|rate| rate.to_string()),
            self.burst.map(|burst| format!("burst {burst}")),
            self.quota.map(|quota| quota.to_string()),
            self.concurrency.map(|slots| format!("{slots} at once")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
