//! The one write path: callers queue on the node, and one thread commits what has gathered.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use confstorm_core::{Batch, Node, Write, WriteError};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};

use crate::metrics::Fault;
use crate::state::{State, epoch_ms};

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
}

impl WritePath {
    pub fn new(node: Node<Caller>) -> Self {
        Self {
            node: Mutex::new(node),
            write_queued: Condvar::new(),
            closed: false.into(),
            applied: Notify::new(),
        }
    }

    /// Queues the write at once: dropping the future does not cancel it.
    pub fn submit(&self, write: Write) -> impl Future<Output = Result<(), WriteError>> + use<> {
        let (caller, answer) = oneshot::channel();
        let queued = self.node().submit(caller, write);
        self.write_queued.notify_one();
        async move {
            queued?;
            answer.await.unwrap_or_else(|_| Err(WriteError::Unknown("the server stopped".into())))
        }
    }

    pub fn node(&self) -> MutexGuard<'_, Node<Caller>> {
        self.node.lock()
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
        match node.next_batch() {
            Some(batch) => MutexGuard::unlocked(&mut node, || commit(state, &batch)),
            None if path.closed.load(Ordering::Relaxed) => return,
            None => drop(path.write_queued.wait_until(&mut node, clock.instant(next_prune))),
        }
        drop(node);
        if next_prune <= clock.now() {
            let more = state.store.lock().prune_by_age(epoch_ms());
            let more = more
                .inspect_err(|error| tracing::error!(%error, "cannot prune the history"))
                .unwrap_or(false);
            next_prune = clock.now() + if more { PRUNE_PAUSE } else { PRUNE_PERIOD };
        }
    }
}

fn commit(state: &State, batch: &Batch) {
    let result = state.store.lock().commit(&state.table, batch, epoch_ms());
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
    state.writes.applied.notify_one();
}
