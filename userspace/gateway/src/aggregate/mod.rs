//! One reply that is put together from the replies of several upstreams, which are called at once.

mod part;
mod shape;

use bytes::Bytes;
use edge_limiter_config::Aggregate;
use futures_util::future::try_join_all;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header, request::Parts};

use self::part::Errand;
pub(crate) use self::part::Part;
use crate::{
    json,
    refusal::{Code, Refusal},
    reply::Content,
    request::{Exchange, forward},
    site::ResolvedRoute,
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
        matched: &route.settings.matches.path,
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
    match try_join_all(route.parts.iter().map(fetch)).await {
        Ok(fetched) => {
            forward::note_answer(exchange, StatusCode::OK).await;
            Ok(assemble(&route.parts, &fetched))
        }
        Err(failure) => Box::pin(forward::give_up(exchange, route, failure)).await,
    }
}

fn assemble(parts: &[Part], fetched: &[Fetched]) -> Response<Content> {
    let values = parts.iter().zip(fetched).map(|(part, fetched)| match fetched {
        Ok(value) => (&part.name, &value[..]),
        Err(_) => (&part.name, part.settings.stand_in.as_deref().unwrap_or("null").as_bytes()),
    });
    let size: usize = values.clone().map(|(name, value)| name.len() + value.len() + 4).sum();
    let mut body = Vec::with_capacity(size + 128);
    body.push(b'{');
    values.for_each(|(name, value)| write_member(&mut body, name, value));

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
        write_member(&mut body, Aggregate::MISSING, reasons.as_bytes());
        let names: Vec<_> = missing.iter().map(|&(name, _)| name).collect();
        headers.extend(names.join(", ").try_into().ok().map(|names| (MISSING_PARTS, names)));
    }
    json::close(&mut body, b'}');
    body.push(b'\n');
    let mut response = Response::new(Content::Whole(body.into()));
    *response.headers_mut() = headers;
    response
}

fn write_member(body: &mut Vec<u8>, name: &str, value: &[u8]) {
    json::write_string(body, name);
    body.push(b':');
    body.extend_from_slice(value);
    body.push(b',');
}
