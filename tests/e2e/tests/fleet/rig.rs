//! A fleet, and load on it.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::Instant,
};

use anyhow::{Context, ensure};
use edge_limiter_e2e::{Gateway, Result, Store, json, token};
use edge_limiter_testbed::{PATIENCE, eventually, http::Client, instance::Instance};

pub(crate) const CLIENTS: u64 = 8;

pub(crate) struct Fleet {
    others: Vec<Instance>,
    pub(crate) first: Gateway,
}

#[derive(Default)]
pub(crate) struct Replies {
    admitted: AtomicU64,
    refused: AtomicU64,
}

pub(crate) fn signed_in(node: &Instance, user: &str) -> Client {
    node.client().bearer(&token(json!({"sub": user, "org": "acme"})))
}

impl Fleet {
    /// The nodes share a Redis of their own, unless `config` has a `store`.
    pub(crate) fn start(nodes: usize, config: &str) -> Result<Self> {
        let config = &format!("auth: $JWT\nescalation: off\n{config}");
        let first = Gateway::on(Store::Redis, config)?;
        Ok(Self {
            others: (1..nodes).map(|_| first.second_node(config)).collect::<Result<_>>()?,
            first,
        })
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Instance> {
        [&self.first.instance].into_iter().chain(&self.others)
    }

    /// One for each node, signed in as a user of `acme`.
    pub(crate) fn clients(&self, user: &str) -> Vec<Client> {
        self.nodes().map(|node| signed_in(node, user)).collect()
    }

    /// Waits until every node lists all of them.
    pub(crate) fn wait_until_whole(&self) -> Result<()> {
        let listed =
            |node: &Instance| anyhow::Ok(node.json("status")?["nodes"].as_array().map(Vec::len));
        self.nodes().try_for_each(|node| {
            eventually("all nodes to be listed", || Ok(listed(node)? == Some(self.nodes().count())))
        })
    }

    pub(crate) fn used(&self, limit: &str) -> Result<u64> {
        let usage = self.first.json("usage --org acme")?;
        let row = usage["limits"].as_array().into_iter().flatten().find(|row| row["name"] == limit);
        row.and_then(|row| row["used"].as_u64()).with_context(|| format!("no {limit} in {usage}"))
    }
}

impl Replies {
    pub(crate) fn admitted(&self) -> u64 {
        self.admitted.load(Relaxed)
    }

    pub(crate) fn refused(&self) -> u64 {
        self.refused.load(Relaxed)
    }

    /// Sends from several threads for as long as `goes_on`, which is told how many requests its
    /// thread has sent. `turns` is the order in which each thread visits the nodes.
    pub(crate) fn press(
        &self,
        clients: &[Client],
        turns: &[usize],
        goes_on: impl Fn(u64) -> bool + Sync,
    ) -> Result<()> {
        let started = Instant::now();
        let press = || {
            let mut connections =
                clients.iter().map(Client::connect).collect::<Result<Vec<_>>>()?;
            for (_, &node) in (0..).take_while(|sent| goes_on(*sent)).zip(turns.iter().cycle()) {
                let reply = connections[node].send(clients[node].call("GET", "/"))?;
                ensure!(
                    matches!(reply.status, 200 | 429),
                    "{}: {}",
                    reply.status,
                    reply.error("message")
                );
                ensure!(started.elapsed() < 4 * PATIENCE, "the load has gone on for too long");
                if reply.status == 200 { &self.admitted } else { &self.refused }
                    .fetch_add(1, Relaxed);
            }
            Ok(())
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(press)).collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().ok().context("a client panicked")?)
        })
    }

    /// Each thread sends `each` requests, spread evenly over the nodes.
    pub(crate) fn to(clients: &[Client], each: u64) -> Result<Self> {
        let replies = Self::default();
        replies.press(clients, &Vec::from_iter(0..clients.len()), |sent| sent < each)?;
        Ok(replies)
    }
}
