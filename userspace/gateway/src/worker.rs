//! The serving threads, and how they stop.

use std::{
    cell::{Cell, RefCell},
    num::NonZeroUsize,
    rc::Rc,
    sync::{Arc, atomic::Ordering::Acquire},
    task::Waker,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use edge_limiter_store::Store;
use slab::Slab;
use tokio::{
    runtime::{Builder, LocalOptions},
    sync::mpsc,
};

use crate::{
    Error, chores,
    gateway::Shared,
    listen::{Acceptors, Arrival, Colleague, Door},
    observe::Interest,
    request::Ids,
    stats::WorkerTally,
    terms::{LocalTerms, Terms},
    upstream::Pools,
};

/// One accepting thread keeps this many busy.
const WORKERS_AN_ACCEPTOR: usize = 8;
/// A worker that is never idle looks for new events after running this many tasks. Tokio's own 61
/// would break up the batches in which sockets are written to.
const TASKS_A_TURN: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Serving,
    /// Health paths answer 503.
    Notice,
    /// Connections end after their requests. Only listeners with a health path still accept.
    Draining,
    /// None accepts.
    Closing,
    /// What is still open is cut.
    Stopped,
}

pub struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

/// One thread's own state.
pub(crate) struct Worker {
    pub(crate) shared: Arc<Shared>,
    pub(crate) store: Store,
    pub(crate) tally: Arc<WorkerTally>,
    pub(crate) pools: Pools,
    pub(crate) ids: Ids,
    pub(crate) interest: Interest,
    pub(crate) phase: Cell<Phase>,
    pub(crate) in_flight: Cell<u32>,
    /// The task of each open connection, to be woken when the phase changes.
    pub(crate) connections: RefCell<Slab<Waker>>,
    terms: RefCell<(u64, LocalTerms)>,
}

impl Workers {
    pub(crate) fn start(shared: &Arc<Shared>, count: NonZeroUsize) -> Result<Self, Error> {
        let terms = shared.terms.load_full().ok_or(Error::NotConfigured)?;
        let tallies =
            shared.tallies.get_or_init(|| (0..count.get()).map(|_| Arc::default()).collect());
        let (colleagues, inboxes): (Vec<_>, Vec<_>) = tallies.iter().map(Colleague::new).unzip();
        let colleagues: Arc<[Colleague]> = colleagues.into();
        let mut threads = Vec::new();
        for (index, inbox) in inboxes.into_iter().enumerate() {
            let (shared, terms, colleagues) = (shared.clone(), terms.clone(), colleagues.clone());
            threads.push(spawn(format!("worker-{index}"), async move || {
                let worker = Worker::new(shared, terms, colleagues[index].tally.clone());
                let accepts = index.is_multiple_of(WORKERS_AN_ACCEPTOR);
                worker.run(inbox, accepts.then(|| Acceptors::new(colleagues, index))).await;
            })?);
        }
        let for_chores = shared.clone();
        threads.push(spawn("gateway-chores".to_owned(), async || chores::run(for_chores).await)?);
        Ok(Self { shared: shared.clone(), threads })
    }

    /// Lets requests finish, for at most `deadline` after any `drain_notice`, and then stops.
    pub fn drain(self, deadline: Duration) {
        let Self { shared, threads } = self;
        let notices = shared
            .doors
            .all()
            .iter()
            .filter_map(|socket| socket.door.entrance().settings.drain_notice)
            .max();
        shared.phase.send_replace(Phase::Notice);
        thread::sleep(notices.unwrap_or_default().into());

        let deadline = Instant::now() + deadline;
        let wait_for = |open: &dyn Fn() -> u64| {
            while open() > 0 && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(5));
            }
        };
        let enter = |phase, accepts: fn(&Door) -> bool| {
            let _no_reload = shared.applying.lock();
            shared.doors.close_unless(accepts);
            shared.phase.send_replace(phase);
        };
        enter(Phase::Draining, |door| {
            door.entrance().settings.health.is_some() && !door.is_systemds
        });
        wait_for(&|| shared.doors.opened_before_draining.get());
        enter(Phase::Closing, |_| false);
        wait_for(&|| {
            shared.tallies.get().into_iter().flatten().map(|tally| tally.connections.get()).sum()
        });
        wait_for(&|| shared.unfinished_writes.get());
        shared.phase.send_replace(Phase::Stopped);
        for thread in threads {
            // A panic has been printed already.
            drop(thread.join());
        }
    }
}

impl Worker {
    fn new(shared: Arc<Shared>, terms: Arc<Terms>, tally: Arc<WorkerTally>) -> Rc<Self> {
        Rc::new(Self {
            store: shared.store.for_another_thread(),
            shared,
            tally,
            pools: Pools::default(),
            ids: Ids::new(),
            interest: Interest::of(terms.site.config()),
            phase: Cell::new(Phase::Serving),
            in_flight: Cell::new(0),
            connections: RefCell::default(),
            terms: RefCell::new((0, Rc::new(terms))),
        })
    }

    pub(crate) fn terms(&self) -> LocalTerms {
        let generation = self.shared.generation.load(Acquire);
        let mut own = self.terms.borrow_mut();
        if own.0 != generation
            && let Some(terms) = self.shared.terms.load_full()
        {
            *own = (generation, Rc::new(terms));
        }
        own.1.clone()
    }

    async fn run(
        self: Rc<Self>,
        mut inbox: mpsc::UnboundedReceiver<Arrival>,
        mut acceptors: Option<Acceptors>,
    ) {
        let mut changes = self.shared.phase.subscribe();
        changes.mark_changed();
        // Tokio makes a system call to set a timer that is due before all others. With this one
        // always near, no request's timeout is.
        let mut ticks = tokio::time::interval(Duration::from_millis(250));
        let mut closed_doors = 0;
        while self.phase.get() != Phase::Stopped {
            tokio::select! {
                Some(arrival) = inbox.recv() => arrival.serve(&self),
                _ = ticks.tick() => self.pools.close_unused(self.store.now()),
                _ = changes.changed() => {
                    let (phase, closed) = (*changes.borrow_and_update(), self.shared.doors.closed.get());
                    if (phase, closed) != (self.phase.replace(phase), std::mem::replace(&mut closed_doors, closed)) {
                        self.connections.borrow().iter().for_each(|(_, task)| task.wake_by_ref());
                    }
                    acceptors.iter_mut().for_each(|acceptors| acceptors.follow(&self));
                    drop(self.terms());
                }
            }
        }
        // Connections end while the runtime can still settle what they owe.
        while !self.connections.borrow().is_empty() {
            tokio::task::yield_now().await;
        }
    }
}

fn spawn(name: String, work: impl AsyncFnOnce() + Send + 'static) -> Result<JoinHandle<()>, Error> {
    let (report, started) = std::sync::mpsc::channel();
    let run = move || match Builder::new_current_thread()
        .enable_all()
        .event_interval(TASKS_A_TURN)
        .build_local(LocalOptions::default())
    {
        Ok(runtime) => {
            drop(report);
            runtime.block_on(work());
        }
        Err(error) => drop(report.send(error)),
    };
    let thread = thread::Builder::new().name(name).spawn(run).map_err(Error::Worker)?;
    started.recv().map_or(Ok(thread), |error| Err(Error::Worker(error)))
}

/// Runs hyper's HTTP/2 tasks on the current thread.
#[derive(Clone, Copy)]
pub(crate) struct ThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for ThisThread {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}
