//! A time limit on a whole call, from connecting to the last byte of its reply.

use std::sync::Arc;

use edge_limiter_limits::{Micros, breaker::Call};

use super::{Failure, Upstream};
use crate::{refusal::Code, worker::Worker};

impl Upstream {
    pub(crate) fn timeout(&self) -> Micros {
        self.settings.timeout
    }

    /// `limit` defaults to the upstream's timeout. Running it out is a failure to the breaker, so
    /// it must not be a client's choice.
    pub(crate) async fn within<T>(
        self: &Arc<Self>,
        worker: &Worker,
        limit: Option<Micros>,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let limit = limit.unwrap_or(self.timeout());
        if let Ok(result) = tokio::time::timeout(limit.into(), call).await {
            return result;
        }
        // The call itself was dropped, which a breaker takes for a client that hung up.
        let now = worker.store.now();
        if let Ok(mut flight) = self.enter(Default::default(), now) {
            flight.record(Call::Failed, now);
        }
        let message = format!("The service did not answer within {limit}.");
        Err(Failure::sent(Code::UpstreamTimeout.because(message)))
    }
}
