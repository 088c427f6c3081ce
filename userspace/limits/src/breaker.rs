//! A circuit breaker: closed while calls succeed, open while they fail, half-open to find out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Micros, Moment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub failure_percent: u8,
    pub min_requests: u32,
    pub window: Micros,
    pub open_for: Micros,
    /// How many trial calls are let through, all of which must succeed.
    pub probes: u32,
}

#[derive(Debug)]
pub struct Breaker {
    settings: Settings,
    phase: Phase,
    /// Changes with the phase, so that a slow call from an earlier phase counts for nothing.
    generation: u64,
    /// The caller that last got an error, and when.
    suspect: (Digest, Moment),
    /// When there was last a failure that cannot be put down to one caller's requests.
    general_failure: Moment,
    /// Whether it is open for the suspect alone.
    spares_others: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Closed,
    Open,
    HalfOpen,
}

/// Leave to make one call. Hand it back to [`Breaker::record`] whatever happens.
#[derive(Clone, Copy, Debug)]
pub struct Permit {
    /// `None` for a caller that an open breaker spares.
    generation: Option<u64>,
    caller: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Succeeded,
    Failed,
    /// The service is up, and failed at this request. That may be the caller's doing.
    Erred,
    /// It says nothing about the service, as when the client hung up.
    Abandoned,
}

#[derive(Debug)]
enum Phase {
    Closed(Box<[Slice; SLICES]>),
    Open { until: Moment },
    HalfOpen { started: u32, succeeded: u32 },
}

/// The window slides in this many steps.
const SLICES: usize = 10;

#[derive(Clone, Copy, Debug, Default)]
struct Slice {
    number: u64,
    calls: u64,
    failures: u64,
}

impl Breaker {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            phase: Phase::Closed(Default::default()),
            generation: 0,
            suspect: Default::default(),
            general_failure: Moment::default(),
            spares_others: false,
        }
    }

    /// Allows a call, or says how long to stay away.
    pub fn admit(&mut self, caller: Digest, now: Moment) -> Result<Permit, Micros> {
        match self.take_turn(now) {
            Ok(()) => Ok(Permit { generation: Some(self.generation), caller }),
            Err(_) if self.spares_others && caller != self.suspect.0 => {
                Ok(Permit { generation: None, caller })
            }
            Err(wait) => Err(wait),
        }
    }

    fn take_turn(&mut self, now: Moment) -> Result<(), Micros> {
        match &mut self.phase {
            Phase::Closed(_) => {}
            Phase::Open { until } if now < *until => return Err(*until - now),
            Phase::Open { .. } => self.enter(Phase::HalfOpen { started: 1, succeeded: 0 }),
            Phase::HalfOpen { started, .. } if *started < self.settings.probes => *started += 1,
            Phase::HalfOpen { .. } => return Err(Micros::SECOND),
        }
        Ok(())
    }

    /// Returns the new state if this call changed it.
    pub fn record(&mut self, permit: Permit, call: Call, now: Moment) -> Option<State> {
        let call = self.attribute(permit.caller, call, now);
        if permit.generation != Some(self.generation) {
            return None;
        }
        let open = Phase::Open { until: now + self.settings.open_for };
        let next = match (&mut self.phase, call) {
            (Phase::Open { .. }, _) | (Phase::Closed(_), Call::Abandoned) => None,
            (Phase::Closed(slices), _) => trips(slices, &self.settings, call, now).then_some(open),
            (Phase::HalfOpen { .. }, Call::Failed | Call::Erred) => Some(open),
            (Phase::HalfOpen { started, .. }, Call::Abandoned) => {
                *started -= 1;
                None
            }
            (Phase::HalfOpen { succeeded, .. }, Call::Succeeded) => {
                *succeeded += 1;
                (*succeeded >= self.settings.probes).then(|| Phase::Closed(Default::default()))
            }
        };
        self.enter(next?);
        self.spares_others = self.general_failure + self.settings.window <= now;
        Some(self.state(now))
    }

    pub fn state(&self, now: Moment) -> State {
        match self.phase {
            Phase::Closed(_) => State::Closed,
            Phase::Open { until } if now < until => State::Open,
            Phase::Open { .. } | Phase::HalfOpen { .. } => State::HalfOpen,
        }
    }

    /// Notes whose failure it was, and returns the call as it counts towards the ratio.
    fn attribute(&mut self, caller: Digest, call: Call, now: Moment) -> Call {
        let is_general = match call {
            Call::Succeeded | Call::Abandoned => return call,
            Call::Failed => true,
            Call::Erred => {
                let (other, at) = std::mem::replace(&mut self.suspect, (caller, now));
                let is_recent =
                    now < at + self.settings.window || !matches!(self.phase, Phase::Closed(_));
                other != caller && is_recent
            }
        };
        if is_general {
            (self.general_failure, self.spares_others) = (now, false);
        }
        Call::Failed
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.generation += 1;
    }
}

impl Default for Settings {
    fn default() -> Self {
        let ten_seconds = Micros::from_seconds(10);
        Self {
            failure_percent: 50,
            min_requests: 20,
            window: ten_seconds,
            open_for: ten_seconds,
            probes: 3,
        }
    }
}

/// Counts the call, and says whether the window now holds too many failures.
fn trips(slices: &mut [Slice; SLICES], settings: &Settings, call: Call, now: Moment) -> bool {
    let number = now.0 / settings.window.0.div_ceil(SLICES as u64);
    let slice = &mut slices[(number % SLICES as u64) as usize];
    if slice.number != number {
        *slice = Slice { number, ..Slice::default() };
    }
    slice.calls += 1;
    if call != Call::Failed {
        return false;
    }
    slice.failures += 1;
    let recent = slices.iter().filter(|slice| slice.number + SLICES as u64 > number);
    let (calls, failures) =
        recent.fold((0, 0), |sum, slice| (sum.0 + slice.calls, sum.1 + slice.failures));
    calls >= settings.min_requests.into()
        && failures * 100 >= calls * u64::from(settings.failure_percent)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ACME: Digest = Digest([1, 1]);
    const BETA: Digest = Digest([2, 2]);

    fn at(seconds: u64) -> Moment {
        Moment::from_seconds(1000 + seconds)
    }

    fn call(breaker: &mut Breaker, times: usize, call: Call, now: Moment) -> State {
        for _ in 0..times {
            let permit = breaker.admit(ACME, now).unwrap();
            breaker.record(permit, call, now);
        }
        breaker.state(now)
    }

    fn opened() -> Breaker {
        let mut breaker = Breaker::new(Settings::default());
        assert_eq!(call(&mut breaker, 19, Call::Failed, at(0)), State::Closed);
        assert_eq!(call(&mut breaker, 1, Call::Failed, at(0)), State::Open);
        breaker
    }

    #[test]
    fn opens_at_the_ratio_within_the_window() {
        let mut breaker = Breaker::new(Settings::default());
        call(&mut breaker, 19, Call::Failed, at(0));
        call(&mut breaker, 30, Call::Succeeded, at(10));
        call(&mut breaker, 100, Call::Abandoned, at(10));
        assert_eq!(call(&mut breaker, 29, Call::Failed, at(15)), State::Closed);
        assert_eq!(call(&mut breaker, 1, Call::Failed, at(15)), State::Open);
    }

    #[test]
    fn one_callers_errors_shut_out_no_other_until_it_fails_too() {
        let mut breaker = Breaker::new(Settings::default());
        assert_eq!(call(&mut breaker, 20, Call::Erred, at(0)), State::Open);
        assert!(breaker.admit(ACME, at(1)).is_err());
        for outcome in [Call::Succeeded, Call::Erred] {
            let permit = breaker.admit(BETA, at(1)).unwrap();
            breaker.record(permit, outcome, at(1));
        }
        assert!(breaker.admit(ACME, at(2)).is_err() && breaker.admit(BETA, at(2)).is_err());
        assert!(opened().admit(BETA, at(1)).is_err(), "an outage is everyone's");
    }

    #[test]
    fn probes_are_bounded_and_close_it() {
        let mut breaker = opened();
        assert_eq!(breaker.admit(ACME, at(4)).unwrap_err(), Micros::from_seconds(6));
        let probes = [(); 3].map(|()| breaker.admit(ACME, at(10)).unwrap());
        assert!(breaker.admit(ACME, at(10)).is_err());
        breaker.record(probes[0], Call::Abandoned, at(10));
        breaker.record(probes[1], Call::Succeeded, at(10));
        breaker.record(probes[2], Call::Succeeded, at(10));
        assert_eq!(breaker.state(at(10)), State::HalfOpen);
        assert_eq!(call(&mut breaker, 1, Call::Succeeded, at(10)), State::Closed);
    }

    #[test]
    fn a_failed_probe_reopens_it_and_voids_the_others() {
        let mut breaker = opened();
        let probes = [(); 2].map(|()| breaker.admit(ACME, at(10)).unwrap());
        assert_eq!(breaker.record(probes[0], Call::Failed, at(11)), Some(State::Open));
        assert_eq!(call(&mut breaker, 2, Call::Succeeded, at(21)), State::HalfOpen);
        assert_eq!(breaker.record(probes[1], Call::Succeeded, at(21)), None);
    }
}
