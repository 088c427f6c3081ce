//! An identity provider's published keys, fetched and kept fresh.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use edge_limiter_limits::text::with_causes;
use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{
    jwks::{KeySet, Origin},
    keys::KeyRing,
};

const MAX_BYTES: usize = 4 << 20;
const REFRESH: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(5);
/// After a fetch that did not bring the key asked for, so that made-up ids cost the provider little.
const COOL_DOWN: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Provider {
    pub(super) address: Address,
    pub(super) ring: Arc<KeyRing>,
    /// Held through a fetch, so that requests that need one share it.
    state: Mutex<State>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Address {
    Keys(String),
    /// OpenID Connect Discovery.
    Issuer(String),
}

#[derive(Default)]
struct State {
    fetched: Option<Instant>,
    is_failing: bool,
    quiet_until: Option<Instant>,
    skipped: Vec<String>,
}

impl Provider {
    pub(super) fn new(address: Address) -> Self {
        Self { address, ring: Arc::default(), state: Mutex::default() }
    }

    pub(crate) async fn keep_fresh(self: Arc<Self>) {
        loop {
            let mut state = self.state.lock().await;
            let period = |state: &State| if state.is_failing { RETRY } else { REFRESH };
            if state.fetched.is_none_or(|fetched| fetched.elapsed() >= period(&state)) {
                self.fetch(&mut state).await;
            }
            drop(state);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Fetches the keys unless `has_key` by now. Returns whether the provider is answering.
    pub(super) async fn look_for(
        self: Arc<Self>,
        has_key: impl Fn(&KeyRing) -> bool + 'static,
    ) -> bool {
        // A task of its own, so that a client cannot dodge the cool-down by hanging up.
        let looking = tokio::task::spawn_local(async move {
            let mut state = self.state.lock().await;
            if !has_key(&self.ring) && state.quiet_until.is_none_or(|until| until <= Instant::now())
            {
                self.fetch(&mut state).await;
                state.quiet_until = (!has_key(&self.ring)).then(|| Instant::now() + COOL_DOWN);
            }
            !state.is_failing
        });
        looking.await.unwrap_or(false)
    }

    /// After a failure the last good keys stay.
    async fn fetch(&self, state: &mut State) {
        let (Address::Keys(url) | Address::Issuer(url)) = &self.address;
        let result = self.download().await;
        state.fetched = Some(Instant::now());
        let was_failing = std::mem::replace(&mut state.is_failing, result.is_err());
        match result {
            Ok(set) => {
                set.skipped
                    .iter()
                    .filter(|key| !state.skipped.contains(key))
                    .for_each(|key| tracing::warn!("{url}: {key}"));
                state.skipped = set.skipped;
                self.ring.replace(set.keys);
                if was_failing {
                    tracing::info!("the keys of {url} can be fetched again");
                }
            }
            Err(cause) if !was_failing => {
                let effect = if self.ring.is_empty() {
                    "its tokens get 503"
                } else {
                    "the last good keys stay"
                };
                tracing::warn!("cannot fetch the keys of {url}, so {effect}: {cause}");
            }
            Err(_) => {}
        }
    }

    async fn download(&self) -> Result<KeySet, String> {
        let url = match &self.address {
            Address::Keys(url) => url.clone(),
            Address::Issuer(issuer) => {
                let url =
                    format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
                let document: Value = serde_json::from_slice(&ask(|client| client.get(url)).await?)
                    .unwrap_or_default();
                if document["issuer"] != **issuer {
                    return Err(format!(
                        "its discovery document names the issuer {}; write exactly that",
                        document["issuer"]
                    ));
                }
                document["jwks_uri"]
                    .as_str()
                    .ok_or("its discovery document has no jwks_uri")?
                    .to_owned()
            }
        };
        KeySet::parse(&ask(|client| client.get(url)).await?, Origin::Published)
    }
}

/// The body of a provider's successful reply.
pub(super) async fn ask(
    request: impl FnOnce(&Client) -> RequestBuilder,
) -> Result<Vec<u8>, String> {
    static CLIENT: OnceLock<Result<Client, String>> = OnceLock::new();
    let explain = |error: reqwest::Error| with_causes(&error.without_url());
    let client = CLIENT.get_or_init(|| {
        Client::builder().user_agent("edge-limiter").timeout(TIMEOUT).build().map_err(explain)
    });
    let sent = request(client.as_ref()?).header("accept", "application/json").send().await;
    let mut response = sent.and_then(reqwest::Response::error_for_status).map_err(explain)?;
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await.map_err(explain)? {
        body.extend(piece);
        if body.len() > MAX_BYTES {
            return Err("its reply is larger than 4 MiB".to_owned());
        }
    }
    Ok(body)
}
