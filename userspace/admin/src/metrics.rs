//! `/metrics`, in Prometheus's text format. Every label's values come from the configuration or
//! from a fixed set, and never from a caller.

use std::{fmt::Display, sync::Arc};

use axum::{extract::State, http::header, response::IntoResponse};
use edge_limiter_control::{
    Command, Control,
    commands::{KernelStatus, Report, Status},
};
use edge_limiter_gateway::{Histogram, Measures, Stats};
use edge_limiter_kernel::AttachState;
use edge_limiter_limits::{Mode, breaker};

use crate::{Failure, access::Operator};

#[derive(Default)]
struct Exposition(String);

pub(crate) async fn scrape(
    _: Operator,
    State(control): State<Arc<Control>>,
) -> Result<impl IntoResponse, Failure> {
    let (report, mut text) = (Status {}.run(&control).await?, Exposition::default());
    text.instance(&report);
    text.gateway(&report.gateway, &control.gateway().measures());
    report.kernel.iter().for_each(|kernel| text.kernel(kernel));
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.0))
}

impl Exposition {
    fn instance(&mut self, report: &Report) {
        self.family(
            "build_info",
            "The version that is running.",
            ["version"],
            [([&report.version], 1)],
        );
        self.single(
            "start_time_seconds",
            "When the instance started.",
            report.started_at.seconds(),
        );
        let lists = [
            (["allowed"], report.allowed),
            (["blocked"], report.blocked),
            (["banned"], report.banned),
        ];
        self.family(
            "listed_networks",
            "Networks that are allowed, blocked or banned one by one.",
            ["list"],
            lists,
        );
        self.single("tracked_keys", "Counters in this node's memory.", report.tracked_keys);
        let modes = report
            .limits
            .iter()
            .map(|limit| ([&limit.name], u8::from(limit.mode == Mode::Enforce)));
        self.family("limit_enforced", "1 if the limit is in the mode enforce.", ["limit"], modes);
        if let Some(redis) = &report.redis {
            self.single("store_up", "1 if Redis answers.", u8::from(redis.error.is_none()));
            self.single("store_failures_total", "Calls to Redis that failed.", redis.failures);
        }
    }

    fn gateway(&mut self, stats: &Stats, measures: &Measures) {
        self.single("connections", "Open connections of clients.", stats.connections);
        let requests = measures.requests.iter().map(|(labels, count)| (labels.each_ref(), count));
        self.family("requests_total", "Requests that have ended.", ["route", "status"], requests);
        let refusals = measures.refusals.iter().map(|(labels, count)| (labels.each_ref(), count));
        self.family(
            "refusals_total",
            "Requests that a limit refused.",
            ["limit", "group"],
            refusals,
        );
        let would = stats.limits.iter().map(|limit| ([&limit.name], limit.would_refuse));
        self.family(
            "would_refuse_total",
            "Requests past a limit in the mode report or warn.",
            ["limit"],
            would,
        );
        let throttled = stats.limits.iter().map(|limit| ([&limit.name], limit.throttled));
        self.family(
            "throttled_total",
            "Requests served late, slowly or at a lower priority.",
            ["limit"],
            throttled,
        );
        self.single("fallbacks_total", "Replies that stood in for an upstream's.", stats.fallbacks);
        self.histogram(
            "added_delay_seconds",
            "From a request's head to the limits' decision.",
            &measures.added_delay,
        );
        self.histogram(
            "request_duration_seconds",
            "From a request's head to the end of its reply.",
            &measures.duration,
        );
        self.single(
            "access_log_dropped_total",
            "Lines lost to a reader that stalled.",
            measures.log_lines_dropped,
        );

        self.single(
            "spans_dropped_total",
            "Spans that found no room to wait in.",
            measures.spans_dropped,
        );

        let upstreams = || stats.upstreams.iter().map(|upstream| ([&upstream.name], upstream));
        let open = upstreams().filter_map(|(name, upstream)| {
            Some((name, u8::from(upstream.breaker? != breaker::State::Closed)))
        });
        self.family("breaker_open", "1 if the breaker is open or half-open.", ["upstream"], open);
        let in_flight = upstreams().map(|(name, upstream)| (name, upstream.in_flight));
        self.family(
            "upstream_in_flight",
            "Requests that an upstream is working on.",
            ["upstream"],
            in_flight,
        );
        let healthy = upstreams().map(|(name, upstream)| (name, upstream.healthy_endpoints));
        self.family(
            "upstream_healthy_endpoints",
            "Endpoints that are in use.",
            ["upstream"],
            healthy,
        );
    }

    fn kernel(&mut self, kernel: &KernelStatus) {
        let packets = kernel.packets.counts.iter().map(|count| {
            let outcome = serde_json::json!(count.outcome).as_str().unwrap_or_default().to_owned();
            ([outcome, count.reason.clone(), count.class.clone()], count.packets)
        });
        self.family(
            "packets_total",
            "Packets that the XDP program saw.",
            ["outcome", "reason", "class"],
            packets,
        );
        self.single(
            "kernel_enforced",
            "1 if the kernel tier is in the mode enforce.",
            u8::from(kernel.mode == Mode::Enforce),
        );
        self.single(
            "block_list_networks",
            "Networks that the block files name.",
            kernel.block_list.entries,
        );
        let filtered = kernel.interfaces.iter().map(|interface| {
            (
                [&interface.name],
                u8::from(!matches!(interface.state, AttachState::Unfiltered { .. })),
            )
        });
        self.family(
            "interface_filtered",
            "1 if the XDP program is attached.",
            ["interface"],
            filtered,
        );
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, [], [([""; 0], value)]);
    }

    /// A name that ends in `_total` is a counter's, and any other a gauge's.
    fn family<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&str; N],
        samples: impl IntoIterator<Item = ([impl AsRef<str>; N], impl Display)>,
    ) {
        self.declare(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
        for (values, sample) in samples {
            let pairs = labels.iter().zip(values).map(|(label, value)| {
                format!(
                    "{label}=\"{}\"",
                    value.as_ref().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
                )
            });
            let labels = if N == 0 {
                String::new()
            } else {
                format!("{{{}}}", pairs.collect::<Vec<_>>().join(","))
            };
            self.0 += &format!("edge_limiter_{name}{labels} {sample}\n");
        }
    }

    fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        self.declare(name, help, "histogram");
        let seconds = |micros: u64| (micros as f64 / 1e6).to_string();
        let mut total = 0;
        for (bound, count) in
            Histogram::BOUNDS.map(seconds).into_iter().chain(["+Inf".into()]).zip(histogram.counts)
        {
            total += count;
            self.0 += &format!("edge_limiter_{name}_bucket{{le=\"{bound}\"}} {total}\n");
        }
        self.0 += &format!(
            "edge_limiter_{name}_sum {}\nedge_limiter_{name}_count {total}\n",
            seconds(histogram.sum.0)
        );
    }

    fn declare(&mut self, name: &str, help: &str, kind: &str) {
        self.0 +=
            &format!("# HELP edge_limiter_{name} {help}\n# TYPE edge_limiter_{name} {kind}\n");
    }
}
