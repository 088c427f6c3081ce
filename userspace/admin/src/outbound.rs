//! Calls to the servers that the `telemetry` section names.

use std::time::Duration;

use edge_limiter_config::{Problem, Secret};
use reqwest::{Client, Url, redirect::Policy};

const TIMEOUT: Duration = Duration::from_secs(10);

/// It follows no redirect, so a secret header goes nowhere else.
pub(crate) fn client() -> reqwest::Result<Client> {
    Client::builder().user_agent("edge-limiter").timeout(TIMEOUT).redirect(Policy::none()).build()
}

/// A URL may hold a secret, so no message repeats it.
pub(crate) fn url(setting: &Secret) -> Result<Url, Problem> {
    let url = setting
        .reveal()?
        .parse::<Url>()
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| setting.problem("this must be a URL that starts with https:// or http://"))
}
