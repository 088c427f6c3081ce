//! One thread's queue for one server. Whatever gathers while a round trip is under way goes in the
//! next, and its requests to one hash slot go in one call of the script.

use std::{
    ops::Range,
    sync::{Arc, LazyLock, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use redis::{Cmd, Pipeline, Script, ServerError, Value};
use tokio::sync::oneshot;

use super::{
    Link, PATIENCE, Request,
    link::Lanes,
    request::SOURCE,
    server::{Connection, Origin, Outage, Server},
};
use crate::Error;

/// Redis serves nobody else while a script runs, so a call is kept to about a millisecond.
const KEYS_A_SCRIPT: usize = 256;
const PROBE_EVERY: Duration = Duration::from_millis(100);
/// The pause before trying a slot that is half moved.
const MIGRATION_PAUSE: Duration = Duration::from_millis(2);
/// The errors of a server that has done nothing, and will do nothing for a while.
const UNWELL: [&str; 9] = [
    "READONLY",
    "LOADING",
    "CLUSTERDOWN",
    "MASTERDOWN",
    "OOM",
    "BUSY",
    "MISCONF",
    "NOREPLICAS",
    "NOAUTH",
];

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(&SOURCE));

pub(super) struct Job {
    pub(super) slot: u16,
    pub(super) work: Work,
    /// Whether it goes to the node that its slot is moving to.
    pub(super) is_asking: bool,
    pub(super) answer: oneshot::Sender<Result<(Value, Origin), Error>>,
}

pub(super) enum Work {
    Request(Request),
    Command(Cmd),
}

pub(super) struct Lane {
    pub(super) server: Arc<Server>,
    connection: Connection,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    jobs: Vec<Job>,
    has_courier: bool,
    /// Whether the server has said that it does not know the script.
    lacks_script: bool,
}

/// The task that empties a lane.
struct Courier {
    lane: Arc<Lane>,
    link: Link,
    is_done: bool,
}

impl Lane {
    pub(super) fn new(server: Arc<Server>) -> Arc<Self> {
        Arc::new(Self { server, connection: Connection::default(), queue: Mutex::default() })
    }

    pub(super) fn push(self: &Arc<Self>, job: Job, link: &Link) {
        let mut queue = self.queue.lock();
        queue.jobs.push(job);
        if !std::mem::replace(&mut queue.has_courier, true) {
            drop(queue);
            tokio::spawn(Courier { lane: self.clone(), link: link.clone(), is_done: false }.run());
        }
    }

    /// Keeps the server marked as down until it can write again, or is a master no longer.
    async fn probe(self: Arc<Self>, outage: Outage, lanes: Weak<Lanes>) {
        while let Some(link) = lanes.upgrade().map(Link) {
            link.refresh_soon();
            if !link.directory().masters().iter().any(|(_, master)| Arc::ptr_eq(master, &outage.0))
            {
                return;
            }
            let mut probe = redis::pipe();
            probe.cmd("EVAL").arg("#!lua\nreturn 1").arg(1).arg(link.fleet_key("probe").0);
            drop(link);
            // A new connection looks the name up again, which may lead to a new master.
            self.connection.close().await;
            match self
                .connection
                .send(&self.server, &probe, PATIENCE)
                .await
                .as_ref()
                .map(|(values, _)| &values[..])
            {
                Ok([Value::ServerError(error)]) if !matches!(error.code(), "MOVED" | "ASK") => {}
                Ok(_) => return tracing::info!("Redis at {} answers again", self.server.address()),
                Err(_) => {}
            }
            tokio::time::sleep(PROBE_EVERY).await;
        }
    }
}

impl Courier {
    async fn run(mut self) {
        loop {
            // Every task that can run now gets to add its request first.
            tokio::task::yield_now().await;
            let (mut jobs, lacks_script) = {
                let mut queue = self.lane.queue.lock();
                if queue.jobs.is_empty() {
                    (queue.has_courier, self.is_done) = (false, true);
                    return;
                }
                let room = Vec::with_capacity(queue.jobs.len());
                (std::mem::replace(&mut queue.jobs, room), std::mem::take(&mut queue.lacks_script))
            };
            jobs.retain(|job| !job.answer.is_closed());
            if !jobs.is_empty() && !self.lane.server.is_down() {
                self.deliver(jobs, lacks_script).await;
            }
        }
    }

    async fn deliver(&self, mut jobs: Vec<Job>, lacks_script: bool) {
        jobs.sort_by_key(|job| job.slot);
        let calls = calls(&jobs);
        let commands = self.commands(&jobs, &calls, lacks_script);
        let deadline =
            self.link.patience(jobs.iter().filter_map(Job::request).any(Request::is_urgent));
        let (values, origin) =
            match self.lane.connection.send(&self.lane.server, &commands, deadline).await {
                Ok(answered) => answered,
                Err(error) => return self.report_down(&error),
            };

        let (mut values, mut jobs) = (values.into_iter(), jobs.into_iter().peekable());
        for call in calls {
            let Some(first) = jobs.peek() else { break };
            let is_script = matches!(first.work, Work::Request(_));
            let Some(value) = values.nth(first.is_asking.into()) else { break };
            let jobs = jobs.by_ref().take(call.len());
            match value {
                Value::ServerError(error) => jobs.for_each(|job| self.redirect(job, &error)),
                Value::Array(replies) if is_script && replies.len() == call.len() => {
                    jobs.zip(replies).for_each(|(job, reply)| self.answer(job, reply, origin));
                }
                value => jobs
                    .zip(std::iter::repeat_n(value, call.len()))
                    .for_each(|(job, value)| self.answer(job, value, origin)),
            }
        }
    }

    fn commands(&self, jobs: &[Job], calls: &[Range<usize>], mut lacks_script: bool) -> Pipeline {
        let clock = self.link.clock();
        let mut commands = Pipeline::with_capacity(calls.len());
        for jobs in calls.iter().map(|call| &jobs[call.clone()]) {
            if jobs[0].is_asking {
                commands.cmd("ASKING");
            }
            if let Work::Command(command) = &jobs[0].work {
                commands.add_command(command.clone());
                continue;
            }
            let requests = || jobs.iter().filter_map(Job::request);
            let keys = || requests().flat_map(Request::keys);
            let packed = requests().map(|request| &request.packed[..]).collect::<Vec<_>>().concat();
            let count = keys().count();
            let mut command = Cmd::with_capacity(
                count + 5,
                keys().map(<[u8]>::len).sum::<usize>() + packed.len() + 80,
            );
            match std::mem::take(&mut lacks_script) {
                true => command.arg("EVAL").arg(&*SOURCE),
                false => command.arg("EVALSHA").arg(SCRIPT.get_hash()),
            };
            keys().fold(command.arg(count), Cmd::arg);
            command.arg(if clock.is_virtual() { clock.now().0 } else { 0 }).arg(packed);
            commands.add_command(command);
        }
        commands
    }

    fn answer(&self, job: Job, value: Value, origin: Origin) {
        let result = match value {
            Value::ServerError(error) => Err(Error::Redis(error.into())),
            value => Ok((value, origin)),
        };
        if let (Err(error), Work::Request(_)) = (&result, &job.work) {
            // One damaged key fails every request for it, so not each is logged.
            if self.link.directory().note_failure(error).is_power_of_two() {
                tracing::error!("{error}");
            }
        }
        // Its sender may have stopped waiting.
        let _ = job.answer.send(result);
    }

    /// Deals with an error that came in place of a whole call. A job is sent again only if the
    /// error shows that nothing was done.
    fn redirect(&self, mut job: Job, error: &ServerError) {
        let (link, server) = (&self.link, &self.lane.server);
        match error.code() {
            "NOSCRIPT" => {
                self.lane.queue.lock().lacks_script = true;
                link.enqueue(server, job);
            }
            code @ ("MOVED" | "ASK") => {
                job.is_asking = code == "ASK";
                link.refresh_soon();
                let address =
                    error.details().and_then(|details| details.split_once(' ')?.1.rsplit_once(':'));
                match address.and_then(|(host, port)| {
                    link.directory().named(host, port.parse().ok()?, server).ok()
                }) {
                    Some(other) if link.directory().is_cluster() => link.enqueue(&other, job),
                    _ => self.report_down(&Error::Unreachable(
                        "it is a cluster; name it under `cluster`".to_owned(),
                    )),
                }
            }
            "TRYAGAIN" => {
                let link = link.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(MIGRATION_PAUSE).await;
                    link.route(Job { is_asking: false, ..job });
                });
            }
            code if UNWELL.contains(&code) => {
                self.report_down(&Error::Redis(error.clone().into()));
                link.route_after_refresh(job);
            }
            // The script could not even start: this Redis is too old, or the user may not run it.
            _ if job.request().is_some() => self.report_down(&Error::Redis(error.clone().into())),
            _ => self.answer(job, Value::ServerError(error.clone()), 0),
        }
    }

    fn report_down(&self, error: &Error) {
        self.link.directory().note_failure(error);
        if let Some(outage) = self.lane.server.mark_down() {
            let address = self.lane.server.address();
            tracing::warn!(
                "limits follow their `on_failure` until Redis at {address} is back: {error}"
            );
            tokio::spawn(self.lane.clone().probe(outage, Arc::downgrade(&self.link.0)));
        }
    }
}

/// A runtime that shuts down drops its tasks, and another may use the lane after it.
impl Drop for Courier {
    fn drop(&mut self) {
        if !self.is_done {
            *self.lane.queue.lock() = Queue::default();
        }
    }
}

impl Job {
    fn request(&self) -> Option<&Request> {
        match &self.work {
            Work::Request(request) => Some(request),
            Work::Command(_) => None,
        }
    }
}

/// Divides jobs, which are in slot order, among commands.
fn calls(jobs: &[Job]) -> Vec<Range<usize>> {
    let (mut calls, mut keys) = (Vec::<Range<usize>>::new(), 0);
    for (index, job) in jobs.iter().enumerate() {
        let joins = |call: &&mut Range<usize>| {
            let first = &jobs[call.start];
            let is_alike = (first.slot, first.is_asking) == (job.slot, job.is_asking);
            is_alike && keys < KEYS_A_SCRIPT && first.request().and(job.request()).is_some()
        };
        match calls.last_mut().filter(joins) {
            Some(call) => call.end += 1,
            None => {
                calls.push(index..index + 1);
                keys = 0;
            }
        }
        keys += job.request().map_or(0, |request| request.keys().len());
    }
    calls
}
