//! When a caller that ignores refusals is slowed, and when its address may be banned.
//!
//! A wrong ban is an outage for a customer, so every doubt ends in slowing alone.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::{Digest, Micros, Moment, Rate};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The refusals that get a caller slowed.
    pub after: Rate,
    /// The length of a first ban, a second, and so on. The last one repeats.
    pub bans: Vec<Micros>,
    /// Networks that may be banned although they look like a load balancer's.
    pub networks: Vec<IpNet>,
    pub ban_signed_in: bool,
}

/// What is known about one source address.
#[derive(Debug, Default)]
pub struct Address {
    /// The latest callers that were served from it.
    served: [(Digest, Moment); 4],
    offenders: Vec<Offender>,
    /// When it last sent a forwarding header.
    forwarded: Moment,
    /// When the kernel's tighter threshold for it ends.
    tightened_until: Moment,
}

/// A rate refusal or a failed credential.
#[derive(Clone, Copy, Debug)]
pub struct Offence {
    pub address: IpAddr,
    pub caller: Digest,
    pub signed_in: bool,
    /// The peer is no trusted proxy, yet sent a forwarding header.
    pub forwards: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Nothing,
    /// Hold the refusal back.
    Slow,
    /// Hold it back, and tighten the address's kernel threshold until then.
    Tighten(Moment),
    Ban,
}

#[derive(Debug)]
struct Offender {
    caller: Digest,
    since: Moment,
    /// Offences in the period that began at `since`.
    count: u64,
    slowed: bool,
}

/// How long a served caller or a forwarding header protects an address.
const MEMORY: Micros = Micros::from_seconds(600);
const MAX_OFFENDERS: usize = 16;

impl Settings {
    /// How long a slowed caller's refusal is held. One connection then makes a quarter of `after`,
    /// but no fewer than the four a period that show it to be still pressing.
    pub fn hold(&self) -> Micros {
        let period = self.after.period.0;
        Micros((4 * period / self.after.count).min(period / 4)).min(Micros::SECOND)
    }

    /// The new connections that a slowed caller's address may open: twice what `hold` lets one
    /// client at a time open, so that the kernel does not hide that it is still pressing.
    pub fn connections(&self) -> Rate {
        let period = self.after.period;
        Rate::new(2 * period.0.div_ceil(self.hold().0.max(1)), period)
    }

    /// The length of a ban that follows `earlier` others.
    pub fn ban_length(&self, earlier: usize) -> Micros {
        self.bans.get(earlier).or(self.bans.last()).copied().unwrap_or_default()
    }

    fn still_pressing(&self) -> u64 {
        (self.after.count / 10).max(2)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            after: Rate::new(1000, Micros::from_seconds(10)),
            bans: vec![Micros::MINUTE, Micros::from_seconds(600), Micros::HOUR],
            networks: Vec::new(),
            ban_signed_in: false,
        }
    }
}

impl Address {
    /// Notes a served caller. Returns whether the kernel threshold must be lifted for its sake.
    pub fn serve(&mut self, caller: Digest, now: Moment) -> bool {
        let slot = self.served.iter_mut().min_by_key(|(known, at)| (*known != caller, *at));
        if let Some(slot) = slot {
            *slot = (caller, now);
        }
        let lift = now < self.tightened_until && !self.is_slowed(caller);
        if lift {
            self.tightened_until = Moment::default();
        }
        lift
    }

    pub fn offend(&mut self, offence: Offence, settings: &Settings, now: Moment) -> Step {
        if offence.forwards {
            self.forwarded = now;
        }
        let Some(offender) = self.offender(offence.caller, settings, now) else {
            return Step::Nothing;
        };
        let pressed = offender.count(settings, now);
        if !offender.slowed {
            return Step::Nothing;
        }
        if self.carries_others(offence.address, settings, now) {
            return Step::Slow;
        }
        if pressed && (settings.ban_signed_in || !offence.signed_in) && !settings.bans.is_empty() {
            self.offenders.clear();
            self.served = Default::default();
            self.tightened_until = Moment::default();
            return Step::Ban;
        }
        let period = settings.after.period;
        if self.tightened_until > now + period {
            return Step::Slow;
        }
        self.tightened_until = now + period + period;
        Step::Tighten(self.tightened_until)
    }

    /// When it last had a caller served, which proves that the address is not forged.
    pub fn last_served(&self) -> Moment {
        self.served.iter().map(|&(_, at)| at).max().unwrap_or_default()
    }

    /// Forgets what is out of date. Returns whether anything is left.
    pub fn prune(&mut self, settings: &Settings, now: Moment) -> bool {
        self.offenders.retain(|offender| !offender.is_stale(settings, now));
        !self.offenders.is_empty() || now < self.last_served().max(self.forwarded) + MEMORY
    }

    /// Whether dropping its packets could hurt someone who did nothing wrong.
    fn carries_others(&self, address: IpAddr, settings: &Settings, now: Moment) -> bool {
        let shared =
            self.served.iter().any(|&(caller, at)| now < at + MEMORY && !self.is_slowed(caller));
        let balancer = is_internal(address) || now < self.forwarded + MEMORY;
        shared || balancer && !settings.networks.iter().any(|network| network.contains(&address))
    }

    fn is_slowed(&self, caller: Digest) -> bool {
        self.offenders.iter().any(|offender| offender.caller == caller && offender.slowed)
    }

    fn offender(
        &mut self,
        caller: Digest,
        settings: &Settings,
        now: Moment,
    ) -> Option<&mut Offender> {
        self.prune(settings, now);
        let known = self.offenders.iter().any(|offender| offender.caller == caller);
        if !known && self.offenders.len() < MAX_OFFENDERS {
            self.offenders.push(Offender { caller, since: now, count: 0, slowed: false });
        }
        self.offenders.iter_mut().find(|offender| offender.caller == caller)
    }
}

impl Offender {
    /// Counts an offence. Returns whether it ends a slowed period through which the caller pressed.
    fn count(&mut self, settings: &Settings, now: Moment) -> bool {
        let period = settings.after.period;
        let mut pressed = false;
        if now >= self.since + period {
            // A caller that paused, as it was told to, has not pressed.
            let paused = now > self.since + period + Micros(period.0 / 4).max(settings.hold());
            pressed = self.slowed && self.count >= settings.still_pressing() && !paused;
            *self = Self { since: now, count: 0, slowed: pressed, ..*self };
        }
        self.count += 1;
        if !self.slowed && self.count > settings.after.count {
            *self = Self { since: now, count: 0, slowed: true, ..*self };
        }
        pressed
    }

    fn is_stale(&self, settings: &Settings, now: Moment) -> bool {
        now > self.since + settings.after.period + settings.after.period + Micros::SECOND
    }
}

/// Loopback, RFC 1918, carrier NAT, link-local and unique-local addresses.
fn is_internal(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            let carrier_nat = matches!(v4.octets(), [100, 64..128, ..]);
            v4.is_loopback() || v4.is_private() || v4.is_link_local() || carrier_nat
        }
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unicast_link_local() || v6.is_unique_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Moment = Moment::from_seconds(1_800_000_000);
    const NEIGHBOUR: Digest = Digest([2, 2]);

    fn from(address: &str) -> Offence {
        let address = address.parse().unwrap();
        Offence { address, caller: Digest([1, 1]), signed_in: false, forwards: false }
    }

    /// One connection that offends as fast as it is answered for `seconds`; the steps it earns.
    fn press(state: &mut Address, offence: Offence, settings: &Settings, seconds: u64) -> String {
        let (mut now, mut steps) = (START, Vec::new());
        state.serve(offence.caller, now);
        while now < START + Micros::from_seconds(seconds) && !steps.contains(&"ban") {
            let step = match state.offend(offence, settings, now) {
                Step::Nothing => "nothing",
                Step::Slow => "slow",
                Step::Tighten(_) => "tighten",
                Step::Ban => "ban",
            };
            now = now + if step == "nothing" { Micros(500) } else { settings.hold() };
            if !steps.contains(&step) {
                steps.push(step);
            }
        }
        steps.join(" ")
    }

    #[test]
    fn only_a_lone_anonymous_public_address_is_banned_by_default() {
        let public = from("198.18.0.1");
        for (offence, steps) in [
            (public, "nothing tighten slow ban"),
            (from("2001:db8::1"), "nothing tighten slow ban"),
            (Offence { signed_in: true, ..public }, "nothing tighten slow"),
            (Offence { forwards: true, ..public }, "nothing slow"),
            (from("127.0.0.1"), "nothing slow"),
            (from("10.8.0.1"), "nothing slow"),
            (from("100.127.0.1"), "nothing slow"),
            (from("169.254.0.1"), "nothing slow"),
            (from("fe80::1"), "nothing slow"),
            (from("fd00::1"), "nothing slow"),
        ] {
            let earned = press(&mut Address::default(), offence, &Settings::default(), 60);
            assert_eq!(earned, steps, "{offence:?}");
        }
    }

    #[test]
    fn one_connection_earns_a_ban_whatever_the_threshold() {
        for after in ["1/s", "5/s", "3/10s", "20/min", "100/s", "1000/10s", "60/h"] {
            let settings = Settings { after: after.parse().unwrap(), ..Settings::default() };
            let steps = press(&mut Address::default(), from("198.18.0.1"), &settings, 3 * 3600);
            assert!(steps.ends_with("ban"), "{after}: {steps}");
            let one_client = Rate::new(1, settings.hold());
            assert!(settings.connections().compare(one_client).is_gt(), "{after}");
        }
    }

    #[test]
    fn settings_widen_who_is_banned() {
        let networks = vec!["10.8.0.0/16".parse().unwrap()];
        let settings = Settings { networks, ban_signed_in: true, ..Settings::default() };
        let offence = Offence { signed_in: true, forwards: true, ..from("10.8.0.1") };
        assert!(press(&mut Address::default(), offence, &settings, 60).ends_with("ban"));
    }

    #[test]
    fn a_well_behaved_caller_protects_its_address() {
        let mut state = Address::default();
        state.serve(NEIGHBOUR, START - Micros::MINUTE);
        assert_eq!(press(&mut state, from("198.18.0.1"), &Settings::default(), 60), "nothing slow");
    }

    #[test]
    fn a_newcomer_lifts_the_threshold() {
        let (mut state, offence) = (Address::default(), from("198.18.0.1"));
        press(&mut state, offence, &Settings::default(), 2);
        let now = START + Micros::from_seconds(2);
        assert!(!state.serve(offence.caller, now));
        assert!(state.serve(NEIGHBOUR, now));
    }

    #[test]
    fn a_caller_that_backs_off_is_not_banned() {
        let (offence, settings) = (from("198.18.0.1"), Settings::default());
        // It stops after one second and then offends once a second; or it presses, then pauses.
        for (pressing, resumes) in [(1, 2), (9, 15)] {
            let mut state = Address::default();
            press(&mut state, offence, &settings, pressing);
            let steps: Vec<_> = (resumes..60)
                .map(|second| {
                    state.offend(offence, &settings, START + Micros::from_seconds(second))
                })
                .collect();
            assert!(!steps.contains(&Step::Ban));
            assert_eq!(steps.last(), Some(&Step::Nothing));
        }
    }

    #[test]
    fn bans_grow_and_the_last_repeats() {
        let lengths =
            [0, 1, 2, 9].map(|earlier| Settings::default().ban_length(earlier).to_string());
        assert_eq!(lengths, ["1min", "10min", "1h", "1h"]);
    }
}
