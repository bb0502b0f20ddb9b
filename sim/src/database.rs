//! The database that the nodes share: the newest change of each version, and one lock for writers.

use std::collections::BTreeMap;

use confstorm_core::{Change, Commit, Revision};
use confstorm_proto::{ConfigKey, Variant};
use rand::rngs::ChaCha8Rng;

#[derive(Debug)]
pub struct Database {
    pub head: Revision,
    changes: BTreeMap<Revision, Change>,
    newest: BTreeMap<(ConfigKey, Variant), Revision>,
    /// It holds the lock.
    pub open: Option<Transaction>,
    pub rng: ChaCha8Rng,
}

#[derive(Debug)]
pub struct Transaction {
    pub node: u32,
    /// Its node has been killed since it began.
    pub orphaned: bool,
    pub commit: Commit,
}

impl Database {
    pub fn new(rng: ChaCha8Rng) -> Self {
        Self { head: Revision(0), changes: BTreeMap::new(), newest: BTreeMap::new(), open: None, rng }
    }

    pub fn changes_above(&self, applied: Revision) -> Vec<Change> {
        self.changes.range(Revision(applied.0 + 1)..).map(|(_, change)| change.clone()).collect()
    }

    pub fn store(&mut self, commit: &Commit) {
        for change in commit.outcomes.iter().flatten().flatten() {
            if let Some(older) =
                self.newest.insert((change.key.clone(), change.variant.clone()), change.revision)
            {
                self.changes.remove(&older);
            }
            self.changes.insert(change.revision, change.clone());
        }
        self.head = commit.head;
    }
}
