//! Keeps a write going after its client has hung up, so that a retry can fetch the reply.

use std::{cell::Cell, rc::Rc, sync::Arc};

use http::Request;
use tokio::task::{AbortHandle, spawn_local};

use super::key::KEY;
use crate::gateway::Shared;

/// Until it is made, a request ends with its client like any other.
#[derive(Clone, Default)]
pub(crate) struct Commitment(Rc<Cell<bool>>);

/// A shutdown waits for these, as it does for connections.
pub(super) struct Unfinished(Arc<Shared>);

/// Dropped with the client's request. It then ends the task, unless the commitment was made.
struct Hangup {
    is_committed: Rc<Cell<bool>>,
    task: AbortHandle,
}

impl Commitment {
    pub(crate) fn for_request<B>(request: &Request<B>) -> Option<Self> {
        (!request.method().is_safe() && request.headers().contains_key(KEY)).then(Self::default)
    }

    pub(crate) async fn uphold<T: 'static>(self, handling: impl Future<Output = T> + 'static) -> T {
        let task = spawn_local(handling);
        let _hangup = Hangup { is_committed: self.0, task: task.abort_handle() };
        match task.await.map_err(|error| error.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this task too.
            Err(Err(_)) => std::future::pending().await,
        }
    }

    pub(super) fn make(&self, shared: &Arc<Shared>) -> Unfinished {
        self.0.set(true);
        shared.unfinished_writes.raise();
        Unfinished(shared.clone())
    }
}

impl Drop for Hangup {
    fn drop(&mut self) {
        if !self.is_committed.get() {
            self.task.abort();
        }
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.0.unfinished_writes.lower();
    }
}
