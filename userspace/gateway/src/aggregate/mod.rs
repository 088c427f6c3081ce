//! One reply that is put together from the replies of several upstreams, which are called at once.

mod document;
mod part;
mod shape;

use bytes::Bytes;
use edge_limiter_config::Aggregate;
use futures_util::{TryFutureExt, TryStreamExt, stream::FuturesUnordered};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header, request::Parts};

pub(crate) use self::part::Part;
use self::{document::Document, part::Errand};
use crate::{
    refusal::{Code, Refusal},
    reply::Content,
    request::{Exchange, forward},
    route::ResolvedRoute,
    upstream::Failure,
};

const MISSING_PARTS: HeaderName = HeaderName::from_static("x-missing-parts");

/// A part's JSON, or why it is missing.
type Fetched = Result<Bytes, Code>;

pub(crate) async fn gather(
    exchange: &mut Exchange,
    route: &ResolvedRoute,
    mut head: Parts,
) -> Result<Response<Content>, Refusal> {
    forward::prepare_own(exchange, route, &mut head)?;
    let errand = Errand {
        worker: exchange.worker(),
        matched: &route.path,
        head: &head,
        manner: forward::manner(exchange, route),
    };
    let fetch = async |part: &Part| match part.fetch(&errand).await {
        Ok(value) => Ok(Ok(value)),
        Err(failure) if part.settings.stand_in.is_some() => Ok(Err(failure.refusal.code())),
        Err(Failure { refusal, was_sent }) => Err(Failure {
            refusal: refusal.and(&format!("The reply needs its part `{}`.", part.name)),
            was_sent: was_sent || route.parts.len() > 1,
        }),
    };
    // The first required part to fail ends the others.
    let fetches = route
        .parts
        .iter()
        .enumerate()
        .map(|(index, part)| fetch(part).map_ok(move |value| (index, value)));
    match FuturesUnordered::from_iter(fetches).try_collect::<Vec<_>>().await {
        Ok(mut fetched) => {
            fetched.sort_unstable_by_key(|&(index, _)| index);
            let fetched: Vec<_> = fetched.into_iter().map(|(_, value)| value).collect();
            forward::note_answer(exchange, StatusCode::OK).await;
            Ok(assemble(&route.parts, &fetched))
        }
        Err(failure) => Box::pin(forward::give_up(exchange, route, failure)).await,
    }
}

fn assemble(parts: &[Part], fetched: &[Fetched]) -> Response<Content> {
    let mut document = Document::for_values(fetched.iter().flatten());
    for (part, fetched) in parts.iter().zip(fetched) {
        match fetched {
            Ok(value) => document.add_shared(&part.name, value),
            Err(_) => document
                .add(&part.name, part.settings.stand_in.as_deref().unwrap_or("null").as_bytes()),
        }
    }

    let mut headers = HeaderMap::with_capacity(8);
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    // The parts' own rules for caches are dropped, and any of them may be private.
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    let missing: Vec<_> = (parts.iter().zip(fetched))
        .filter_map(|(part, fetched)| Some((part.name.as_str(), fetched.as_ref().err()?)))
        .collect();
    if !missing.is_empty() {
        let reasons: serde_json::Map<_, _> =
            missing.iter().map(|&(name, code)| (name.into(), serde_json::json!(code))).collect();
        let reasons = serde_json::Value::Object(reasons).to_string();
        document.add(Aggregate::MISSING, reasons.as_bytes());
        let names: Vec<_> = missing.iter().map(|&(name, _)| name).collect();
        headers.extend(names.join(", ").try_into().ok().map(|names| (MISSING_PARTS, names)));
    }
    let mut response = Response::new(document.finish());
    *response.headers_mut() = headers;
    response
}
