//! One named limit: what it counts, over which routes, and what happens past it.

use std::{collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{
    Calendar, Capped, Key, Kind, Micros, Numbers, Pace, ParseError, Rule, UNLIMITED, Zone,
};

#[derive(Clone, Debug)]
pub struct Limit {
    pub name: String,
    /// At least one key.
    pub per: Vec<Key>,
    pub kind: Kind,
    pub numbers: Numbers,
    /// The numbers that each plan restates.
    pub plans: BTreeMap<String, Numbers>,
    pub coverage: Coverage,
    pub mode: Mode,
    pub over: Over,
    pub throttle: Throttle,
    pub on_failure: OnFailure,
    /// If not empty, only replies with these statuses stay charged.
    pub count: Vec<u16>,
    /// Counts what routes report in this unit, rather than requests.
    pub unit: Option<String>,
    pub zone: Zone,
    /// The percentage of a quota from which callers are warned.
    pub warn_at: Option<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    #[default]
    Everything,
    Groups(Vec<String>),
    ExceptGroups(Vec<String>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub enum Mode {
    /// Records what would be refused, unseen by callers.
    Report,
    /// Also tells the caller.
    Warn,
    #[default]
    Enforce,
}

/// What an enforced limit does with a request that does not fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Over {
    #[default]
    Refuse,
    Delay,
    Tarpit,
    Trickle,
    #[serde(alias = "deprioritize")]
    Deprioritise,
    Allow,
}

/// Bounds on the requests that a limit holds back or serves slowly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    /// The longest delay, and how long a tarpit holds.
    pub hold: Micros,
    pub max_held: u32,
    /// Bytes a second, for a trickle.
    pub bandwidth: u64,
}

/// What a limit does while its shared store is out of reach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    #[default]
    Local,
    Open,
    Closed,
}

impl Limit {
    /// An enforced limit over every route, with every other setting at its default.
    pub fn new(name: String, per: Vec<Key>, kind: Kind, numbers: Numbers) -> Self {
        Self {
            name,
            per,
            kind,
            numbers,
            plans: BTreeMap::new(),
            coverage: Coverage::default(),
            mode: Mode::default(),
            over: Over::default(),
            throttle: Throttle { hold: Micros::from_seconds(5), max_held: 1000, bandwidth: 0 },
            on_failure: OnFailure::default(),
            count: Vec::new(),
            unit: None,
            zone: Zone::default(),
            warn_at: None,
        }
    }

    pub fn numbers_on(&self, plan: Option<&str>) -> Numbers {
        let restated = plan.and_then(|plan| self.plans.get(plan));
        restated.map_or(self.numbers, |numbers| numbers.over(self.numbers))
    }

    /// The rule that `numbers` amount to, or `None` if there is nothing to count.
    /// An org's own time zone and billing day replace the limit's.
    #[inline]
    pub fn rule<'a>(
        &'a self,
        numbers: &Numbers,
        zone: Option<&'a Zone>,
        billing_day: Option<u8>,
    ) -> Option<Rule<'a>> {
        Some(match self.kind {
            Kind::Rate(algorithm) => {
                Rule::Rate(Pace::new(algorithm, numbers.rate?.cap()?, numbers.burst))
            }
            Kind::Concurrency => Rule::Concurrency(numbers.concurrency?.cap()?.into()),
            Kind::Quota(usual) => {
                let (size, every) = match numbers.quota? {
                    Capped::At(quota) => (quota.count, quota.every),
                    Capped::Unlimited => (UNLIMITED, usual),
                };
                let zone = zone.unwrap_or(&self.zone);
                let calendar = Calendar { zone, every, billing_day: billing_day.unwrap_or(1) };
                Rule::Quota { size, calendar }
            }
        })
    }

    /// Whether a request that does not fit is turned away, at once or after a wait.
    pub fn blocks(&self) -> bool {
        self.mode == Mode::Enforce && matches!(self.over, Over::Refuse | Over::Delay | Over::Tarpit)
    }

    /// Whether one org's override can apply: no counter is shared with callers outside the org.
    pub fn is_within_org(&self) -> bool {
        self.per.iter().any(|key| matches!(key, Key::User | Key::Org | Key::ApiKey))
    }

    /// `org`, or `ip+body:email`.
    pub fn scope(&self) -> String {
        self.per.iter().map(Key::to_string).collect::<Vec<_>>().join("+")
    }
}

impl Coverage {
    pub fn includes(&self, group: Option<&str>) -> bool {
        let listed = |groups: &[String]| groups.iter().any(|name| Some(name.as_str()) == group);
        match self {
            Self::Everything => true,
            Self::Groups(groups) => listed(groups),
            Self::ExceptGroups(groups) => !listed(groups),
        }
    }
}

impl FromStr for Mode {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text {
            "report" => Ok(Self::Report),
            "warn" => Ok(Self::Warn),
            "enforce" => Ok(Self::Enforce),
            _ => Err(ParseError::new(text, "a mode: report, warn or enforce")),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Report => "report",
            Self::Warn => "warn",
            Self::Enforce => "enforce",
        })
    }
}
