//! Blocked and banned addresses, and the way from ignored refusals to a ban.

mod access;
mod escalation;

use edge_limiter_limits::{
    Digest, Micros, Moment, Numbers, Rate, Source,
    escalation::{Offence, Step},
};

pub use self::access::Lists;
pub(crate) use self::{
    access::{Access, Standing},
    escalation::Escalation,
};
use crate::{
    admission::Seat,
    refusal::{Code, Refusal},
    request::Exchange,
};

/// What the kernel tier should hear. Every safeguard has been applied.
#[derive(Clone, Debug)]
pub enum Event {
    /// A request from it was served, so it is not forged.
    Served(Source),
    Tighten {
        source: Source,
        until: Moment,
        connections: Rate,
    },
    /// A well-behaved caller turned out to share the address.
    Loosen(Source),
    Ban {
        source: Source,
        behind_proxy: bool,
        cause: Cause,
    },
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Cause {
    Credentials,
    Limit {
        name: String,
        plan: Option<String>,
        org: Option<String>,
        user: Option<String>,
        numbers: Numbers,
    },
}

/// Stand-ins for the callers of one address that have no name.
const ANONYMOUS: Digest = Digest([0, 1]);
const UNVERIFIED: Digest = Digest([0, 2]);
/// A connection that keeps serving one caller says so this often.
const NOTED_FOR: Micros = Micros::SECOND;

pub(crate) fn screen(exchange: &Exchange) -> Result<(), Refusal> {
    let (client, now) = (&exchange.client, exchange.started);
    let standing = client.standing(exchange.worker());
    if standing.is_blocked {
        return Err(Code::AddressBlocked.because(format!("Address {} is blocked.", client.address)));
    }
    match exchange.worker().shared.access.ban(client.source, now).filter(|_| !standing.is_exempt())
    {
        None => Ok(()),
        Some(until) => {
            let message = format!(
                "Address {} is banned for sending requests after being refused.",
                client.source
            );
            Err(Code::RateLimitExceeded.because(message).until(until, now))
        }
    }
}

pub(crate) fn note_served(exchange: &Exchange) {
    let (client, now) = (&exchange.client, exchange.started);
    let caller = exchange.caller.as_ref().map_or(ANONYMOUS, |caller| caller.user.digest);
    let (noted, at) = client.noted.get();
    if noted != caller || at + NOTED_FOR <= now {
        client.noted.set((caller, now));
        exchange.worker().shared.escalation.serve(client, caller, now);
    }
}

/// Counts a refusal against its caller. Returns how long to hold it back, if at all.
pub(crate) fn note_refusal(exchange: &Exchange, refusal: &Refusal) -> Option<(Micros, Seat)> {
    let (client, worker) = (&exchange.client, exchange.worker());
    let settings = exchange
        .terms
        .site
        .config()
        .escalation
        .as_ref()
        .filter(|_| !client.standing(worker).is_exempt())?;
    let escalation = &worker.shared.escalation;
    let hold = || {
        // Held equally long, a flooder's connections would all come back at once, and delay others.
        let Micros(longest) = settings.hold();
        let hold = Micros(fastrand::u64(longest / 4 * 3..=longest));
        Some((hold, escalation.seat(client.subject().digest)?))
    };
    let blamed = exchange.bill.blamed_line();
    let caller = match (refusal.code(), blamed) {
        (Code::MissingCredentials | Code::InvalidCredentials, _) => UNVERIFIED,
        (Code::RateLimitExceeded, Some(_)) => {
            exchange.caller.as_ref().map_or(ANONYMOUS, |caller| caller.user.digest)
        }
        // It is banned already.
        (Code::RateLimitExceeded, None) => return hold(),
        _ => return None,
    };

    let offence = Offence {
        address: client.address,
        caller,
        signed_in: exchange.caller.is_some(),
        forwards: exchange.forwards,
    };
    let (source, behind_proxy) = (client.source, client.is_behind_proxy);
    match escalation.offend(source, offence, settings, exchange.started) {
        Step::Nothing => return None,
        Step::Tighten(until) if !behind_proxy => {
            escalation.tell(Event::Tighten { source, until, connections: settings.connections() })
        }
        Step::Slow | Step::Tighten(_) => {}
        Step::Ban => {
            let cause = blamed.map_or(Cause::Credentials, |line| Cause::Limit {
                name: line.active(exchange).limit.name.clone(),
                plan: exchange.plan_name().map(ToString::to_string),
                org: exchange
                    .caller
                    .as_ref()
                    .and_then(|caller| caller.org_name())
                    .map(str::to_owned),
                user: exchange.caller.as_ref().map(|caller| caller.user_name().to_owned()),
                numbers: line.numbers,
            });
            escalation.tell(Event::Ban { source, behind_proxy, cause });
        }
    }
    hold()
}
