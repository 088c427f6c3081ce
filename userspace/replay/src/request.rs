//! Turns a line into what it owes each limit.

use std::{borrow::Cow, collections::BTreeSet, net::IpAddr};

use edge_limiter_config::{Config, Problem, Route};
use edge_limiter_gateway::{Routed, Routes, listed_hops};
use edge_limiter_limits::{Key, Kind, Limit, Micros, Moment};
use ipnet::IpNet;
use smallvec::SmallVec;

use crate::{
    callers::{CallerId, Callers},
    line::Line,
};

pub(crate) struct Request {
    pub(crate) at: Moment,
    pub(crate) lasted: Micros,
    /// The plan's position in the file.
    pub(crate) plan: Option<usize>,
    /// What the gateway decided at the time.
    pub(crate) was_admitted: Option<bool>,
    /// In the order of the limits.
    pub(crate) items: SmallVec<[Item; 3]>,
}

#[derive(Clone, Copy)]
pub(crate) struct Item {
    pub(crate) limit: u32,
    pub(crate) caller: CallerId,
    pub(crate) cost: u64,
    /// What it turns out to cost once it has ended.
    pub(crate) settled: u64,
}

pub(crate) struct Reader<'a> {
    config: &'a Config,
    routes: Routes,
    /// For each route, the limits that cover it and its cost to each.
    costs: Vec<Vec<(usize, u64)>>,
    scopes: Vec<String>,
    proxies: Vec<IpNet>,
    pub(crate) callers: Callers,
    /// Limits whose key or unit another server's log does not give.
    pub(crate) guessed: BTreeSet<usize>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(config: &'a Config) -> Result<Self, Problem> {
        let costs_of = |route: &Route| {
            config
                .limits
                .iter()
                .enumerate()
                .filter_map(|(index, limit)| Some((index, route.cost_to(limit)?)))
                .collect()
        };
        Ok(Self {
            config,
            routes: Routes::new(config),
            costs: config.routes.values().map(costs_of).collect(),
            scopes: config.limits.iter().map(|limit| limit.scope()).collect(),
            proxies: config.read_trusted_proxies()?,
            callers: Callers::default(),
            guessed: BTreeSet::new(),
        })
    }

    /// `None` for a request that would never come before the limits.
    pub(crate) fn read(&mut self, peer: IpAddr, line: &Line) -> Option<Request> {
        let (config, more) = (self.config, &line.more);
        if line.is_own() && more.admitted.is_none() {
            return None;
        }
        let routed =
            self.routes.find(&line.method, more.host.get(), &line.target, more.route.get())?;
        let address = self.client(peer, more.forwarded_for.get());
        let mut items = SmallVec::new();
        for position in 0..self.costs[routed.route].len() {
            let (index, cost) = self.costs[routed.route][position];
            let limit = &config.limits[index];
            let caller = self.payer(index, address, line, &routed);
            if limit.unit.is_some() && !line.is_own() {
                self.guessed.insert(index);
            }
            items.push(Item {
                limit: index as u32,
                caller,
                cost,
                settled: settled(limit, cost, line),
            });
        }
        let plans = [more.plan.get(), config.default_plan.as_deref()].into_iter().flatten();
        let plan = plans.filter_map(|plan| config.plans.get_index_of(plan)).next();
        Some(Request { at: line.at, lasted: line.lasted, plan, was_admitted: more.admitted, items })
    }

    fn client(&self, peer: IpAddr, forwarded_for: Option<&str>) -> IpAddr {
        let mut hops = listed_hops(forwarded_for.unwrap_or_default().as_bytes());
        let mut client = peer;
        while self.proxies.iter().any(|proxy| proxy.contains(&client))
            && let Some(hop) = hops.next().flatten()
        {
            client = hop;
        }
        client
    }

    fn payer(&mut self, limit: usize, address: IpAddr, line: &Line, routed: &Routed) -> CallerId {
        let scope = &self.scopes[limit];
        if let Some(&digest) = line.more.keys.get(scope) {
            return self.callers.hashed(digest, || format!("{scope} {digest}"));
        }
        let mut all = None;
        for key in &self.config.limits[limit].per {
            let next = self.subject(key, address, line, routed).unwrap_or_else(|| {
                let is_in_logs =
                    matches!(key, Key::User | Key::Org | Key::Param(_) | Key::Query(_));
                self.guessed.extend((!line.is_own() && !is_in_logs).then_some(limit));
                // As in the gateway, a request that lacks the key counts against its own caller.
                self.subject(&Key::User, address, line, routed)
                    .unwrap_or_else(|| self.callers.address(address.into()))
            });
            all = Some(all.map_or(next, |all| self.callers.both([all, next])));
        }
        all.unwrap_or_default()
    }

    fn subject(
        &mut self,
        key: &Key,
        address: IpAddr,
        line: &Line,
        routed: &Routed,
    ) -> Option<CallerId> {
        let more = &line.more;
        let (name, route) = self.config.routes.get_index(routed.route)?;
        let value: Cow<str> = match key {
            Key::Ip => return Some(self.callers.address(address.into())),
            Key::User => {
                let (org, user) = (more.org.get(), more.user.get()?);
                let label = || {
                    org.map_or_else(
                        || format!("user {user}"),
                        |org| format!("user {user} of {org}"),
                    )
                };
                return Some(match more.caller {
                    Some(digest) => self.callers.hashed(digest, label),
                    None => self.callers.user(org, user),
                });
            }
            Key::Org => more.org.get()?.into(),
            Key::ApiKey => more.key_id.get()?.into(),
            Key::Route => name.as_str().into(),
            Key::Global => "".into(),
            Key::Param(parameter) => routed.parameter(route, parameter)?,
            Key::Query(name) => {
                let mut pairs = form_urlencoded::parse(line.target.split_once('?')?.1.as_bytes());
                pairs.find(|(sent, value)| sent.eq_ignore_ascii_case(name) && !value.is_empty())?.1
            }
            _ => return None,
        };
        Some(self.callers.named(key, &value))
    }
}

fn settled(limit: &Limit, cost: u64, line: &Line) -> u64 {
    let is_counted =
        limit.count.is_empty() || line.status.is_none_or(|status| limit.count.contains(&status));
    match &limit.unit {
        _ if limit.kind == Kind::Concurrency => cost,
        _ if line.more.refunded || !is_counted => 0,
        Some(unit) => {
            line.more.used.get(unit).copied().unwrap_or(cost).min(edge_limiter_limits::MAX_COUNT)
        }
        None => cost,
    }
}
