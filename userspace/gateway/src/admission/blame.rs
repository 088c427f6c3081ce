//! Which limit a refusal names, and what it says.

use edge_limiter_limits::{Every, Moment, Rule, text::grouped};

use super::bill::Line;
use crate::{
    refusal::{Code, Refusal},
    request::Exchange,
};

/// The enforced line that keeps the request out longest, so that its wait covers the others.
pub(super) fn worst_line(exchange: &Exchange) -> Option<usize> {
    let lines = exchange.bill.lines.iter().enumerate();
    let refusing = lines.filter(|(_, line)| line.is_over() && line.active(exchange).limit.blocks());
    refusing
        .max_by_key(|(_, line)| (never_fits(exchange, line), ready_at(line)))
        .map(|(index, _)| index)
}

pub(super) fn ready_at(line: &Line) -> Moment {
    line.outcome.map(|outcome| outcome.ready_at).unwrap_or_default()
}

pub(super) fn never_fits(exchange: &Exchange, line: &Line) -> bool {
    capacity(exchange, line) < line.cost
}

/// Refuses in the name of `blamed`. With no line to blame, the store was out of reach.
pub(super) fn refuse(exchange: &mut Exchange, blamed: Option<usize>) -> Refusal {
    let now = exchange.bill.decided_at().unwrap_or(exchange.started);
    exchange.bill.blamed = blamed;
    let Some(line) = blamed.map(|index| &exchange.bill.lines[index]) else {
        return Code::LimitsUnavailable
            .because("Limits cannot be checked just now.")
            .until(now, now);
    };
    let active = line.active(exchange);
    active.tally.refused.raise();
    let refusal = explain(exchange, line, now).by_limit(line.limit);
    match exchange.plan_settings().filter(|_| active.is_part_of_plans()) {
        Some(plan) => refusal.advising(plan),
        None => refusal,
    }
}

fn capacity(exchange: &Exchange, line: &Line) -> u64 {
    let stated = line.charge(exchange).map_or(0, |charge| charge.rule.capacity());
    stated.max(line.outcome.map_or(0, |outcome| outcome.limit))
}

fn explain(exchange: &Exchange, line: &Line, now: Moment) -> Refusal {
    let (who, capacity) = (&line.subject(exchange).label, capacity(exchange, line));
    let unit = line.active(exchange).limit.unit.as_deref().unwrap_or("requests");
    if capacity == 0 {
        let plan = exchange
            .plan_name()
            .map_or_else(|| "your plan".to_owned(), |name| format!("the {name} plan"));
        return Code::NotInPlan.because(format!("This request is not included in {plan}."));
    }
    if capacity < line.cost {
        let (cost, capacity) = (grouped(line.cost), grouped(capacity));
        return Code::CostExceedsLimit
            .because(format!("This request counts as {cost} {unit}, and {who} may never use more than {capacity} at once."));
    }
    let refusal = match line.charge(exchange).map(|charge| charge.rule) {
        Some(Rule::Quota { calendar, .. }) => {
            let kind = if calendar.every == Every::Day { "Daily" } else { "Monthly" };
            let used = line.outcome.map_or(0, |outcome| outcome.used);
            let needed = if used < capacity {
                format!(", and this request needs {}", grouped(line.cost))
            } else {
                String::new()
            };
            let (used, size) = (grouped(used), grouped(capacity));
            Code::QuotaExceeded.because(format!(
                "{kind} quota exceeded for {who}: {used} of {size} {unit} used{needed}."
            ))
        }
        Some(Rule::Concurrency(slots)) => Code::ConcurrencyLimitExceeded.because(format!(
            "Too many requests at once for {who}: the limit is {}.",
            grouped(slots)
        )),
        _ => {
            // Floods get this one, so it starts with room for the sentences that follow.
            let mut message = String::with_capacity(128);
            message.extend(["Rate limit exceeded for ", who, "."]);
            Code::RateLimitExceeded.because(message)
        }
    };
    refusal.until(ready_at(line), now)
}
