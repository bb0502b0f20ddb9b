//! The live sessions, and the way from a session's id to its connection's task.
//!
//! Locks are taken in this order: the registry, a session, a shard of the table.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Waker;
use std::time::Duration;

use confstorm_core::{Fanout, Session, SessionId, SessionRules, SessionTotals};
use confstorm_proto::{ClientMetrics, RequestId, ServerMessage, WireKey};
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::oneshot;

use crate::state::{State, epoch_ms};

pub struct Sessions {
    rules: Arc<SessionRules>,
    registry: RwLock<Registry>,
}

#[derive(Default)]
struct Registry {
    links: HashMap<SessionId, Arc<Link>>,
    last_id: u64,
    /// The links that are gRPC connections.
    streams: u64,
    /// What the closed sessions counted.
    closed: SessionTotals,
    stopping: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Grpc,
    LongPoll,
}

#[derive(Debug, thiserror::Error)]
#[error("the server has reached session.max_connections")]
pub struct OverLimit;

/// A session, with what its handlers need.
pub struct Link {
    pub state: Arc<State>,
    pub session: Mutex<Session>,
    pub transport: Transport,
    /// Who waits for an answer from this client.
    inquiries: Mutex<Vec<(RequestId, oneshot::Sender<ClientMetrics>)>>,
    task: Waker,
    stopping: AtomicBool,
    /// Set by the connection once it is stopping and has answered its calls.
    pub end_stream: AtomicBool,
}

impl Link {
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Asks the client to connect again, if it has a stream to ask on.
    pub fn reset(&self, redirect: Option<(Box<str>, u16)>) {
        self.send(ServerMessage::Reset { id: operators_request_id(), redirect });
    }

    /// Asks the client for its metrics. The receiver fails if it cannot be asked.
    pub fn inquire(&self, mut key: Option<WireKey>) -> oneshot::Receiver<ClientMetrics> {
        if let Some(key) = &mut key {
            // A client knows its keys only in its own spelling.
            key.spelling = self.session.lock().listens().spellings(&key.key).next().unwrap_or(key.spelling);
        }
        let (id, (answer, answered)) = (operators_request_id(), oneshot::channel());
        let mut inquiries = self.inquiries.lock();
        inquiries.retain(|(_, answer)| !answer.is_closed());
        if self.send(ServerMessage::Inquiry { id: id.clone(), key }) {
            inquiries.push((id, answer));
        }
        answered
    }

    pub fn answer_inquiry(&self, id: &RequestId, metrics: ClientMetrics) {
        if let Some((_, answer)) = self.inquiries.lock().extract_if(.., |(asked, _)| asked == id).next() {
            let _ = answer.send(metrics);
        }
    }

    fn send(&self, message: ServerMessage) -> bool {
        let queued = self.session.lock().send(message);
        self.task.wake_by_ref();
        queued
    }
}

/// Far above the ids of pushes, which each session counts from 1.
fn operators_request_id() -> RequestId {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 52);
    RequestId::Number(NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Keeps a session in the registry until it is dropped.
pub struct Registration {
    id: SessionId,
    pub link: Arc<Link>,
}

impl Registration {
    /// `task` is woken whenever another task gives the session work.
    pub fn open(
        state: &Arc<State>,
        transport: Transport,
        peer: SocketAddr,
        task: Waker,
    ) -> Result<Self, OverLimit> {
        let connection_id = format!("{}_{}_{}", epoch_ms(), peer.ip(), peer.port()).into();
        let mut registry = state.sessions.registry.write();
        if state.settings.session.is_full(registry.links.len()) {
            registry.closed.refused += 1;
            return Err(OverLimit);
        }
        registry.last_id += 1;
        registry.streams += u64::from(transport == Transport::Grpc);
        let id = SessionId(registry.last_id);
        let session =
            Mutex::new(Session::new(id, connection_id, state.sessions.rules.clone(), state.clock.now()));
        let (stopping, end_stream) = (registry.stopping.into(), false.into());
        let link = Arc::new(Link {
            state: state.clone(),
            session,
            transport,
            inquiries: Mutex::default(),
            task,
            stopping,
            end_stream,
        });
        registry.links.insert(id, link.clone());
        Ok(Self { id, link })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let Link { state, session, .. } = &*self.link;
        session.lock().unregister(&state.table);
        let mut registry = state.sessions.registry.write();
        let session = session.lock();
        registry.links.remove(&self.id);
        registry.streams -= u64::from(self.link.transport == Transport::Grpc);
        registry.closed.add_closed(&session);
    }
}

impl Sessions {
    pub fn new(rules: Arc<SessionRules>) -> Self {
        Self { rules, registry: RwLock::default() }
    }

    pub fn tell_changed(&self, now: Duration, fanout: &Fanout, sessions: &[SessionId]) {
        let registry = self.registry.read();
        for link in sessions.iter().filter_map(|id| registry.links.get(id)) {
            if link.session.lock().changed(now, fanout) {
                link.task.wake_by_ref();
            }
        }
    }

    /// These sessions, or all, oldest first.
    pub fn links(&self, only: Option<&[SessionId]>) -> Vec<Arc<Link>> {
        let mut found: Vec<(SessionId, Arc<Link>)> = {
            let (links, copy) =
                (&self.registry.read().links, |(id, link): (&SessionId, &Arc<Link>)| (*id, link.clone()));
            only.map_or_else(
                || links.iter().map(copy).collect(),
                |ids| ids.iter().filter_map(|id| links.get_key_value(id)).map(copy).collect(),
            )
        };
        found.sort_unstable_by_key(|(id, _)| *id);
        found.into_iter().map(|(_, link)| link).collect()
    }

    /// The registered gRPC connections, oldest first.
    pub fn stream_links(&self) -> Vec<Arc<Link>> {
        let mut links = self.links(None);
        links.retain(|link| link.transport == Transport::Grpc && link.session.lock().client_ip().is_some());
        links
    }

    pub fn streams(&self) -> u64 {
        self.registry.read().streams
    }

    /// Shows these sessions, or all, to `look`. Each is locked only for its own turn.
    pub fn visit(&self, only: Option<&[SessionId]>, mut look: impl FnMut(&Session)) {
        self.links(only).iter().for_each(|link| look(&link.session.lock()));
    }

    /// Asks every connection, present or still to come, to finish its calls and close.
    pub fn stop(&self) {
        let mut registry = self.registry.write();
        registry.stopping = true;
        for link in registry.links.values() {
            link.stopping.store(true, Ordering::Relaxed);
            link.task.wake_by_ref();
        }
    }

    /// Each session counts for itself, so that a push touches no shared counter.
    pub fn totals(&self) -> SessionTotals {
        let registry = self.registry.read();
        let mut totals = SessionTotals { streams: registry.streams, ..registry.closed };
        for link in registry.links.values() {
            let (session, is_stream) = (link.session.lock(), link.transport == Transport::Grpc);
            totals.push += session.push_counters();
            totals.listening_streams += u64::from(is_stream && session.listens().all().next().is_some());
            totals.polls += u64::from(!is_stream);
        }
        totals
    }
}
