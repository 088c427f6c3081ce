//! A gateway behind the filter, and clients that ignore its refusals.

use std::{
    io::ErrorKind,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use edge_limiter_e2e::{Gateway, Result};
use edge_limiter_testbed::{
    PATIENCE, eventually,
    http::Client,
    instance::dedent,
    net::{Network, SERVER, SERVER_V6, source},
};

/// Twenty refusals in a second get a caller slowed, and another second of them gets it banned.
pub(crate) const QUICK: &str = "after: 20/1s";

const BASE: &str = "
    listeners: [address: '[::]:8080']
    auth: $JWT
    routes:
      quota: {match: {path: /quota}, upstream: api, auth: optional, group: quota}
      slots: {match: {path: /slots}, upstream: api, auth: optional, group: slots}
      report: {match: {path: /report}, upstream: api, auth: optional, group: report}
      warn: {match: {path: /warn}, upstream: api, auth: optional, group: warn}
      free: {match: {path: /free}, upstream: api, auth: optional, limits: none}
      rate: {upstream: api, auth: optional, group: rate}
    limits:
      rate: {per: user, rate: 2/day, groups: rate}
      quota: {per: ip, quota: 1/month, groups: quota}
      slots: {per: ip, concurrency: 1, groups: slots}
      report: {per: ip, rate: 1/day, mode: report, groups: report}
      warn: {per: ip, rate: 1/day, mode: warn, groups: warn}";

pub(crate) struct Rig {
    pub(crate) gateway: Gateway,
    pub(crate) network: Network,
}

/// Reconnects for each request and never waits. It stops on drop, or by itself in the end.
pub(crate) struct Abuser {
    stop: Arc<AtomicBool>,
    answers: Arc<AtomicU64>,
    threads: Vec<JoinHandle<()>>,
}

impl Rig {
    pub(crate) fn new(escalation: &str) -> Result<Self> {
        Self::with(&format!("kernel: {{interfaces: edge0}}\nescalation: {{{QUICK}, {escalation}}}"))
    }

    pub(crate) fn with(sections: &str) -> Result<Self> {
        let network = Network::new()?;
        let gateway = Gateway::inside(&network.server, &(dedent(BASE) + &dedent(sections)))?;
        Ok(Self { gateway, network })
    }

    pub(crate) fn client(&self, from: IpAddr) -> Client {
        let server = SocketAddr::new(if from.is_ipv4() { SERVER } else { SERVER_V6 }, 8080);
        Client::new(server).inside(&self.network.client).from(from)
    }

    /// The sources that `list` has under `banned` or `slowed`.
    pub(crate) fn listed(&self, heading: &str) -> Result<Vec<String>> {
        let list = self.gateway.json("list")?;
        let rows =
            list[heading].as_array().ok_or_else(|| anyhow::anyhow!("no {heading}: {list}"))?;
        Ok(rows.iter().map(|row| row["source"].as_str().unwrap_or_default().to_owned()).collect())
    }

    pub(crate) fn is_banned(&self, source: impl ToString) -> Result<bool> {
        Ok(self.listed("banned")?.contains(&source.to_string()))
    }

    /// Presses with `client` until `source` is banned.
    pub(crate) fn earn_ban(&self, client: &Client, source: impl ToString) -> Result<()> {
        let (_abuser, source) = (Abuser::start(client, "/"), source.to_string());
        eventually(&format!("a ban on {source}"), || self.is_banned(&source))
    }

    /// Whether its SYNs go unanswered.
    pub(crate) fn is_dropped(&self, from: IpAddr) -> bool {
        let attempt = self.client(from).connect_timeout(Duration::from_millis(300)).socket();
        let kind =
            attempt.err().and_then(|error| Some(error.downcast::<std::io::Error>().ok()?.kind()));
        kind == Some(ErrorKind::TimedOut)
    }

    /// Lets `abusers` press for as long as two others take to be banned, one after the other. Then
    /// only those two may be banned.
    pub(crate) fn assert_never_banned(&self, abusers: &[Abuser]) -> Result<()> {
        eventually("every abuser to pass the threshold", || {
            Ok(abusers.iter().all(|abuser| abuser.answers() > 40))
        })?;
        let controls = [source(1000), source(2000)];
        for control in controls {
            self.earn_ban(&self.client(control), control)?;
        }
        let mut banned = self.listed("banned")?;
        banned.sort();
        assert_eq!(banned, controls.map(|control| control.to_string()));
        Ok(())
    }
}

impl Abuser {
    pub(crate) fn start(client: &Client, target: &'static str) -> Self {
        let (stop, answers) = (Arc::<AtomicBool>::default(), Arc::<AtomicU64>::default());
        let press = |_| {
            let client = client.connect_timeout(Duration::from_millis(100));
            let (stop, answers, start) = (Arc::clone(&stop), Arc::clone(&answers), Instant::now());
            thread::spawn(move || {
                while !stop.load(Relaxed) && start.elapsed() < 2 * PATIENCE {
                    let Ok(call) = client.call("GET", target).start() else { continue };
                    // A ban leaves a request that is under way unanswered for good.
                    let sent = Instant::now();
                    loop {
                        thread::sleep(Duration::from_millis(20));
                        if call.is_answered() || sent.elapsed() > Duration::from_millis(500) {
                            break;
                        }
                    }
                    answers.fetch_add(call.is_answered().into(), Relaxed);
                }
            })
        };
        let threads = (0..4).map(press).collect();
        Self { stop, answers, threads }
    }

    pub(crate) fn answers(&self) -> u64 {
        self.answers.load(Relaxed)
    }
}

impl Drop for Abuser {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
