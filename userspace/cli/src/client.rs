//! Sends commands to a running instance.

use std::{env, io, os::unix::net::UnixStream, path::Path};

use anyhow::{Context, Result, bail};
use edge_limiter_admin::{ACTOR_HEADER, Failure, SOCKET_NAME};
use edge_limiter_control::Command;
use reqwest::header::{HeaderName, HeaderValue};

use crate::{
    arguments::Common,
    show::Show,
    state_dir::{self, StateDir},
};

pub(crate) struct Client {
    http: reqwest::blocking::Client,
    /// The socket's path leads through it.
    _folder: StateDir,
}

impl Client {
    /// `None` if no instance is running.
    pub(crate) fn connect(state_dir: &Path) -> Result<Option<Self>> {
        let answering = StateDir::open(state_dir)
            .and_then(|folder| UnixStream::connect(folder.socket()).map(|_| folder));
        let folder = match answering {
            Ok(folder) => folder,
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
                ) =>
            {
                return Ok(None);
            }
            Err(error) => bail!(
                "cannot open {}: {error}; run this with sudo, or as the instance's user",
                state_dir.join(SOCKET_NAME).display()
            ),
        };
        // With no certificates to trust, it does not spend time on reading the system's.
        let http =
            reqwest::blocking::Client::builder().unix_socket(folder.socket()).tls_certs_only([]);
        Ok(Some(Self { http: http.timeout(None).build()?, _folder: folder }))
    }

    pub(crate) fn call<C: Command>(&self, command: &C) -> Result<C::Reply> {
        let reply = self.send::<C>(serde_json::to_vec(command)?)?;
        serde_json::from_slice(&reply).context("the instance runs another version; restart it")
    }

    /// The reply's JSON, as the instance wrote it.
    pub(crate) fn send<C: Command>(&self, json: Vec<u8>) -> Result<Vec<u8>> {
        const LOST: &str = "the instance stopped before it answered";
        let url = format!("http://localhost{}", edge_limiter_admin::path::<C>());
        let user =
            ["SUDO_USER", "USER"].into_iter().find_map(|name| env::var(name).ok()?.parse().ok());
        let actor = user.map(|user: HeaderValue| (HeaderName::from_static(ACTOR_HEADER), user));
        let reply = self
            .http
            .post(url)
            .headers(actor.into_iter().collect())
            .body(json)
            .send()
            .context(LOST)?;
        let (status, body) = (reply.status(), reply.bytes().context(LOST)?);
        if status.is_success() {
            return Ok(body.into());
        }
        match serde_json::from_slice::<Failure>(&body) {
            Ok(failure) => bail!(failure.error.message),
            Err(_) => bail!("the instance answered {status}"),
        }
    }
}

impl Common {
    pub(crate) fn client(&self) -> Result<Client> {
        let folder = self.state_dir()?;
        Client::connect(&folder)?.with_context(|| {
            let roots = folder != Path::new(state_dir::OF_ROOT) && self.state_dir.is_none();
            format!(
                "no instance is running in {}; start one with `edge-limiter run`, or name its folder with --state-dir{}",
                folder.display(),
                if roots { " (if root started it, use sudo)" } else { "" },
            )
        })
    }

    /// Runs a command on the instance, and prints its reply.
    pub(crate) fn ask<C: Command<Reply: Show>>(&self, command: C) -> Result<()> {
        self.print(&self.client()?.call(&command)?)
    }
}
