//! Gathers what webhooks announce: quotas, bans and store outages.

mod hook;

use std::{sync::Arc, time::Duration};

use edge_limiter_config::WebhookEvent;
use edge_limiter_control::Control;
use edge_limiter_gateway::QuotaNotice;
use edge_limiter_limits::{Digest, Moment};
use reqwest::Client;
use serde::Serialize;
use serde_json::json;
use tokio::sync::{Mutex, mpsc};

pub(crate) use self::hook::Hook;

const EVERY: Duration = Duration::from_millis(250);
/// Redis must stay away, or back, for this many looks in a row before it is news.
const STEADY: u32 = 8;
/// For each hook. Past it, new notices are dropped.
const MAX_QUEUED: usize = 10_000;

pub(crate) struct Notice {
    event: WebhookEvent,
    id: Digest,
    body: String,
    /// Until then it may come up again, and must not be sent twice.
    recurs_until: Option<Moment>,
}

pub(crate) async fn run(control: Arc<Control>, hooks: Vec<Hook>, client: Client) {
    let delivered = Arc::new(Mutex::new(control.store().journal("webhooks")));
    let start = |hook: Hook| {
        let ((queue, notices), events) = (mpsc::channel(MAX_QUEUED), hook.events.clone());
        tokio::spawn(hook.deliver(notices, client.clone(), delivered.clone()));
        (queue, events)
    };
    let queues: Vec<_> = hooks.into_iter().map(start).collect();
    let (mut bans, mut is_down, mut doubts) = (control.follow_bans(), false, 0);
    loop {
        tokio::time::sleep(EVERY).await;
        let now = control.store().now();
        let mut notices: Vec<_> = control
            .gateway()
            .take_quota_notices()
            .iter()
            .map(|quota| Notice::of_quota(quota, now))
            .collect();
        notices.extend(
            std::iter::from_fn(|| bans.try_recv().ok())
                .map(|ban| Notice::new(WebhookEvent::Ban, &ban, now)),
        );
        if let Some(health) = control.store().redis_health() {
            doubts = if health.error.is_some() == is_down { 0 } else { doubts + 1 };
            if doubts == STEADY {
                (is_down, doubts) = (!is_down, 0);
                notices.push(Notice::new(
                    if is_down { WebhookEvent::StoreDown } else { WebhookEvent::StoreUp },
                    &health,
                    now,
                ));
            }
        }
        for notice in notices.into_iter().map(Arc::new) {
            let wanting = queues
                .iter()
                .filter(|(_, events)| events.is_empty() || events.contains(&notice.event));
            if wanting.filter(|(queue, _)| queue.try_send(notice.clone()).is_err()).count() > 0 {
                tracing::warn!(
                    "a webhook is so far behind that {} was dropped",
                    json!(notice.event)
                );
            }
        }
    }
}

impl Notice {
    fn new(event: WebhookEvent, data: &impl Serialize, now: Moment) -> Self {
        let node = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let body = json!({"type": event, "timestamp": now, "node": node, "data": data}).to_string();
        Self { event, id: Digest::of([body.as_bytes()]), body, recurs_until: None }
    }

    fn of_quota(quota: &QuotaNotice, now: Moment) -> Self {
        let event = if quota.is_exceeded {
            WebhookEvent::QuotaExceeded
        } else {
            WebhookEvent::QuotaWarning
        };
        Self { id: quota.id, recurs_until: Some(quota.reset_at), ..Self::new(event, quota, now) }
    }
}
