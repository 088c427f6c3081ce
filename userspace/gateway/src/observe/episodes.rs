//! Remembers refusals, so that each can be explained.
//!
//! Refusals that are alike and fall in one minute make one episode, and their request ids are
//! rewritten to name it. So a flood costs one entry a minute, and still every id leads to its own.

use std::{hash::BuildHasher, net::IpAddr, sync::Arc};

use edge_limiter_limits::{Key, Micros, Mode, Moment, Numbers, Subject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Map, admission::Line, refusal::Refusal, request::Exchange};

/// The most episodes that are open at once, for signed-in callers and as many for anonymous ones.
const MAX_OPEN: u64 = 2500;
const LONGEST_PATH: usize = 200;
const TAG_BITS: u32 = 40;

/// Refusals of one caller on one route, for one reason, within one minute. Whatever could differ
/// between them is that of the first.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Episode {
    pub request_id: String,
    pub first: Moment,
    pub last: Moment,
    pub count: u64,
    /// The reply's error code, or `None` if a limit that is not enforced let it through.
    pub code: Option<String>,
    pub message: Option<String>,
    pub address: IpAddr,
    pub user: Option<String>,
    pub org: Option<String>,
    pub plan: Option<String>,
    pub route: Option<String>,
    pub method: String,
    pub path: String,
    pub limit: Option<Breach>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Breach {
    pub name: String,
    pub subject: String,
    pub mode: Mode,
    pub numbers: Numbers,
    pub cost: u64,
    /// `None` if the numbers alone ruled the request out.
    pub count: Option<Count>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Count {
    pub used: u64,
    /// With grants.
    pub allowance: u64,
    /// When the request would have fitted, and when the whole allowance was back.
    pub retry_at: Moment,
    pub reset_at: Moment,
}

#[derive(Default)]
pub(crate) struct Episodes {
    /// By minute and tag, with whether it has changed since it was last taken.
    open: Map<(u64, u64), (Episode, bool)>,
    /// Anonymous callers never take the places of signed-in ones.
    sizes: [crate::stats::Count; 2],
    tags: foldhash::quality::RandomState,
}

impl Episode {
    /// The key of the episode that a request id names, and the second of that request.
    pub fn key_of(request_id: &str) -> Option<(String, Moment)> {
        let bits = u128::from_str_radix(request_id, 16).ok().filter(|_| request_id.len() == 32)?;
        let at = Moment::from_seconds((bits >> 96) as u64);
        Some((
            format!("{}{}", Self::first_key_at(at), request_id.get(8..18)?.to_ascii_lowercase()),
            at,
        ))
    }

    /// Keys sort by time. This one is before those of the minute around `moment`.
    pub fn first_key_at(moment: Moment) -> String {
        format!("{:08x}", minute(moment))
    }

    pub fn is_anonymous(&self) -> bool {
        self.user.is_none()
    }

    fn begin(
        exchange: &Exchange,
        refusal: Option<&Refusal>,
        line: Option<&Line>,
        now: Moment,
    ) -> Self {
        let mut message = refusal.map(|refusal| refusal.message().to_owned());
        let limit = line.map(|line| {
            let (limit, whose) = (&line.active(exchange).limit, line.subject(exchange));
            let subject = without_secrets(&limit.per, whose);
            message = message.take().map(|message| message.replace(&*whose.label, &subject));
            let count = line.outcome.map(|outcome| Count {
                used: outcome.used,
                allowance: outcome.limit,
                retry_at: outcome.ready_at.rounded_up(),
                reset_at: outcome.reset_at.rounded_up(),
            });
            Breach {
                name: limit.name.clone(),
                subject,
                mode: limit.mode,
                numbers: line.numbers,
                cost: line.cost,
                count,
            }
        });
        let clipped = |text: &str| text[..text.floor_char_boundary(LONGEST_PATH)].to_owned();
        let caller = exchange.caller.as_deref();
        Self {
            request_id: exchange.id.as_str().to_owned(),
            first: now,
            last: now,
            count: 0,
            code: refusal.map(|refusal| refusal.code().name()),
            message,
            address: exchange.client.address,
            user: caller.map(|caller| clipped(caller.user_name())),
            org: caller.and_then(|caller| caller.org_name()).map(str::to_owned),
            plan: exchange.plan_name().map(Arc::to_string),
            route: exchange.resolved_route().map(|route| route.name.clone()),
            method: clipped(exchange.method.as_str()),
            path: clipped(exchange.uri.path()),
            limit,
        }
    }
}

impl Episodes {
    /// Those that have begun or grown since the last call.
    pub(crate) fn take(&self, now: Moment) -> Vec<Episode> {
        let mut changed = Vec::new();
        self.open.retain(|&(began, _), (episode, has_changed)| {
            changed.extend(std::mem::take(has_changed).then(|| episode.clone()));
            // A worker may have read the clock just before the minute turned.
            let stays = began >= minute(now - Micros::from_seconds(2));
            if !stays {
                self.sizes[usize::from(episode.is_anonymous())].lower();
            }
            stays
        });
        changed
    }
}

/// For a request that is turned away by a limit, a block or a ban.
pub(crate) fn note_refusal(exchange: &mut Exchange, refusal: &Refusal) {
    if refusal.code().is_by_policy() {
        note(exchange, Some(refusal), exchange.bill.blamed);
    }
}

/// For an admitted request, which limits that are not enforced would have refused.
pub(crate) fn note_excess(exchange: &mut Exchange) {
    for index in 0..exchange.bill.lines.len() {
        let line = &exchange.bill.lines[index];
        if line.is_over() && line.active(exchange).limit.mode != Mode::Enforce {
            note(exchange, None, Some(index));
        }
    }
}

fn note(exchange: &mut Exchange, refusal: Option<&Refusal>, line: Option<usize>) {
    let worker = exchange.worker().clone();
    let (episodes, now) = (&worker.shared.episodes, worker.store.now());
    let breach = line.map(|index| &exchange.bill.lines[index]).map(|line| {
        let (limit, numbers) = (&line.active(exchange).limit, line.numbers);
        let rate = numbers.rate.and_then(|rate| rate.cap()).map(|rate| (rate.count, rate.period.0));
        let allowance = line.outcome.map(|outcome| outcome.limit);
        (&limit.name, limit.mode as u8, line.subject(exchange).digest, rate, allowance)
    });
    let who = (exchange.user().digest, exchange.client.address, exchange.plan, exchange.route);
    let code = refusal.map(|refusal| refusal.code() as u8);
    let tag = episodes.tags.hash_one((who, code, breach)) >> (64 - TAG_BITS);
    exchange.id = worker.ids.starting_with(
        u128::from(now.seconds() as u32) << TAG_BITS | u128::from(tag),
        32 + TAG_BITS,
    );

    let size = &episodes.sizes[usize::from(exchange.caller.is_none())];
    let entry = episodes.open.entry((minute(now), tag)).or_try_insert_with(|| {
        let line = line.map(|index| &exchange.bill.lines[index]);
        size.raise_below(MAX_OPEN)
            .then(|| (Episode::begin(exchange, refusal, line, now), true))
            .ok_or(())
    });
    if let Ok(mut entry) = entry {
        let (episode, has_changed) = &mut *entry;
        (episode.count, episode.last, *has_changed) =
            (episode.count + 1, now.max(episode.last), true);
    }
}

fn minute(moment: Moment) -> u64 {
    moment.seconds() / 60
}

/// A header or a query parameter that a limit counts by may be a credential.
pub(super) fn without_secrets(per: &[Key], subject: &Subject) -> String {
    let hidden =
        per.iter().filter(|key| matches!(key, Key::Header(_) | Key::Query(_))).find_map(|key| {
            let value = subject.label.find(&format!("{} ", key.noun()))? + key.noun().len() + 1;
            let shown = ((subject.label.len() - value) / 2).min(4);
            Some(format!("{}…", &subject.label[..subject.label.floor_char_boundary(value + shown)]))
        });
    hidden.unwrap_or_else(|| subject.label.to_string())
}
