//! Takes new connections and gives each to the worker that has the fewest.

use std::{
    io,
    net::{IpAddr, TcpStream},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use tokio::{net::TcpListener, sync::mpsc, task::AbortHandle};

use super::{
    connection::serve,
    doors::{Door, ListeningSocket},
};
use crate::{
    gateway::Shared,
    stats::WorkerTally,
    worker::{Phase, Worker},
};

/// So that a storm of connections does not starve the requests of this thread.
const ACCEPTS_A_TURN: usize = 32;

/// One worker's accepting tasks.
pub(crate) struct Acceptors {
    colleagues: Arc<[Colleague]>,
    own: usize,
    running: Vec<(Arc<ListeningSocket>, AbortHandle)>,
}

pub(crate) struct Colleague {
    pub(crate) tally: Arc<WorkerTally>,
    /// Bounded by the limit on connections.
    inbox: mpsc::UnboundedSender<Arrival>,
}

/// A connection on its way from the thread that accepted it.
pub(crate) struct Arrival {
    stream: TcpStream,
    peer: IpAddr,
    admittance: Admittance,
}

/// A connection's part in the counts, given back when it is dropped.
pub(super) struct Admittance {
    pub(super) door: Arc<Door>,
    shared: Arc<Shared>,
    tally: Arc<WorkerTally>,
    is_before_draining: bool,
}

impl Colleague {
    pub(crate) fn new(tally: &Arc<WorkerTally>) -> (Self, mpsc::UnboundedReceiver<Arrival>) {
        let (inbox, arrivals) = mpsc::unbounded_channel();
        (Self { tally: tally.clone(), inbox }, arrivals)
    }
}

impl Acceptors {
    pub(crate) fn new(colleagues: Arc<[Colleague]>, own: usize) -> Self {
        Self { colleagues, own, running: Vec::new() }
    }

    /// Starts and stops tasks to suit the listeners.
    pub(crate) fn follow(&mut self, worker: &Rc<Worker>) {
        let accepts = |door: &Door| !door.is_closed();
        self.running
            .extract_if(.., |(socket, _)| !accepts(&socket.door))
            .for_each(|(_, task)| task.abort());
        for socket in worker.shared.doors.all().iter().filter(|socket| accepts(&socket.door)) {
            if self.running.iter().all(|(known, _)| !Arc::ptr_eq(known, socket)) {
                let (worker, colleagues, own, listening) =
                    (worker.clone(), self.colleagues.clone(), self.own, socket.clone());
                let task = tokio::task::spawn_local(async move {
                    while let Err(error) = accept(&worker, &listening, &colleagues, own).await {
                        tracing::warn!(
                            "cannot accept connections on {}: {error}",
                            listening.door.address
                        );
                        tokio::time::sleep(Duration::from_millis(250)).await;
                    }
                });
                self.running.push((socket.clone(), task.abort_handle()));
            }
        }
    }
}

async fn accept(
    worker: &Rc<Worker>,
    socket: &ListeningSocket,
    colleagues: &[Colleague],
    own: usize,
) -> io::Result<()> {
    let listener = TcpListener::from_std(socket.listener.try_clone()?)?;
    loop {
        for _ in 0..ACCEPTS_A_TURN {
            let (stream, peer) = match listener.accept().await {
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                accepted => accepted?,
            };
            if !worker.shared.doors.enter(&socket.door) {
                continue;
            }
            let load = |&index: &usize| (colleagues[index].tally.connections.get(), index != own);
            let chosen = (0..colleagues.len()).min_by_key(load).unwrap_or(own);
            let (peer, admittance) = (
                peer.ip().to_canonical(),
                Admittance::new(worker, &socket.door, &colleagues[chosen].tally),
            );
            if chosen == own {
                serve(worker, stream, peer, admittance);
            } else {
                // It fails only once that worker has stopped.
                drop(colleagues[chosen].inbox.send(Arrival {
                    stream: stream.into_std()?,
                    peer,
                    admittance,
                }));
            }
        }
        tokio::task::yield_now().await;
    }
}

impl Arrival {
    pub(crate) fn serve(self, worker: &Rc<Worker>) {
        match tokio::net::TcpStream::from_std(self.stream) {
            Ok(stream) => serve(worker, stream, self.peer, self.admittance),
            Err(error) => tracing::debug!("connection from {}: {error}", self.peer),
        }
    }
}

impl Admittance {
    fn new(worker: &Worker, door: &Arc<Door>, tally: &Arc<WorkerTally>) -> Self {
        let is_before_draining = worker.phase.get() < Phase::Draining;
        if is_before_draining {
            worker.shared.doors.opened_before_draining.raise();
        }
        tally.connections.raise();
        Self {
            door: door.clone(),
            shared: worker.shared.clone(),
            tally: tally.clone(),
            is_before_draining,
        }
    }
}

impl Drop for Admittance {
    fn drop(&mut self) {
        self.shared.doors.leave(&self.door);
        self.tally.connections.lower();
        if self.is_before_draining {
            self.shared.doors.opened_before_draining.lower();
        }
    }
}
