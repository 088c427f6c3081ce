//! One span for each sampled request.

use std::net::IpAddr;

use edge_limiter_limits::Moment;
use http::{HeaderMap, HeaderValue};

use crate::request::{Exchange, is_traceparent};

/// What one worker holds between two readings.
const MAX_SPANS: usize = 8192;

/// W3C Trace Context ids, as hexadecimal digits.
pub struct Context {
    pub trace: String,
    pub span: String,
    pub parent: Option<String>,
}

pub struct Span {
    pub context: Context,
    pub start: Moment,
    /// When the limits had had their say.
    pub decided: Option<Moment>,
    pub end: Moment,
    pub method: String,
    pub path: String,
    pub address: IpAddr,
    pub status: Option<u16>,
    pub request_id: String,
    pub route: Option<String>,
    pub org: Option<String>,
    pub plan: Option<String>,
    pub code: Option<String>,
    pub limit: Option<String>,
}

#[derive(Default)]
pub(super) struct Spans {
    pub(super) waiting: Vec<Span>,
    pub(super) dropped: u64,
}

/// Makes the gateway the parent of whatever the upstream traces. A client's own trace is sampled if
/// the client says so, and `per_million` of the others. Returns the ids of a span to record.
pub(super) fn join(
    exchange: &Exchange,
    headers: &mut HeaderMap,
    per_million: u32,
) -> Option<Box<Context>> {
    let own = str::from_utf8(exchange.id.new_trace()).ok()?;
    let mut sent =
        headers.get_all("traceparent").iter().map(|value| value.to_str().unwrap_or_default());
    let sent =
        sent.next().filter(|first| sent.next().is_none() && is_traceparent(first.as_bytes()));
    // The flags are the last two digits, and "sampled" is their lowest bit.
    let flags = sent.and_then(|sent| u8::from_str_radix(&sent[53..55], 16).ok());
    if flags.is_some_and(|flags| flags & 1 == 0) {
        return None;
    }
    let is_sampled = sent.is_some() || fastrand::u32(..1_000_000) < per_million;
    let (trace, span) = (&sent.unwrap_or(own)[3..35], &own[36..52]);
    let onward = HeaderValue::try_from(
        ["00-", trace, "-", span, if is_sampled { "-01" } else { "-00" }].concat(),
    )
    .ok()?;
    let parent = sent.map(|sent| sent[36..52].to_owned());
    let is_new = parent.is_none();
    let context = is_sampled
        .then(|| Context { trace: trace.to_owned(), span: span.to_owned(), parent }.into());
    if is_new {
        headers.remove("tracestate");
    }
    headers.insert("traceparent", onward);
    context
}

impl Spans {
    pub(super) fn add(&mut self, exchange: &Exchange, context: Context, end: Moment) {
        if self.waiting.len() >= MAX_SPANS {
            self.dropped += 1;
            return;
        }
        let path = exchange.uri.path();
        self.waiting.push(Span {
            context,
            start: exchange.started,
            decided: exchange.notes.decided.map(|(at, _)| at),
            end,
            method: exchange.method.as_str().chars().take(32).collect(),
            path: path[..path.floor_char_boundary(1000)].to_owned(),
            address: exchange.client.address,
            status: exchange.status.map(|status| status.as_u16()),
            request_id: exchange.id.as_str().to_owned(),
            route: exchange.resolved_route().map(|route| route.name.clone()),
            org: exchange.caller.as_ref().and_then(|caller| caller.org_name()).map(str::to_owned),
            plan: exchange.plan_name().map(ToString::to_string),
            code: exchange.refusal.as_ref().map(|refusal| refusal.code().name()),
            limit: exchange.bill.blamed_line().map(|line| line.active(exchange).limit.name.clone()),
        });
    }
}
