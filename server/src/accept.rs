//! The accept loop of both ports: TLS, a task for each connection, and an orderly stop.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use confstorm_wire::{Acceptor, Protocol, Socket};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::state::State;

/// For TLS, and again for HTTP/2.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a stopping server waits for its clients to take their last answers.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// The usual cause is a full descriptor table, which trying again at once does not cure.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub async fn run<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    state: Arc<State>,
    serve: impl Fn(TcpStream, SocketAddr, Arc<State>) -> F,
) {
    let mut connections = JoinSet::new();
    let mut stopped = std::pin::pin!(state.stopped());
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => drop(connections.spawn(serve(stream, peer, state.clone()))),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                }
            },
            Some(_) = connections.join_next() => {}
            () = &mut stopped => break,
        }
    }
    drop(listener);
    state.sessions.stop();
    let _ =
        tokio::time::timeout(STOP_GRACE, async { while connections.join_next().await.is_some() {} }).await;
    connections.shutdown().await;
}

/// Catches up with the database, and shakes hands if the server has a certificate and the client starts with TLS.
pub async fn negotiate(stream: TcpStream, state: &State, protocol: Protocol) -> io::Result<Socket> {
    stream.set_nodelay(true)?;
    // A client that comes from another node must not find this one behind.
    if state.writes.is_shared && !state.health.database_down.get() {
        let _ = tokio::time::timeout(
            state.settings.load.catch_up.0,
            Box::pin(state.writes.load(state.clock.now())),
        )
        .await;
    }
    let Some(tls) = &state.tls else { return Ok(Socket::Left(stream)) };
    let handshake = async {
        match Acceptor::is_wanted(&stream).await? {
            true => tls.accept(stream, protocol).await,
            false => Ok(Socket::Left(stream)),
        }
    };
    // Boxed, so that only a handshake pays for its space.
    tokio::time::timeout(HANDSHAKE_TIMEOUT, Box::pin(handshake)).await?
}

pub fn is_forbidden_cleartext(socket: &Socket, state: &State) -> bool {
    matches!(socket, Socket::Left(_)) && state.tls.is_some() && !state.settings.tls.allow_cleartext
}
