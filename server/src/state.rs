//! What all of a server's tasks share.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use confstorm_core::{Health, Node, Replication, Report, SessionRules, SessionTotals, Table};
use confstorm_proto::ServerStats;
use confstorm_wire::{Acceptor, Clock};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use crate::Settings;
use crate::auth::Auth;
use crate::cluster::Members;
use crate::metrics::Meters;
use crate::sessions::Sessions;
use crate::store::Store;
use crate::writer::WritePath;

/// Few enough that they cannot take all of the CPU or the memory from pushes.
const SLOW_CALLS: usize = 4;

pub struct State {
    pub clock: Clock,
    pub table: Table,
    pub sessions: Sessions,
    pub writes: WritePath,
    /// Blocks, so lock it only off the runtime, and briefly: commits wait for it.
    pub store: Mutex<Store>,
    pub settings: Settings,
    pub auth: Auth,
    pub tls: Option<Acceptor>,
    pub meters: Meters,
    /// Turns for searches, exports and the like. The others wait.
    pub slow_calls: Arc<Semaphore>,
    pub health: Health,
    pub members: Members,
    pub boot_id: String,
    stopping: watch::Sender<bool>,
}

impl State {
    /// Its table is empty, and stale until the first load.
    pub fn new(settings: &Settings, tls: Option<Acceptor>, store: Store, members: Members) -> Self {
        let table = Table::default();
        table.set_stale(true);
        let mut node = Node::new(settings.notify.clone());
        let replication = || Replication::new(settings.load.clone(), settings.sync.clone(), members.count());
        node.replication = matches!(settings.shared_database(), Ok(Some(_))).then(replication);
        let rules = SessionRules { push: settings.push.clone(), session: settings.session.clone() };
        Self {
            clock: Clock::start(),
            writes: WritePath::new(node),
            table,
            store: Mutex::new(store),
            settings: settings.clone(),
            auth: Auth::new(settings.auth_enabled(), settings.auth.token_ttl.0),
            health: Health::default(),
            members,
            tls,
            meters: Meters::default(),
            slow_calls: Arc::new(Semaphore::new(SLOW_CALLS)),
            sessions: Sessions::new(Arc::new(rules)),
            boot_id: format!("{:016x}", rand::random::<u64>()),
            stopping: watch::Sender::new(false),
        }
    }

    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    pub async fn stopped(&self) {
        // The sender is `self`'s, so the wait cannot fail.
        let _ = self.stopping.subscribe().wait_for(|&stopping| stopping).await;
    }

    pub fn stats(&self) -> ServerStats {
        self.stats_with(&self.sessions.totals())
    }

    pub fn stats_with(&self, sessions: &SessionTotals) -> ServerStats {
        self.writes.node().stats(&self.boot_id, sessions)
    }

    pub fn report(&self) -> Report {
        let (port, applied) = (self.members.own_port.load(Ordering::Relaxed), self.writes.node().applied());
        Report::new(&self.boot_id, port, applied, self.sessions.streams(), &self.health)
    }
}

/// Wall-clock time, for display only: order is by revision.
pub fn epoch_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
