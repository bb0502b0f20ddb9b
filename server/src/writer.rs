//! The one write path: callers queue on the node, and one thread commits what has gathered.

use confstorm_core::{Node, Write, WriteError};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::sync::{Notify, oneshot};

use crate::state::{State, epoch_ms};
use crate::store::SqliteStore;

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
pub fn run(state: &State, mut store: SqliteStore) {
    let path = &state.writes;
    loop {
        let mut node = path.node();
        let batch = loop {
            match node.next_batch() {
                Some(batch) => break batch,
                None if path.closed.load(Ordering::Relaxed) => return,
                None => path.write_queued.wait(&mut node),
            }
        };
        drop(node);
        let result = store.commit(&state.table, &batch, epoch_ms());
        if let Err(error) = &result {
            tracing::error!(writes = batch.writes.len(), %error, "a commit failed");
        }
        let answers = path.node().committed(state.clock.now(), &state.table, result);
        for (caller, answer) in answers {
            // The caller may have gone.
            let _ = caller.send(answer);
        }
        path.applied.notify_one();
    }
}
