//! Delivers notices to one URL, in order, signed as the Standard Webhooks specification says.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use edge_limiter_config::{Problem, Webhook, WebhookEvent};
use edge_limiter_control::with_causes;
use edge_limiter_limits::{Digest, Moment};
use edge_limiter_store::{Journal, Retention};
use reqwest::{Client, StatusCode, Url, header::CONTENT_TYPE};
use tokio::sync::{Mutex, mpsc::Receiver};

use super::Notice;
use crate::outbound;

/// The seconds before each attempt.
const PAUSES: [u64; 7] = [0, 1, 5, 30, 120, 600, 1800];
const MAX_REMEMBERED: u64 = 1_000_000;

pub(crate) struct Hook {
    pub(super) events: Vec<WebhookEvent>,
    url: Url,
    key: hmac::Key,
}

impl Hook {
    pub(crate) fn new(settings: &Webhook) -> Result<Self, Problem> {
        let secret = settings.secret.reveal()?;
        let key = secret
            .strip_prefix("whsec_")
            .map_or(Ok(secret.clone().into()), |encoded| BASE64_STANDARD.decode(encoded));
        let key = key.map_err(|_| {
            settings.secret.problem("what follows `whsec_` in this secret must be Base64")
        })?;
        Ok(Self {
            events: settings.events.clone(),
            url: outbound::url(&settings.url)?,
            key: hmac::Key::new(hmac::HMAC_SHA256, &key),
        })
    }

    /// `delivered` is the fleet's memory of what must not be sent again.
    pub(super) async fn deliver(
        self,
        mut notices: Receiver<Arc<Notice>>,
        client: Client,
        delivered: Arc<Mutex<Journal>>,
    ) {
        let own = Digest::of([self.url.as_str().as_bytes()]).0[0];
        let at = |moment: Moment| format!("{:010x}", moment.seconds());
        while let Some(notice) = notices.recv().await {
            let Some(key) =
                notice.recurs_until.map(|until| format!("{}{}{own:016x}", at(until), notice.id))
            else {
                self.persist(&notice, &client).await;
                continue;
            };
            let known = delivered.lock().await.read(key.clone()..format!("{key}~"), 1).await;
            if !known.is_ok_and(|page| !page.entries.is_empty())
                && self.persist(&notice, &client).await
            {
                let mut delivered = delivered.lock().await;
                delivered.put(key, String::new());
                // The worst that a failure brings is a repeat.
                let _ = delivered
                    .flush(&Retention { most: MAX_REMEMBERED, from: at(SystemTime::now().into()) })
                    .await;
            }
        }
    }

    /// Returns whether the receiver took it in the end.
    async fn persist(&self, notice: &Notice, client: &Client) -> bool {
        let host = self.url.host_str().unwrap_or_default();
        for pause in PAUSES {
            tokio::time::sleep(Duration::from_secs(pause)).await;
            match self.send(notice, client).await {
                Ok(status) if status.is_success() => return true,
                Ok(status) => {
                    tracing::warn!("the webhook at {host} answered {status}");
                    if !matches!(status.as_u16(), 408 | 429 | 500..) {
                        break;
                    }
                }
                Err(error) => tracing::warn!(
                    "the webhook at {host} failed: {}",
                    with_causes(&error.without_url())
                ),
            }
        }
        tracing::error!(
            "gave up on sending {} to the webhook at {host}",
            serde_json::json!(notice.event)
        );
        false
    }

    async fn send(&self, notice: &Notice, client: &Client) -> reqwest::Result<StatusCode> {
        let (id, time) = (format!("msg_{}", notice.id), Moment::from(SystemTime::now()).seconds());
        let signature = hmac::sign(&self.key, format!("{id}.{time}.{}", notice.body).as_bytes());
        let request = client
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", time)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)));
        Ok(request.body(notice.body.clone()).send().await?.status())
    }
}
