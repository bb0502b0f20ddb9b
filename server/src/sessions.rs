//! The live sessions, and the way from a session's id to its connection's task.
//!
//! Locks are taken in this order: the registry, a session, a shard of the table.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::Duration;

use confstorm_core::{Audience, Session, SessionId, SessionRules};
use confstorm_proto::{ConfigKey, StageCounters};
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use crate::state::{State, epoch_ms};

pub struct Sessions {
    rules: Arc<SessionRules>,
    registry: RwLock<Registry>,
}

#[derive(Default)]
struct Registry {
    links: HashMap<SessionId, Arc<Link>>,
    last_id: u64,
    /// What the closed sessions counted.
    closed: Totals,
    stopping: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    pub connections: u64,
    pub evictions: u64,
    pub push: StageCounters,
}

/// A session, with what its handlers need.
pub struct Link {
    pub state: Arc<State>,
    pub session: Mutex<Session>,
    task: Waker,
    stopping: AtomicBool,
    /// Set by the connection once it is stopping and has answered its calls.
    pub end_stream: AtomicBool,
}

impl Link {
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}

/// Keeps a session in the registry until it is dropped.
pub struct Registration {
    id: SessionId,
    pub link: Arc<Link>,
}

impl Registration {
    /// `task` is woken whenever another task gives the session work.
    pub fn open(state: &Arc<State>, peer: SocketAddr, task: Waker) -> Self {
        let connection_id = format!("{}_{}_{}", epoch_ms(), peer.ip(), peer.port()).into();
        let mut registry = state.sessions.registry.write();
        registry.last_id += 1;
        let id = SessionId(registry.last_id);
        let session =
            Mutex::new(Session::new(id, connection_id, state.sessions.rules.clone(), state.clock.now()));
        let (stopping, end_stream) = (registry.stopping.into(), false.into());
        let link = Arc::new(Link { state: state.clone(), session, task, stopping, end_stream });
        registry.links.insert(id, link.clone());
        Self { id, link }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let Link { state, session, .. } = &*self.link;
        session.lock().unregister(&state.table);
        let mut registry = state.sessions.registry.write();
        let session = session.lock();
        registry.links.remove(&self.id);
        registry.closed.push += session.push_counters();
        registry.closed.evictions += u64::from(session.eviction().is_some());
    }
}

impl Sessions {
    pub fn new(rules: Arc<SessionRules>) -> Self {
        Self { rules, registry: RwLock::default() }
    }

    pub fn tell_changed(&self, now: Duration, key: &ConfigKey, audience: &Audience, sessions: &[SessionId]) {
        let registry = self.registry.read();
        for link in sessions.iter().filter_map(|id| registry.links.get(id)) {
            if link.session.lock().changed(now, key, audience) {
                link.task.wake_by_ref();
            }
        }
    }

    /// Shows these sessions, or all, to `look`. Each is locked only for its own turn.
    pub fn visit(&self, only: Option<&[SessionId]>, mut look: impl FnMut(&Session)) {
        let links: Vec<Arc<Link>> = {
            let links = &self.registry.read().links;
            only.map_or_else(
                || links.values().cloned().collect(),
                |ids| ids.iter().filter_map(|id| links.get(id).cloned()).collect(),
            )
        };
        links.iter().for_each(|link| look(&link.session.lock()));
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
    pub fn totals(&self) -> Totals {
        let registry = self.registry.read();
        let mut totals = Totals { connections: registry.links.len() as u64, ..registry.closed };
        registry.links.values().for_each(|link| totals.push += link.session.lock().push_counters());
        totals
    }
}
