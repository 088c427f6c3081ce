//! Writes a policy into the running program.

use xdp_limiter_common::{
    Nanos,
    bucket::Rule,
    hash::mix,
    packet,
    state::{self, FIRST_PORT_ROW, PortSettings, Settings, Traffic},
};

use crate::{Budget, Budgets, Class, Mode, Policy, Port};

/// What keeps a link and its paths working. Each kind has these budgets to itself.
const HOUSEKEEPING: [packet::Class; 4] = [
    packet::Class::Arp,
    packet::Class::NeighbourDiscovery,
    packet::Class::Dhcp,
    packet::Class::PacketTooBig,
];
const HOUSEKEEPING_BUDGETS: Budgets = Budgets::per_second(500, 2_000, 5_000);

/// The burst fills a queue of the largest default size (`net.core.somaxconn`) twice over.
const QUEUE_FILL: Budget = Budget::per_second(20_000, 10_000);
const PROBE: Budget = Budget::per_second(10, 10);

/// Turns budgets into rules for one instance.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub(crate) seed: u64,
    pub(crate) tick: Nanos,
}

/// Whose buckets a rule fills. Rules with the same numbers must not share any.
#[derive(Clone, Copy)]
pub(crate) enum Owner {
    Class(usize),
    Port(Port),
    Penalty,
    Listeners,
}

impl Rules {
    pub(crate) fn rule(self, budget: Budget, owner: Owner, level: u8) -> Rule {
        let Budget::Rate { burst, .. } = budget else { return Rule::UNLIMITED };
        let (kind, number) = match owner {
            Owner::Class(row) => (0, row as u64),
            Owner::Port(Port::Tcp(number)) => (1, number.into()),
            Owner::Port(Port::Udp(number)) => (2, number.into()),
            Owner::Penalty => (3, 0),
            Owner::Listeners => (4, 0),
        };
        let salt = mix(self.seed, kind << 32 | number << 8 | u64::from(level));
        Rule::new(budget.interval(), burst, self.tick, salt)
    }

    fn row(self, budgets: Budgets, owner: Owner) -> state::Budgets {
        state::Budgets {
            source: self.rule(budgets.per_source, owner, 0),
            prefix: self.rule(budgets.per_prefix, owner, 1),
            unverified: self.rule(budgets.unverified, owner, 2),
        }
    }
}

/// A rule whose numbers are unchanged keeps its buckets.
pub(crate) fn write(
    policy: &Policy,
    cookies_work: bool,
    rules: Rules,
    settings: &mut Settings,
    traffic: &Traffic,
) {
    let mut set_row = |row: usize, budgets: Budgets, owner: Owner| {
        let new = rules.row(budgets, owner);
        let old = std::mem::replace(&mut settings.budgets[row], new);
        if old.unverified != new.unverified {
            traffic.unverified[row].0.set(0);
            if row == Class::Syn.row() {
                traffic.tcp_ports.iter().for_each(|port| port.spare.set(0));
            }
        }
    };
    for class in Class::ALL {
        set_row(class.row(), policy.budgets(class), Owner::Class(class.row()));
    }
    for class in HOUSEKEEPING {
        set_row(class as usize, HOUSEKEEPING_BUDGETS, Owner::Class(class as usize));
    }

    let flags = if cookies_work { 0 } else { PortSettings::NO_COOKIES };
    let mut tcp = vec![PortSettings { row: 0, flags }; settings.tcp_ports.len()];
    let mut udp = vec![PortSettings::default(); settings.udp_ports.len()];
    for (row, port) in (FIRST_PORT_ROW..).zip(policy.ports_with_budgets()) {
        set_row(row, policy.port_budgets(port), Owner::Port(port));
        match port {
            Port::Tcp(number) => tcp[usize::from(number)].row = row as u8,
            Port::Udp(number) => udp[usize::from(number)].row = row as u8,
        }
    }
    for (port, port_policy) in &policy.ports {
        if let (Port::Tcp(number), false) = (port, port_policy.cookies) {
            tcp[usize::from(*number)].flags |= PortSettings::NO_COOKIES;
        }
    }
    for &number in &policy.gateway_ports {
        tcp[usize::from(number)].flags |= PortSettings::GATEWAY;
    }
    // Built aside, so that the program never sees a port without its flags.
    settings.tcp_ports.copy_from_slice(&tcp);
    settings.udp_ports.copy_from_slice(&udp);

    settings.queue_fill = rules.rule(QUEUE_FILL, Owner::Listeners, 0);
    settings.probe = rules.rule(PROBE, Owner::Listeners, 1);
    settings.report_only = (policy.mode == Mode::Report).into();
}
