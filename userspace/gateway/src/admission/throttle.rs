//! What happens past a limit besides a plain refusal: its `over`, its `mode`, a leaky bucket's queue.

use std::{sync::Arc, time::Duration};

use edge_limiter_limits::{Micros, Mode, Over};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Seat,
    bill::{Line, present},
    blame::{never_fits, ready_at, refuse, worst_line},
    settle_by_status,
};
use crate::{refusal::Refusal, request::Exchange, upstream::Upstream};

/// No store can say when a concurrency slot will be free, so the first in line keeps asking.
const SLOT_POLL: Micros = Micros::from_millis(10);

/// Whether earlier requests of the same caller are being delayed, which this one must not pass.
pub(super) fn has_queue(exchange: &Exchange) -> bool {
    exchange.bill.lines.iter().any(|line| is_queued_for(exchange, line))
}

/// For a request that the store refused, or that found a queue.
pub(super) async fn wait_or_refuse(exchange: &mut Exchange) -> Result<(), Refusal> {
    let lines = &exchange.bill.lines;
    let queue = lines.iter().find(|line| is_queued_for(exchange, line));
    let delaying = queue.or_else(|| {
        worst_line(exchange).map(|index| &lines[index]).filter(|line| delays(exchange, line))
    });
    if let Some((line, seat)) = delaying.and_then(|line| Some((line, seat(exchange, line)?))) {
        let (tally, hold) =
            (line.active(exchange).tally.clone(), line.active(exchange).limit.throttle.hold);
        if wait_in_line(exchange, &seat, hold).await {
            tally.throttled.raise();
            return Ok(());
        }
    } else if exchange.bill.receipt.is_none() && present(exchange).await {
        return Ok(());
    }

    let mut refusing = exchange
        .bill
        .lines
        .iter()
        .filter(|line| line.is_over() && line.active(exchange).limit.blocks());
    if let Some(line) = refusing.find(|line| line.active(exchange).limit.over == Over::Tarpit)
        && let Some(_seat) = seat(exchange, line)
    {
        let hold = line.active(exchange).limit.throttle.hold;
        sleep(hold.into()).await;
        exchange.bill.let_pass(hold);
    }
    Err(refuse(exchange, worst_line(exchange)))
}

/// For an admitted request that did not fit some limit, or must wait for its place in one.
pub(super) async fn serve_beyond_limit(
    exchange: &mut Exchange,
    upstream: Option<&Arc<Upstream>>,
) -> Result<(), Refusal> {
    let (terms, now) =
        (exchange.terms.clone(), exchange.bill.decided_at().unwrap_or(exchange.started));
    let (mut queued, mut start) = (Vec::new(), now);
    for index in 0..exchange.bill.lines.len() {
        let line = &exchange.bill.lines[index];
        let (active, is_over) = (&terms.limits[line.limit], line.is_over());
        let limit = &active.limit;
        if limit.mode != Mode::Enforce {
            is_over.then(|| active.tally.would_refuse.raise());
            continue;
        }
        if limit.over == Over::Allow || !is_over && ready_at(line) <= now {
            continue;
        }
        let has_room = !is_over
            || limit.over != Over::Deprioritise
            || upstream.is_none_or(|upstream| upstream.has_room_to_spare(exchange.started));
        let Some(seat) = seat(exchange, line).filter(|_| has_room) else {
            settle_by_status(exchange, None).await;
            return Err(refuse(exchange, Some(index)));
        };
        active.tally.throttled.raise();
        match limit.over {
            _ if !is_over => {
                start = start.max(ready_at(line));
                queued.push(seat);
            }
            Over::Trickle
                if exchange
                    .bill
                    .trickle
                    .as_ref()
                    .is_none_or(|(_, other)| limit.throttle.bandwidth < *other) =>
            {
                exchange.bill.trickle = Some((seat, limit.throttle.bandwidth));
            }
            _ => exchange.bill.seats.push(seat),
        }
    }
    if start > now {
        sleep((start - now).into()).await;
        exchange.bill.let_pass(start - now);
    }
    Ok(())
}

/// Returns whether the request was admitted within `hold`.
async fn wait_in_line(exchange: &mut Exchange, seat: &Seat, hold: Micros) -> bool {
    let deadline = Instant::now() + Duration::from(hold);
    let _turn = timeout_at(deadline, seat.turn()).await;
    while !present(exchange).await {
        let Some(line) = worst_line(exchange).map(|index| &exchange.bill.lines[index]) else {
            return false;
        };
        let known = ready_at(line) - exchange.bill.decided_at().unwrap_or_default();
        let wait = Duration::from(if line.is_concurrency(exchange) { SLOT_POLL } else { known });
        if !delays(exchange, line) || Instant::now() + wait > deadline {
            return false;
        }
        sleep(wait).await;
    }
    true
}

fn delays(exchange: &Exchange, line: &Line) -> bool {
    let limit = &line.active(exchange).limit;
    limit.over == Over::Delay && limit.blocks() && !never_fits(exchange, line)
}

fn is_queued_for(exchange: &Exchange, line: &Line) -> bool {
    delays(exchange, line) && line.active(exchange).holding.holds(line.subject(exchange).digest)
}

fn seat(exchange: &Exchange, line: &Line) -> Option<Seat> {
    let active = line.active(exchange);
    active.holding.seat(line.subject(exchange).digest, active.limit.throttle.max_held)
}
