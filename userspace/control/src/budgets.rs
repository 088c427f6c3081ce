//! The kernel's policy: the `kernel` section with the saved changes, and the names of its budgets.

use std::{fmt, net::SocketAddr, str::FromStr};

use edge_limiter_config::{self as config, KernelBudget, KernelMode, PacketClass};
use edge_limiter_kernel::{Budget, Budgets, Class, Limits, Mode, Policy, Port, PortPolicy};
use edge_limiter_limits::{self as limits, Capped, Moment, Numbers, Rate, text::suggest};

use crate::{
    Error,
    error::refuse,
    saved::{RecordKey, Saved},
};

/// Stands for the whole tier in `set kernel --mode`, and starts each budget's name.
pub(crate) const KERNEL: &str = "kernel";

/// `kernel.udp`, `kernel.unverified.syn`, `kernel.per_prefix.tcp/22`.
#[derive(Clone, Copy)]
pub(crate) struct BudgetName {
    level: Level,
    packets: Packets,
}

#[derive(Clone, Copy)]
enum Level {
    PerSource,
    PerPrefix,
    Unverified,
}

#[derive(Clone, Copy)]
enum Packets {
    Class(Class),
    Port(Port),
}

pub(crate) fn file_policy(section: &config::Kernel) -> Policy {
    let mode = if section.mode == KernelMode::Report { Mode::Report } else { Mode::Enforce };
    let mut policy = Policy { mode, ..Policy::default() };
    let stated = |stated: KernelBudget| budget(stated.rate, stated.burst);
    for (level, budgets) in [
        (Level::PerSource, &section.per_source),
        (Level::PerPrefix, &section.per_prefix),
        (Level::Unverified, &section.unverified),
    ] {
        for (&name, numbers) in budgets {
            BudgetName { level, packets: Packets::Class(class(name)) }
                .set(&mut policy, stated(**numbers));
        }
    }
    for (&name, settings) in &section.ports {
        let [per_source, per_prefix, unverified] =
            [settings.per_source, settings.per_prefix, settings.unverified]
                .map(|own| own.map(stated));
        let limits = Limits { per_source, per_prefix, unverified };
        policy.ports.insert(port(name), PortPolicy { limits, cookies: settings.cookies });
    }
    policy
}

pub(crate) fn policy(
    section: &config::Kernel,
    saved: &Saved,
    listeners: &[SocketAddr],
    now: Moment,
) -> Policy {
    let mut policy = file_policy(section);
    policy.gateway_ports = listeners.iter().map(SocketAddr::port).collect();
    if let Some((_, mode)) = saved.changes(&RecordKey::Limit(KERNEL.into()), now).mode() {
        policy.mode = if mode == limits::Mode::Enforce { Mode::Enforce } else { Mode::Report };
    }
    for record in saved.records.under("limit/kernel.") {
        if let Ok(RecordKey::Limit(name)) = record.key.parse()
            && let Ok(budget) = name.parse::<BudgetName>()
        {
            budget.restate(&mut policy, saved.changes(&RecordKey::Limit(name), now).numbers());
        }
    }
    policy
}

pub(crate) fn mode(policy: &Policy) -> limits::Mode {
    if policy.mode == Mode::Report { limits::Mode::Report } else { limits::Mode::Enforce }
}

/// Without a burst of its own, a budget holds one period's packets.
pub(crate) fn budget(rate: Capped<Rate>, burst: Option<u64>) -> Budget {
    rate.cap().map_or(Budget::Unlimited, |Rate { count, period }| Budget::Rate {
        count,
        period: period.into(),
        burst: burst.unwrap_or(count),
    })
}

pub(crate) fn numbers(budget: Budget) -> Numbers {
    let (rate, burst) = match budget {
        Budget::Unlimited => (Capped::Unlimited, None),
        Budget::Rate { count, period, burst } => {
            (Capped::At(Rate::new(count, period.into())), Some(burst))
        }
    };
    Numbers { rate: Some(rate), burst, ..Numbers::default() }
}

impl BudgetName {
    pub(crate) fn in_force(self, policy: &Policy) -> Numbers {
        let Budgets { per_source, per_prefix, unverified } = match self.packets {
            Packets::Class(class) => policy.budgets(class),
            Packets::Port(port) => policy.port_budgets(port),
        };
        numbers([per_source, per_prefix, unverified][self.level as usize])
    }

    pub(crate) fn restate(self, policy: &mut Policy, numbers: Numbers) {
        if let Some(rate) = numbers.over(self.in_force(policy)).rate.filter(|_| !numbers.is_empty())
        {
            self.set(policy, budget(rate, numbers.burst));
        }
    }

    fn set(self, policy: &mut Policy, budget: Budget) {
        let Limits { per_source, per_prefix, unverified } = match self.packets {
            Packets::Class(class) => policy.classes.entry(class).or_default(),
            Packets::Port(port) => &mut policy.ports.entry(port).or_default().limits,
        };
        *[per_source, per_prefix, unverified][self.level as usize] = Some(budget);
    }
}

impl FromStr for BudgetName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let rest = text.strip_prefix("kernel.").unwrap_or(text);
        let (level, name) = rest.split_once('.').unwrap_or(("per_source", rest));
        let level = match level {
            "per_source" => Level::PerSource,
            "per_prefix" => Level::PerPrefix,
            "unverified" => Level::Unverified,
            _ => refuse!(
                "there is no kernel budget {text:?}; write kernel.udp, kernel.per_prefix.udp or kernel.unverified.udp"
            ),
        };
        let packets =
            match (Class::ALL.into_iter().find(|class| class.name() == name), name.parse()) {
                (Some(class), _) => Packets::Class(class),
                (_, Ok(number)) => Packets::Port(port(number)),
                _ => refuse!(
                    "{name:?} is neither a class of packet nor a port such as tcp/22; {}",
                    suggest(name, Class::ALL.map(Class::name))
                ),
            };
        Ok(Self { level, packets })
    }
}

impl fmt::Display for BudgetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel.{}", ["", "per_prefix.", "unverified."][self.level as usize])?;
        match self.packets {
            Packets::Class(class) => f.write_str(class.name()),
            Packets::Port(port) => port.fmt(f),
        }
    }
}

fn class(class: PacketClass) -> Class {
    match class {
        PacketClass::Syn => Class::Syn,
        PacketClass::Tcp => Class::Tcp,
        PacketClass::Udp => Class::Udp,
        PacketClass::Icmp => Class::Icmp,
        PacketClass::Other => Class::Other,
        PacketClass::Established => Class::Established,
    }
}

fn port(port: config::Port) -> Port {
    match port {
        config::Port::Tcp(number) => Port::Tcp(number),
        config::Port::Udp(number) => Port::Udp(number),
    }
}
