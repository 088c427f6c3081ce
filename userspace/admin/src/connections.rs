//! Accepts connections, with a cap and a deadline so that strangers cannot use up the process's.

use std::{sync::Arc, time::Duration};

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, UnixListener},
    sync::Semaphore,
    time::sleep,
};
use tower_layer::Layer;

use crate::access::Peer;

const MAX_TCP_CONNECTIONS: usize = 256;
/// For a request's head, and so for a connection that is idle.
const PATIENCE: Duration = Duration::from_secs(10);
/// After a failure to accept, which means that descriptors have run out.
const PAUSE: Duration = Duration::from_millis(100);

pub(crate) async fn of_socket(listener: UnixListener, router: Router) {
    loop {
        match listener
            .accept()
            .await
            .and_then(|(stream, _)| Ok((stream.peer_cred()?.uid(), stream)))
        {
            Ok((uid, stream)) => {
                drop(tokio::spawn(answer(stream, Peer::Local { uid }, router.clone())))
            }
            Err(_) => sleep(PAUSE).await,
        }
    }
}

pub(crate) async fn of_tcp(listener: TcpListener, router: Router) {
    let places = Arc::new(Semaphore::new(MAX_TCP_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, address)) = listener.accept().await else {
            sleep(PAUSE).await;
            continue;
        };
        let answering = answer(stream, Peer::Remote(address.ip().to_canonical()), router.clone());
        tokio::spawn(async move { (answering.await, drop(place)) });
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, peer: Peer, router: Router) {
    let service = TowerToHyperService::new(Extension(peer).layer(router));
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(64 << 10);
    // A client that goes away is nothing to report.
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}
