//! From a token's claims to a caller.

use std::borrow::Cow;

use edge_limiter_config::{Claim, Claims};
use edge_limiter_limits::{Key, Micros, Moment, Subject};
use serde_json::Value;

use super::{Caller, caller::header_for, invalid};
use crate::refusal::Refusal;

/// An issuer's clock may be a little ahead, and its newest tokens must still work.
const CLOCK_SKEW: Micros = Micros::from_seconds(5);

pub(super) struct Expected<'a> {
    pub(super) issuer: &'a str,
    pub(super) audience: &'a [String],
    pub(super) names: &'a Claims,
    pub(super) leeway: Micros,
    /// The keys of the limits that count by a claim.
    pub(super) counted: &'a [Key],
}

impl Expected<'_> {
    /// `claims` must come from a verified token or from the issuer itself.
    pub(super) fn caller(&self, claims: &Value, now: Moment) -> Result<Caller, Refusal> {
        let expires = time(claims, "exp")?.map_or(Moment(u64::MAX), |exp| exp + self.leeway);
        if expires <= now {
            return Err(invalid("The token has expired."));
        }
        if time(claims, "nbf")?.is_some_and(|start| start > now + CLOCK_SKEW.max(self.leeway)) {
            return Err(invalid("The token is not valid yet."));
        }

        let named = |claim: &Claim| {
            let value = claim.0.iter().fold(claims, |value, key| &value[key]);
            one_value(value).map_err(|()| {
                invalid(format!("The token's {} claim must have one value.", claim.0.join(".")))
            })
        };
        let Claims { user, org, plan } = self.names;
        let name = named(user)?
            .ok_or_else(|| invalid(format!("The token has no {} claim.", user.0.join("."))))?;
        let caller = Caller::new(self.issuer, named(org)?.as_deref(), &name);
        let caller = caller.ok_or_else(|| {
            invalid(
                "The token's user or org is too long, or has control characters or outer spaces.",
            )
        })?;
        let counted = self.counted.iter().filter_map(|key| {
            let value = one_value(&claims[key.noun()]).ok()??;
            Some((key.noun().to_owned(), Subject::new(key, &value)))
        });
        let scopes = ["scope", "scp"]
            .into_iter()
            .flat_map(|name| strings(&claims[name]))
            .flat_map(str::split_whitespace);
        Ok(Caller {
            plan: named(plan)?.as_deref().and_then(header_for),
            scopes: scopes.map(str::to_owned).collect(),
            claims: counted.collect(),
            expires,
            ..caller
        })
    }

    /// RFC 7519, 4.1.3: a token that names audiences is for those alone.
    pub(super) fn check_audience(&self, claims: &Value) -> Result<(), Refusal> {
        match (self.audience, &claims["aud"]) {
            ([], Value::Null) => Ok(()),
            ([], _) => Err(invalid(
                "The token has an aud claim, and the gateway has no `audience` to hold it against.",
            )),
            (own, stated) if strings(stated).any(|name| own.iter().any(|own| own == name)) => {
                Ok(())
            }
            _ => Err(invalid("The token is not meant for this audience.")),
        }
    }
}

fn time(claims: &Value, name: &str) -> Result<Option<Moment>, Refusal> {
    match &claims[name] {
        Value::Null => Ok(None),
        value => match value.as_f64() {
            Some(seconds) => Ok(Some(Moment((seconds * 1e6) as u64))),
            None => Err(invalid(format!("The token's {name} claim is not a number."))),
        },
    }
}

/// A string, or the strings of a list.
fn strings(value: &Value) -> impl Iterator<Item = &str> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str)
}

/// Keycloak, for one, gives an org as a list of one name, or as an object with that name as its key.
fn one_value(value: &Value) -> Result<Option<Cow<'_, str>>, ()> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) => Ok((!text.is_empty()).then_some(text.into())),
        Value::Number(number) => Ok(Some(number.to_string().into())),
        Value::Array(items) if items.len() <= 1 => items.first().map_or(Ok(None), one_value),
        Value::Object(entries) if entries.len() <= 1 => Ok(entries.keys().next().map(Cow::from)),
        _ => Err(()),
    }
}
