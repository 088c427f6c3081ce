//! Sends spans to a collector, as OTLP's JSON over HTTP.

use std::time::Duration;

use edge_limiter_config::{Otlp, Problem};
use edge_limiter_control::with_causes;
use edge_limiter_gateway::{Gateway, Span};
use edge_limiter_limits::Moment;
use reqwest::{Client, Url, header::HeaderMap};
use serde_json::{Value, json};

use crate::outbound;

const EVERY: Duration = Duration::from_millis(500);
/// Keeps a request well under the sizes that collectors accept.
const A_REQUEST: usize = 1000;
const KIND_SERVER: u8 = 2;
const STATUS_ERROR: u8 = 2;

#[derive(Clone)]
pub(crate) struct Exporter {
    gateway: Gateway,
    url: Url,
    headers: HeaderMap,
    service: String,
}

impl Exporter {
    pub(crate) fn new(settings: &Otlp, gateway: Gateway) -> Result<Self, Problem> {
        let mut url = outbound::url(&settings.endpoint)?;
        if !url.path().ends_with("/v1/traces") {
            url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
        }
        let headers = settings.headers.iter().map(|(name, value)| {
            match (name.parse(), value.reveal()?.parse()) {
                (Ok(name), Ok(value)) => Ok((name, value)),
                _ => Err(value.problem(format!("{name:?} or its value cannot be a header"))),
            }
        });
        Ok(Self {
            gateway,
            url,
            headers: headers.collect::<Result<_, _>>()?,
            service: settings.service.clone(),
        })
    }

    pub(crate) async fn run(self, client: Client) {
        let mut is_failing = false;
        loop {
            tokio::time::sleep(EVERY).await;
            match self.export(&client).await {
                Err(error) if !std::mem::replace(&mut is_failing, true) => {
                    tracing::warn!("spans are being lost: {}", with_causes(&error.without_url()));
                }
                Ok(1..) if std::mem::take(&mut is_failing) => {
                    tracing::info!("spans are delivered again")
                }
                _ => {}
            }
        }
    }

    /// Returns how many spans it sent. Those that fail are not tried again.
    pub(crate) async fn export(&self, client: &Client) -> reqwest::Result<usize> {
        let spans = self.gateway.take_spans();
        for spans in spans.chunks(A_REQUEST) {
            let body = json!({"resourceSpans": [{
                "resource": {"attributes": [text("service.name", &self.service)]},
                "scopeSpans": [{
                    "scope": {"name": "edge-limiter", "version": env!("CARGO_PKG_VERSION")},
                    "spans": spans.iter().map(encode).collect::<Vec<_>>(),
                }],
            }]});
            client
                .post(self.url.clone())
                .headers(self.headers.clone())
                .json(&body)
                .send()
                .await?
                .error_for_status()?;
        }
        Ok(spans.len())
    }
}

fn encode(span: &Span) -> Value {
    // Protobuf's JSON has 64-bit numbers as strings.
    let nanos = |moment: Moment| format!("{}000", moment.0);
    let own = [
        ("route", &span.route),
        ("org", &span.org),
        ("plan", &span.plan),
        ("code", &span.code),
        ("limit", &span.limit),
    ];
    let own = own
        .into_iter()
        .filter_map(|(name, value)| Some(text(&format!("edge_limiter.{name}"), value.as_ref()?)));
    let status = span.status.map(|status| json!({"key": "http.response.status_code", "value": {"intValue": status.to_string()}}));
    let attributes = [
        text("http.request.method", &span.method),
        text("url.path", &span.path),
        text("client.address", &span.address.to_string()),
        text("edge_limiter.request_id", &span.request_id),
    ];
    json!({
        "traceId": span.context.trace,
        "spanId": span.context.span,
        "parentSpanId": span.context.parent.as_deref().unwrap_or_default(),
        "name": span.route.as_deref().unwrap_or("no route"),
        "kind": KIND_SERVER,
        "startTimeUnixNano": nanos(span.start),
        "endTimeUnixNano": nanos(span.end),
        "attributes": attributes.into_iter().chain(status).chain(own).collect::<Vec<_>>(),
        "events": span.decided.iter().map(|&at| json!({"name": "limits decided", "timeUnixNano": nanos(at)})).collect::<Vec<_>>(),
        "status": {"code": if span.status >= Some(500) { STATUS_ERROR } else { 0 }},
    })
}

fn text(key: &str, value: &str) -> Value {
    json!({"key": key, "value": {"stringValue": value}})
}
