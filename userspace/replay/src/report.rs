//! What a replay found.

use std::{cmp::Reverse, collections::BTreeMap, fmt, path::PathBuf, sync::Arc};

use edge_limiter_config::Config;
use edge_limiter_limits::{Capped, Mode, Moment, Numbers, Quota, Rate, Rule, text::counted};
use serde::Serialize;

use crate::{
    Error,
    callers::Callers,
    judge::{Judge, Judged},
    logs::Logs,
};

const MOST_REFUSED: usize = 10;

#[derive(Serialize)]
pub struct Report {
    pub from: Option<Moment>,
    pub to: Option<Moment>,
    /// Those that came before the limits.
    pub requests: u64,
    pub refused: u64,
    /// Served, but past a limit that is not enforced.
    pub would_refuse: u64,
    /// Against the decisions of the time, if the log has them.
    pub newly_refused: Option<u64>,
    pub newly_admitted: Option<u64>,
    /// Requests that would never come before the limits.
    pub skipped: u64,
    pub unreadable: u64,
    pub unreadable_examples: Vec<Unreadable>,
    pub limits: Vec<LimitReport>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Unreadable {
    pub file: PathBuf,
    pub line: u64,
    pub text: String,
}

#[derive(Serialize)]
pub struct LimitReport {
    pub name: String,
    pub mode: Mode,
    /// Or that would have been, if it is not enforced.
    pub refused: u64,
    pub throttled: u64,
    pub plans: Vec<Need>,
    pub most_refused: Vec<Caller>,
}

/// How the callers on one plan fared.
#[derive(Serialize)]
pub struct Need {
    pub plan: Option<String>,
    pub numbers: Numbers,
    pub callers: u64,
    pub callers_refused: u64,
    /// Numbers that would have refused nothing to 99.9% of them.
    pub spares_nearly_all: Numbers,
}

#[derive(Serialize)]
pub struct Caller {
    pub subject: Arc<str>,
    pub requests: u64,
    pub refused: u64,
}

impl Report {
    pub(crate) fn new(config: &Config, judge: &Judge, logs: &Logs) -> Result<Self, Error> {
        let (read, heard) = (&logs.totals, &judge.totals);
        if let (0, Some(first)) = (read.readable, read.examples.first()) {
            return Err(Error::NothingReadable(first.clone()));
        }
        let guessed = logs.reader.guessed.iter().map(|&index| match &config.limits[index].value {
            limit if limit.unit.is_some() => {
                format!("The log has no usage, so `{}` counted what routes reserve.", limit.name)
            }
            limit => format!(
                "The log has no {}, so `{}` counted per user or address.",
                limit.scope(),
                limit.name
            ),
        });
        let mut notes: Vec<_> = guessed.collect();
        if read.coarse > 0 {
            notes.push("The log has whole seconds, so the requests of each second were taken to arrive at once.".into());
        }
        if heard.late > 0 {
            notes.push(format!(
                "{} came too far out of order, and counted as later.",
                counted(heard.late, "request")
            ));
        }
        Ok(Self {
            from: heard.span.map(|(first, _)| first),
            to: heard.span.map(|(_, last)| last),
            requests: heard.requests,
            refused: heard.refused,
            would_refuse: heard.would_refuse,
            newly_refused: heard.changed.map(|[refused, _]| refused),
            newly_admitted: heard.changed.map(|[_, admitted]| admitted),
            skipped: read.skipped,
            unreadable: read.unreadable,
            unreadable_examples: read.examples.clone(),
            limits: judge
                .limits
                .iter()
                .map(|judged| LimitReport::new(config, judged, logs.callers()))
                .collect(),
            notes,
        })
    }
}

impl LimitReport {
    fn new(config: &Config, judged: &Judged, callers: &Callers) -> Self {
        let mut by_plan = BTreeMap::<_, Vec<_>>::new();
        judged.scores.values().for_each(|score| by_plan.entry(score.plan).or_default().push(score));
        let plans = by_plan.into_iter().filter_map(|(position, mut scores)| {
            let plan = position
                .and_then(|position| config.plans.get_index(position))
                .map(|(name, _)| name.clone());
            let spared = (scores.len() * 999).div_ceil(1000);
            let need = scores
                .select_nth_unstable_by_key(spared - 1, |score| score.demand.peak)
                .1
                .demand
                .peak;
            let numbers = judged.limit.numbers_on(plan.as_deref());
            Some(Need {
                plan,
                numbers,
                callers: scores.len() as u64,
                callers_refused: scores.iter().filter(|score| score.refused > 0).count() as u64,
                spares_nearly_all: resized(numbers, judged.rule(position)?, need),
            })
        });
        let mut refused: Vec<_> =
            judged.scores.iter().filter(|(_, score)| score.refused > 0).collect();
        refused.sort_unstable_by_key(|&(&id, score)| (Reverse(score.refused), id));
        let most_refused = refused.iter().take(MOST_REFUSED).map(|&(&id, score)| Caller {
            subject: callers[id].label.clone(),
            requests: score.requests,
            refused: score.refused,
        });
        Self {
            name: judged.limit.name.clone(),
            mode: judged.limit.mode,
            refused: refused.iter().map(|(_, score)| score.refused).sum(),
            throttled: judged.throttled,
            plans: plans.collect(),
            most_refused: most_refused.collect(),
        }
    }
}

fn resized(numbers: Numbers, rule: Rule, count: u64) -> Numbers {
    match rule {
        Rule::Rate(pace) => {
            let rate = Some(Capped::At(Rate::new(count, pace.rate.period)));
            Numbers { rate, burst: numbers.burst.map(|_| count), ..numbers }
        }
        Rule::Quota { calendar, .. } => {
            Numbers { quota: Some(Capped::At(Quota { count, every: calendar.every })), ..numbers }
        }
        Rule::Concurrency(_) => Numbers {
            concurrency: Some(Capped::At(count.try_into().unwrap_or(u32::MAX))),
            ..numbers
        },
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.file.display(), self.line, self.text)
    }
}
