//! The one write path: callers queue on the node, and one thread commits what has gathered.
//!
//! The same thread loads what other nodes wrote, so changes reach the table in their order.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use confstorm_core::{Batch, DumpTask, Job, Load, Node, Replication, Update, Write, WriteError};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot, watch};

use crate::metrics::Fault;
use crate::state::{State, epoch_ms};
use crate::store::StoreError;

/// The wait between looks for history that has grown too old, and between the slices of one clean-up.
const PRUNE_PERIOD: Duration = Duration::from_secs(60);
const PRUNE_PAUSE: Duration = Duration::from_millis(10);

type Caller = oneshot::Sender<Result<(), WriteError>>;

pub struct WritePath {
    node: Mutex<Node<Caller>>,
    write_queued: Condvar,
    /// Changed and read under the node's lock.
    closed: AtomicBool,
    /// Rung when the node may have a fan-out to start.
    pub applied: Notify,
    /// Marked when there may be a sync to send.
    pub announced: watch::Sender<()>,
    /// The number of the last load that ended.
    loads_ended: watch::Sender<u64>,
    pub is_shared: bool,
}

impl WritePath {
    pub fn new(node: Node<Caller>) -> Self {
        Self {
            is_shared: node.replication.is_some(),
            announced: watch::Sender::new(()),
            loads_ended: watch::Sender::new(0),
            node: Mutex::new(node),
            write_queued: Condvar::new(),
            closed: false.into(),
            applied: Notify::new(),
        }
    }

    pub fn node(&self) -> MutexGuard<'_, Node<Caller>> {
        self.node.lock()
    }

    /// `None` unless the database is shared.
    pub fn replicate<T>(&self, step: impl FnOnce(&mut Replication) -> T) -> Option<T> {
        self.node().replication.as_mut().map(step)
    }

    /// Queues a load at once. The future ends with the first one that began after this call.
    pub fn load(&self, now: Duration) -> impl Future<Output = ()> + use<> {
        let (wanted, mut ended) =
            (self.replicate(|replication| replication.want_load(now)), self.loads_ended.subscribe());
        self.write_queued.notify_one();
        async move { drop(ended.wait_for(|&ended| ended >= wanted.unwrap_or(0)).await) }
    }

    /// Lets the thread end once the queue is empty.
    pub fn close(&self) {
        let _node = self.node();
        self.closed.store(true, Ordering::Relaxed);
        self.write_queued.notify_one();
    }
}

/// Blocks until the path is closed.
pub fn run(state: &State) {
    let (path, clock) = (&state.writes, state.clock);
    let mut next_prune = Duration::ZERO;
    loop {
        let mut node = path.node();
        match node.next_job(clock.now()) {
            Some(Job::Commit(batch)) => MutexGuard::unlocked(&mut node, || commit(state, &batch)),
            Some(Job::Load(due)) => MutexGuard::unlocked(&mut node, || load_in_turn(state, due)),
            None => {
                let wake = node
                    .replication
                    .as_ref()
                    .map_or(next_prune, |replication| replication.load_deadline().min(next_prune));
                if !path.closed.load(Ordering::Relaxed) {
                    path.write_queued.wait_until(&mut node, clock.instant(wake));
                }
            }
        }
        if path.closed.load(Ordering::Relaxed) && node.pending_writes() == 0 {
            return;
        }
        drop(node);
        if next_prune <= clock.now() {
            let more = if state.health.database_down.get() {
                Ok(false)
            } else {
                state.store.lock().prune_by_age(epoch_ms())
            };
            let more = more
                .inspect_err(|error| tracing::error!(%error, "cannot prune the history"))
                .unwrap_or(false);
            next_prune = clock.now() + if more { PRUNE_PAUSE } else { PRUNE_PERIOD };
        }
    }
}

/// Brings the table and the accounts up to the database. Call it only between commits.
pub fn load(state: &State) -> Result<(), StoreError> {
    // Apart, so that the node's lock is free again before the store's is taken.
    let applied = state.writes.node().applied();
    let mut store = state.store.lock();
    let loaded = store.load(applied)?;
    let now = state.clock.now();
    let new_accounts = loaded.accounts.map(|accounts| state.auth.install(accounts)).is_some();
    drop(store);
    if matches!(loaded.configs, Update::Everything(..)) && state.health.has_configs.get() {
        tracing::warn!("reading the whole database, and telling every listener");
    }
    state.writes.node().loaded(now, &state.table, loaded.configs);
    if new_accounts {
        // Not earlier: their row marks a dump as complete.
        state.writes.replicate(|replication| replication.want_dump(now, DumpTask::Accounts));
    }
    state.health.has_configs.set(true);
    state.writes.applied.notify_one();
    Ok(())
}

fn load_in_turn(state: &State, due: Load) {
    let outcome = load(state);
    if state.health.database_down.set(outcome.is_err()) {
        match &outcome {
            Ok(()) => tracing::warn!("the database is back"),
            Err(error) => tracing::error!(%error, "writes are refused until the database is back"),
        }
    }
    state.writes.node().load_ended(state.clock.now(), &state.table, due, outcome.is_ok());
    state.writes.loads_ended.send_replace(due.number);
}

pub fn peer_wrote(state: &State) {
    state.writes.node().peer_wrote(state.clock.now(), &state.table);
    state.writes.write_queued.notify_one();
}

/// Queues a write at once, unless the database is known to be down. Dropping the future does not cancel it.
pub fn submit(state: &State, write: Write) -> impl Future<Output = Result<(), WriteError>> + use<> {
    let (caller, answer) = oneshot::channel();
    let queued = state.health.takes_writes().and_then(|()| state.writes.node().submit(caller, write));
    state.writes.write_queued.notify_one();
    async move {
        queued?;
        answer.await.unwrap_or_else(|_| Err(WriteError::Unknown("the server stopped".into())))
    }
}

fn commit(state: &State, batch: &Batch) {
    let result =
        state.health.takes_writes().and_then(|()| state.store.lock().commit(&state.table, batch, epoch_ms()));
    match &result {
        Ok(commit) => {
            let changed = commit.outcomes.iter().flatten().flatten().map(|change| &change.key);
            state.meters.changed(state.clock.now(), changed);
        }
        Err(error) => {
            tracing::error!(writes = batch.writes.len(), %error, "a commit failed");
            state.meters.fault(Fault::Database);
        }
    }
    let answers = state.writes.node().committed(state.clock.now(), &state.table, result);
    for (caller, answer) in answers {
        // The caller may have gone.
        let _ = caller.send(answer);
    }
    state.writes.announced.send_replace(());
    state.writes.applied.notify_one();
}
