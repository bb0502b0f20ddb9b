//! Every config, and who listens to it. Queries and listens touch nothing else.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use confstorm_proto::{ConfigKey, Document};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::RwLock;

use crate::Config;

/// Names a session for as long as the process runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

/// Enough that threads on different keys rarely meet.
const SHARDS: usize = 64;

/// Shared by all threads. Only the [`Node`](crate::Node) changes configs in it.
#[derive(Debug)]
pub struct Table {
    shards: [Shard; SHARDS],
    sharder: RandomState,
}

type Shard = RwLock<HashMap<ConfigKey, Row>>;

/// Exists while it has a config or a listener.
#[derive(Debug, Default)]
struct Row {
    config: Option<Arc<Config>>,
    listeners: BTreeSet<SessionId>,
}

impl Default for Table {
    fn default() -> Self {
        Self { shards: std::array::from_fn(|_| Shard::default()), sharder: RandomState::default() }
    }
}

impl Table {
    pub fn config(&self, key: &ConfigKey) -> Option<Arc<Config>> {
        self.shard(key).read().get(key)?.config.clone()
    }

    /// Looks at the version that a client is served. Queries and listens both choose it here.
    pub(crate) fn served<R>(&self, key: &ConfigKey, look: impl FnOnce(&Arc<Document>) -> R) -> Option<R> {
        Some(look(&self.shard(key).read().get(key)?.config.as_ref()?.document))
    }

    /// Returns the table's own copy of the key, so that all listeners share one.
    pub(crate) fn listen(&self, key: &ConfigKey, session: SessionId) -> ConfigKey {
        let mut shard = self.shard(key).write();
        let entry = shard.entry(key.clone());
        let shared = entry.key().clone();
        entry.or_default().listeners.insert(session);
        shared
    }

    pub(crate) fn unlisten(&self, key: &ConfigKey, session: SessionId) {
        self.update(key, |row| row.listeners.remove(&session));
    }

    pub(crate) fn listeners(&self, key: &ConfigKey) -> Vec<SessionId> {
        self.shard(key).read().get(key).map_or_else(Vec::new, |row| row.listeners.iter().copied().collect())
    }

    /// Returns the config that was there.
    pub(crate) fn install(&self, key: &ConfigKey, config: Option<Arc<Config>>) -> Option<Arc<Config>> {
        self.update(key, |row| std::mem::replace(&mut row.config, config))
    }

    fn update<R>(&self, key: &ConfigKey, change: impl FnOnce(&mut Row) -> R) -> R {
        let mut shard = self.shard(key).write();
        let row = shard.entry(key.clone()).or_default();
        let result = change(row);
        if row.config.is_none() && row.listeners.is_empty() {
            shard.remove(key);
        }
        result
    }

    fn shard(&self, key: &ConfigKey) -> &Shard {
        &self.shards[self.sharder.hash_one(key) as usize % SHARDS]
    }
}
