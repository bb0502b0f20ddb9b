//! Every config, and who listens to it. Queries and listens touch nothing else.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use confstorm_proto::{ConfigKey, Variant};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::RwLock;

use crate::{Audience, Change, Config, Version};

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
    stale: AtomicBool,
}

type Shard = RwLock<HashMap<ConfigKey, Row>>;

/// Exists while it has a config or a listener.
#[derive(Debug, Default)]
struct Row {
    config: Config,
    listeners: BTreeSet<SessionId>,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            shards: std::array::from_fn(|_| Shard::default()),
            sharder: RandomState::default(),
            stale: false.into(),
        }
    }
}

impl Table {
    /// Looks at a key's versions, unless it has none. Keep `look` short: it holds a lock.
    pub fn read<R>(&self, key: &ConfigKey, look: impl FnOnce(&Config) -> R) -> Option<R> {
        self.shard(key).read().get(key).map(|row| &row.config).filter(|config| !config.is_empty()).map(look)
    }

    pub fn version(&self, key: &ConfigKey, variant: &Variant) -> Option<Arc<Version>> {
        self.read(key, |config| config.get(variant).cloned())?
    }

    /// The formal versions that `wanted` accepts, oldest config first. `wanted` runs outside the locks.
    pub fn find(
        &self,
        mut wanted: impl FnMut(&ConfigKey, &Version) -> bool,
    ) -> Vec<(ConfigKey, Arc<Version>)> {
        let mut found = Vec::new();
        for shard in &self.shards {
            let formal = |(key, row): (&ConfigKey, &Row)| {
                Some((key.clone(), row.config.get(&Variant::Formal)?.clone()))
            };
            let all: Vec<_> = shard.read().iter().filter_map(formal).collect();
            found.extend(all.into_iter().filter(|(key, version)| wanted(key, version)));
        }
        found.sort_by_cached_key(|(_, version)| version.created);
        found
    }

    /// Whether it may be older than what clients hold: it is a copy of unknown age, or peers have written what its
    /// node cannot read. Ask before reading it.
    pub fn is_stale(&self) -> bool {
        self.stale.load(Ordering::Acquire)
    }

    pub fn set_stale(&self, stale: bool) {
        self.stale.store(stale, Ordering::Release);
    }

    /// Of every variant, in no particular order.
    pub fn versions(&self) -> Vec<(ConfigKey, Arc<Version>)> {
        let mut all = Vec::new();
        for shard in &self.shards {
            for (key, row) in shard.read().iter() {
                all.extend(row.config.versions().iter().map(|version| (key.clone(), version.clone())));
            }
        }
        all
    }

    pub(crate) fn listened_keys(&self) -> BTreeSet<ConfigKey> {
        let mut keys = BTreeSet::new();
        for shard in &self.shards {
            keys.extend(
                shard.read().iter().filter(|(_, row)| !row.listeners.is_empty()).map(|(key, _)| key.clone()),
            );
        }
        keys
    }

    /// The keys that have any version.
    pub fn config_count(&self) -> usize {
        self.shards
            .iter()
            .map(|shard| shard.read().values().filter(|row| !row.config.is_empty()).count())
            .sum()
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

    pub fn listeners(&self, key: &ConfigKey) -> Vec<SessionId> {
        self.shard(key).read().get(key).map_or_else(Vec::new, |row| row.listeners.iter().copied().collect())
    }

    /// Returns who may now be served something else.
    pub(crate) fn install(&self, change: &Change) -> Option<Audience> {
        self.update(&change.key, |row| row.config.set(&change.variant, change.version.clone()))
    }

    fn update<R>(&self, key: &ConfigKey, change: impl FnOnce(&mut Row) -> R) -> R {
        let mut shard = self.shard(key).write();
        let row = shard.entry(key.clone()).or_default();
        let result = change(row);
        if row.config.is_empty() && row.listeners.is_empty() {
            shard.remove(key);
        }
        result
    }

    fn shard(&self, key: &ConfigKey) -> &Shard {
        &self.shards[self.sharder.hash_one(key) as usize % SHARDS]
    }
}
