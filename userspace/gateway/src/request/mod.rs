//! A request's way through the gateway.

mod added;
mod client;
mod cors;
mod exchange;
pub(crate) mod forward;
mod headers;
mod hops;
mod id;
mod normalise;
mod own_usage;
mod relocate;

use std::{convert::Infallible, pin::Pin, rc::Rc, sync::atomic::Ordering::Relaxed};

use http::{Request, Response, StatusCode, Version, request::Parts};
use hyper::body::Incoming;

pub use self::hops::listed_hops;
pub(crate) use self::{
    added::{Added, write_field},
    client::Client,
    exchange::Exchange,
    headers::is_reserved,
    id::{Ids, is_traceparent},
    normalise::with_path,
};
use crate::{
    abuse, admission, aggregate, idempotency, identity,
    listen::Connection,
    observe,
    refusal::{Code, Refusal},
    reply::{self, Content, Reply},
    transcode,
    upstream::{Inflow, Upload},
    worker::Phase,
};

/// Short of memory, a worker still serves this many requests at once.
const IN_FLIGHT_WHEN_SHORT: u32 = 64;

type Answering = Pin<Box<dyn Future<Output = Result<Response<Reply>, Infallible>>>>;

/// Boxed, so that a connection between requests holds no room for one.
pub(crate) fn handle(connection: &Rc<Connection>, request: Request<Incoming>) -> Answering {
    let mut exchange = Exchange::begin(connection, &request);
    let commitment = exchange.commitment.clone();
    let (mut head, body) = request.into_parts();
    let body = Inflow::new(body, head.version == Version::HTTP_2 && !exchange.is_grpc);
    let answering = Box::pin(async move {
        let response = match phases(&mut exchange, &mut head, body).await {
            Ok(response) => response,
            Err(refusal) => {
                if let Some((hold, _seat)) = abuse::note_refusal(&exchange, &refusal) {
                    Box::pin(tokio::time::sleep(hold.into())).await;
                }
                exchange.refuse(refusal)
            }
        };
        Ok(reply::conclude(exchange, response).await)
    });
    match commitment {
        None => answering,
        Some(commitment) => Box::pin(commitment.uphold(answering)),
    }
}

async fn phases(
    exchange: &mut Exchange,
    head: &mut Parts,
    body: Inflow,
) -> Result<Response<Content>, Refusal> {
    let terms = exchange.terms.clone();
    normalise::normalise(head, exchange.stated_length)?;
    if exchange.connection.entrance.settings.health.as_deref() == Some(head.uri.path()) {
        return health(exchange);
    }

    observe::note_head(exchange, head);
    let preflight = cors::preflight_method(head);
    let method = preflight.as_ref().unwrap_or(&head.method);
    let (router, scheme) = (&terms.site.setup.router, exchange.scheme_seen_by_client(head));
    let found = router.find(scheme, method, head);
    // Even a caller who is turned away at once gets the route's CORS headers, to read why.
    exchange.route = found.as_ref().ok().map(|found| found.route);
    screen(exchange)?;
    let found = match (&preflight, exchange.resolved_route().and_then(|route| route.cors.as_ref()))
    {
        (None, _) => found?,
        (Some(_), Some(cors)) => return cors::answer_preflight(cors, head),
        (Some(_), None) => router.find(scheme, &head.method, head)?,
    };
    exchange.route = Some(found.route);
    let route = &terms.site.routes[found.route];
    relocate::check(route, found)?;

    identity::identify(exchange, route, &head.headers).await?;

    let mut upload = Upload::new(body, exchange.max_body(route))?;
    if route.reads_body {
        Box::pin(upload.read_whole(exchange.connection.entrance.settings.timeout)).await?;
    }
    let upstream = route.upstream(|sticky| exchange.subject_for(sticky).digest);
    let admitted = admission::admit(exchange, route, head, upload.whole(), upstream).await;
    observe::note_decision(exchange, admitted.is_ok());
    admitted?;
    abuse::note_served(exchange);

    match (upstream, &route.settings.redirect) {
        (Some(upstream), _) => match (&route.settings.idempotency, &route.grpc) {
            (Some(keys), _) if idempotency::applies(keys, exchange) => {
                Box::pin(idempotency::guard(exchange, route, keys, upstream, taken(head), upload))
                    .await
            }
            (_, Some(grpc)) => {
                Box::pin(transcode::call(exchange, route, grpc, upstream, taken(head), upload))
                    .await
            }
            _ => forward::forward(exchange, route, upstream, head, &mut upload).await,
        },
        (None, Some(redirect)) => relocate::redirect(exchange, route, redirect, head),
        _ if route.settings.show_usage => Box::pin(own_usage::show(exchange)).await,
        _ if let Some(fixed) = &route.settings.reply => Ok(Content::fixed(fixed)),
        (None, None) => Box::pin(aggregate::gather(exchange, route, taken(head))).await,
    }
}

/// The phases only borrow the head, since each move of it makes every request's future larger.
fn taken(head: &mut Parts) -> Parts {
    std::mem::replace(head, Request::new(()).into_parts().0)
}

fn health(exchange: &Exchange) -> Result<Response<Content>, Refusal> {
    match exchange.worker().phase.get() {
        Phase::Serving => Ok(Content::reply(StatusCode::OK, "ok\n".into())),
        _ => Err(Code::Draining.because("This node is shutting down.")),
    }
}

/// Turns away what must not cost any more work.
fn screen(exchange: &Exchange) -> Result<(), Refusal> {
    let (worker, now) = (exchange.worker(), exchange.started);
    abuse::screen(exchange)?;
    if exchange.connection.is_one_too_many {
        let most = exchange.connection.entrance.settings.max_connections_per_address;
        let message =
            format!("Address {} has more than {most} connections open.", exchange.client.source);
        return Err(Code::ConcurrencyLimitExceeded.because(message).until(now, now));
    }
    if worker.in_flight.get() > IN_FLIGHT_WHEN_SHORT
        && worker.shared.is_short_of_memory.load(Relaxed)
    {
        return Err(Code::Overloaded.because("The gateway is overloaded.").until(now, now));
    }
    Ok(())
}
