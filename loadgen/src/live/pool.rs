//! The connections of one publisher or reader.

use std::collections::VecDeque;
use std::sync::Arc;

use confstorm_client::CallError;
use confstorm_client::live::{Caller, HttpConnection, ServerList};
use confstorm_proto::{Request, Response};
use confstorm_wire::Clock;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::conduct::CONNECT_PATIENCE;
use crate::dispatch;
use crate::scenario::{Load, Protocol};

pub enum Pool {
    /// Calls take turns, and any number may be out on each connection.
    Grpc {
        callers: Vec<Arc<Caller>>,
        turn: usize,
    },
    Http(Arc<HttpPool>),
}

/// A call waits for an idle connection, and the wait is part of its latency.
pub struct HttpPool {
    idle: Mutex<VecDeque<HttpConnection>>,
    vacancies: Semaphore,
}

impl Pool {
    /// Returns once every connection is open. They belong to the runtime that this runs on, and take the nodes in turn.
    pub async fn connect(load: &Load, all: &Arc<ServerList>, clock: Clock) -> Result<Self, String> {
        let servers = load.node.map_or_else(|| all.clone(), |node| Arc::new(all.only(node as usize)));
        let turns = 0..load.connections as usize;
        if load.protocol == Protocol::Http {
            let mut idle: VecDeque<_> =
                turns.map(|turn| HttpConnection::new(&servers, turn % servers.count())).collect();
            for connection in &mut idle {
                connection.open().await.map_err(|error| error.to_string())?;
            }
            return Ok(Self::Http(Arc::new(HttpPool {
                vacancies: Semaphore::new(idle.len()),
                idle: Mutex::new(idle),
            })));
        }
        let caller = |turn| {
            Arc::new(Caller::spawn(
                dispatch::caller(turn, servers.count(), clock.now()),
                servers.clone(),
                clock,
            ))
        };
        let callers: Vec<_> = turns.map(caller).collect();
        for caller in &callers {
            caller.connected(CONNECT_PATIENCE, u64::MAX).await.map_err(|reason| reason.to_string())?;
        }
        Ok(Self::Grpc { callers, turn: 0 })
    }

    /// Calls that still wait for a connection are never sent.
    pub fn close(&self) {
        if let Self::Http(pool) = self {
            pool.vacancies.close();
        }
    }

    pub fn call(&mut self, request: Request) -> BoxFuture<'static, Result<Response, CallError>> {
        match self {
            Self::Grpc { callers, turn } => {
                let caller = callers
                    [dispatch::take_turn(turn, callers.len(), |next| callers[next].is_connected())]
                .clone();
                Box::pin(async move { caller.call(request).await })
            }
            Self::Http(pool) => {
                let pool = pool.clone();
                Box::pin(async move {
                    let _vacancy = pool.vacancies.acquire().await.map_err(|_| CallError::not_connected())?;
                    let mut connection = pool.idle.lock().pop_front().ok_or_else(CallError::not_connected)?;
                    let result = connection.call(&request, None).await;
                    pool.idle.lock().push_back(connection);
                    result
                })
            }
        }
    }
}
