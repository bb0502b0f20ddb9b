//! One client's TCP connection, with all of its calls, on one task.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use confstorm_core::Eviction;
use confstorm_wire::{Alarm, Cork, CorkedIo, Protocol, SMALL_FRAME_BUDGET, WINDOW_BYTES};
use futures_util::future::BoxFuture;
use tokio::net::TcpStream;

use super::exchange;
use crate::accept::{self, HANDSHAKE_TIMEOUT};
use crate::sessions::{OverLimit, Registration, Transport};
use crate::state::State;

/// Clients queue their further calls. It bounds a connection's memory, and the work of one turn.
const MAX_CALLS: u32 = 1024;
/// gRPC's own default. Nacos's request headers travel in the payload.
const MAX_HEADER_BYTES: u32 = 8 * 1024;

#[derive(Debug, thiserror::Error)]
enum Closed {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Http2(#[from] h2::Error),
    #[error("evicted: {0:?}")]
    Evicted(Eviction),
    #[error(transparent)]
    OverLimit(#[from] OverLimit),
    #[error("it did not use TLS, and tls.allow_cleartext is false")]
    Cleartext,
    #[error("{0}")]
    Unready(&'static str),
}

pub async fn serve(socket: TcpStream, peer: SocketAddr, state: Arc<State>) {
    // A refused client cannot be told why, so the log must say; but it tries again for ever, so less and less often.
    static REFUSALS: AtomicU64 = AtomicU64::new(1);
    // Boxed, so that the task does not carry the handshake's space for as long as it lives.
    let outcome = match Box::pin(Connection::open(socket, peer, state)).await {
        Ok(mut connection) => poll_fn(|cx| connection.poll(cx)).await,
        Err(reason) => Err(reason),
    };
    match outcome {
        Err(Closed::Evicted(why)) => tracing::info!(%peer, ?why, "closed a connection"),
        Err(reason @ (Closed::OverLimit(_) | Closed::Cleartext))
            if REFUSALS.fetch_add(1, Ordering::Relaxed).is_power_of_two() =>
        {
            tracing::warn!(%peer, %reason, "refused a connection");
        }
        Err(reason) => tracing::debug!(%peer, %reason, "lost a connection"),
        Ok(()) => {}
    }
}

struct Connection {
    /// The push stream, and the calls that could not be answered at once, in order of arrival.
    calls: Vec<BoxFuture<'static, ()>>,
    h2: h2::server::Connection<CorkedIo, Bytes>,
    cork: Cork,
    alarm: Alarm,
    registration: Registration,
}

impl Connection {
    async fn open(socket: TcpStream, peer: SocketAddr, state: Arc<State>) -> Result<Box<Self>, Closed> {
        state.health.unready().map_or(Ok(()), |why| Err(Closed::Unready(why)))?;
        let socket = accept::negotiate(socket, &state, Protocol::Http2).await?;
        if accept::is_forbidden_cleartext(&socket, &state) {
            return Err(Closed::Cleartext);
        }
        let (cork, io) = Cork::new(socket).await;
        let handshake = h2::server::Builder::new()
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .data_frame_budget(SMALL_FRAME_BUDGET)
            .max_concurrent_streams(MAX_CALLS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .handshake(io);
        let h2 = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(std::io::Error::from)??;
        let registration = Registration::open(&state, Transport::Grpc, peer, cork.task().clone())?;
        Ok(Box::new(Self { calls: Vec::new(), h2, cork, alarm: Alarm::new(state.clock), registration }))
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        loop {
            if self.exchange_messages(cx)?.is_ready() {
                return Poll::Ready(Ok(()));
            }
            let _ = self.cork.flush()?;
            let link = &self.registration.link;
            let mut session = link.session.lock();
            if let Some(why) = session.eviction() {
                return Poll::Ready(Err(Closed::Evicted(why)));
            }
            std::task::ready!(self.alarm.poll(cx, Some(session.deadline())));
            session.tick(link.state.clock.now());
        }
    }

    /// Reads, answers and pushes until nothing is left to do. Ready when the connection has closed.
    fn exchange_messages(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        let link = &self.registration.link;
        if link.is_stopping() {
            self.h2.graceful_shutdown();
        }
        loop {
            while let Poll::Ready(accepted) = self.h2.poll_accept(&mut self.cork.h2_context()) {
                let Some((request, respond)) = accepted.transpose()? else { return Poll::Ready(Ok(())) };
                if link.session.lock().client_ip().is_none() {
                    // A set-up may have come just ahead of this call, with no wait for its ack.
                    self.calls.retain_mut(|call| call.as_mut().poll(cx).is_pending());
                }
                self.calls.extend(exchange::begin(link, request, respond));
            }
            self.cork.take_woken();
            self.calls.retain_mut(|call| call.as_mut().poll(cx).is_pending());
            // SDKs abandon their calls when the stream ends, so it ends last.
            let ending =
                link.is_stopping() && self.calls.len() <= 1 && !link.end_stream.swap(true, Ordering::Relaxed);
            if !self.cork.take_woken() && !ending {
                return Poll::Pending;
            }
        }
    }
}
