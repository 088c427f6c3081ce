//! The services behind the gateway: their addresses, connections and breakers.

mod call;
mod deadline;
mod dns;
mod download;
mod health;
mod http1;
mod inflow;
mod link;
mod pool;
mod targets;
mod upload;

use std::sync::{
    Arc,
    atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
};

use edge_limiter_config as config;
use edge_limiter_limits::{
    Digest, Micros, Moment,
    breaker::{Breaker, Call, Permit, State},
};
use parking_lot::Mutex;

use self::targets::{Target, Targets};
pub(crate) use self::{
    call::{Failure, Manner, call, call_adding},
    dns::keep_resolved,
    download::Download,
    health::keep_checked,
    inflow::{Inflow, LINGER},
    pool::Pools,
    upload::Upload,
};
use crate::{
    UpstreamStats,
    refusal::{Code, Refusal},
    stats::Count,
    tls::Connector,
};

pub(crate) type BodyError = Box<dyn std::error::Error + Send + Sync>;

/// The retry budget is kept in hundredths of a retry, and saves up no more than this many whole ones.
const SAVED_RETRIES: u32 = 100;

pub(crate) struct Upstream {
    pub(crate) name: String,
    settings: config::Upstream,
    connector: Option<Connector>,
    targets: Arc<Targets>,
    breaker: Option<Arc<Mutex<Breaker>>>,
    in_flight: Arc<Count>,
    retry_budget: AtomicU32,
    quiet_until: AtomicU64,
}

/// One request's share of an upstream's capacity, and its leave from the breaker.
struct Flight {
    upstream: Arc<Upstream>,
    permit: Option<Permit>,
}

impl Upstream {
    /// What a reload does not change carries on: connections, health, and an open breaker.
    pub(crate) fn new(
        name: &str,
        settings: &config::Upstream,
        connector: Option<Connector>,
        earlier: Option<&Self>,
    ) -> Self {
        let files = |settings: &config::Upstream| {
            let certificate = settings.client_certificate.as_ref().map(|pair| &pair.cert);
            [settings.ca_file.as_ref(), certificate].map(|path| path.map(|path| path.value.clone()))
        };
        let same = earlier.filter(|earlier| {
            earlier.settings.endpoints == settings.endpoints
                && files(&earlier.settings) == files(settings)
        });
        let breaker = same
            .filter(|same| same.settings.breaker() == settings.breaker())
            .and_then(|same| same.breaker.clone());
        Self {
            name: name.to_owned(),
            settings: settings.clone(),
            connector,
            targets: same.map_or_else(
                || Targets::new(&settings.endpoints).into(),
                |same| same.targets.clone(),
            ),
            breaker: breaker.or_else(|| Some(Arc::new(Breaker::new(settings.breaker()?).into()))),
            in_flight: earlier.map(|earlier| earlier.in_flight.clone()).unwrap_or_default(),
            retry_budget: AtomicU32::new(SAVED_RETRIES * 100),
            quiet_until: AtomicU64::new(0),
        }
    }

    /// Requests of lower priority may use half of the capacity, and none of an ailing upstream's.
    pub(crate) fn has_room_to_spare(&self, now: Moment) -> bool {
        2 * self.in_flight.get() < self.settings.capacity.get().into()
            && self.state(now).is_none_or(|state| state == State::Closed)
    }

    pub(crate) fn stats(&self, now: Moment) -> UpstreamStats {
        let targets = self.targets.all();
        UpstreamStats {
            name: self.name.clone(),
            breaker: self.state(now),
            in_flight: self.in_flight.get(),
            endpoints: targets.len() as u64,
            healthy_endpoints: targets.iter().filter(|target| target.is_usable(now)).count() as u64,
        }
    }

    fn state(&self, now: Moment) -> Option<State> {
        self.breaker.as_ref().map(|breaker| breaker.lock().state(now))
    }

    fn enter(self: &Arc<Self>, caller: Digest, now: Moment) -> Result<Flight, Refusal> {
        if !self.in_flight.raise_below(self.settings.capacity.get().into()) {
            return Err(Code::Overloaded
                .because("The service has too many requests in flight.")
                .until(now, now));
        }
        let mut flight = Flight { upstream: self.clone(), permit: None };
        let permit =
            self.breaker.as_ref().map(|breaker| breaker.lock().admit(caller, now)).transpose();
        flight.permit = permit.map_err(|wait| {
            Code::CircuitOpen.because("The service is failing.").until(now + wait, now)
        })?;
        if let Some(retries) = self
            .settings
            .retries()
            .filter(|_| self.retry_budget.load(Relaxed) < SAVED_RETRIES * 100)
        {
            self.retry_budget.fetch_add(retries.budget_percent().into(), Relaxed);
        }
        Ok(flight)
    }

    /// Logs a failure, unless one was logged within the last second.
    fn complain(&self, target: &Target, cause: &dyn std::fmt::Display, now: Moment) {
        let is_due = |until| (until <= now.0).then_some((now + Micros::SECOND).0);
        if self.quiet_until.fetch_update(Relaxed, Relaxed, is_due).is_ok() {
            tracing::warn!("upstream {}: {}: {cause}", self.name, target.address);
        }
    }

    /// Takes one retry from the budget, if the request has attempts left.
    fn may_retry(&self, retries_so_far: u8) -> bool {
        self.settings.retries().is_some_and(|retries| retries_so_far < retries.attempts)
            && self
                .retry_budget
                .fetch_update(Relaxed, Relaxed, |budget| budget.checked_sub(100))
                .is_ok()
    }
}

impl Flight {
    fn record(&mut self, call: Call, now: Moment) {
        let Some((breaker, permit)) = self.upstream.breaker.as_ref().zip(self.permit.take()) else {
            return;
        };
        let change = breaker.lock().record(permit, call, now);
        match change {
            Some(State::Open) => {
                tracing::warn!("upstream {} is failing; its breaker is open", self.upstream.name)
            }
            Some(State::Closed) => tracing::info!(
                "upstream {} has recovered; its breaker is closed",
                self.upstream.name
            ),
            _ => {}
        }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        // An abandoned call is not placed in time.
        self.record(Call::Abandoned, Moment::default());
        self.upstream.in_flight.lower();
    }
}
