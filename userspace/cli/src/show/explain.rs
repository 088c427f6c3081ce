//! `explain` and `refusals`.

use edge_limiter_control::commands::{
    AddressReport, Explanation, Layer, Listed, Origin, Refusals, Refused, Statement,
};
use edge_limiter_gateway::{Breach, Episode};
use edge_limiter_limits::{Mode, Moment, text::grouped};

use super::{Page, Show, cell, time};

impl Show for Explanation {
    fn show(&self, page: &mut Page) {
        match self {
            Self::Request { at, refused } => request(page, *at, refused),
            Self::Address(report) => address(page, report),
        }
    }
}

impl Show for Refusals {
    fn show(&self, page: &mut Page) {
        let rows = self.refusals.iter().map(|Refused { episode, .. }| {
            let limit = episode.limit.as_ref();
            [
                time(episode.last),
                grouped(episode.count),
                limit.map_or_else(|| cell(episode.code.as_ref()), |breach| breach.name.clone()),
                cell(episode.org.as_ref()),
                cell(episode.user.as_ref()),
                episode.address.to_string(),
                format!("{} {}", episode.method, episode.path),
                episode.request_id.clone(),
            ]
        });
        page.table(
            ["LAST", "TIMES", "BY", "ORG", "USER", "ADDRESS", "FIRST REQUEST", "ITS ID"],
            rows,
        );
        if self.refusals.is_empty() {
            page.line("No such refusal is on record.");
        }
        page.notes(&self.notes);
    }
}

fn request(page: &mut Page, at: Moment, Refused { episode, sources }: &Refused) {
    let Episode { count, first, last, .. } = *episode;
    let by = cell(episode.limit.as_ref().map(|breach| format!(" by {}", breach.name)));
    match &episode.code {
        Some(code) => page.line(format_args!("Refused at {}{by} ({code}).", time(at))),
        None => page.line(format_args!(
            "Served at {}, but would have been refused{by} if that were enforced.",
            time(at)
        )),
    }
    if count > 1 {
        let (count, first, last) = (grouped(count), time(first), time(last));
        page.line(format_args!("It is one of {count} alike from {first} to {last}. The path and the counts are the first one's."));
    }
    let names = [("user", &episode.user), ("org", &episode.org), ("plan", &episode.plan)];
    let names =
        names.into_iter().filter_map(|(noun, name)| Some(format!("{noun} {}, ", name.as_ref()?)));
    let route = cell(episode.route.as_ref().map(|route| format!(" (route {route})")));
    page.heading(format_args!("Caller   {}from {}", names.collect::<String>(), episode.address));
    page.line(format_args!("Request  {} {}{route}", episode.method, episode.path));
    if let Some(Breach { name, subject, numbers, cost, count, .. }) = &episode.limit {
        page.line(format_args!("Limit    {name}: {numbers} for {subject}"));
        sources
            .iter()
            .for_each(|layer| page.line(format_args!("Source   {}", source(layer, episode))));
        if let Some(count) = count {
            let [used, allowance, cost] = [count.used, count.allowance, *cost].map(grouped);
            page.line(format_args!("Usage    {used} of {allowance} used; the request cost {cost}"));
            if numbers.concurrency.is_none() {
                let (retry_at, reset_at) = (time(count.retry_at), time(count.reset_at));
                page.line(format_args!(
                    "Resets   room for it at {retry_at}, and the whole allowance at {reset_at}"
                ));
            }
        }
    }
    episode.message.iter().for_each(|message| page.line(format_args!("Told     {message}")));
}

fn source(layer: &Layer, episode: &Episode) -> String {
    let plan = cell(episode.plan.as_ref());
    let from = match layer.from {
        Statement::Override => match &episode.org {
            Some(org) => format!("an override for org {org}"),
            None => format!("an override for user {}", cell(episode.user.as_ref())),
        },
        Statement::PlanChange => format!("`set` for plan {plan}"),
        Statement::Plan => format!("plan {plan} in the file"),
        Statement::Change => "`set`".to_owned(),
        Statement::File => "the limit in the file".to_owned(),
    };
    format!(
        "{} from {from}{}{}{}",
        super::stated(layer.numbers, layer.mode),
        cell(layer.at.map(|at| format!(", made at {}", time(at)))),
        cell(layer.until.map(|until| format!(", until {}", time(until)))),
        cell(layer.reason.as_ref().map(|reason| format!(": {reason}"))),
    )
}

fn address(page: &mut Page, report: &AddressReport) {
    let listed = |verb: &str, Listed { network, from, reason, until }: &Listed| {
        let by = if *from == Origin::File { "in the file" } else { "by a command" };
        let until = cell(until.map(|until| format!(" until {}", time(until))));
        format!(
            "is {verb} as {network} {by}{until}{}",
            cell(reason.as_ref().map(|reason| format!(": {reason}")))
        )
    };
    let mut facts: Vec<_> =
        report.allowed.iter().map(|entry| listed("allowed, above all else,", entry)).collect();
    facts.extend(report.blocked.iter().map(|entry| listed("blocked", entry)));
    facts.extend(
        report
            .is_trusted_proxy
            .then(|| "is a trusted proxy, which only `block` can refuse".to_owned()),
    );
    facts.extend(report.in_block_files.then(|| "is in one of the `block_files`".to_owned()));
    facts.extend(report.ban.iter().map(|ban| {
        let is = if report.now < ban.until { "is" } else { "was" };
        format!(
            "{is} banned from {} to {} (strike {}): {}",
            time(ban.at),
            time(ban.until),
            ban.strikes,
            ban.why()
        )
    }));
    if facts.is_empty() {
        facts.push("is on no list, and is not banned".to_owned());
    }
    if let Some(kernel) = &report.kernel {
        let on_ports = |state: &str, until: Option<Moment>| {
            until.map(|until| {
                format!("is {state} in the kernel, on the gateway's ports, until {}", time(until))
            })
        };
        facts.extend(
            [on_ports("dropped", kernel.banned_until), on_ports("slowed", kernel.slowed_until)]
                .into_iter()
                .flatten(),
        );
        facts.push(match kernel.packets_refused.map(grouped) {
            Some(packets) if kernel.mode == Mode::Report => {
                format!("would have had about {packets} packets dropped lately")
            }
            Some(packets) => {
                format!("has had about {packets} packets refused by the kernel lately")
            }
            None => "is not among the sources that the kernel refused most in the last minute"
                .to_owned(),
        });
    }
    facts.iter().for_each(|fact| page.line(format_args!("{} {fact}.", report.address)));
    match report.latest.refusals.is_empty() {
        true => page.line("The gateway has not refused it in the last day."),
        false => report.latest.show(page),
    }
}
