//! Accepts connections, and lets no slow one hold up another.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hostler_server::Peer;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// Also how long a connection may be idle.
const HEADER_PATIENCE: Duration = Duration::from_secs(30);
const MAX_HEADER_BYTES: usize = 64 << 10;
/// Connections that have shown no good token. Half of the usual limit on open files.
const MAX_STRANGERS: usize = 512;

#[derive(Default)]
struct Strangers(VecDeque<(Arc<Peer>, AbortHandle)>);

impl Strangers {
    /// Room is made by closing the oldest of the address that has most, so a flood falls on itself.
    fn add(&mut self, peer: Arc<Peer>, task: AbortHandle) {
        self.0.retain(|(peer, task)| peer.is_stranger() && !task.is_finished());
        if self.0.len() >= MAX_STRANGERS {
            let mut counts = HashMap::<_, usize>::new();
            self.0.iter().for_each(|(peer, _)| *counts.entry(peer.address).or_default() += 1);
            let most = counts.values().max();
            let oldest = self.0.iter().position(|(peer, _)| counts.get(&peer.address) == most);
            oldest.and_then(|place| self.0.remove(place)).inspect(|(_, task)| task.abort());
        }
        self.0.push_back((peer, task));
    }
}

struct Connection {
    router: Router,
    peer: Arc<Peer>,
    stopping: CancellationToken,
}

impl Connection {
    async fn serve(self, socket: TcpStream, tls: Option<TlsAcceptor>) {
        _ = socket.set_nodelay(true);
        let Some(tls) = tls else { return self.answer(socket).await };
        let handshake = timeout(HANDSHAKE_PATIENCE, tls.accept(socket));
        match self.stopping.run_until_cancelled(handshake).await {
            Some(Ok(Ok(socket))) => self.answer(socket).await,
            Some(Ok(Err(error))) => tracing::debug!(%error, "a TLS handshake failed"),
            _ => {}
        }
    }

    async fn answer(self, socket: impl AsyncRead + AsyncWrite + Unpin) {
        let (router, peer) = (TowerToHyperService::new(self.router), self.peer);
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(peer.clone());
            router.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_PATIENCE)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(socket), service);
        let mut connection = std::pin::pin!(connection);
        if self.stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }
}

/// Once `stopping` is cancelled, it ends when the requests in hand are answered.
pub async fn serve(
    mut listener: TcpListener,
    router: Router,
    tls: watch::Receiver<Option<TlsAcceptor>>,
    stopping: CancellationToken,
) {
    let (mut tasks, mut strangers) = (JoinSet::new(), Strangers::default());
    while let Some((socket, from)) =
        stopping.run_until_cancelled(Listener::accept(&mut listener)).await
    {
        while tasks.try_join_next().is_some() {}
        let peer = Arc::new(Peer::new(from.ip()));
        let connection =
            Connection { router: router.clone(), peer: peer.clone(), stopping: stopping.clone() };
        strangers.add(peer, tasks.spawn(connection.serve(socket, tls.borrow().clone())));
    }
    drop(listener);
    while tasks.join_next().await.is_some() {}
}
