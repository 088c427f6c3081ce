//! The `kernel` section.

use std::{collections::BTreeMap, fmt, path::PathBuf, str::FromStr};

use edge_limiter_limits::{Capped, ParseError, Rate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::DeserializeFromStr;

use crate::{
    Located, Network, Problem,
    shapes::{WordOr, one_or_many},
};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Kernel {
    #[serde(deserialize_with = "one_or_many")]
    pub interfaces: Vec<String>,
    pub mode: KernelMode,
    pub per_source: BTreeMap<PacketClass, Located<KernelBudget>>,
    pub per_prefix: BTreeMap<PacketClass, Located<KernelBudget>>,
    pub unverified: BTreeMap<PacketClass, Located<KernelBudget>>,
    pub ports: BTreeMap<Port, Located<KernelPort>>,
    pub allow: Vec<Located<Network>>,
    pub block: Vec<Located<Network>>,
    pub block_files: Vec<Located<PathBuf>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KernelMode {
    #[default]
    Enforce,
    Report,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PacketClass {
    Syn,
    Tcp,
    Udp,
    Icmp,
    Other,
    Established,
}

/// `{rate: 500/s, burst: 1000}`, or a rate or `unlimited` alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(from = "WordOr<Capped<Rate>, BudgetFields>")]
#[schemars(with = "WordOr<Capped<Rate>, BudgetFields>")]
pub struct KernelBudget {
    pub rate: Capped<Rate>,
    pub burst: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
pub enum Port {
    Tcp(u16),
    Udp(u16),
}

/// A port's own budgets, or `unlimited`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(from = "WordOr<Unlimited, PortFields>")]
#[schemars(with = "WordOr<Unlimited, PortFields>")]
pub struct KernelPort {
    pub per_source: Option<KernelBudget>,
    pub per_prefix: Option<KernelBudget>,
    pub unverified: Option<KernelBudget>,
    pub cookies: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BudgetFields {
    rate: Capped<Rate>,
    burst: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PortFields {
    per_source: Option<KernelBudget>,
    per_prefix: Option<KernelBudget>,
    unverified: Option<KernelBudget>,
    cookies: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Unlimited {
    Unlimited,
}

impl Kernel {
    pub(crate) fn check(&self) -> Result<(), Problem> {
        match self.allow.iter().chain(&self.block).find(|network| network.has_host_bits()) {
            None => Ok(()),
            Some(network) => Err(network.problem(format!(
                "{network} has host bits set; write {} for the network or {} for the address",
                network.prefix(),
                network.0.addr(),
            ))),
        }
    }
}

impl From<WordOr<Capped<Rate>, BudgetFields>> for KernelBudget {
    fn from(shape: WordOr<Capped<Rate>, BudgetFields>) -> Self {
        match shape {
            WordOr::Word(rate) => Self { rate, burst: None },
            WordOr::Other(BudgetFields { rate, burst }) => Self { rate, burst },
        }
    }
}

impl From<WordOr<Unlimited, PortFields>> for KernelPort {
    fn from(shape: WordOr<Unlimited, PortFields>) -> Self {
        let none = Some(KernelBudget { rate: Capped::Unlimited, burst: None });
        match shape {
            WordOr::Word(Unlimited::Unlimited) => {
                Self { per_source: none, per_prefix: none, unverified: none, cookies: true }
            }
            WordOr::Other(PortFields { per_source, per_prefix, unverified, cookies }) => {
                Self { per_source, per_prefix, unverified, cookies: cookies.unwrap_or(true) }
            }
        }
    }
}

impl FromStr for Port {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.split_once('/').map(|(protocol, number)| (protocol, number.parse())) {
            Some(("tcp", Ok(number @ 1..))) => Ok(Self::Tcp(number)),
            Some(("udp", Ok(number @ 1..))) => Ok(Self::Udp(number)),
            _ => Err(ParseError::new(text, "a port such as tcp/22 or udp/51820")),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(number) => write!(f, "tcp/{number}"),
            Self::Udp(number) => write!(f, "udp/{number}"),
        }
    }
}
