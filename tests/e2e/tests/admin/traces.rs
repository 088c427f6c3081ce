//! `telemetry.otlp`.

use edge_limiter_e2e::{Gateway, Result, Store, json};
use edge_limiter_testbed::{
    eventually,
    http::{Api, Reply},
};
use serde_json::Value;

use crate::{TOKEN, start, stranger, text};

const TRACE: &str = "0123456789abcdef0123456789abcdef";
const PARENT: &str = "00000000000000a1";

fn spans(collector: &Api) -> Result<Vec<Value>> {
    let mut spans = Vec::new();
    for call in collector.received() {
        assert_eq!(
            (call.target.as_str(), call.header("x-key").as_deref()),
            ("/otlp/v1/traces", Some("k"))
        );
        let mut body: Value = serde_json::from_str(&call.body)?;
        spans.extend(serde_json::from_value::<Vec<Value>>(
            body["resourceSpans"][0]["scopeSpans"][0]["spans"].take(),
        )?);
    }
    Ok(spans)
}

fn attribute<'a>(span: &'a Value, key: &str) -> Option<&'a str> {
    let found = span["attributes"].as_array()?.iter().find(|attribute| attribute["key"] == key)?;
    found["value"].as_object()?.values().next()?.as_str()
}

fn passed_on(reply: &Reply) -> String {
    reply.echo().unwrap().header("traceparent").unwrap()
}

fn tracing_to(collector: &Api, sample: &str) -> Result<Gateway> {
    let otlp = format!(
        "{{endpoint: '{}/otlp/', headers: {{x-key: k}}, sample: {sample}}}",
        collector.url()
    );
    Gateway::start(&format!("telemetry: {{otlp: {otlp}}}\nlimits: {{few: {{per: ip, rate: 3/d}}}}"))
}

#[test]
fn a_span_stands_between_the_clients_and_the_upstreams() -> Result<()> {
    let collector = Api::start()?;
    let mut gateway = tracing_to(&collector, "100%")?;
    let in_trace = |flags| {
        gateway
            .client()
            .header("traceparent", &format!("00-{TRACE}-{PARENT}-{flags}"))
            .get("/a?key=hush")
    };
    let [continued, unsampled, fresh, refused] = [
        in_trace("01")?,
        in_trace("00")?,
        gateway.client().get("/b")?,
        gateway.client().get("/c")?,
    ];
    gateway.stop()?;

    let spans = spans(&collector)?;
    let of = |reply: &Reply| {
        spans
            .iter()
            .find(|span| attribute(span, "edge_limiter.request_id") == reply.header("x-request-id"))
    };
    for (reply, parent) in [(&continued, PARENT), (&fresh, "")] {
        let span = of(reply).unwrap();
        assert_eq!(
            passed_on(reply),
            format!(
                "00-{}-{}-01",
                span["traceId"].as_str().unwrap(),
                span["spanId"].as_str().unwrap()
            )
        );
        assert_eq!(span["parentSpanId"], parent);
    }
    assert_eq!(of(&continued).unwrap()["traceId"], TRACE);
    assert_eq!((of(&unsampled), passed_on(&unsampled)), (None, format!("00-{TRACE}-{PARENT}-00")));
    let keys = ["http.response.status_code", "edge_limiter.limit", "url.path"];
    assert_eq!(
        keys.map(|key| attribute(of(&refused).unwrap(), key)),
        ["429", "few", "/c"].map(Some)
    );
    assert!(!json!(spans).to_string().contains("hush"));
    Ok(())
}

#[test]
fn a_trace_that_is_not_sampled_says_so_to_the_upstream() -> Result<()> {
    let collector = Api::start()?;
    let mut gateway = tracing_to(&collector, "0%")?;
    assert!(passed_on(&gateway.client().get("/")?).ends_with("-00"));
    gateway.stop()?;
    assert_eq!(collector.requests(), 0);
    Ok(())
}

#[test]
fn a_collector_that_stalls_loses_spans_and_holds_up_no_request() -> Result<()> {
    let collector = Api::start()?;
    let gateway = start(
        Store::Embedded,
        &format!("workers: 1\ntelemetry: {{otlp: {{endpoint: '{}/?hold=head'}}}}", collector.url()),
    )?;
    let admin = stranger(&gateway)?.bearer(TOKEN);
    eventually("spans to be lost", || {
        assert_eq!(gateway.client().statuses("/", 500)?, [200; 500]);
        Ok(!text(&admin.get("/metrics")?).contains("spans_dropped_total 0")
            || gateway.log().contains("spans are being lost"))
    })
}
