//! What the filter lets through, and the defaults for whatever is left unsaid.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use xdp_limiter_common::{
    packet,
    state::{BUDGET_ROWS, FIRST_PORT_ROW},
};

use crate::Error;

/// Keeps a bucket's timestamp far from overflowing.
const LONGEST_REFILL: Duration = Duration::from_secs(10 * 365 * 86_400);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    pub mode: Mode,
    pub classes: BTreeMap<Class, Limits>,
    pub ports: BTreeMap<Port, PortPolicy>,
    /// The TCP ports on which penalties apply.
    pub gateway_ports: BTreeSet<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Enforce,
    /// Counts what would be refused, and passes it.
    Report,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// SYNs, and separately the connections that they complete.
    Syn,
    /// TCP segments of no known connection.
    Tcp,
    Udp,
    Icmp,
    Other,
    Established,
}

/// A budget that is `None` takes its default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub per_source: Option<Budget>,
    pub per_prefix: Option<Budget>,
    pub unverified: Option<Budget>,
}

/// The budgets in force for a class or a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budgets {
    /// For an IPv4 address or an IPv6 /64.
    pub per_source: Budget,
    /// For a /24 or a /48.
    pub per_prefix: Budget,
    /// For all sources together, except those that the gateway vouches for.
    pub unverified: Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Budget {
    Unlimited,
    Rate { count: u64, period: Duration, burst: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Port {
    Tcp(u16),
    Udp(u16),
}

/// A port with any limit has buckets of its own, which a flood elsewhere cannot spend. A TCP
/// port's limits are for the class `syn`, a UDP port's for `udp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortPolicy {
    pub limits: Limits,
    pub cookies: bool,
}

impl Policy {
    pub fn budgets(&self, class: Class) -> Budgets {
        self.classes.get(&class).copied().unwrap_or_default().over(class.defaults())
    }

    pub fn port_budgets(&self, port: Port) -> Budgets {
        let limits = self.ports.get(&port).map(|policy| policy.limits).unwrap_or_default();
        limits.over(self.budgets(port.class()))
    }

    pub fn validate(&self) -> Result<(), Error> {
        let (given, limit) = (self.ports_with_budgets().count(), BUDGET_ROWS - FIRST_PORT_ROW);
        if given > limit {
            return Err(Error::TooManyPorts { given, limit });
        }
        for (class, limits) in &self.classes {
            limits.validate(class.name())?;
        }
        self.ports.iter().try_for_each(|(port, policy)| policy.limits.validate(port))
    }

    pub(crate) fn ports_with_budgets(&self) -> impl Iterator<Item = Port> {
        let limited = self.ports.iter().filter(|(_, policy)| policy.limits != Limits::default());
        limited.map(|(&port, _)| port)
    }
}

impl Class {
    pub const ALL: [Self; 6] =
        [Self::Syn, Self::Tcp, Self::Udp, Self::Icmp, Self::Other, Self::Established];

    pub fn name(self) -> &'static str {
        packet::Class::NAMED[self.row()].1
    }

    pub(crate) fn row(self) -> usize {
        let class = match self {
            Self::Syn => packet::Class::Syn,
            Self::Tcp => packet::Class::Tcp,
            Self::Udp => packet::Class::Udp,
            Self::Icmp => packet::Class::Icmp,
            Self::Other => packet::Class::Other,
            Self::Established => packet::Class::Established,
        };
        class as usize
    }

    fn defaults(self) -> Budgets {
        match self {
            Self::Syn | Self::Tcp | Self::Icmp => Budgets::per_second(1_000, 2_000, 5_000),
            Self::Udp => Budgets::per_second(25_000, 50_000, 100_000),
            Self::Other => Budgets::per_second(5_000, 10_000, 20_000),
            Self::Established => Budgets::UNLIMITED,
        }
    }
}

impl Limits {
    pub const UNLIMITED: Self = Self {
        per_source: Some(Budget::Unlimited),
        per_prefix: Some(Budget::Unlimited),
        unverified: Some(Budget::Unlimited),
    };

    /// A wider budget that was not given grows with a narrower one that was, so that raising a
    /// limit takes effect and one source never spends all that its neighbours have.
    fn over(self, defaults: Budgets) -> Budgets {
        let widened = |default: Budget, narrower: Budget, narrower_default: Budget| {
            if narrower == narrower_default { default } else { default.at_least_twice(narrower) }
        };
        let per_source = self.per_source.unwrap_or(defaults.per_source);
        let per_prefix = self.per_prefix.unwrap_or(widened(
            defaults.per_prefix,
            per_source,
            defaults.per_source,
        ));
        let unverified = self.unverified.unwrap_or(widened(
            defaults.unverified,
            per_prefix,
            defaults.per_prefix,
        ));
        Budgets { per_source, per_prefix, unverified }
    }

    fn validate(&self, name: impl fmt::Display) -> Result<(), Error> {
        let mut given = [self.per_source, self.per_prefix, self.unverified].into_iter().flatten();
        given.try_for_each(|budget| budget.validate(&name))
    }
}

impl Budgets {
    const UNLIMITED: Self = Self {
        per_source: Budget::Unlimited,
        per_prefix: Budget::Unlimited,
        unverified: Budget::Unlimited,
    };

    /// A source or a prefix may save up two seconds' worth, all sources together one.
    pub(crate) const fn per_second(source: u64, prefix: u64, unverified: u64) -> Self {
        Self {
            per_source: Budget::per_second(source, 2 * source),
            per_prefix: Budget::per_second(prefix, 2 * prefix),
            unverified: Budget::per_second(unverified, unverified),
        }
    }
}

impl Budget {
    pub const fn per_second(count: u64, burst: u64) -> Self {
        Self::Rate { count, period: Duration::from_secs(1), burst }
    }

    pub(crate) fn validate(self, name: impl fmt::Display) -> Result<(), Error> {
        let Self::Rate { count, period, burst } = self else { return Ok(()) };
        let problem = if count == 0 || burst == 0 || period.is_zero() {
            "a rate and its burst must be at least 1; to refuse everything, use `block` or a firewall"
        } else if u128::from(count) > period.as_nanos() {
            "a rate cannot exceed a billion packets a second; use `unlimited`"
        } else if u128::from(self.interval()) * u128::from(burst) > LONGEST_REFILL.as_nanos() {
            "the burst would take over ten years to refill; lower it or raise the rate"
        } else {
            return Ok(());
        };
        Err(Error::InvalidBudget { budget: name.to_string(), problem })
    }

    /// The nanoseconds that one packet costs.
    pub(crate) fn interval(self) -> u64 {
        let Self::Rate { count, period, .. } = self else { return 0 };
        period.as_nanos().div_ceil(count.max(1).into()).try_into().unwrap_or(u64::MAX)
    }

    fn at_least_twice(self, narrower: Self) -> Self {
        let (Self::Rate { count, period, burst }, Self::Rate { count: n, period: p, burst: b }) =
            (self, narrower)
        else {
            return Self::Unlimited;
        };
        let burst = burst.max(b.saturating_mul(2));
        if narrower.interval() / 2 < self.interval() {
            Self::Rate { count: n.saturating_mul(2), period: p, burst }
        } else {
            Self::Rate { count, period, burst }
        }
    }
}

impl Port {
    fn class(self) -> Class {
        match self {
            Self::Tcp(_) => Class::Syn,
            Self::Udp(_) => Class::Udp,
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(number) => write!(formatter, "tcp/{number}"),
            Self::Udp(number) => write!(formatter, "udp/{number}"),
        }
    }
}

impl Default for PortPolicy {
    fn default() -> Self {
        Self { limits: Limits::default(), cookies: true }
    }
}
