//! The headers that tell a caller where it stands.

use std::cmp::Reverse;

use edge_limiter_config::HeaderSet;
use edge_limiter_limits::{Micros, Mode, Moment, Outcome, Over, Rule, UNLIMITED};
use http::{HeaderMap, HeaderName, StatusCode};

use super::bill::Line;
use crate::request::{Exchange, forward::Delivery};

const PLAIN: [HeaderName; 3] = [
    HeaderName::from_static("ratelimit-limit"),
    HeaderName::from_static("ratelimit-remaining"),
    HeaderName::from_static("ratelimit-reset"),
];
const PREFIXED: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit"),
    HeaderName::from_static("x-ratelimit-remaining"),
    HeaderName::from_static("x-ratelimit-reset"),
];
const IETF_STATE: HeaderName = HeaderName::from_static("ratelimit");
const IETF_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const WARNING: HeaderName = HeaderName::from_static("ratelimit-warning");

pub(crate) fn write_headers(exchange: &Exchange, headers: &mut HeaderMap) {
    let Some(now) = exchange.bill.decided_at() else { return };
    // The service's own 429 says when to come back, and room under our limits would contradict it.
    let is_services = matches!(exchange.delivery, Delivery::Answered);
    if is_services && exchange.status == Some(StatusCode::TOO_MANY_REQUESTS) {
        return;
    }
    let lines = &exchange.bill.lines;
    let shown = lines.iter().filter(|line| line.active(exchange).limit.mode != Mode::Report);
    let shown = shown
        .filter_map(|line| Some((line, line.outcome.filter(|outcome| outcome.limit < UNLIMITED)?)));
    let (line, limit, remaining, reset_at) =
        match exchange.bill.blamed_line().and_then(|line| Some((line, line.outcome?))) {
            Some((line, outcome)) => {
                (line, outcome.limit, 0, outcome.ready_at.max(now + Micros(1)))
            }
            None => {
                // Slots come back when requests end, so they say little about when to send the next.
                let room = |(line, outcome): &(&Line, Outcome)| {
                    (
                        line.is_concurrency(exchange),
                        outcome.remaining() / line.cost,
                        Reverse(outcome.reset_at),
                    )
                };
                let Some((line, outcome)) = shown.clone().min_by_key(room) else { return };
                (line, outcome.limit, outcome.remaining(), outcome.reset_at)
            }
        };
    let reset = (reset_at - now).seconds_rounded_up();
    let write = |headers: &mut HeaderMap, names: [HeaderName; 3], reset: u64| {
        names
            .into_iter()
            .zip([limit, remaining, reset])
            .for_each(|(name, number)| drop(headers.insert(name, number.into())));
    };
    write(headers, PLAIN, reset);
    for set in &exchange.terms.site.config().headers {
        match set {
            HeaderSet::XRatelimit => write(headers, PREFIXED, reset_at.rounded_up().seconds()),
            HeaderSet::XRatelimitSeconds => write(headers, PREFIXED, reset),
            HeaderSet::Ietf => {
                // Draft 12 renamed `r` and `t` to `a` and `w`, and parsers of both are in use.
                let state = format!(
                    "\"{}\";r={remaining};t={reset};a={remaining};w={reset}",
                    line.active(exchange).limit.name
                );
                let policies: Vec<_> = shown
                    .clone()
                    .filter_map(|(line, outcome)| policy(exchange, line, outcome, now))
                    .collect();
                headers.extend(state.try_into().ok().map(|state| (IETF_STATE, state)));
                headers.extend(
                    policies.join(", ").try_into().ok().map(|policies| (IETF_POLICY, policies)),
                );
            }
        }
    }
    for warning in
        shown.filter_map(|(line, outcome)| warning(exchange, line, outcome)?.try_into().ok())
    {
        headers.append(WARNING, warning);
    }
}

fn policy(exchange: &Exchange, line: &Line, outcome: Outcome, now: Moment) -> Option<String> {
    let name = &line.active(exchange).limit.name;
    Some(match line.charge(exchange)?.rule {
        Rule::Rate(pace) => {
            // The draft's windows are whole seconds.
            let window = pace.rate.period.seconds_rounded_up();
            let count = u128::from(pace.rate.count) * u128::from(window) * 1_000_000
                / u128::from(pace.rate.period.0);
            format!("\"{name}\";q={count};w={window}")
        }
        Rule::Quota { calendar, .. } => {
            let period = calendar.period(now);
            format!(
                "\"{name}\";q={};w={}",
                outcome.limit,
                (period.end - period.start).seconds_rounded_up()
            )
        }
        Rule::Concurrency(slots) => format!("\"{name}\";q={slots};qu=\"concurrent-requests\""),
    })
}

fn warning(exchange: &Exchange, line: &Line, outcome: Outcome) -> Option<String> {
    let limit = &line.active(exchange).limit;
    let name = &limit.name;
    match (outcome.fits, limit.mode, limit.over) {
        (true, ..) => {
            let threshold = u64::from(limit.warn_at?);
            let percent = outcome.used * 100 / outcome.limit.max(1);
            (percent >= threshold).then(|| format!("{name}: {percent}% of the quota is used"))
        }
        _ if exchange.bill.blamed.is_some() => None,
        (_, Mode::Warn, _) => Some(format!(
            "{name}: over the limit; such requests will be refused once it is enforced"
        )),
        (_, _, Over::Allow) => Some(format!("{name}: over the quota; this is counted as overage")),
        (_, _, Over::Trickle) => Some(format!("{name}: over the limit; replies are sent slowly")),
        (_, _, Over::Deprioritise) => {
            Some(format!("{name}: over the limit; served only while there is room"))
        }
        _ => None,
    }
}
