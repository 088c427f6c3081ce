//! Who is calling, from verified credentials alone.

mod caller;
mod claims;
mod introspection;
mod jwks;
mod jwt;
mod keys;
mod provider;
mod tokens;

use std::sync::Arc;

use edge_limiter_config::{Auth, RouteAuth};
use http::{HeaderMap, HeaderName, HeaderValue, header};

pub(crate) use self::{
    caller::Caller,
    tokens::{Authenticator, Credentials},
};
use crate::{
    refusal::{Code, Refusal},
    request::Exchange,
    route::ResolvedRoute,
};

/// Sets the exchange's caller, org and plan.
pub(crate) async fn identify(
    exchange: &mut Exchange,
    route: &ResolvedRoute,
    headers: &HeaderMap,
) -> Result<(), Refusal> {
    let caller = match route.auth {
        RouteAuth::None => None,
        RouteAuth::Optional | RouteAuth::Required => caller(exchange, headers).await?,
    };
    let site = &exchange.terms.site;
    let Some(caller) = caller else {
        exchange.plan = site.default_plan;
        return if route.auth == RouteAuth::Required {
            Err(missing(&site.config().auth))
        } else {
            Ok(())
        };
    };
    exchange.org = exchange.worker().shared.directory.org_of(&caller);
    let plans = [
        exchange.org.as_ref().and_then(|org| org.plan.as_deref()),
        caller.plan.as_ref().and_then(|plan| plan.to_str().ok()),
    ];
    exchange.plan =
        plans.into_iter().flatten().find_map(|name| site.plan_named(name)).or(site.default_plan);

    let caller = exchange.caller.insert(caller);
    match route.settings.scopes.iter().find(|scope| !caller.scopes.contains(scope)) {
        None => Ok(()),
        Some(lacking) => {
            let challenge = format!(
                "Bearer error=\"insufficient_scope\", scope={:?}",
                route.settings.scopes.join(" ")
            );
            Err(Code::InsufficientScope
                .because(format!("This route needs the scope {lacking}."))
                .challenging(challenge))
        }
    }
}

/// A key is the gateway's secret to check, also in `Authorization` and on a route that checks none.
pub(crate) fn remove_api_key(exchange: &Exchange, headers: &mut HeaderMap) {
    let Some(keys) = &exchange.terms.site.config().auth.api_keys else { return };
    let directory = &exchange.worker().shared.directory;
    let is_key =
        |sent: &HeaderValue| directory.key(key_in(sent.as_bytes()), exchange.started).is_ok();
    let carries_one = match &exchange.caller {
        Some(caller) => caller.api_key.is_some(),
        None => headers.get_all(&keys.header).iter().any(is_key),
    };
    if carries_one {
        headers.remove(&keys.header);
    }
}

/// A token comes first, so that an upstream is never handed one that went unchecked.
async fn caller(exchange: &Exchange, headers: &HeaderMap) -> Result<Option<Arc<Caller>>, Refusal> {
    let (site, now) = (&exchange.terms.site, exchange.started);
    let (auth, directory) = (&site.config().auth, &exchange.worker().shared.directory);
    let key_header = auth.api_keys.as_ref().map(|keys| &keys.header);
    if auth.takes_tokens()
        && let Some(token) = only(headers, &header::AUTHORIZATION)?.and_then(bearer)
    {
        if key_header == Some(&header::AUTHORIZATION)
            && let Some(holder) =
                str::from_utf8(token).ok().and_then(|key| directory.key(key, now).ok())
        {
            return Ok(Some(holder));
        }
        return match site.authenticator.remembered(token, now) {
            Some(caller) => Ok(Some(caller)),
            None => Box::pin(site.authenticator.verify(token, now)).await.map(Some),
        };
    }
    if let Some(key) = key_header.map(|name| only(headers, name)).transpose()?.flatten() {
        return directory.key(key_in(key), now).map(Some).map_err(invalid);
    }
    match auth
        .client_certificates
        .as_ref()
        .and(exchange.connection.tls.as_ref())
        .and_then(|tls| tls.holder.clone())
    {
        Some(holder) if holder.expires <= now => {
            Err(invalid("The client certificate has expired."))
        }
        holder => Ok(holder),
    }
}

fn only<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Result<Option<&'a [u8]>, Refusal> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (value, None) => Ok(value.map(|value| value.as_bytes())),
        _ => Err(invalid(format!("The request has more than one {name} header."))),
    }
}

/// Servers differ on what may follow the scheme, so anything that starts like it is checked.
fn bearer(credentials: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = credentials.split_at_checked("bearer".len())?;
    scheme.eq_ignore_ascii_case(b"bearer").then(|| token.trim_ascii())
}

fn key_in(credentials: &[u8]) -> &str {
    str::from_utf8(bearer(credentials).unwrap_or(credentials)).unwrap_or_default()
}

fn invalid(message: impl Into<std::borrow::Cow<'static, str>>) -> Refusal {
    Code::InvalidCredentials.because(message).challenging("Bearer error=\"invalid_token\"")
}

fn missing(auth: &Auth) -> Refusal {
    let ways = [
        auth.takes_tokens().then(|| "a token in `Authorization: Bearer`".to_owned()),
        auth.api_keys.as_ref().map(|keys| format!("an API key in `{}`", keys.header)),
        auth.client_certificates
            .as_ref()
            .map(|_| "a client certificate with a common name".to_owned()),
    ];
    let ways: Vec<_> = ways.into_iter().flatten().collect();
    Code::MissingCredentials
        .because(format!("This route needs {}.", ways.join(" or ")))
        .challenging("Bearer")
}
