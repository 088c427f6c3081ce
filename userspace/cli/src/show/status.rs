//! `status`.

use edge_limiter_config::Network;
use edge_limiter_control::commands::{KernelStatus, Report, SavedChange};
use edge_limiter_kernel::{Count, Outcome};
use edge_limiter_limits::{
    Micros, Mode,
    breaker::State,
    text::{counted, grouped},
};

use super::{Page, Show, cell, time};

impl Show for Report {
    fn show(&self, page: &mut Page) {
        status(page, self, None);
    }
}

/// With an `earlier` report, totals are followed by their rates since then.
pub(crate) fn status(page: &mut Page, report: &Report, earlier: Option<&Report>) {
    let file = cell(report.config.as_ref().map(|file| format!(", with {}", file.display())));
    let uptime = (report.now - report.started_at).in_words();
    page.line(format_args!(
        "edge-limiter {} (pid {}), up {uptime}{file}",
        report.version, report.pid
    ));
    page.line(match &report.redis {
        None => "Store: embedded".to_owned(),
        Some(redis) => match &redis.error {
            None => format!("Store: Redis at {}", redis.address),
            Some(error) => format!("Store: Redis at {} is failing: {error}", redis.address),
        },
    });
    for node in &report.nodes {
        let (name, uptime) = (&node.name, (report.now - node.started).in_words());
        let which = if node.is_this_one { ", this node" } else { "" };
        page.line(format_args!("Node: {name} ({}), {}, up {uptime}{which}", node.id, node.version));
    }
    page.line(format_args!(
        "Lists: {} allowed, {} blocked, {} banned",
        report.allowed, report.blocked, report.banned
    ));

    report.admin.iter().for_each(|url| page.line(format_args!("Admin: {url}")));

    let view = View { report, earlier };
    if let Some(kernel) = &report.kernel {
        view.kernel(page, kernel);
    }
    if !report.listeners.is_empty() {
        view.gateway(page);
    }
    page.table(
        ["DIFFERS FROM THE FILE", "FOR", "SET TO", "UNTIL", "REASON", "NOT IN FORCE"],
        report.changes.iter().map(change),
    );
    if report.more_overrides > 0 {
        page.line(format_args!(
            "`orgs list` shows {} more.",
            counted(report.more_overrides as u64, "override")
        ));
    }
    page.warnings(&report.warnings);
}

struct View<'a> {
    report: &'a Report,
    earlier: Option<&'a Report>,
}

impl View<'_> {
    fn kernel(&self, page: &mut Page, kernel: &KernelStatus) {
        let interfaces: Vec<_> = kernel.interfaces.iter().map(ToString::to_string).collect();
        page.heading(format_args!("Kernel, in {} mode, on {}", kernel.mode, interfaces.join("; ")));
        let total = |count: fn(&KernelStatus) -> u64| {
            self.total(|report| report.kernel.as_ref().map(count))
        };
        let would_drop = (kernel.mode == Mode::Report || kernel.packets.would_drop > 0)
            .then(|| format!(", {} would be dropped", total(|kernel| kernel.packets.would_drop)));
        page.line(format_args!(
            "Packets: {} passed, {} dropped, {} answered with a cookie{}",
            total(|kernel| kernel.packets.passed),
            total(|kernel| kernel.packets.dropped),
            total(|kernel| kernel.packets.answered),
            cell(would_drop),
        ));
        if kernel.block_list.entries > 0 {
            let spared: Vec<_> = kernel.block_list.spared.iter().map(ToString::to_string).collect();
            let spared = cell(
                (!spared.is_empty())
                    .then(|| format!(", sparing this host's {}", spared.join(", "))),
            );
            page.line(format_args!(
                "Block files: {}{spared}",
                counted(kernel.block_list.entries as u64, "network")
            ));
        }

        let refused = kernel.packets.counts.iter().filter(|count| count.outcome != Outcome::Passed);
        let refused = refused.map(|Count { outcome, reason, class, .. }| {
            let is_same = |count: &&Count| {
                (&count.outcome, &count.reason, &count.class) == (outcome, reason, class)
            };
            let packets = self.total(|report| {
                Some(report.kernel.as_ref()?.packets.counts.iter().find(is_same)?.packets)
            });
            let note = cell((*outcome == Outcome::WouldDrop).then_some("only reported"));
            [reason.replace('_', " "), class.clone(), packets, note]
        });
        page.table(["REFUSED BY", "CLASS", "PACKETS", ""], refused);
        let top = kernel.packets.top_sources.iter();
        page.table(
            ["TOP SOURCE", "REFUSED, ABOUT"],
            top.map(|top| [Network(top.source).to_string(), grouped(top.packets)]),
        );
        let budgets = kernel.budgets.iter().map(|budget| {
            let numbers = [budget.per_source, budget.per_prefix, budget.unverified]
                .map(|numbers| numbers.to_string());
            let [per_source, per_prefix, unverified] = numbers;
            [format!("kernel.{}", budget.name), per_source, per_prefix, unverified]
        });
        page.table(["BUDGET", "PER SOURCE", "PER PREFIX", "ALL UNVERIFIED"], budgets);
    }

    fn gateway(&self, page: &mut Page) {
        let Report { gateway, listeners, limits, .. } = self.report;
        page.heading(format_args!(
            "Gateway on {}, with {}",
            listeners.join(" "),
            counted(gateway.connections, "connection")
        ));
        page.line(format_args!(
            "Requests: {} forwarded, {} refused, {} unauthorized, {} failed, {} given a fallback",
            self.total(|report| Some(report.gateway.forwarded)),
            self.total(|report| Some(report.gateway.refused)),
            self.total(|report| Some(report.gateway.unauthorized)),
            self.total(|report| Some(report.gateway.failed)),
            self.total(|report| Some(report.gateway.fallbacks)),
        ));
        let limits = limits.iter().map(|limit| {
            let [refused, would_refuse, throttled] = [0, 1, 2].map(|column| {
                self.total(|report| {
                    let stats =
                        report.gateway.limits.iter().find(|stats| stats.name == limit.name)?;
                    Some([stats.refused, stats.would_refuse, stats.throttled][column])
                })
            });
            let (numbers, mode) = (limit.numbers.to_string(), limit.mode.to_string());
            [limit.name.clone(), limit.per.clone(), numbers, mode, refused, would_refuse, throttled]
        });
        page.table(
            ["LIMIT", "PER", "ALLOWS", "MODE", "REFUSED", "WOULD REFUSE", "THROTTLED"],
            limits,
        );
        let upstreams = gateway.upstreams.iter().map(|upstream| {
            let breaker = upstream.breaker.map_or("off", |state| match state {
                State::Closed => "closed",
                State::Open => "open",
                State::HalfOpen => "half-open",
            });
            let healthy = format!("{} of {}", upstream.healthy_endpoints, upstream.endpoints);
            [upstream.name.clone(), breaker.into(), upstream.in_flight.to_string(), healthy]
        });
        page.table(["UPSTREAM", "BREAKER", "IN FLIGHT", "HEALTHY"], upstreams);
    }

    /// `12,345`, or `12,345 (500/s)`.
    fn total(&self, count: impl Fn(&Report) -> Option<u64>) -> String {
        let total = count(self.report).unwrap_or(0);
        let rate = self.earlier.and_then(|earlier| {
            let more = total.checked_sub(count(earlier).unwrap_or(0)).filter(|&more| more > 0)?;
            let micros = (self.report.now - earlier.now).0.max(1);
            Some(format!(" ({}/s)", grouped((more * Micros::SECOND.0 + micros / 2) / micros)))
        });
        grouped(total) + &cell(rate)
    }
}

fn change(SavedChange { limit, plan, tenant, change, unused }: &SavedChange) -> [String; 6] {
    let whom = plan
        .as_ref()
        .map(|plan| format!("plan {plan}"))
        .or(tenant.as_ref().map(ToString::to_string));
    let set_to = super::stated(change.numbers, change.mode);
    [
        limit.clone(),
        cell(whom),
        set_to,
        cell(change.until.map(time)),
        cell(change.reason.as_ref()),
        cell(unused.as_ref()),
    ]
}
