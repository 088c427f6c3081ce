//! What each plan may do, in words that can be sent on to a customer.

use edge_limiter_limits::{
    Algorithm, Coverage, Every, Key, Kind, Limit, Mode, Numbers, Over, Rule, UNLIMITED,
    text::{counted, grouped},
};
use serde::Serialize;

use crate::Config;

#[derive(Debug, Serialize)]
pub struct PlanSummary {
    /// `None` for callers who are on no plan.
    pub plan: Option<String>,
    pub is_default: bool,
    /// Each limit's name and its sentence.
    pub limits: indexmap::IndexMap<String, String>,
    /// The routes that count as more than one request.
    pub costs: Vec<String>,
}

impl Config {
    pub fn summaries(&self) -> Vec<PlanSummary> {
        let mut in_file_order: Vec<_> = self.limits.iter().collect();
        in_file_order.sort_by_key(|limit| limit.line);
        let costs: Vec<_> = (self.routes.iter())
            .filter_map(|(name, route)| {
                let counting_requests = self.limits.iter().filter(|limit| limit.unit.is_none());
                let cost = counting_requests
                    .filter_map(|limit| route.cost_to(limit))
                    .max()
                    .filter(|&cost| cost > 1)?;
                Some(format!(
                    "One {name} request ({}) counts as {}.",
                    route.matches.path,
                    grouped(cost)
                ))
            })
            .collect();
        let summary = |plan: Option<&str>| PlanSummary {
            plan: plan.map(str::to_owned),
            is_default: plan == self.default_plan.as_deref(),
            limits: (in_file_order.iter())
                .map(|limit| (limit.name.clone(), describe(limit, &limit.numbers_on(plan))))
                .collect(),
            costs: costs.clone(),
        };
        self.plan_names().map(summary).collect()
    }
}

/// What `limit` allows under `numbers`, as one or more sentences.
pub fn describe(limit: &Limit, numbers: &Numbers) -> String {
    let who = match &limit.per[..] {
        [Key::Global] => "All callers together".to_owned(),
        [key] => format!("Each {}", key.noun()),
        keys => format!("Each combination of {}", list(keys.iter().map(Key::noun), "and")),
    };
    let routes = match &limit.coverage {
        Coverage::Everything => String::new(),
        Coverage::Groups(groups) => format!(" on {} routes", list(groups, "and")),
        Coverage::ExceptGroups(groups) => format!(" ({} routes aside)", list(groups, "and")),
    };
    let amount = |count: u64| match &limit.unit {
        Some(unit) => format!("{} {unit}", grouped(count)),
        None => counted(count, "request"),
    };
    let verb = if limit.unit.is_some() { "use" } else { "make" };
    let rule = limit.rule(numbers, None, None).filter(|rule| rule.capacity() != UNLIMITED);
    let mut text = match rule {
        None => {
            let things = limit.unit.as_deref().unwrap_or("requests");
            return format!("There is no {} limit on {things}{routes}.", adjective(limit));
        }
        Some(rule) if rule.capacity() == 0 => format!("Requests{routes} are not included."),
        Some(Rule::Concurrency(slots)) => {
            format!("{who} may have {} running at once{routes}.", amount(slots))
        }
        Some(Rule::Quota { size, calendar }) => format!(
            "{who} may {verb} {} a {}{routes}. The count starts again at midnight, {} time{}.",
            amount(size),
            calendar.every,
            limit.zone,
            match calendar.every {
                Every::Day => "",
                Every::Month => ", on the 1st or on the org's billing day",
            },
        ),
        Some(Rule::Rate(pace)) => {
            let manner = match pace.algorithm {
                Algorithm::TokenBucket if pace.capacity != pace.rate.count => {
                    format!(", in bursts of up to {}", grouped(pace.capacity))
                }
                Algorithm::LeakyBucket => {
                    format!(", evenly spaced, with up to {} waiting", grouped(pace.capacity - 1))
                }
                _ => String::new(),
            };
            format!(
                "{who} may {verb} {} {}{routes}{manner}.",
                amount(pace.rate.count),
                pace.rate.period_in_words()
            )
        }
    };
    if !limit.count.is_empty() {
        text += &format!(
            " Only requests answered with {} count.",
            list(limit.count.iter().map(u16::to_string), "or")
        );
    }
    if let Some(percent) = limit.warn_at {
        text += &format!(" Replies carry a warning from {percent}%.");
    }
    text + &beyond(limit)
}

fn adjective(limit: &Limit) -> &'static str {
    match limit.kind {
        Kind::Quota(Every::Day) => "daily",
        Kind::Quota(Every::Month) => "monthly",
        kind => kind.name(),
    }
}

fn beyond(limit: &Limit) -> String {
    let throttle = limit.throttle;
    match (limit.mode, limit.over) {
        (Mode::Report, _) => " This is not enforced yet.".to_owned(),
        (Mode::Warn, _) => " This is not enforced yet; replies past it carry a warning.".to_owned(),
        (_, Over::Refuse) => String::new(),
        (_, Over::Delay) => {
            format!(" Further requests wait up to {} for their turn.", throttle.hold.in_words())
        }
        (_, Over::Tarpit) => {
            format!(" Further requests are refused after {}.", throttle.hold.in_words())
        }
        (_, Over::Trickle) => format!(
            " Further replies are sent at {} a second.",
            counted(throttle.bandwidth, "byte")
        ),
        (_, Over::Deprioritise) => {
            " Further requests are served only while there is room.".to_owned()
        }
        (_, Over::Allow) => " Further use is served and counted as overage.".to_owned(),
    }
}

fn list(items: impl IntoIterator<Item: Into<String>>, conjunction: &str) -> String {
    let mut items: Vec<String> = items.into_iter().map(Into::into).collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} {conjunction} {last}", items.join(", ")) }
}
